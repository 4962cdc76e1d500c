//! The diagnoses, one a file. `docs/diagnoses.md` says when each speaks.

mod architecture;
mod destroyed;
mod failed_call;
mod fall_back;
mod fault;
mod freed;
mod hang;
mod host_pointer;
mod mps;
mod overrun;
mod region;
mod staging;
mod start_up;
mod unordered;

pub(crate) use failed_call::BARE_KINDS;

use crate::Finding;
use crate::finding::Bearing;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use calls::order::Stamp;
use format::Call;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// More findings of one kind would bury the first.
const MAX_OF_A_KIND: usize = 5;

pub(crate) trait Diagnosis {
    /// Sees each call up to the first fault.
    fn see(&mut self, _run: &Walk, _now: &Moment) {}
    /// Sees each call after that. The model no longer follows them.
    fn see_later(&mut self, _call: &Call) {}
    fn conclude(&mut self, run: &Run) -> Vec<Finding>;
}

pub(crate) fn all() -> Vec<Box<dyn Diagnosis>> {
    vec![
        Box::<architecture::Architecture>::default(),
        Box::<start_up::StartUp>::default(),
        Box::new(host_pointer::HostPointer),
        Box::<freed::Freed>::default(),
        Box::<overrun::Overrun>::default(),
        Box::<destroyed::Destroyed>::default(),
        Box::<staging::Staging>::default(),
        Box::<unordered::Unordered>::default(),
        Box::<region::Region>::default(),
        Box::<fault::Fault>::default(),
        Box::<hang::Hang>::default(),
        Box::<failed_call::FailedCall>::default(),
        Box::<fall_back::FallBack>::default(),
        Box::new(mps::Mps),
    ]
}

/// One time that a mistake was made.
struct Case<T> {
    call: Call,
    stamp: Option<Stamp>,
    detail: T,
}

/// The mistakes of one kind. One that a loop repeats is kept once, and counted.
struct Cases<K, T> {
    by_key: FxHashMap<K, Repeats<T>>,
}

/// The first and the latest case of one mistake, and how many there were.
type Repeats<T> = (Case<T>, Option<Case<T>>, u64);

impl<K, T> Default for Cases<K, T> {
    fn default() -> Self {
        Cases { by_key: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, T> Cases<K, T> {
    /// A program that makes more distinct mistakes than this is told of the first.
    const MOST: usize = 4096;

    fn add(&mut self, key: K, now: &Moment, detail: T) {
        // Exit handlers tear things down in any order, which matters only if one of their calls never returns.
        if now.exiting && now.call.end_ns.is_some() {
            return;
        }
        let case = Case { call: now.call.clone(), stamp: now.stamp, detail };
        if let Some((first, latest, count)) = self.by_key.get_mut(&key) {
            if latest.as_ref().unwrap_or(first).call.index != case.call.index {
                (*latest, *count) = (Some(case), *count + 1);
            }
        } else if self.by_key.len() < Self::MOST {
            self.by_key.insert(key, (case, None, 1));
        }
    }

    /// Shows the first case of each mistake, or the latest if only that bears on the failure.
    fn conclude(&mut self, run: &Run, describe: impl Fn(&Case<T>, Bearing) -> Option<Finding>) -> Vec<Finding> {
        let bears = |case: &Case<T>| run.bears_on_failure(&case.call, case.stamp);
        let choose = |(first, latest, count): Repeats<T>| {
            let case = latest.filter(|latest| bears(latest) && !bears(&first)).unwrap_or(first);
            (if bears(&case) { Bearing::Cause } else { Bearing::Aside }, case, count)
        };
        let mut cases: Vec<_> = std::mem::take(&mut self.by_key).into_values().map(choose).collect();
        cases.sort_by_key(|(bearing, case, _)| (*bearing, case.call.index));
        let findings = cases.into_iter().filter_map(|(bearing, case, count)| {
            Some(describe(&case, bearing)?.show("repeated", (count > 1).then(|| format!("{count} times in all"))))
        });
        findings.take(MAX_OF_A_KIND).collect()
    }
}
