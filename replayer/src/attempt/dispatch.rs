//! Reads the trace ahead of the workers, and hands each its calls with what they must wait for.

use super::Shared;
use super::survey::Level;
use super::worker::{Job, Worker};
use crate::plan::Stop;
use analysis::{Failure, Model};
use calls::order::Placement;
use calls::{Class, Status, ThreadId};
use format::Call;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// Jobs are handed over this many at a time, and reading stays at most this far ahead.
const HANDFUL: u64 = 256;
const LEAD: u64 = 32 << 10;
/// With this many workers about, a new one has to wait until its first call is due.
const CROWD: usize = 64;

/// A call with no GPU work to wait for may be compiling, which takes far longer without the recording machine's cache.
const COMPILE_NS: u64 = 600_000_000_000;

struct Lane {
    jobs: mpsc::Sender<Vec<Job>>,
    waiting: Vec<Job>,
    /// One more than the number of its latest job that has returned.
    returned: Arc<AtomicU64>,
}

struct Dispatcher {
    shared: &'static Shared,
    model: Model,
    workers: FxHashMap<ThreadId, Lane>,
    threads: Vec<JoinHandle<()>>,
    /// The jobs that had not returned when the latest one started, by their recorded ends.
    returning: BTreeMap<(u64, u64), (ThreadId, Arc<AtomicU64>)>,
    jobs: u64,
    /// The latest start or return of a job so far.
    busy_until_ns: u64,
}

pub(super) fn run(shared: &'static Shared) -> Result<(), Stop> {
    let (model, workers, threads, returning) = Default::default();
    let mut dispatcher = Dispatcher { shared, model, workers, threads, returning, jobs: 0, busy_until_ns: 0 };
    // After a fault every call only repeats the error.
    let last_ns = match &shared.survey.recorded.failure {
        Some(Failure::Fault(call, _)) => call.end_ns,
        _ => None,
    };
    let (mut expected, mut now_ns) = (0, 0);
    for call in shared.trace.calls() {
        let call = call?;
        if last_ns.is_some_and(|last_ns| call.start_ns > last_ns) {
            break;
        }
        if call.index.0 != expected {
            dispatcher.hand_over();
            shared.turns.wait(&shared.turns.started, dispatcher.jobs);
            return Err(Stop::unable(
                calls::CallIndex(expected),
                "it and the calls after it were dropped from the trace",
            ));
        }
        (expected, now_ns) = (expected + 1, call.end_ns.unwrap_or(call.start_ns).max(now_ns));
        let thread = call.thread;
        let is_last = shared.survey.last_calls.get(&thread) == Some(&call.index);
        dispatcher.dispatch(call)?;
        if let Some(worker) = is_last.then(|| dispatcher.workers.remove(&thread)).flatten() {
            _ = worker.jobs.send(worker.waiting);
        }
    }
    dispatcher.hand_over();
    dispatcher.workers.clear();
    dispatcher.threads.drain(..).for_each(|thread| _ = thread.join());
    let oldest_ns = dispatcher.model.oldest_ns(&dispatcher.model.order.unfinished(None)).unwrap_or(now_ns);
    Worker::new(shared).drain(
        shared
            .plan
            .hang_after_ns
            .saturating_add(now_ns.saturating_sub(oldest_ns))
            .saturating_add(shared.nudges.delay_ns),
    )
}

