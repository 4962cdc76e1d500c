//! How a trace lies in an MCAP file: a header, then attachments of three kinds.

use crate::Entry;
use calls::CallIndex;
use calls::content::Digest;
use serde::{Deserialize, Serialize};

/// The header's profile is this, then the version.
pub const PROFILE: &str = "offtrace/";

/// A compressed [`Index`].
pub const INDEX: &str = "index";
/// A compressed batch of calls.
pub const CALLS: &str = "calls";
/// Pieces of content, one after the other, each compressed or raw.
pub const DATA: &str = "data";

/// No index or batch is larger, before or after compression.
pub const MAX_BLOCK: usize = 512 << 20;

/// An MCAP record starts with an opcode and an 8-byte length.
pub const RECORD_HEADER: u64 = 9;

/// What an attachment ends in if its checksum has not been computed.
pub const NO_CHECKSUM: [u8; 4] = [0; 4];

/// The media type of an [`INDEX`] and of [`CALLS`].
pub const COMPRESSED: &str = "application/zstd";

/// An attachment up to its `size` bytes of data.
fn head(name: &str, media_type: &str, size: usize) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let fields = [&[0; 16][..], &text(name), &text(media_type), &(size as u64).to_le_bytes()].concat();
    let len = (fields.len() + size + NO_CHECKSUM.len()) as u64;
    [&[mcap::records::op::ATTACHMENT][..], &len.to_le_bytes(), &fields].concat()
}

/// A [`DATA`] attachment up to its `size` bytes of pieces.
pub fn data_head(size: usize) -> Vec<u8> {
    head(DATA, "application/octet-stream", size)
}

/// A compressed index, and then a [`DATA`] attachment without pieces that brings the two to `len` bytes.
pub fn padded_index(index: &[u8], len: usize) -> Option<Vec<u8>> {
    let record = [&head(INDEX, COMPRESSED, index.len()), index].concat();
    let checksum = crc32fast::hash(&record[RECORD_HEADER as usize..]).to_le_bytes();
    let padding = len.checked_sub(record.len() + checksum.len() + data_head(0).len() + NO_CHECKSUM.len())?;
    Some([&record[..], &checksum, &data_head(padding), &vec![0; padding], &NO_CHECKSUM].concat())
}

/// Lists what has been written since the previous index. Only what an index lists is part of the trace.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// Indexes count from 0, so that a lost one is noticed.
    pub serial: u64,
    pub batches: Vec<BatchPlace>,
    pub pieces: Vec<PiecePlace>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchPlace {
    /// Where its record starts in the file.
    pub offset: u64,
    pub first: CallIndex,
    pub count: u32,
    pub start_ns: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PiecePlace {
    pub digest: Digest,
    /// Where its bytes start in the file.
    pub offset: u64,
    /// It is compressed if this is less than `len`.
    pub stored: u32,
    pub len: u32,
}
