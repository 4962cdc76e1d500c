//! Reads fields of images that may be damaged.

/// A little-endian field. One that lies past the end reads as 0.
pub(crate) fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    let field = part(bytes, offset as u64, size as u64).unwrap_or_default();
    field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub(crate) fn part(bytes: &[u8], offset: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(len).ok()?)
}
