//! Makes one recorded thread's calls.

use super::arguments::Arguments;
use super::host::Staging;
use super::stopwatch::Stopwatch;
use super::{Shared, end, machine};
use crate::board::{MAX_THREADS, Seat};
use crate::plan::{Probe, Stop};
use analysis::Failure;
use calls::cuda::{Kind, id};
use calls::op::{Op, Scope, Space, Verb};
use calls::order::Lane;
use calls::{Class, Status};
use format::Call;
use parking_lot::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub struct Job {
    pub call: Call,
    /// Jobs start in the order of their numbers.
    pub number: u64,
    /// Other workers' counts of returned jobs, and the values that they must have reached.
    pub after: Vec<(Arc<AtomicU64>, u64)>,
    /// The call hangs if it takes longer.
    pub budget_ns: u64,
    /// How long the work that it could wait for had been queued, when it returned in the recording.
    pub span_ns: u64,
    /// How long nothing had been called before it.
    pub think_ns: u64,
    /// The stream that it queues work in.
    pub lane: Option<Lane>,
    pub is_captured: bool,
    /// Some stream is being captured, which makes waiting or asking about any other an error.
    pub capturing: bool,
}

pub(super) struct Worker {
    shared: &'static Shared,
    seat: &'static Seat,
    arguments: Arguments,
    staging: Staging,
    stopwatch: Stopwatch,
}

/// At the recorded pace, a longer pause than this is cut short. The GPU has long been idle by then.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Sleeping overshoots by more than most gaps between calls.
fn pause(time: Duration) {
    let end = Instant::now() + time;
    std::thread::sleep(time.saturating_sub(Duration::from_micros(200)));
    while Instant::now() < end {
        std::hint::spin_loop();
    }
}

/// The seats of workers that have ended.
static VACANT: Mutex<Vec<&'static Seat>> = Mutex::new(Vec::new());

impl Worker {
    pub fn new(shared: &'static Shared) -> Worker {
        let vacant = VACANT.lock().pop();
        let Some(seat) = vacant.or_else(|| shared.board.seats.get(shared.board.seats_used.fetch_add(1, Relaxed)))
        else {
            end(
                shared.board,
                Stop::Unable { call: None, reason: format!("the trace has more than {MAX_THREADS} threads at once") },
            );
        };
        Worker {
            shared,
            seat,
            arguments: Arguments::default(),
            staging: Staging::default(),
            stopwatch: Stopwatch::default(),
        }
    }

    pub fn run(mut self, queue: mpsc::Receiver<Vec<Job>>, returned: &AtomicU64) {
        let turns = &self.shared.turns;
        for job in queue.into_iter().flatten() {
            turns.wait(&turns.started, job.number);
            job.after.iter().for_each(|(counter, value)| turns.wait(counter, *value));
            if self.shared.plan.paced {
                pause(Duration::from_nanos(job.think_ns).min(LONGEST_PAUSE));
            }
            self.shared.board.position.store(job.call.index.0, Relaxed);
            if let Err(stop) = self.perform(&job) {
                end(self.shared.board, stop);
            }
            self.seat.leave();
            turns.raise(returned, job.number + 1);
        }
        self.stopwatch.collect(self.shared, true);
        VACANT.lock().push(self.seat);
    }

    /// Waits for all that the trace has left running, in every context.
    pub fn drain(self, budget_ns: u64) -> Result<(), Stop> {
        let driver = &self.shared.driver;
        self.seat.enter(None, budget_ns);
        for context in self.shared.handles.live_contexts(driver) {
            driver.tell(id::cuCtxSetCurrent, &[context.0]);
            let status = driver.tell(id::cuCtxSynchronize, &[]);
            if status.is_fault() {
                return Err(Stop::Fault { call: None, status });
            }
        }
        Ok(())
    }

    fn perform(&mut self, job: &Job) -> Result<(), Stop> {
        let (shared, call) = (self.shared, &job.call);
        let op = call.view().op();
        if call.row.class == Class::Unsupported {
            return Err(Stop::unable(call.index, call.row.reason));
        }
        if call.row.verb == Verb::HostFunction {
            return shared.callbacks.perform(shared, job, self.seat);
        }
        if let Some((runtime, action)) = shared.offload.as_ref().zip(call.view().action()) {
            return runtime.perform(shared, job, self.seat, action);
        }
        let is_made = call.row.class == Class::Replayed || shared.survey.is_the_failure(call.index);
        shared.handles.adopt(shared, call)?;
        self.staging.prepare(shared, job, &op)?;
        shared.writes.before(shared, job, &self.staging)?;
        // Handles are translated before the next call may start, since that call may be given one of them anew.
        let built = if is_made { self.arguments.build(shared, call, &self.staging) } else { Ok(()) };
        self.seat.enter(Some(call.index), job.budget_ns);
        shared.turns.raise(&shared.turns.started, job.number + 1);
        match built {
            // A dead context does not describe a new kernel. Such a call did nothing but report the fault, as a wait does.
            Err(_) if call.body.result.is_some_and(|result| result.is_fault()) && !job.capturing => {
                return self.judge(call, shared.driver.tell(id::cuCtxSynchronize, &[]));
            }
            // A call that was refused for a bad argument need not be refused again.
            Err(_)
                if call.body.result.is_some_and(|result| !result.is_ok())
                    && !shared.survey.is_the_failure(call.index) =>
            {
                return Ok(());
            }
            built => built?,
        }
        if is_made {
            shared.nudges.before(shared, job, &op);
            let status = self.make(job, &op)?;
            self.judge(call, status)?;
            if status.is_ok() && call.succeeded() {
                shared.nudges.after(shared, job, &op)?;
            }
        }
        shared.writes.after(shared, job, &self.staging)
    }

