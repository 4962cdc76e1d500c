//! Finds where an image ends. The driver is given only its start.

use std::ops::Range;

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
pub(crate) const FAT_MAGIC: u32 = 0xba55_ed50;
pub(crate) const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// Reads the memory around an image.
pub trait Window {
    /// The little-endian number of `size` bytes at `address`.
    fn number(&self, address: u64, size: usize) -> u64;
    /// The length of the C string at `address`.
    fn text_len(&self, address: u64) -> u64;
}

/// The bytes of the fat binary, cubin or PTX text at `start`. The runtime's wrapper is seen through.
pub fn extent(memory: &impl Window, start: u64) -> Range<u64> {
    let at = |offset: u64, size| memory.number(start + offset, size);
    // Byte by byte, because a short string may end at the edge of its page.
    let starts_with = |magic: u32| (0..).zip(magic.to_le_bytes()).all(|(offset, byte)| at(offset, 1) == byte.into());
    let len = if starts_with(WRAPPER_MAGIC) {
        return extent(memory, at(8, 8));
    } else if starts_with(FAT_MAGIC) {
        at(6, 2).saturating_add(at(8, 8))
    } else if starts_with(ELF_MAGIC) {
        elf_len(at)
    } else {
        memory.text_len(start) + 1
    };
    start..start.saturating_add(len)
}

/// The end of the last table or section of a 64-bit ELF file.
fn elf_len(at: impl Fn(u64, usize) -> u64) -> u64 {
    const NO_BITS: u64 = 8;
    const ALLOCATED: u64 = 2;
    let (sections, entry) = (at(0x28, 8), at(0x3a, 2));
    // A file with very many sections keeps their number in the first.
    let count = if at(0x3c, 2) == 0 && sections != 0 { at(sections + 0x20, 8) } else { at(0x3c, 2) };
    let tables = (sections + count * entry).max(at(0x20, 8) + at(0x38, 2) * at(0x36, 2));
    // NVIDIA's own section types for shared and global variables have a size but no bytes in the file.
    let is_stored = |header| {
        at(header + 4, 4) != NO_BITS && (at(header + 4, 4) < 0x7000_0000 || at(header + 8, 8) & ALLOCATED == 0)
    };
    let headers = (1..count).map(|index| sections + index * entry).filter(|&header| is_stored(header));
    headers.map(|header| at(header + 0x18, 8).saturating_add(at(header + 0x20, 8))).fold(tables, u64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Window for Vec<u8> {
        fn number(&self, address: u64, size: usize) -> u64 {
            self[address as usize..][..size].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
        }

        fn text_len(&self, address: u64) -> u64 {
            self[address as usize..].iter().position(|&byte| byte == 0).unwrap() as u64
        }
    }

    #[test]
    fn each_kind_of_image_is_measured() {
        assert_eq!(extent(&b"//\0".to_vec(), 0), 0..3);
        let words = [u64::from(WRAPPER_MAGIC) | 1 << 32, 24, 0, u64::from(FAT_MAGIC) | 1 << 32 | 16 << 48, 1000];
        assert_eq!(extent(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>(), 0), 24..1040);
        let elf = std::fs::read("/proc/self/exe").unwrap();
        assert_eq!(extent(&elf, 0), 0..elf.len() as u64);
    }
}
