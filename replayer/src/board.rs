//! The memory that an attempt shares with its supervisor. It outlives a crash, and can be read while the attempt hangs.

use crate::plan::Message;
use calls::CallIndex;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

pub const MAX_THREADS: usize = 4096;
pub const MAX_LANES: usize = 16 << 10;
const MAX_DIFFERENCES: usize = 16 << 10;

/// In a [`Seat`], for the wait that ends an attempt.
const FINAL_WAIT: u64 = u64::MAX;

/// What one replaying thread is doing.
#[repr(C, align(64))]
pub struct Seat {
    /// One more than the index of the call that it is in, or 0.
    call: AtomicU64,
    /// How long that call may take.
    budget_ns: AtomicU64,
}

#[repr(C, align(4096))]
pub struct Board {
    /// For each lane, [`marker`] of the work that it reached last. The GPU writes these, so they fill whole pages.
    pub markers: [AtomicU32; MAX_LANES],
    pub seats: [Seat; MAX_THREADS],
    pub seats_used: AtomicUsize,
    /// The index of the call that started last.
    pub position: AtomicU64,
    pub same: AtomicU64,
    pub different: AtomicU64,
    /// How many writes were made for a kernel that might yet have made them itself.
    pub forced: AtomicU64,
    /// How often one was held back past its recorded time, to let a kernel make it.
    pub held: AtomicU64,
    /// Where in its file the code of an OpenMP region crashed.
    pub crash_offset: AtomicU64,
    differences: [[AtomicU64; 3]; MAX_DIFFERENCES],
    text_len: AtomicUsize,
    text: [AtomicU8; 64 << 10],
}

/// A download that differed from the recorded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    /// The call that made the download, or that waited for the kernels which wrote it.
    pub call: CallIndex,
    pub address: u64,
    /// Stands for what it held instead.
    pub hash: u64,
}

pub struct Mapped(NonNull<Board>);

/// What a stream writes as it starts a call's work, and as it finishes it.
pub fn marker(call: CallIndex, running: bool) -> u32 {
    (call.0 as u32) << 1 | u32::from(running)
}

impl Mapped {
    pub fn create() -> io::Result<(Mapped, OwnedFd)> {
        let memory = memfd_create("offtrace-replay", MemfdFlags::CLOEXEC)?;
        ftruncate(&memory, size_of::<Board>() as u64)?;
        Ok((Mapped::open(&memory)?, memory))
    }

    #[allow(unsafe_code)]
    pub fn open(memory: impl AsFd) -> io::Result<Mapped> {
        if rustix::fs::fstat(&memory)?.st_size != size_of::<Board>() as i64 {
            return Err(io::Error::other("an attempt is started by `offtrace replay`, not by hand"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new.
        let base = unsafe { mmap(std::ptr::null_mut(), size_of::<Board>(), access, MapFlags::SHARED, memory, 0)? };
        NonNull::new(base.cast()).map(Mapped).ok_or(io::ErrorKind::OutOfMemory.into())
    }
}

impl std::ops::Deref for Mapped {
    type Target = Board;

    #[allow(unsafe_code)]
    fn deref(&self) -> &Board {
        // SAFETY: it is mapped until it is dropped, and holds nothing but atomics.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapped {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<Board>()) };
    }
}

impl Seat {
    /// `None` is the final wait.
    pub fn enter(&self, call: Option<CallIndex>, budget_ns: u64) {
        self.budget_ns.store(budget_ns, Relaxed);
        self.call.store(call.map_or(FINAL_WAIT, |call| call.0 + 1), Release);
    }

    pub fn leave(&self) {
        self.call.store(0, Release);
    }

    /// The call that the thread is in, and its budget.
    pub fn read(&self) -> Option<(Option<CallIndex>, u64)> {
        let call = Some(self.call.load(Acquire)).filter(|&call| call != 0)?;
        Some(((call != FINAL_WAIT).then(|| CallIndex(call - 1)), self.budget_ns.load(Relaxed)))
    }
}

impl Board {
    pub fn used_seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().take(self.seats_used.load(Relaxed))
    }

    pub fn differs(&self, difference: Difference) {
        if let Some(cells) = self.differences.get(self.different.fetch_add(1, Relaxed) as usize) {
            cells
                .iter()
                .zip([difference.call.0, difference.address, difference.hash])
                .for_each(|(cell, word)| cell.store(word, Relaxed));
        }
    }

    /// The first differences, in the order of their calls.
    pub fn differences(&self) -> Vec<Difference> {
        let read = |cells: &[AtomicU64; 3]| {
            let [call, address, hash] = cells.each_ref().map(|cell| cell.load(Relaxed));
            Difference { call: CallIndex(call), address, hash }
        };
        let mut differences: Vec<Difference> =
            self.differences.iter().take(self.different.load(Relaxed) as usize).map(read).collect();
        differences.sort();
        differences
    }

    /// The calls whose work had started and not finished, by the markers.
    pub fn running(&self) -> Vec<CallIndex> {
        let position = self.position.load(Relaxed);
        let markers = self.markers.iter().map(|marker| marker.load(Relaxed)).filter(|marker| marker & 1 == 1);
        // A marker holds the low 31 bits of an index that is no later than the current position.
        markers
            .map(|marker| CallIndex(position.saturating_sub(position.wrapping_sub((marker >> 1).into()) % (1 << 31))))
            .collect()
    }

    /// Callers take turns.
    pub fn say(&self, message: &Message) {
        let (start, bytes) = (self.text_len.load(Relaxed), serde_json::to_vec(message).unwrap_or_default());
        self.text.iter().skip(start).zip(&bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.text_len.store(start + bytes.len(), Release);
    }

    pub fn messages(&self) -> Vec<Message> {
        let bytes: Vec<u8> =
            self.text.iter().take(self.text_len.load(Acquire)).map(|cell| cell.load(Relaxed)).collect();
        serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok).collect()
    }
}
