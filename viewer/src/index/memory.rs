//! Every allocation that a trace ever had, and the device memory in use over time.

use super::Slot;
use analysis::Allocations;
use calls::Address;
use calls::op::{GraphOp, Op, Space, Work};
use format::Call;
use std::collections::BTreeMap;
use std::ops::Range;

/// The greatest of each so many levels is kept, so that a wide column need not read them all.
const GROUP: usize = 512;

/// The size of a range as a power of two, then its ends. Sorted so, the ranges that hold an address lie close together.
type Place = (u32, u64, u64);

/// One allocation, from first to last.
#[derive(Clone, Debug, PartialEq)]
pub struct Lifetime {
    pub range: Range<u64>,
    pub space: Space,
    pub made: Slot,
    pub freed: Option<Slot>,
}

/// A loop can allocate millions of times, so this is small. `freed` is `made` while it lives.
#[derive(Clone, Copy)]
struct Tenant {
    made: Slot,
    freed: Slot,
    space: Space,
}

#[derive(Default)]
pub struct Memory {
    tenants: BTreeMap<Place, Vec<Tenant>>,
    /// A bit for each power of two among the places.
    powers: u64,
    /// The end of each live allocation, by its start and whether it is only reserved.
    live: BTreeMap<(u64, bool), u64>,
    levels: Vec<(Slot, f32)>,
    group_peaks: Vec<f32>,
    pub peak_bytes: u64,
}

fn place(range: &Range<u64>) -> Place {
    ((range.end - range.start).ilog2(), range.start, range.end)
}

impl Memory {
    /// The allocation that held an address at a call, or that had last held it.
    pub fn find(&self, address: Address, at: Slot) -> Option<Lifetime> {
        let sized = |power: u32| {
            let earliest = address.0.saturating_sub(u64::MAX >> (63 - power));
            self.tenants.range((power, earliest, 0)..=(power, address.0, u64::MAX))
        };
        let powers = (0..64).filter(|power| self.powers >> power & 1 == 1);
        let holders = powers.flat_map(sized).filter(|((_, _, end), _)| address.0 < *end);
        let latest = holders.filter_map(|(&(_, start, end), tenants)| {
            let Tenant { made, freed, space } =
                tenants[tenants.partition_point(|own| own.made <= at).checked_sub(1)?];
            Some(Lifetime { range: start..end, space, made, freed: (freed != made).then_some(freed) })
        });
        latest.max_by_key(|lifetime| lifetime.made)
    }

    /// The most device memory in use while these calls were made, counting what they began with.
    pub fn most_bytes(&self, calls: Range<u32>) -> u64 {
        let before = |slot: u32| self.levels.partition_point(|(own, _)| own.0 < slot);
        let (mut next, end, mut most) = (before(calls.start).saturating_sub(1), before(calls.end), 0f32);
        while next < end {
            let is_whole = next % GROUP == 0 && next + GROUP <= end;
            most = most.max(if is_whole { self.group_peaks[next / GROUP] } else { self.levels[next].1 });
            next += if is_whole { GROUP } else { 1 };
        }
        most as u64
    }

    /// Copies what a call has just done to the model's allocations.
    pub(super) fn follow(&mut self, slot: Slot, call: &Call, op: &Op, now: &Allocations) {
        let starts = match op {
            Op::Alloc { region, .. } | Op::Graph(GraphOp::AddNode { work: Work::Alloc(region), .. }) => {
                if let Some(new) = now.find(region.start).filter(|new| new.made_by == call.index) {
                    let tenant = Tenant { made: slot, freed: slot, space: new.space };
                    self.tenants.entry(place(&new.range)).or_insert_with(|| Vec::with_capacity(1)).push(tenant);
                    self.powers |= 1 << place(&new.range).0;
                    self.live.insert((new.range.start, new.space == Space::Reserved), new.range.end);
                }
                0..0
            }
            Op::Free(address) => address.0..address.offset(1).0,
            Op::Release { region, .. } => region.span(),
            Op::DestroyContext(_) | Op::ReleasePrimary { reset: true, .. } => 0..u64::MAX,
            _ => return,
        };
        // The model answers for the memory that was mapped there, not for the addresses that were reserved.
        let unreserves = matches!(op, Op::Release { space: Space::Reserved, .. }) && call.succeeded();
        let is_freed = |&(start, reserved): &(u64, bool), _: &mut u64| match reserved {
            true => unreserves,
            false => now.find(Address(start)).is_some_and(|old| old.freed_by == Some(call.index)),
        };
        for ((start, reserved), end) in self.live.extract_if((starts.start, false)..(starts.end, false), is_freed) {
            let mut tenants = self.tenants.get_mut(&place(&(start..end))).into_iter().flatten();
            if let Some(tenant) = tenants.rfind(|tenant| (tenant.space == Space::Reserved) == reserved) {
                tenant.freed = slot;
            }
        }
        let (bytes, peak_bytes) = now.device_bytes();
        self.peak_bytes = peak_bytes;
        if self.levels.last().map_or(0.0, |&(_, level)| level) != bytes as f32 {
            self.levels.push((slot, bytes as f32));
            self.group_peaks.resize(self.levels.len().div_ceil(GROUP), 0.0);
            self.group_peaks.last_mut().into_iter().for_each(|peak| *peak = peak.max(bytes as f32));
        }
    }
}
