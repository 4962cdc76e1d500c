//! Pairs the threads of two runs, which start in any order, and finds where each pair parts.

use calls::ThreadId;
use std::collections::{BTreeMap, BTreeSet};

/// Sorted by their calls, the threads that follow one longest lie beside it. This many on each side are compared.
const NEIGHBOURS: usize = 64;

/// For each of a thread's calls, the hash of what must be the same and that of its data.
#[derive(Default)]
pub(super) struct Thread {
    pub calls: Vec<u32>,
    pub data: Vec<u32>,
}

pub(super) type Threads = BTreeMap<ThreadId, Thread>;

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
    let mut left: BTreeSet<(&[u32], ThreadId)> = bad.iter().map(|(&id, thread)| (&thread.calls[..], id)).collect();
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for (&id, thread) in good {
        let key = (&thread.calls[..], ThreadId(0));
        match left.range(key..).next().copied().filter(|twin| twin.0 == key.0) {
            Some(twin) => pairs.push([Some(id), left.take(&twin).map(|twin| twin.1)]),
            None => unpaired.push((id, key)),
        }
    }
    for (id, key) in unpaired {
        let near = left.range(..key).rev().take(NEIGHBOURS).chain(left.range(key..).take(NEIGHBOURS));
        let best = near.copied().max_by_key(|&(calls, id)| (common(key.0, calls), std::cmp::Reverse(id)));
        pairs.push([Some(id), best.and_then(|best| left.take(&best)).map(|best| best.1)]);
    }
    pairs.extend(left.into_iter().map(|(_, id)| [None, Some(id)]));
    pairs
}

fn common(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(own, other)| own == other).count()
}
