//! Pairs the threads of two runs, which start in any order, and finds where each pair parts.

use calls::ThreadId;
use calls::near::NearMap;
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};

/// Sorted by their calls, the threads that follow one longest lie beside it. This many on each side are compared.
const NEIGHBOURS: usize = 64;

/// For each of a thread's calls, the hash of what must be the same and that of its data.
#[derive(Default)]
pub(super) struct Thread {
    pub calls: Vec<u32>,
    pub data: Vec<u32>,
}

pub(super) type Threads = NearMap<ThreadId, Thread>;

/// A position in one thread of each run.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub threads: [Option<ThreadId>; 2],
    pub position: usize,
    /// Only the data differs there.
    pub is_data: bool,
}

/// Where the calls of each pair of threads first differ, and where their data does before that.
pub(super) fn places(good: &Threads, bad: &Threads) -> Vec<Place> {
    let (mut places, none) = (Vec::new(), Thread::default());
    for threads in pairs(good, bad) {
        let [good, bad] = [(good, threads[0]), (bad, threads[1])].map(|(all, id)| id.map_or(&none, |id| &all[&id]));
        let (same_calls, same_data) = (common(&good.calls, &bad.calls), common(&good.data, &bad.data));
        places.extend((good.calls != bad.calls).then_some(Place { threads, position: same_calls, is_data: false }));
        places.extend((same_data < same_calls).then_some(Place { threads, position: same_data, is_data: true }));
    }
    places
}

/// Each thread goes with the one that it follows longest, or the first of those. Exact twins go first.
fn pairs(good: &Threads, bad: &Threads) -> Vec<[Option<ThreadId>; 2]> {
    let mut twins: FxHashMap<&[u32], VecDeque<ThreadId>> = FxHashMap::default();
    in_order(bad).for_each(|(id, calls)| twins.entry(calls).or_default().push_back(id));
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for (id, calls) in in_order(good) {
        match twins.get_mut(calls).and_then(VecDeque::pop_front) {
            Some(twin) => pairs.push([Some(id), Some(twin)]),
            None => unpaired.push((id, (calls, ThreadId(0)))),
        }
    }
    let mut left: BTreeSet<(&[u32], ThreadId)> =
        twins.into_iter().flat_map(|(calls, ids)| ids.into_iter().map(move |id| (calls, id))).collect();
    for (id, key) in unpaired {
        let near = left.range(..key).rev().take(NEIGHBOURS).chain(left.range(key..).take(NEIGHBOURS));
        let best = near.copied().max_by_key(|&(calls, id)| (common(key.0, calls), std::cmp::Reverse(id)));
        pairs.push([Some(id), best.and_then(|best| left.take(&best)).map(|best| best.1)]);
    }
    pairs.extend(left.into_iter().map(|(_, id)| [None, Some(id)]));
    pairs
}

fn in_order(threads: &Threads) -> impl Iterator<Item = (ThreadId, &[u32])> {
    let mut all: Vec<_> = threads.iter().map(|(&id, thread)| (id, &thread.calls[..])).collect();
    all.sort_unstable_by_key(|&(id, _)| id);
    all.into_iter()
}

fn common(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(own, other)| own == other).count()
}
