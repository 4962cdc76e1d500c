//! Reads a cubin: an ELF file with NVIDIA's attributes in sections of their own.

use crate::bytes::{number, part};
use crate::{Kind, Reach, Target};
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

const CUDA_MACHINE: u64 = 190;

/// In `.nv.info.<kernel>`: one parameter. Kernels with more than 4 KiB of them have the second form.
const PARAM: u8 = 0x17;
const LARGE_PARAM: u8 = 0x45;

/// In `.nv.compat`: the code is for one architecture alone.
const EXACT: u8 = 0x09;

pub(crate) fn target(cubin: &[u8]) -> Option<Target> {
    let flags = number(cubin, 0x30, 4) as u32;
    // Version 8 of the ABI, which came with CUDA 12.8, moved the architecture within the flags.
    let (architecture, is_exact) = if number(cubin, 8, 1) < 8 {
        (flags & 0xff, flags & 0x800 != 0)
    } else {
        let mut compatibility = attributes(section(cubin, ".nv.compat").unwrap_or_default());
        (flags >> 8 & 0xff, flags & 8 != 0 || compatibility.any(|(id, value)| id == EXACT && value[..] != [0, 0]))
    };
    let reach = if is_exact { Reach::Exact } else { Reach::Ordinary };
    (number(cubin, 0x12, 2) == CUDA_MACHINE).then_some(Target { kind: Kind::Cubin, architecture, reach })
}

pub(crate) fn params(cubin: &[u8], name: &str) -> Option<Vec<(u32, u32)>> {
    let param = |(id, value)| {
        let size = match id {
            PARAM => number(value, 8, 4) >> 18,
            LARGE_PARAM => number(value, 8, 2),
            _ => return None,
        };
        Some((number(value, 4, 2), (number(value, 6, 2) as u32, size as u32)))
    };
    let mut params: Vec<_> = attributes(section(cubin, &format!(".nv.info.{name}"))?).filter_map(param).collect();
    params.sort_unstable();
    let is_whole = (0..).zip(&params).all(|(expected, &(ordinal, _))| ordinal == expected);
    is_whole.then(|| params.into_iter().map(|(_, param)| param).collect())
}

fn section<'a>(cubin: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let sections = FileHeader64::<LittleEndian>::parse(cubin).ok()?.sections(LittleEndian, cubin).ok()?;
    sections.section_by_name(LittleEndian, name.as_bytes())?.1.data(LittleEndian, cubin).ok()
}

/// Each is a format, an id and two bytes, which are the value or else, in format 4, its length.
fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([format, id], body) = rest.split_first_chunk()?;
        let (skip, len) = if *format == 4 { (2, number(body, 0, 2)) } else { (0, 2) };
        let value = part(body, skip, len)?;
        rest = &body[(skip + len) as usize..];
        Some((*id, value))
    })
}
