//! The host memory of a replay. A trace's addresses are written to only where this module has mapped them, or has
//! seen the driver do so.
//!
//! Pinned and managed memory is at its recorded address because allocations are. Registered memory, and pageable memory
//! that a graph copies, is mapped at its recorded address. Other pageable memory is [staged](super::staging).
#![allow(unsafe_code)]

use super::staging::Staging;
use crate::plan::Stop;
use calls::op::{Op, Space};
use calls::{Address, Region, Status};
use format::Call;
use parking_lot::RwLock;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Host {
    /// The ends of the pinned, registered and managed allocations, by their starts.
    shared: RwLock<BTreeMap<u64, u64>>,
    /// Likewise for the pages that we have mapped at recorded addresses. They stay for good.
    mapped: RwLock<BTreeMap<u64, u64>>,
    /// Module variables in a placed replay, and OpenMP device memory:
    /// the end and the present address of each, by its recorded start.
    relocated: RwLock<BTreeMap<u64, (u64, u64)>>,
    has_relocated: AtomicBool,
}

/// Private memory that is backed only where it is touched.
pub struct Buffer {
    start: u64,
    len: u64,
}

fn map(hint: u64, len: u64, flags: MapFlags) -> Option<Buffer> {
    let flags = flags | MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: it replaces no mapping.
    let start = unsafe { mmap_anonymous(hint as _, len as usize, ProtFlags::READ | ProtFlags::WRITE, flags) };
    start.ok().map(|start| Buffer { start: start as u64, len })
}

impl Buffer {
    pub fn new(len: u64) -> Option<Buffer> {
        map(0, len, MapFlags::empty())
    }

    pub fn start(&self) -> Address {
        Address(self.start)
    }

    pub fn holds(&self, len: u64) -> bool {
        self.len >= len
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours alone.
        _ = unsafe { munmap(self.start as _, self.len as usize) };
    }
}

/// Whether ranges that touch each other cover all of `range`.
fn covers(ranges: &BTreeMap<u64, u64>, range: &Range<u64>) -> bool {
    let first = ranges.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
    let joined = ranges
        .range(first..range.end.max(first))
        .try_fold(range.start, |end, (&start, &next)| (start <= end).then_some(end.max(next)));
    joined.is_some_and(|end| end >= range.end)
}

impl Host {
    /// Maps the memory that a call is about to register.
    pub fn before(&self, call: &Call, op: &Op) -> Result<(), Stop> {
        match *op {
            Op::Alloc { space: Space::Registered, region } if call.body.result.is_none_or(Status::is_ok) => {
                self.map_as_recorded(call, region.span())
            }
            _ => Ok(()),
        }
    }

    /// Follows a call that has been made.
    pub fn track(&self, driver: &driver::Driver, call: &Call, op: &Op, status: Status) {
        match *op {
            _ if !status.is_ok() || !call.succeeded() => {}
            Op::Alloc { space, region } if driver.true_space(space, self.live_address(region.start)).is_shared() => {
                _ = self.shared.write().insert(region.start.0, region.span().end)
            }
            Op::Free(address) => _ = self.shared.write().remove(&address.0),
            _ => {}
        }
    }

    pub fn map_as_recorded(&self, call: &Call, range: Range<u64>) -> Result<(), Stop> {
        self.supersede(&range);
        let page = rustix::param::page_size() as u64;
        let (mut start, end) = (range.start / page * page, range.end.checked_next_multiple_of(page).unwrap_or(0));
        let mut mapped = self.mapped.write();
        while start < end {
            if let Some((_, &known_end)) =
                mapped.range(..=start).next_back().filter(|&(_, &known_end)| known_end > start)
            {
                start = known_end;
                continue;
            }
            let gap_end = mapped.range(start..end).next().map_or(end, |(&next, _)| next);
            // Old kernels take the flag for a hint.
            let buffer = map(start, gap_end - start, MapFlags::FIXED_NOREPLACE).filter(|buffer| buffer.start == start);
            std::mem::forget(buffer.ok_or(Stop::Collision { call: call.index })?);
            mapped.insert(start, gap_end);
        }
        Ok(())
    }

    pub fn relocate(&self, recorded: Range<u64>, now: Address) {
        self.supersede(&recorded);
        self.relocated.write().insert(recorded.start, (recorded.end, now.0));
        self.has_relocated.store(true, Relaxed);
    }

    /// Recorded addresses have been put to a new use, so what was relocated from there is gone.
    fn supersede(&self, range: &Range<u64>) {
        if self.has_relocated() {
            let mut relocated = self.relocated.write();
            while let Some((&start, _)) =
                relocated.range(..range.end).next_back().filter(|(_, (end, _))| *end > range.start)
            {
                relocated.remove(&start);
            }
        }
    }

    pub fn forget(&self, start: Address) {
        self.relocated.write().remove(&start.0);
    }

    /// Whether an address is in pinned, registered or managed memory.
    pub fn is_shared(&self, address: Address) -> bool {
        covers(&self.shared.read(), &(address.0..address.offset(1).0))
    }

    /// Whether any memory has ever been relocated.
    pub fn has_relocated(&self) -> bool {
        self.has_relocated.load(Relaxed)
    }

    pub fn is_relocated(&self, start: Address) -> bool {
        self.relocated.read().contains_key(&start.0)
    }

    /// Whether a recorded range has memory that stands for all of it, relocated or mapped.
    pub fn holds(&self, range: Range<u64>) -> bool {
        match self.relocated.read().range(..=range.start).next_back().filter(|(_, (end, _))| *end > range.start) {
            Some((_, &(end, _))) => end >= range.end,
            None => covers(&self.mapped.read(), &range),
        }
    }

    /// Where a recorded address is now.
    pub fn live_address(&self, address: Address) -> Address {
        let mut word = [address.0];
        self.relocate_words(&mut word);
        Address(word[0])
    }

    /// Redirects whatever looks like a pointer into memory that has moved.
    pub fn relocate_words(&self, words: &mut [u64]) {
        if !self.has_relocated() {
            return;
        }
        let relocated = self.relocated.read();
        let Some(((&lowest, _), (_, &(highest, _)))) = relocated.first_key_value().zip(relocated.last_key_value())
        else {
            return;
        };
        for word in words.iter_mut().filter(|word| (lowest..highest).contains(word)) {
            if let Some((start, (_, now))) = relocated.range(..=*word).next_back().filter(|(_, (end, _))| *word < *end)
            {
                *word = now + (*word - start);
            }
        }
    }

    /// Lends the memory that stands for a recorded region, a run at a time. Returns `None` if there is none.
    pub fn with_runs<T>(
        &self,
        staging: &Staging,
        region: Region,
        work: impl FnOnce(&mut dyn Iterator<Item = &mut [u8]>) -> T,
    ) -> Option<T> {
        let (span, shared) = (region.span(), self.shared.read());
        let start = match staging.find(region) {
            Some(start) => start,
            None if covers(&shared, &span) || covers(&self.mapped.read(), &span) => self.live_address(region.start),
            None => return None,
        };
        // SAFETY: the span is mapped, and the lock keeps it on the list. Like the program, we may race with the GPU.
        let lend = |run: Range<u64>| unsafe {
            std::slice::from_raw_parts_mut(run.start as *mut u8, (run.end - run.start) as usize)
        };
        Some(work(&mut Region { start, ..region }.runs().filter(|run| !run.is_empty()).map(lend)))
    }
}
