//! How two runs differ: in their surroundings, in their device code, and in the first call that is not the same.

mod images;
mod outline;

use crate::words;
use calls::{CallIndex, ThreadId};
use format::{Call, Error, Trace};
use outline::{Line, Outline};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use outline::Depth;

/// The context keys that differ between any two runs.
const INCIDENTAL: [&str; 4] = ["pid", "started_ns", "job", "hang_after_ns"];

/// One thing that the two runs have differently. `None` is that a run lacks it.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub what: String,
    pub good: Option<String>,
    pub bad: Option<String>,
}

/// What one run does where the two part.
#[derive(Clone, Debug)]
pub struct Side {
    /// `None` if its thread makes no more calls.
    pub call: Option<Call>,
    pub summary: String,
}

#[derive(Clone, Debug)]
pub struct Divergence {
    pub good: Side,
    pub bad: Side,
    /// The arguments or results that differ, if both make the same call.
    pub changes: Vec<Change>,
}

/// Its text is as the traces have it, and must pass through `text::safe`.
#[derive(Clone, Debug)]
pub struct Difference {
    pub environment: Vec<Change>,
    pub images: Vec<Change>,
    pub divergence: Option<Divergence>,
    /// The first call before that whose data differs. Padding, pointers and atomics do that to correct programs too.
    pub data: Option<Divergence>,
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.environment.is_empty() && self.images.is_empty() && self.divergence.is_none()
    }
}

/// The hashes of one thread's calls: of what must be the same, and of their data.
#[derive(Default)]
struct Thread {
    hashes: Vec<(u32, u32)>,
    first: CallIndex,
}

/// A position in one thread of each run.
type Place = ([Option<ThreadId>; 2], usize);

pub fn diff(good: &Trace, bad: &Trace) -> Result<Difference, Error> {
    let keys: BTreeSet<&String> = good.context.keys().chain(bad.context.keys()).collect();
    let environment = keys.into_iter().filter(|key| !INCIDENTAL.contains(&key.as_str())).map(|key| Change {
        what: key.strip_prefix("env.").unwrap_or(key).into(),
        good: good.context.get(key).cloned(),
        bad: bad.context.get(key).cloned(),
    });
    let (calls, data) = places([good, bad], Depth::Arguments)?;
    let divergence = earliest([good, bad], &calls, Depth::Arguments)?;
    let index = |at: &Divergence| at.bad.call.as_ref().map_or(CallIndex(u64::MAX), |call| call.index);
    let data = earliest([good, bad], &data, Depth::Data)?;
    Ok(Difference {
        environment: environment.filter(|change| change.good != change.bad).collect(),
        images: images::changes(good, bad)?,
        data: data.filter(|data| divergence.as_ref().is_none_or(|calls| index(data) < index(calls))),
        divergence,
    })
}

pub(crate) fn first_divergence(good: &Trace, bad: &Trace, depth: Depth) -> Result<Option<Divergence>, Error> {
    earliest([good, bad], &places([good, bad], depth)?.0, depth)
}

/// Where the calls of each pair of threads first differ, and where their data does before that.
fn places(traces: [&Trace; 2], depth: Depth) -> Result<(Vec<Place>, Vec<Place>), Error> {
    let (good, mut bad) = (threads(traces[0], depth)?, threads(traces[1], depth)?);
    let common =
        |one: &Thread, other: &Thread| one.hashes.iter().zip(&other.hashes).take_while(|(a, b)| a.0 == b.0).count();
    // Threads start in any order, so each is paired with the one that it follows longest. Exact twins go first.
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for (id, thread) in good {
        let is_twin =
            |other: &Thread| other.hashes.len() == thread.hashes.len() && common(&thread, other) == thread.hashes.len();
        match bad.extract_if(.., |_, other| is_twin(other)).next() {
            Some(twin) => pairs.push((Some((id, thread)), Some(twin))),
            None => unpaired.push((id, thread)),
        }
    }
    for (id, thread) in unpaired {
        let best = bad
            .iter()
            .max_by_key(|(_, other)| (common(&thread, other), std::cmp::Reverse(other.first)))
            .map(|(&id, _)| id);
        pairs.push((Some((id, thread)), best.and_then(|best| bad.remove_entry(&best))));
    }
    pairs.extend(bad.into_iter().map(|other| (None, Some(other))));

    let (mut calls, mut data) = (Vec::new(), Vec::new());
    for (good, bad) in pairs {
        let ids = [&good, &bad].map(|side| side.as_ref().map(|(id, _)| *id));
        let [good, bad] = [good, bad].map(|side| side.map(|(_, thread)| thread).unwrap_or_default());
        let same = common(&good, &bad);
        calls.extend((same < good.hashes.len().max(bad.hashes.len())).then_some((ids, same)));
        data.extend(good.hashes[..same].iter().zip(&bad.hashes).position(|(a, b)| a != b).map(|at| (ids, at)));
    }
    Ok((calls, data))
}

