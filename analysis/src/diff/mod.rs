//! How two runs differ: in their surroundings, in their device code, and in the first call that is not the same.

mod images;
mod outline;
mod threads;

use crate::arguments::{is_blanked, kernel_of};
use crate::words;
use calls::{CallIndex, ThreadId};
use format::{Call, Error, Trace};
use images::Loads;
use outline::{Line, Outline};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use threads::{Place, Threads};

pub(crate) use outline::Depth;

/// The context keys that differ between any two runs, or that only say how they were recorded.
const INCIDENTAL: [&str; 5] = ["pid", "started_ns", "job", "hang_after_ns", "no_data"];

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

/// A call at which the runs part, in words.
type Found = Option<(Call, Vec<Line>)>;

pub fn diff(good: &Trace, bad: &Trace) -> Result<Difference, Error> {
    let keys: BTreeSet<&String> = good.context.keys().chain(bad.context.keys()).collect();
    let environment = keys.into_iter().filter(|key| !INCIDENTAL.contains(&key.as_str())).map(|key| Change {
        what: key.trim_prefix("env.").into(),
        good: good.context.get(key).cloned(),
        bad: bad.context.get(key).cloned(),
    });
    let environment = environment.filter(|change| change.good != change.bad).collect();
    Ok(Difference { environment, ..compare([good, bad], Depth::Arguments)? })
}

/// Compares the images and the calls.
pub(crate) fn compare(traces: [&Trace; 2], depth: Depth) -> Result<Difference, Error> {
    let [good, bad] = both(traces, |_, outline| survey(outline, depth))?;
    let places = threads::places(&good.0, &bad.0);
    let found = both(traces, |side, outline| find(outline, &places, side, depth))?;
    let index = |found: &Found| found.as_ref().map_or(CallIndex(u64::MAX), |(call, _)| call.index);
    // Of each kind of place, the one that comes first in the bad run.
    let [calls, data] = [false, true].map(|is_data| {
        let of_kind = (0..places.len()).filter(|&at| places[at].is_data == is_data);
        of_kind.map(|at| (&found[0][at], &found[1][at])).min_by_key(|(good, bad)| (index(bad), index(good)))
    });
    let data = data.filter(|data| calls.is_none_or(|calls| index(data.1) < index(calls.1)));
    let [divergence, data] = [calls, data].map(|pair| {
        let (good, bad) = pair?;
        Some(Divergence { good: side(traces[0], good), bad: side(traces[1], bad), changes: changes(good, bad) })
    });
    Ok(Difference { environment: Vec::new(), images: images::changes(traces, [&good.1, &bad.1]), divergence, data })
}

/// Does the same to the two runs at once.
fn both<T: Send>(
    traces: [&Trace; 2],
    work: impl Fn(usize, Outline) -> Result<T, Error> + Sync,
) -> Result<[T; 2], Error> {
    let work = |side| work(side, Outline::new(traces[side], traces.into_iter().any(is_blanked)));
    std::thread::scope(|scope| {
        let bad = scope.spawn(|| work(1));
        Ok([work(0)?, bad.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
    })
}

fn survey(outline: Outline, depth: Depth) -> Result<(Threads, Loads), Error> {
    let (mut threads, mut loads) = (Threads::default(), Loads::default());
    outline.walk(|outline, call| {
        let (thread, hashes) = (threads.entry(call.thread).or_default(), outline.hash(call, depth));
        thread.calls.push(hashes.0);
        thread.data.push(hashes.1);
        loads.see(call);
        ControlFlow::Continue(())
    })?;
    Ok((threads, loads))
}

/// What one of the runs does at each place.
fn find(outline: Outline, places: &[Place], side: usize, depth: Depth) -> Result<Vec<Found>, Error> {
    let own = places.iter().enumerate().filter_map(|(at, place)| Some(((place.threads[side]?, place.position), at)));
    let (mut wanted, mut found): (FxHashMap<_, _>, _) = (own.collect(), vec![None; places.len()]);
    let mut counts: FxHashMap<ThreadId, usize> = FxHashMap::default();
    outline.walk(|outline, call| {
        let position = *counts.entry(call.thread).and_modify(|count| *count += 1).or_default();
        if let Some(at) = wanted.remove(&(call.thread, position)) {
            found[at] = Some((call.clone(), outline.lines(call, if places[at].is_data { Depth::Data } else { depth })));
        }
        if wanted.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(found)
}

fn changes(good: &Found, bad: &Found) -> Vec<Change> {
    let (Some((one, good)), Some((other, bad))) = (good, bad) else { return Vec::new() };
    if one.row.short_name() != other.row.short_name() {
        return Vec::new();
    }
    let value = |lines: &[Line], what: &str| lines.iter().find(|line| line.0 == what).map(|line| line.1.clone());
    let names = good.iter().chain(bad.iter().filter(|line| value(good, &line.0).is_none()));
    let all = names.map(|(what, _)| Change { what: what.clone(), good: value(good, what), bad: value(bad, what) });
    let mut changes: Vec<Change> = all.filter(|change| change.good != change.bad).collect();
    // Two kernels have nothing in common to compare.
    if changes.iter().any(|change| change.what == "kernel") {
        changes.retain(|change| change.what == "kernel");
    }
    changes
}

fn side(trace: &Trace, found: &Found) -> Side {
    let Some((call, _)) = found.clone() else {
        return Side { call: None, summary: "makes no more calls on that thread".into() };
    };
    let kernel = kernel_of(&call).map_or_default(|kernel| format!(" of {}", words::kernel(trace, kernel)));
    let result = match call.body.result {
        None => ", which never returns".into(),
        Some(status) if status.is_ok() => String::new(),
        Some(status) => format!(", which fails with {status}"),
    };
    Side { summary: format!("{}{kernel} on thread {}{result}", words::call(&call), call.thread), call: Some(call) }
}
