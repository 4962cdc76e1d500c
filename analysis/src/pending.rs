//! The work that has been queued and that the program has not seen finish.

use crate::model::Runs;
use crate::walk::keep;
use crate::{KernelRun, words};
use calls::CallIndex;
use calls::order::{Order, Stamp};
use format::{Call, Error, Trace};
use std::collections::VecDeque;

/// With more calls and kernels than this, each stream keeps only its oldest and its latest.
const MOST: usize = 1 << 16;
/// Of the streams that have been destroyed, only so many of the oldest and of the latest are then kept.
const DESTROYED: usize = MOST / 4;

const LANES_A_WAIT: usize = 16;

pub(crate) struct Queued {
    pub call: Call,
    pub stamp: Stamp,
    pub kernels: Vec<KernelRun>,
    /// The OpenMP call that queued it, and which run of its region that is.
    pub construct: Option<(CallIndex, u64)>,
}

/// A [`Queued`] without its call. Few are ever asked for, so those are read again.
struct Entry {
    call: CallIndex,
    stamp: Stamp,
    runs: Runs,
    construct: Option<(CallIndex, u64)>,
}

#[derive(Default)]
pub(crate) struct Pending {
    /// By the lane's number.
    lanes: Vec<VecDeque<Entry>>,
    /// The oldest entry of each lane that has any.
    oldest: Vec<Stamp>,
    weight: usize,
    /// The weight that thinning could not go below.
    floor: usize,
    /// How many there have been since finished work was last forgotten.
    waits: usize,
}

impl Queued {
    /// `launch 7 of scatter(float*, long) (call 31)`, or the call if it is not one kernel.
    pub fn name(&self, trace: &Trace) -> String {
        match &self.kernels[..] {
            [run] if run.node.is_none() => format!("{} (call {})", words::launch(trace, run), self.call.index),
            [run] => format!("{} in {}", words::launch(trace, run), words::call(&self.call)),
            _ => words::call(&self.call),
        }
    }
}

impl Entry {
    fn weight(&self) -> usize {
        self.runs.len().max(1)
    }
}

impl Pending {
    pub fn push(
        &mut self,
        order: &Order,
        call: CallIndex,
        stamp: Stamp,
        runs: Runs,
        construct: Option<(CallIndex, u64)>,
    ) {
        let (entry, number) = (Entry { call, stamp, runs, construct }, stamp.lane.0 as usize);
        self.weight += entry.weight();
        self.lanes.resize_with(self.lanes.len().max(number + 1), VecDeque::new);
        if self.lanes[number].is_empty() {
            self.lanes[number].reserve_exact(1);
            self.oldest.push(stamp);
        }
        self.lanes[number].push_back(entry);
        if self.weight > MOST.max(2 * self.floor) {
            self.thin_out(order);
        }
    }

    fn thin_out(&mut self, order: &Order) {
        let is_destroyed = |oldest: &Stamp| order.info(oldest.lane).is_destroyed;
        let middle =
            DESTROYED..self.oldest.iter().filter(|oldest| is_destroyed(oldest)).count().saturating_sub(DESTROYED);
        let mut positions = 0..;
        self.oldest.retain(|oldest| {
            let lane = &mut self.lanes[oldest.lane.0 as usize];
            if is_destroyed(oldest) && positions.next().is_some_and(|position| middle.contains(&position)) {
                *lane = VecDeque::new();
                return false;
            }
            // A power of two, so that the oldest stay the same from one thinning to the next.
            let kept = 1 << (lane.len() / 4).max(1).ilog2();
            lane.drain(kept..(lane.len() - kept).max(kept));
            true
        });
        self.weight =
            self.oldest.iter().flat_map(|oldest| &self.lanes[oldest.lane.0 as usize]).map(Entry::weight).sum();
        self.floor = self.weight;
    }

    /// Forgets what has finished. With very many streams it does so only now and then, since it looks at them all.
    pub fn note_wait(&mut self, order: &Order) {
        self.waits += 1;
        if self.waits * LANES_A_WAIT >= self.oldest.len() {
            self.forget_finished(order);
        }
    }

    pub fn forget_finished(&mut self, order: &Order) {
        self.waits = 0;
        self.oldest.retain_mut(|oldest| {
            if !order.is_finished(*oldest) {
                return true;
            }
            let lane = &mut self.lanes[oldest.lane.0 as usize];
            while let Some(finished) = lane.pop_front_if(|entry| order.is_finished(entry.stamp)) {
                self.weight -= finished.weight();
            }
            match lane.front() {
                Some(next) => *oldest = next.stamp,
                None => *lane = VecDeque::new(),
            }
            !lane.is_empty()
        });
        self.floor = self.floor.min(self.weight);
    }

    /// In the order in which it was queued.
    pub fn read(self, trace: &Trace) -> Result<Vec<Queued>, Error> {
        let mut entries: Vec<Entry> = self.lanes.into_iter().flatten().collect();
        entries.sort_unstable_by_key(|entry| entry.call);
        let (mut all, mut entries) = (Vec::with_capacity(entries.len()), entries.into_iter().peekable());
        for block in trace.blocks() {
            if entries.peek().is_some_and(|next| block.indices().contains(&next.call.0)) {
                for call in &trace.read(block)? {
                    if let Some(Entry { stamp, runs, construct, .. }) = entries.next_if(|next| next.call == call.index)
                    {
                        all.push(Queued { call: keep(call), stamp, kernels: runs.list(), construct });
                    }
                }
            }
        }
        Ok(all)
    }
}
