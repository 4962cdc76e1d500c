//! A call on its way to a worker, with all that can be worked out before its turn.

use super::Shared;
use super::backlog::Backlog;
use super::launch::Launch;
use super::pacing::Moment;
use super::survey::Level;
use super::turns::Counter;
use analysis::Model;
use analysis::activity::is_trouble;
use arch::CACHE_LINE;
use calls::notes::Note;
use calls::omp::Action;
use calls::op::Op;
use calls::order::{Lane, Placement};
use calls::{Class, Status};
use format::Call;
use std::ops::Range;
use std::sync::Arc;

/// A call with no GPU work to wait for may be compiling, which takes far longer without the recording machine's cache.
const COMPILE_NS: u64 = 600_000_000_000;

pub struct Job {
    pub call: Call,
    /// Jobs start in the order of their numbers.
    pub number: u64,
    /// What has to come first, for the calls that returned between the previous job's start and its own.
    pub after: Vec<Earlier>,
    /// Filled in if there are late writes to make.
    pub moment: Moment,
    /// How long nothing had been called before it.
    pub think_ns: u64,
    /// The call hangs if it takes longer.
    pub budget_ns: u64,
    /// How long the work that it could wait for had been queued, when it returned in the recording.
    pub span_ns: u64,
    /// If it queues work on host memory, how long the work that this follows had been queued.
    pub backlog_ns: u64,
    /// The stream that it queues work in.
    pub lane: Option<Lane>,
    /// The memory that it allocates or frees.
    pub memory: Range<u64>,
    pub is_captured: bool,
    /// Some stream is being captured, which makes waiting or asking about any other an error.
    pub capturing: bool,
    /// The recorded run failed in this call.
    pub is_failure: bool,
    /// Its short path, if it has one.
    pub launch: Option<Launch>,
}

/// A worker's count of returned jobs, and the value that it has once a certain job has returned.
#[derive(Clone)]
pub struct Return(pub Arc<Counter>, pub u64);

pub enum Earlier {
    /// Another worker's job has to return.
    Return(Return),
    /// A call has returned, and has yet to be [closed](super::writes::close).
    Close(Box<(Call, Moment)>),
}

/// Jobs that go to a worker together.
#[derive(Default)]
pub struct Handful {
    pub jobs: Vec<Job>,
    /// The arguments of their launches.
    pub words: Vec<u64>,
}

impl Job {
    /// Brings the model past the call. `None` if the replay leaves it out. The dispatcher gives the job its turn.
    pub(super) fn of(shared: &Shared, model: &mut Model, backlog: &mut Backlog, call: Call) -> Option<Job> {
        // The call that reported the fault may be the one that ran the faulty work.
        let as_made = call.reports_fault().then(|| crate::unreturned(call.clone()));
        let step = model.step(as_made.as_ref().unwrap_or(&call));
        let lane = step.stamp().map(|stamp| stamp.lane);
        lane.into_iter().for_each(|lane| backlog.add(lane));
        // Most calls need not wait for the survey.
        let is_failure = is_trouble(call.row, call.body.result) && shared.survey.wait().is_the_failure(call.index);
        if is_skipped(shared, &call, is_failure) {
            return None;
        }
        // The replay drops the host's think time, so the work that a call waits for gets all the time that it had.
        let oldest_ns = step.awaited.map_or_else(|| backlog.oldest_ns(model), |awaited| model.oldest_ns(&awaited));
        let span_ns = call.last_seen_ns().saturating_sub(oldest_ns.unwrap_or(call.start_ns));
        let may_compile = oldest_ns.is_none() && call.end_ns.is_some() && call.view().action() != Some(Action::Region);
        let placement = step.placement;
        let memory = match step.op {
            Op::Alloc { region, .. } | Op::Release { region, .. } => region.span(),
            Op::Free(address) => model.allocations.find(address).map_or(0..0, |freed| freed.range.clone()),
            _ => 0..0,
        };
        drop(step.op);
        let is_issue = call.body.notes.iter().any(|note| matches!(note, Note::Issued(_)));
        let ahead = is_issue.then(|| model.order.ahead(call.thread, call.view().stream()));
        let backlog_ns =
            ahead.and_then(|ahead| model.oldest_ns(&ahead)).map_or(0, |ns| call.start_ns.saturating_sub(ns));
        Some(Job {
            call,
            number: 0,
            after: Vec::new(),
            moment: Moment::default(),
            think_ns: 0,
            budget_ns: shared.budget_ns(span_ns).max(if may_compile { COMPILE_NS } else { 0 }),
            span_ns,
            backlog_ns,
            lane,
            memory,
            is_captured: matches!(placement, Placement::Captured(_)),
            capturing: model.order.is_capturing(),
            is_failure,
            launch: None,
        })
    }
}

impl Handful {
    /// Leaves room for as much again.
    pub fn take(&mut self) -> Handful {
        let empty = Handful { jobs: Vec::with_capacity(self.jobs.len()), words: Vec::with_capacity(self.words.len()) };
        std::mem::replace(self, empty)
    }

    /// Fetches the jobs after this one, which another core made long ago. Each step gets what the next has to follow.
    pub fn prefetch(&self, position: usize) {
        if let Some(job) = self.jobs.get(position + 3) {
            prefetch_lines(std::slice::from_ref(job));
        }
        match self.jobs.get(position + 2) {
            Some(Job { launch: Some(launch), .. }) => prefetch_lines(&self.words[launch.words.clone()]),
            Some(Job { call, .. }) => prefetch_lines(std::slice::from_ref(&*call.body)),
            None => {}
        }
        if let Some(Job { launch: None, call, .. }) = self.jobs.get(position + 1) {
            prefetch_lines(&call.body.input);
        }
    }
}

fn prefetch_lines<T>(items: &[T]) {
    let (start, end) = (items.as_ptr() as usize, items.as_ptr_range().end as usize);
    (start / CACHE_LINE..end.div_ceil(CACHE_LINE))
        .for_each(|line| arch::prefetch::<1>((line * CACHE_LINE) as *const u8));
}

fn is_skipped(shared: &Shared, call: &Call, is_failure: bool) -> bool {
    let (view, survey) = (call.view(), || shared.survey.wait());
    if view.action().is_some() {
        let is_on_host = view.fell_back() || view.construct().is_some_and(|construct| !construct.has_device());
        if is_on_host || survey().level != Level::Offload {
            return true;
        }
    } else if call.body.depth > 0 && survey().level != Level::Driver {
        return true;
    }
    match call.body.result {
        _ if is_failure => false,
        None if survey().exited => true,
        // Here it might succeed, and take memory that the program never had.
        Some(Status::CUDA_ERROR_OUT_OF_MEMORY) => true,
        Some(result) if call.row.class == Class::Unsupported => !result.is_ok(),
        _ => matches!(call.row.class, Class::Query | Class::Counted | Class::HandWritten) && call.body.notes.is_empty(),
    }
}
