//! Bytes that a trace holds: small ones in place, large ones as pieces that are stored once.

use serde::{Deserialize, Serialize};
use std::fmt;
use twox_hash::XxHash3_128;

/// Content is cut into pieces of this size.
pub const PIECE: usize = 256 << 10;

/// Content up to this size stays with its call.
pub const INLINE: usize = 128;

/// The XXH3-128 hash of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Digest {
        Digest(XxHash3_128::oneshot(bytes).to_le_bytes())
    }

    /// The digest of all the runs, one after the other.
    pub fn of_runs<'a>(mut runs: impl Iterator<Item = &'a [u8]>) -> Digest {
        let first = runs.next().unwrap_or_default();
        let Some(second) = runs.next() else { return Digest::of(first) };
        let mut hasher = XxHash3_128::new();
        [first, second].into_iter().chain(runs).for_each(|run| hasher.write(run));
        Digest(hasher.finish_128().to_le_bytes())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", u128::from_le_bytes(self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Content {
    Inline(Vec<u8>),
    Pieces { len: u64, digests: Vec<Digest> },
}

impl Content {
    /// Cuts the runs into pieces, and offers each piece to `store`.
    pub fn build<'a>(
        len: u64,
        runs: impl Iterator<Item = &'a [u8]>,
        mut store: impl FnMut(&[u8]) -> Digest,
    ) -> Content {
        if len <= INLINE as u64 {
            return Content::Inline(runs.flatten().copied().collect());
        }
        let (mut digests, mut partial, mut left) = (Vec::new(), Vec::new(), len as usize);
        for mut run in runs {
            while !run.is_empty() {
                let wanted = PIECE.min(left);
                let (head, rest) = run.split_at(run.len().min(wanted - partial.len()));
                run = rest;
                if head.len() < wanted {
                    partial.extend_from_slice(head);
                    if partial.len() < wanted {
                        continue;
                    }
                }
                digests.push(store(if partial.is_empty() { head } else { &partial }));
                partial.clear();
                left -= wanted;
            }
        }
        Content::Pieces { len, digests }
    }

    /// Content of which only the length is kept.
    pub fn absent(len: u64) -> Content {
        Content::Pieces { len, digests: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        match self {
            Content::Inline(bytes) => bytes.len() as u64,
            Content::Pieces { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn digests(&self) -> &[Digest] {
        if let Content::Pieces { digests, .. } = self { digests } else { &[] }
    }

    /// Appends the form that an image has within a call's arguments: its length, then its pieces' digests.
    pub fn encode_image(image: &[u8], store: impl FnMut(&[u8]) -> Digest, out: &mut Vec<u8>) {
        out.extend((image.len() as u64).to_le_bytes());
        out.extend(image.chunks(PIECE).map(store).flat_map(|digest| digest.0));
    }

    pub fn decode_image(bytes: &[u8]) -> Option<Content> {
        let (len, digests) = bytes.split_first_chunk()?;
        let digests = digests.as_chunks().0.iter().copied().map(Digest).collect();
        Some(Content::Pieces { len: u64::from_le_bytes(*len), digests })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_do_not_depend_on_how_the_bytes_are_split_into_runs() {
        let bytes: Vec<u8> = (0..2 * PIECE + 77).map(|n| (n % 251) as u8).collect();
        let expected =
            Content::Pieces { len: bytes.len() as u64, digests: bytes.chunks(PIECE).map(Digest::of).collect() };
        for run in [100, PIECE - 1, PIECE, PIECE + 1, bytes.len()] {
            assert_eq!(Content::build(bytes.len() as u64, bytes.chunks(run), Digest::of), expected);
            assert_eq!(Digest::of_runs(bytes.chunks(run)), Digest::of(&bytes));
        }
    }
}
