//! Every allocation and mapped variable that a trace ever had, and the device memory in use over time.

use super::Slot;
use super::places::Places;
use analysis::Allocations;
use calls::Address;
use calls::omp::Variables;
use calls::op::{GraphOp, Op, Space, Work};
use format::Call;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The greatest of each so many levels is kept, so that a wide column need not read them all.
const GROUP: usize = 512;

/// One allocation, from first to last.
#[derive(Clone, Debug, PartialEq)]
pub struct Lifetime {
    pub range: Range<u64>,
    pub space: Space,
    pub made: Slot,
    pub freed: Option<Slot>,
}

/// A loop can allocate millions of times, so this is small. No call frees in slot 0, so that means "not freed".
struct Tenant {
    freed: Slot,
    space: Space,
}

#[derive(Default)]
pub struct Memory {
    allocations: Places<Tenant>,
    /// OpenMP's mapped variables, on the host and on the device.
    variables: Places<Arc<str>>,
    /// The end of each live allocation, by its start and whether it is only reserved.
    live: BTreeMap<(u64, bool), u64>,
    levels: Vec<(Slot, f32)>,
    group_peaks: Vec<f32>,
    pub peak_bytes: u64,
}

impl Memory {
    /// The allocation that held an address at a call, or that had last held it.
    pub fn find(&self, address: Address, at: Slot) -> Option<Lifetime> {
        let (range, made, &Tenant { freed, space }) = self.allocations.find(address, at)?;
        Some(Lifetime { range, space, made, freed: (freed > made).then_some(freed) })
    }

    /// The name and the addresses of the variable there, unless its memory has been allocated anew.
    pub fn variable(&self, address: Address, at: Slot) -> Option<(&str, Range<u64>)> {
        let (range, since, name) = self.variables.find(address, at)?;
        self.find(address, at).is_none_or(|allocation| allocation.made <= since).then_some((name, range))
    }

    /// Remembers the variable at an address that a call of a construct deals with.
    pub(super) fn name(&mut self, slot: Slot, address: Address, now: &Variables) {
        let Some((variable, offset)) = now.find(address).filter(|(variable, _)| !variable.name.is_empty()) else {
            return;
        };
        let range = address.0 - offset..Address(address.0 - offset).offset(variable.bytes()).0;
        if self.variable(address, slot) != Some((&variable.name, range.clone())) {
            let known = self.variables.tenants_mut(&range).next().filter(|name| ***name == *variable.name).cloned();
            self.variables.insert(&range, slot, known.unwrap_or_else(|| variable.name.as_str().into()));
        }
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
                    self.allocations.insert(&new.range, slot, Tenant { freed: Slot(0), space: new.space });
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
            let mut tenants = self.allocations.tenants_mut(&(start..end));
            if let Some(tenant) = tenants.find(|tenant| (tenant.space == Space::Reserved) == reserved) {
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
