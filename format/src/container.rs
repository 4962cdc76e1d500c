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

/// A [`DATA`] attachment up to its `size` bytes of pieces.
pub fn data_head(size: usize) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let fields = [&[0; 16][..], &text(DATA), &text("application/octet-stream"), &(size as u64).to_le_bytes()].concat();
    let len = (fields.len() + size + NO_CHECKSUM.len()) as u64;
    [&[mcap::records::op::ATTACHMENT][..], &len.to_le_bytes(), &fields].concat()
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
