//! What a kernel or a region was given.

use calls::op::Launch;
use format::Trace;

/// Each parameter's bytes.
pub(crate) fn params<'a>(trace: &'a Trace, launch: &Launch<'a>) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
    let layout = trace.kernels.get(&launch.kernel).and_then(|kernel| kernel.params.as_deref()).unwrap_or_default();
    let bytes = launch.params;
    layout.iter().map(move |&(offset, size)| bytes.get(offset as usize..offset as usize + size as usize).unwrap_or(&[]))
}

/// The first eight bytes or fewer, as a number.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The trace has a scalar's bits and not its type. The bytes above its size may be anything.
pub(crate) fn literal(map: &calls::omp::Map) -> i64 {
    let unused = 64 - 8 * map.size.clamp(1, 8);
    (map.base.0 << unused) as i64 >> unused
}

/// How many blocks a launch's grid has.
pub(crate) fn blocks(launch: &Launch) -> u64 {
    launch.grid().into_iter().fold(1, u64::saturating_mul)
}

/// The types between the last pair of brackets of a demangled name.
pub fn parameter_types(name: &str) -> Vec<&str> {
    let Some(name) = name.strip_suffix(')') else { return Vec::new() };
    let (mut types, mut end, mut depth) = (Vec::new(), name.len(), 0);
    for (at, c) in name.char_indices().rev() {
        match c {
            ',' | '(' if depth == 0 => {
                types.push(name[at + 1..end].trim());
                end = at;
                if c == '(' {
                    break;
                }
            }
            ')' | '>' | '}' => depth += 1,
            '(' | '<' | '{' => depth -= 1,
            _ => {}
        }
    }
    types.reverse();
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_within_a_type_do_not_part_it() {
        assert_eq!(parameter_types("void f<int (*)(a, b)>(P<1, 2>, float*, int)"), ["P<1, 2>", "float*", "int"]);
        assert!(parameter_types("plain_c_name").is_empty());
    }
}
