//! Which allocation an address belongs to, at one moment of a trace.

use calls::op::Space;
use calls::{Address, CallIndex, Handle};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub range: Range<u64>,
    pub space: Space,
    pub context: Handle,
    pub made_by: CallIndex,
    /// It is the `nth` that its thread asked for, from 1. That of a graph's node has 0.
    pub nth: u32,
    pub freed_by: Option<CallIndex>,
}

/// The live allocations, and the freed ones whose addresses have not been given out again.
#[derive(Default)]
pub struct Allocations {
    by_start: BTreeMap<u64, Allocation>,
    /// Reserved addresses are kept apart, because mapped memory lies within them.
    reserved: BTreeMap<u64, Allocation>,
    live_bytes: u64,
    peak_bytes: u64,
}

impl Allocation {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn takes_device_memory(&self) -> bool {
        self.freed_by.is_none() && matches!(self.space, Space::Device | Space::Pool | Space::Mapped)
    }
}

impl Allocations {
    /// The allocation that holds an address, or that last held it.
    pub fn find(&self, address: Address) -> Option<&Allocation> {
        [&self.by_start, &self.reserved].into_iter().find_map(|map| {
            map.range(..=address.0)
                .next_back()
                .map(|(_, allocation)| allocation)
                .filter(|found| found.range.contains(&address.0))
        })
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.by_start.values().filter(|allocation| allocation.freed_by.is_none())
    }

    /// The device memory that the program holds now, and the most that it has held.
    pub fn device_bytes(&self) -> (u64, u64) {
        (self.live_bytes, self.peak_bytes)
    }

    pub(crate) fn insert(&mut self, allocation: Allocation) {
        let Range { start, end } = allocation.range;
        let map = if allocation.space == Space::Reserved { &mut self.reserved } else { &mut self.by_start };
        // Asking again for a module's variable makes no new one.
        let is_known =
            |old: &Allocation| old.range == allocation.range && old.freed_by.is_none() && old.space == allocation.space;
        if start >= end
            || (matches!(allocation.space, Space::Global | Space::ManagedGlobal)
                && map.get(&start).is_some_and(is_known))
        {
            return;
        }
        while let Some(old) =
            map.range(..end).next_back().filter(|(_, old)| old.range.end > start).map(|(&start, _)| start)
        {
            self.live_bytes -= map.remove(&old).filter(Allocation::takes_device_memory).map_or(0, |old| old.bytes());
        }
        self.live_bytes += if allocation.takes_device_memory() { allocation.bytes() } else { 0 };
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        map.insert(start, allocation);
    }

    /// Frees the allocations that start within `starts` and that `wanted` picks.
    pub(crate) fn free(&mut self, starts: Range<u64>, by: CallIndex, wanted: impl Fn(&Allocation) -> bool) {
        let candidates = self
            .by_start
            .range_mut(starts.clone())
            .chain(self.reserved.range_mut(starts))
            .map(|(_, allocation)| allocation);
        for allocation in candidates.filter(|allocation| allocation.freed_by.is_none() && wanted(allocation)) {
            self.live_bytes -= if allocation.takes_device_memory() { allocation.bytes() } else { 0 };
            allocation.freed_by = Some(by);
        }
    }
}
