//! A hang: who waits for whom.

use super::{Diagnosis, start_up};
use crate::finding::Bearing;
use crate::flight::Flight;
use crate::model::Runs;
use crate::pending::Queued;
use crate::recorded::stalls;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Failure, Finding, words};
use calls::op::{Op, Verb, Work};
use calls::order::{Clock, Lane, Stamp};
use calls::{CallIndex, Handle, KernelId};
use format::{Call, text};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

const MAX_LINES: usize = 8;

#[derive(Default)]
pub(super) struct Hang {
    /// What each call that never returned was waiting for, and why.
    waits: FxHashMap<CallIndex, (Reason, Clock)>,
    /// The stream in which each event was last recorded, and how much work that had by then.
    records: FxHashMap<Handle, Stamp>,
    /// Each stream's latest waits for an event: the call, and the work awaited.
    holds: FxHashMap<Lane, VecDeque<(CallIndex, Stamp)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Asked,
    /// Freeing, unloading or destroying waits for the whole device.
    Free,
    /// So may loading code, which a kernel's first use does.
    Load,
    /// The driver gives no reason for this call to wait.
    Unknown,
}

impl Diagnosis for Hang {
    fn see(&mut self, run: &Walk, now: &Moment) {
        let (call, order) = (now.call, &run.model.order);
        if call.end_ns.is_none() {
            let everything = || order.unfinished(Some(order.context(call.thread)));
            self.waits.insert(
                call.index,
                now.step.awaited.clone().map_or_else(|| (reason(run, now), everything()), |work| (Reason::Asked, work)),
            );
        }
        match (&now.step.op, now.lane) {
            (&Op::Record { event, .. }, Some(lane)) => {
                // Finished work holds nothing up, so it goes before the table would grow.
                if self.records.len() == self.records.capacity() {
                    self.records.retain(|_, work| !order.is_finished(*work));
                    self.records.reserve(self.records.len());
                }
                self.records.insert(event, Stamp { lane, position: order.info(lane).queued });
            }
            (Op::Hold { event, .. }, Some(lane)) => {
                let holds = self.holds.entry(lane).or_default();
                holds.retain(|(_, awaited)| !order.is_finished(*awaited));
                holds.extend(
                    self.records
                        .get(event)
                        .filter(|awaited| awaited.lane != lane)
                        .map(|&awaited| (call.index, awaited)),
                );
                holds.truncate(MAX_LINES);
            }
            _ => {}
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let Some(Failure::Hang(longest, _)) = &run.recorded.failure else { return Vec::new() };
        if start_up::hanging(run).is_some() {
            return Vec::new();
        }
        // Of the calls that a thread is in, the innermost is the one that waits.
        let threads: BTreeMap<_, &Call> = run.recorded.open.iter().map(|call| (call.thread, call)).collect();
        // A free or a load holds a lock in the driver, behind which other threads can be stuck.
        let is_implicit =
            |call: &&Call| matches!(self.wait(run, call), (Reason::Free | Reason::Load, work) if has_kernel(&work));
        let call = threads
            .values()
            .copied()
            .find(is_implicit)
            .unwrap_or(threads.get(&longest.thread).copied().unwrap_or(longest));
        let (trace, (reason, work)) = (run.trace, self.wait(run, call));
        let has_callback = threads.values().any(|open| open.row.verb == Verb::HostFunction);
        let flight = Flight::new(run, work.clone());
        let (message, advice) = verdict(run, call, reason, flight.summary(), has_callback);
        let others = threads.values().filter(|other| other.index != call.index).map(|other| {
            let awaited = self.wait(run, other).1.first().map(|queued| format!(", behind {}", queued.name(trace)));
            format!("thread {} is in {}{}", other.thread, words::call(other), awaited.unwrap_or_default())
        });
        let outer = run.recorded.open.iter().filter(|outer| outer.thread == call.thread && outer.index < call.index);
        let is_in_driver = work.is_empty() && call.view().action().is_none();
        let finding = Finding::observed("hang", Bearing::Failure, message);
        let finding = flight
            .add_to(finding.cite("waiting", trace, [call]).cite("within", trace, outer))
            .naming([longest.index])
            .show("streams", self.streams(run, &work))
            .show("other threads", words::at_most(MAX_LINES, others))
            .show_all(if is_in_driver { run.machine().evidence() } else { Vec::new() });
        vec![finding.advise(advice)]
    }
}

/// The finding's message and advice. `work` names what the call waits for.
fn verdict(run: &Run, call: &Call, reason: Reason, work: Option<String>, has_callback: bool) -> (String, &'static str) {
    let head = format!("{} has not returned after {}", words::call(call), text::duration(waited_ns(run, call)));
    match (reason, work) {
        _ if call.row.verb == Verb::HostFunction => (format!("a host function of the program, {head}"), HOST_FUNCTION),
        (_, None) if call.view().action().is_some() => {
            (format!("{head}: {} does not finish", words::construct(call).unwrap_or("OpenMP's runtime".into())), KERNEL)
        }
        (_, None) => (format!("{head}, though no work is in flight: it is stuck in the driver"), DRIVER),
        (Reason::Free, Some(work)) => (format!("{head}: it waits for the whole device, and so for {work}"), FREE),
        (Reason::Load, Some(work)) => {
            (format!("{head}: it has code to load, which can wait for the whole device, and so for {work}"), LOAD)
        }
        (Reason::Unknown, Some(work)) => (format!("{head}, behind {work}"), KERNEL),
        (Reason::Asked, Some(work)) => {
            (format!("{head}: it waits for {work}"), if has_callback { HOST_FUNCTION } else { KERNEL })
        }
    }
}

const KERNEL: &str = "A kernel that does not end is usually waiting for a flag, or for a peer. A replay on a GPU \
    names it and its source line.";
const FREE: &str = "If that kernel waits for something that this thread does later, neither can go on. Free after the \
    kernel has ended, or use cudaMallocAsync and cudaFreeAsync.";
const LOAD: &str = "If that kernel waits for the one being loaded, neither can go on. Set CUDA_MODULE_LOADING=EAGER, \
    or load both kernels beforehand with cudaFuncGetAttributes.";
const HOST_FUNCTION: &str = "A stream stands still while its host function runs. That function must not call CUDA, or \
    wait for a thread that does.";
const DRIVER: &str = "Run `offtrace doctor` on that machine, and look for Xid lines in `dmesg`.";

impl Hang {
    fn wait<'a>(&self, run: &'a Run, call: &Call) -> (Reason, Vec<&'a Queued>) {
        let Some((reason, work)) = self.waits.get(&call.index) else { return (Reason::Unknown, Vec::new()) };
        // What another stuck call was queueing has not reached the device.
        let is_awaited = |queued: &&Queued| work.covers(queued.stamp) && queued.call.end_ns.is_some();
        (*reason, run.unfinished.iter().filter(is_awaited).collect())
    }

