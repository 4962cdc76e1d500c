//! The addresses that the GPU can reach. Device memory is kept elsewhere, so the host faults if it touches one of its
//! addresses, as it would with a real GPU.

use crate::entry::{ILLEGAL_ADDRESS, OUT_OF_MEMORY, Result, require};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::sync::Arc;

pub const PAGE: u64 = 2 << 20;

/// Addresses of this process, which are unmapped when it is dropped.
pub struct Mapping {
    pub start: u64,
    pub len: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device(usize),
    Pinned,
    Registered,
    Managed,
}

#[derive(Clone)]
pub struct Block {
    pub len: u64,
    pub kind: Kind,
    /// The context that it ends with, or 0 if it was mapped by hand.
    pub context: u64,
    /// Where its bytes really are.
    pub bytes: u64,
    pub _keeps: Vec<Arc<Mapping>>,
}

static BLOCKS: RwLock<BTreeMap<u64, Block>> = RwLock::new(BTreeMap::new());

fn map(at: u64, len: u64, protection: i32, flags: i32) -> Result<u64> {
    // SAFETY: the mapping is new, or replaces a part of a reservation that the caller owns.
    let start = unsafe { libc::mmap(at as _, len as usize, protection, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) };
    require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| start as u64)
}

impl Mapping {
    /// Addresses without memory, asked for in the way that the real driver does and that offtrace steers.
    pub fn reserve(hint: u64, len: u64) -> Result<Mapping> {
        let len = len.checked_next_multiple_of(PAGE).ok_or(OUT_OF_MEMORY)?;
        Ok(Mapping { start: map(hint, len, PROT_NONE, MAP_PRIVATE)?, len })
    }

    pub fn memory(len: u64) -> Result<Mapping> {
        Ok(Mapping { start: map(0, len, PROT_READ | PROT_WRITE, MAP_SHARED)?, len })
    }

    /// Lets the host see this memory at a reserved address too.
    pub fn show_at(&self, address: u64) -> Result {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: an old length of 0 duplicates a shared mapping, and the caller owns the reservation.
        let shown = unsafe { libc::mremap(self.start as _, 0, self.len as usize, flags, address) };
        require(shown != libc::MAP_FAILED, OUT_OF_MEMORY)
    }
}

/// Undoes [`Mapping::show_at`].
pub fn hide(address: u64, len: u64) -> Result {
    map(address, len, PROT_NONE, MAP_PRIVATE | MAP_FIXED).map(drop)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no block leads here any more.
        unsafe { libc::munmap(self.start as _, self.len as usize) };
    }
}

/// Returns false if the addresses are taken.
pub fn insert(start: u64, block: Block) -> bool {
    let mut blocks = BLOCKS.write();
    let is_free = blocks.range(..start + block.len).next_back().is_none_or(|(at, other)| at + other.len <= start);
    is_free && blocks.insert(start, block).is_none()
}

pub fn remove(start: u64) {
    BLOCKS.write().remove(&start);
}

pub fn remove_all_of(context: u64) {
    BLOCKS.write().retain(|_, block| block.context != context);
}

/// The block that holds an address, and its start.
pub fn find(address: u64) -> Option<(u64, Block)> {
    let blocks = BLOCKS.read();
    let (&start, block) = blocks.range(..=address).next_back()?;
    (address - start < block.len).then(|| (start, block.clone()))
}

pub fn used_on(device: usize) -> u64 {
    BLOCKS.read().values().filter(|block| block.kind == Kind::Device(device)).map(|block| block.len).sum()
}

/// Shows `visit` each part of a range: where its bytes are, its offset and its length. A gap is a fault.
fn each_part(address: u64, len: usize, mut visit: impl FnMut(*mut u8, usize, usize)) -> Result {
    let mut done = 0;
    while done < len {
        let at = address.wrapping_add(done as u64);
        let (start, block) = find(at).ok_or(ILLEGAL_ADDRESS)?;
        let part = (len - done).min((start + block.len - at) as usize);
        visit((block.bytes + at - start) as *mut u8, done, part);
        done += part;
    }
    Ok(())
}

pub fn holds(address: u64, len: usize) -> bool {
    each_part(address, len, |_, _, _| {}).is_ok()
}

pub fn read(address: u64, out: &mut [u8]) -> Result {
    // SAFETY: the block is kept alive during the visit. Races are the program's own, as on a GPU.
    each_part(address, out.len(), |bytes, at, len| unsafe { bytes.copy_to(out[at..].as_mut_ptr(), len) })
}

pub fn write(address: u64, data: &[u8]) -> Result {
    // SAFETY: as in `read`.
    each_part(address, data.len(), |bytes, at, len| unsafe { bytes.copy_from(data[at..].as_ptr(), len) })
}

/// The number of `size` bytes at an address.
pub fn load(address: u64, size: usize) -> Result<u64> {
    let mut word = [0; 8];
    read(address, &mut word[..size]).map(|()| u64::from_le_bytes(word))
}
