//! Sends the program's memory and images to the recorder: in pieces, and each piece once.

use crate::thread::Thread;
use crate::{live, spawn};
use calls::Region;
use calls::content::{Content, Digest, PIECE};
use channel::{Header, Kind, Payload};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Past this many pieces the shim forgets which it has sent. The recorder still stores each only once.
const MAX_REMEMBERED: usize = 1 << 20;

/// One core hashes more slowly than the GPU uploads, so from this size on several do.
const LARGE: usize = 4 << 20;
const MAX_CORES: usize = 4;

impl Thread {
    /// Sends a piece unless the recorder has it already, or does not want it.
    pub fn piece(&mut self, bytes: &[u8], payload: Payload) -> Digest {
        let digest = Digest::of(bytes);
        if !self.session.shared.wants(payload) {
            return digest;
        }
        let mut sent = self.session.sent.lock();
        if sent.len() >= MAX_REMEMBERED {
            sent.clear();
        }
        let is_new = sent.insert(digest);
        drop(sent);
        if is_new {
            self.send(Header { kind: Kind::Piece, ..Header::default() }, &digest.0, bytes);
        }
        digest
    }

    pub fn content_of(&mut self, bytes: &[u8]) -> Content {
        // What starts with a new piece is likely new throughout, and a new piece is hashed as it is copied.
        let is_repeat = bytes.len() >= LARGE && self.is_settled(Digest::of(&bytes[..PIECE]));
        let mut digests = if is_repeat { hash_pieces(bytes) } else { Vec::new() }.into_iter();
        Content::build(bytes.len() as u64, std::iter::once(bytes), |piece| {
            let known = digests.next().filter(|&digest| self.is_settled(digest));
            known.unwrap_or_else(|| self.piece(piece, Payload::Data))
        })
    }

    /// What a region of the program's memory holds.
    ///
    /// # Safety
    /// The region must be readable.
    pub unsafe fn content(&mut self, region: Region) -> Content {
        // SAFETY: the caller vouches for the region.
        let mut runs = unsafe { live::runs(region) }.peekable();
        match runs.next_if(|run| run.len() as u64 == region.bytes()) {
            Some(whole) => self.content_of(whole),
            None => Content::build(region.bytes(), runs, |piece| self.piece(piece, Payload::Data)),
        }
    }

    /// Whether a piece of data need not be sent.
    fn is_settled(&self, digest: Digest) -> bool {
        !self.session.shared.wants(Payload::Data) || self.session.sent.lock().contains(&digest)
    }
}

fn hash_pieces(bytes: &[u8]) -> Vec<Digest> {
    let pieces: Vec<(&[u8], OnceLock<Digest>)> = bytes.chunks(PIECE).map(|piece| (piece, OnceLock::new())).collect();
    let next = AtomicUsize::new(0);
    spawn::share(MAX_CORES, &|| {
        while let Some((piece, digest)) = pieces.get(next.fetch_add(1, Relaxed)) {
            _ = digest.set(Digest::of(piece));
        }
    });
    pieces.into_iter().filter_map(|(_, digest)| digest.into_inner()).collect()
}