    /// Where each stream stands, and which other streams it waits for.
    fn streams(&self, run: &Run, work: &[&Queued]) -> Vec<String> {
        let (order, mut heads) = (&run.model.order, BTreeMap::new());
        work.iter().for_each(|&queued| _ = heads.entry(queued.stamp.lane).or_insert(queued));
        let name = |lane| words::stream(order.info(lane).stream);
        let stands = heads.iter().map(|(&lane, head)| {
            let unfinished = text::count(order.info(lane).queued - order.info(lane).finished, "unfinished call");
            format!("{} has {unfinished}, starting with {}", name(lane), head.name(run.trace))
        });
        let held = self.holds.iter().flat_map(|(&lane, holds)| holds.iter().map(move |hold| (hold.0, (lane, hold.1))));
        let held: BTreeMap<_, _> = held
            .filter(|(_, (_, awaited))| !order.is_finished(*awaited) && heads.contains_key(&awaited.lane))
            .collect();
        let held = held.into_iter().map(|(call, (lane, awaited))| {
            format!("{} waits for {} through an event (call {call})", name(lane), name(awaited.lane))
        });
        let gated = work.iter().filter_map(|queued| match queued.call.view().op() {
            Op::Enqueue(Work::Words(words)) if queued.call.row.name.contains("Wait") => Some(format!(
                "{} waits for a value at {} (call {})",
                name(queued.stamp.lane),
                words.first()?,
                queued.call.index
            )),
            _ => None,
        });
        [words::at_most(MAX_LINES, stands), words::at_most(MAX_LINES, held.chain(gated))].concat()
    }
}

fn has_kernel(work: &[&Queued]) -> bool {
    work.iter().any(|queued| !queued.kernels.is_empty())
}

fn reason(run: &Walk, now: &Moment) -> Reason {
    let is_lazy = run.machine().get("env.CUDA_MODULE_LOADING") != Some("EAGER");
    let names_function =
        ["cuFunc", "cuKernel", "cuOccupancy", "cuLibraryGet"].iter().any(|name| now.call.row.name.starts_with(name));
    let is_first_launch = matches!(*now.runs, Runs::Direct { kernel, launch } if launch == 1 || kernel == KernelId(0));
    match now.step.op {
        Op::Free(_) if now.call.row.takes_stream() => Reason::Unknown,
        Op::Free(_) | Op::Unload(_) | Op::DestroyContext(_) | Op::ReleasePrimary { .. } => Reason::Free,
        Op::Load { .. } => Reason::Load,
        Op::GetFunction { .. } if is_lazy => Reason::Load,
        _ if is_lazy && (names_function || is_first_launch) => Reason::Load,
        _ => Reason::Unknown,
    }
}

/// How long a call that never returned is known to have waited.
pub(super) fn waited_ns(run: &Run, call: &Call) -> u64 {
    let end_ns = run.trace.end.map_or(0, |(at_ns, _)| at_ns);
    // A run of polls is logged only once it has ended, so its start is known from the stall alone.
    match stalls(run.trace, call).last() {
        Some((at_ns, wait)) => wait.waited_ns.saturating_add(end_ns.saturating_sub(at_ns)),
        None => end_ns.saturating_sub(call.start_ns),
    }
}
