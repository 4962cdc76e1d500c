//! Reads the declarations of PTX text.

use crate::{Kind, Reach, Target};

pub(crate) fn target(ptx: &[u8]) -> Option<Target> {
    let name = words(ptx).skip_while(|&word| word != ".target").nth(1)?;
    let name = name.strip_prefix("sm_").or(name.strip_prefix("compute_"))?;
    let (digits, reach) = match name.split_at_checked(name.len().checked_sub(1)?)? {
        (digits, "a") => (digits, Reach::Exact),
        (digits, "f") => (digits, Reach::Family),
        _ => (name, Reach::Ordinary),
    };
    Some(Target { kind: Kind::Ptx, architecture: digits.parse().ok()?, reach })
}

pub(crate) fn params(ptx: &[u8], architecture: u32, name: &str) -> Option<Vec<(u32, u32)>> {
    let mut words = words(ptx);
    let mut previous = "";
    words.find(|&word| std::mem::replace(&mut previous, word) == ".entry" && word == name)?;
    if words.next()? != "(" {
        return Some(Vec::new());
    }
    let list: Vec<&str> = words.take_while(|&word| word != ")").collect();
    let base = first_param_address(architecture);
    let mut end = base;
    let place = |declaration: &[&str]| {
        let (size, alignment) = layout(declaration)?;
        let start = end.checked_next_multiple_of(alignment)?;
        end = start.checked_add(size)?;
        Some((start - base, size))
    };
    list.split(|&word| word == ".param").skip(1).map(place).collect()
}

/// Parameters are aligned within the constant bank, not from the first of them.
fn first_param_address(architecture: u32) -> u32 {
    match architecture {
        ..70 => 0x140,
        70..90 => 0x160,
        90..100 => 0x210,
        _ => 0x380,
    }
}

/// The size and alignment of `.align 8 .b8 name[24]`.
fn layout(declaration: &[&str]) -> Option<(u32, u32)> {
    let after = |words: &[&str], mark| words.iter().skip_while(|&&word| word != mark).nth(1)?.parse::<u32>().ok();
    let bytes = |word: &&str| word.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse::<u32>().ok();
    let element = declaration.iter().find_map(bytes)? / 8;
    // After `.ptr`, an alignment is that of the memory pointed to.
    let own = declaration.split(|&word| word == ".ptr").next()?;
    Some((element.checked_mul(after(declaration, "[").unwrap_or(1))?, after(own, ".align").unwrap_or(element)))
}

/// Directives, names, numbers and single marks, without comments.
fn words(mut rest: &[u8]) -> impl Iterator<Item = &str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%".contains(byte);
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_ascii_start();
            let until = |end: &[u8]| rest.windows(end.len()).position(|text| text == end).map(|at| at + end.len());
            let len = match rest {
                [] | [0, ..] => return None,
                [b'/', b'/', ..] => until(b"\n")?,
                [b'/', b'*', ..] => until(b"*/")?,
                [first, more @ ..] if *first == b'.' || is_word(first) => {
                    1 + more.iter().take_while(|&b| is_word(b)).count()
                }
                _ => 1,
            };
            let word;
            (word, rest) = rest.split_at(len);
            if !word.starts_with(b"/") {
                return Some(str::from_utf8(word).unwrap_or_default());
            }
        }
    })
}