fn threads(trace: &Trace, depth: Depth) -> Result<BTreeMap<ThreadId, Thread>, Error> {
    let mut threads = BTreeMap::new();
    Outline::walk(trace, |outline, call| {
        let thread = threads.entry(call.thread).or_insert_with(|| Thread { first: call.index, ..Thread::default() });
        thread.hashes.push(outline.hash(call, depth));
    })?;
    Ok(threads)
}

/// Of these places, the one that comes first in the bad run.
fn earliest(traces: [&Trace; 2], places: &[Place], depth: Depth) -> Result<Option<Divergence>, Error> {
    if places.is_empty() {
        return Ok(None);
    }
    let [good, bad] = [0, 1].map(|side| {
        let mut wanted: BTreeMap<ThreadId, (usize, usize)> =
            (0..).zip(places).filter_map(|(place, (ids, at))| Some((ids[side]?, (place, *at)))).collect();
        let mut found: Vec<Option<(Call, Vec<Line>)>> = vec![None; places.len()];
        Outline::walk(traces[side], |outline, call| match wanted.get_mut(&call.thread) {
            Some(&mut (place, 0)) if found[place].is_none() => {
                found[place] = Some((call.clone(), outline.lines(call, depth)))
            }
            Some((_, before)) => *before = before.saturating_sub(1),
            None => {}
        })
        .map(|()| found)
    });
    let index = |side: &Option<(Call, Vec<Line>)>| side.as_ref().map_or(CallIndex(u64::MAX), |(call, _)| call.index);
    let first = good?.into_iter().zip(bad?).min_by_key(|(good, bad)| (index(bad), index(good)));
    Ok(first.map(|(good, bad)| {
        let mut changes = Vec::new();
        if let Some(((one, good), (other, bad))) = good.as_ref().zip(bad.as_ref())
            && one.row.short_name() == other.row.short_name()
        {
            let value =
                |lines: &[Line], what: &str| lines.iter().find(|line| line.0 == what).map(|line| line.1.clone());
            let names = good.iter().chain(bad.iter().filter(|line| value(good, &line.0).is_none()));
            changes.extend(names.map(|(what, _)| Change {
                what: what.clone(),
                good: value(good, what),
                bad: value(bad, what),
            }));
            changes.retain(|change| change.good != change.bad);
            // Two kernels have nothing in common to compare.
            if changes.iter().any(|change| change.what == "kernel") {
                changes.retain(|change| change.what == "kernel");
            }
        }
        Divergence { good: side(traces[0], good), bad: side(traces[1], bad), changes }
    }))
}

fn side(trace: &Trace, found: Option<(Call, Vec<Line>)>) -> Side {
    let Some((call, _)) = found else {
        return Side { call: None, summary: "makes no more calls on that thread".into() };
    };
    let kernel = match call.view().op().work() {
        Some(calls::op::Work::Kernel(launch)) => format!(" of {}", words::kernel(trace, launch.kernel)),
        _ => String::new(),
    };
    let result = match call.body.result {
        None => ", which never returns".into(),
        Some(status) if status.is_ok() => String::new(),
        Some(status) => format!(", which fails with {status}"),
    };
    Side { summary: format!("{}{kernel} on thread {}{result}", words::call(&call), call.thread), call: Some(call) }
}