impl Dispatcher {
    fn dispatch(&mut self, call: Call) -> Result<(), Stop> {
        let (shared, model) = (self.shared, &mut self.model);
        // The call that reported the fault may be the one that ran the faulty work.
        let as_made = call.body.result.filter(|result| result.is_fault()).map(|_| Call {
            end_ns: None,
            body: Arc::new(format::Body { result: None, ..(*call.body).clone() }),
            ..call.clone()
        });
        let step = model.step(as_made.as_ref().unwrap_or(&call));
        let view = call.view();
        let is_skipped = match call.body.result {
            _ if view.action().is_some() && shared.level != Level::Offload => true,
            _ if view.action().is_none() && call.body.depth > 0 && shared.level != Level::Driver => true,
            _ if view.action().is_some()
                && (view.fell_back() || view.construct().is_some_and(|construct| !construct.has_device())) =>
            {
                true
            }
            _ if shared.survey.is_the_failure(call.index) => false,
            None if shared.survey.exited => true,
            // Here it might succeed, and take memory that the program never had.
            Some(Status::CUDA_ERROR_OUT_OF_MEMORY) => true,
            Some(result) if call.row.class == Class::Unsupported => !result.is_ok(),
            _ => {
                matches!(call.row.class, Class::Query | Class::Counted | Class::HandWritten)
                    && call.body.notes.is_empty()
            }
        };
        if is_skipped {
            return Ok(());
        }

        // The replay drops the host's think time, so the work that a call waits for gets all the time that it had.
        let oldest_ns = match &step.awaited {
            Some(awaited) => model.oldest_ns(awaited),
            None => model.oldest_ns(&model.order.unfinished(None)),
        };
        let span_ns = call.end_ns.unwrap_or(call.start_ns).saturating_sub(oldest_ns.unwrap_or(call.start_ns));
        let may_compile =
            oldest_ns.is_none() && call.end_ns.is_some() && view.action() != Some(calls::omp::Action::Region);
        let budget_ns = shared
            .plan
            .hang_after_ns
            .saturating_add(span_ns)
            .saturating_add(shared.nudges.delay_ns)
            .max(if may_compile { COMPILE_NS } else { 0 });
        let placement = step.placement;
        let lane = if let Placement::Queued(stamp) = placement { Some(stamp.lane) } else { None };
        let is_captured = matches!(placement, Placement::Captured(_));
        let capturing = model.order.is_capturing();

        let mut after = Vec::new();
        while let Some(entry) = self.returning.first_entry().filter(|entry| entry.key().0 <= call.start_ns) {
            let ((end_ns, number), (thread, returned)) = entry.remove_entry();
            self.busy_until_ns = self.busy_until_ns.max(end_ns);
            after.extend((thread != call.thread).then_some((returned, number + 1)));
        }
        let (thread, end_ns, number) = (call.thread, call.end_ns, self.jobs);
        let think_ns = call.start_ns.saturating_sub(std::mem::replace(&mut self.busy_until_ns, call.start_ns));
        let worker = self.worker(&call)?;
        let returned = worker.returned.clone();
        worker.waiting.push(Job { call, number, after, budget_ns, span_ns, think_ns, lane, is_captured, capturing });
        self.returning.extend(end_ns.map(|end_ns| ((end_ns, number), (thread, returned))));
        self.jobs += 1;
        if self.jobs.is_multiple_of(HANDFUL) {
            self.hand_over();
            // Not through `Turns::wait`, which would make every job wake this thread.
            while self.jobs - shared.turns.started.load(SeqCst) > LEAD {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn worker(&mut self, call: &Call) -> Result<&mut Lane, Stop> {
        if !self.workers.contains_key(&call.thread) {
            self.threads.retain(|thread| !thread.is_finished());
            if self.threads.len() >= CROWD {
                self.hand_over();
                self.shared.turns.wait(&self.shared.turns.started, self.jobs);
            }
            let (shared, (jobs, queue), returned) = (self.shared, mpsc::channel(), Arc::<AtomicU64>::default());
            let own = returned.clone();
            let thread =
                std::thread::Builder::new().stack_size(8 << 20).spawn(move || Worker::new(shared).run(queue, &own));
            self.threads.push(
                thread
                    .map_err(|error| Stop::unable(call.index, format!("no thread can be started for it: {error}")))?,
            );
            self.workers.insert(call.thread, Lane { jobs, waiting: Vec::new(), returned });
        }
        Ok(self.workers.get_mut(&call.thread).expect("it was just inserted"))
    }

    fn hand_over(&mut self) {
        for worker in self.workers.values_mut().filter(|worker| !worker.waiting.is_empty()) {
            _ = worker.jobs.send(std::mem::take(&mut worker.waiting));
        }
    }
}