    fn make(&mut self, job: &Job, op: &Op) -> Result<Status, Stop> {
        let (shared, call, driver) = (self.shared, &job.call, &self.shared.driver);
        let stream = || shared.handles.stream(call.view().stream()).unwrap_or_default().0;
        if let Some(status) = shared
            .placed
            .as_ref()
            .map(|placed| super::placed::emulate(shared, placed, job, op, &self.arguments))
            .transpose()?
            .flatten()
        {
            shared.host.track(driver, call, op, status);
            return Ok(status);
        }
        let has_succeeded = call.body.result.is_none_or(|result| result.is_ok() || result.is_fault());
        match *op {
            // The program went on only because its poll had succeeded, or else it was still polling.
            Op::Wait(Scope::Event(event)) if call.row.verb.is_poll() && has_succeeded => {
                return Ok(driver
                    .tell(id::cuEventSynchronize, &[shared.handles.get(Kind::CUevent, event).unwrap_or_default().0]));
            }
            Op::Wait(Scope::Stream) if call.row.verb.is_poll() && has_succeeded => {
                return Ok(driver.tell(id::cuStreamSynchronize, &[stream()]));
            }
            _ if call.row.id == id::cuCtxGetCurrent => return Ok(shared.handles.follow_current(driver, call)),
            _ => {}
        }
        shared.host.before(call, op)?;
        let status = self.call_with_probe(job, op)?;
        if status.is_ok() && call.succeeded() {
            let is_relocated =
                shared.placed.is_some() && matches!(op, Op::Alloc { space: Space::Global | Space::ManagedGlobal, .. });
            let output = self.arguments.output(call);
            let live = calls::View { output: &output, ..call.view() };
            shared.handles.bind(driver, call, op, live, is_relocated)?;
            if let (true, Op::Alloc { region, .. }, Op::Alloc { region: now, .. }) = (is_relocated, op, live.op()) {
                shared.host.relocate(region.span(), now.start);
            }
            shared.host.track(driver, call, op, status);
        }
        Ok(status)
    }

    fn call_with_probe(&mut self, job: &Job, op: &Op) -> Result<Status, Stop> {
        let (shared, call, driver) = (self.shared, &job.call, &self.shared.driver);
        if shared.plan.probe == Probe::Stopwatch && !job.capturing && !matches!(op, Op::Enqueue(_) | Op::None) {
            // Events do not outlive their context, nor their times a fault.
            self.stopwatch.collect(shared, matches!(op, Op::DestroyContext(_) | Op::ReleasePrimary { .. }));
        }
        let Some(lane) = job.lane.filter(|_| shared.plan.probe != Probe::None && !job.capturing) else {
            return self.arguments.call(driver, call);
        };
        let stream = shared.handles.stream(call.view().stream()).unwrap_or_default().0;
        match shared.plan.probe {
            Probe::Markers => shared.markers.write(shared, call.index, lane, stream, true),
            Probe::Stopwatch => self.stopwatch.start(shared, call.index, stream),
            _ => {}
        }
        let status = self.arguments.call(driver, call)?;
        match shared.plan.probe {
            _ if status.is_fault() => {}
            Probe::Markers => shared.markers.write(shared, call.index, lane, stream, false),
            Probe::Stopwatch => self.stopwatch.stop(shared, call.index, stream),
            Probe::Serial | Probe::Sanitizer if status.is_ok() => {
                return Ok(driver.tell(id::cuStreamSynchronize, &[stream]));
            }
            _ => {}
        }
        Ok(status)
    }

    fn judge(&self, call: &Call, status: Status) -> Result<(), Stop> {
        let shared = self.shared;
        if status.is_fault() {
            return Err(Stop::Fault { call: Some(call.index), status });
        }
        if matches!(&shared.survey.recorded.failure, Some(Failure::Error(failed, same)) if failed.index == call.index && *same == status)
        {
            return Err(Stop::Error { call: call.index, status });
        }
        if call.row.verb == Verb::Init {
            machine::check(shared, status).map_err(|reason| Stop::Unable { call: None, reason })?;
            shared.placed.iter().for_each(|placed| placed.lock().reserve(&shared.driver));
        }
        if call.succeeded() && !status.is_ok() {
            return Err(Stop::unable(call.index, machine::explain(shared, status)));
        }
        Ok(())
    }
}
