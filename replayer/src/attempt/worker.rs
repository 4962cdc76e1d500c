//! Makes one recorded thread's calls.

use super::arguments::Arguments;
use super::job::{Earlier, Handful, Job, Return};
use super::launch::Bench;
use super::staging::Staging;
use super::stopwatch::Stopwatch;
use super::turns::Counter;
use super::{Shared, end, machine, writes};
use crate::board::{MAX_THREADS, Seat};
use crate::plan::{Probe, Stop};
use analysis::Failure;
use calls::cuda::{Kind, id};
use calls::op::{Op, Scope, Space, Verb};
use calls::{Class, Status};
use format::Call;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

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
            end(shared.board, Stop::unfit(format!("the trace has more than {MAX_THREADS} threads at once")));
        };
        Worker {
            shared,
            seat,
            arguments: Arguments::default(),
            staging: Staging::default(),
            stopwatch: Stopwatch::default(),
        }
    }

    /// Does each job in its turn, counts it in `returned`, and sends it on to `spent`.
    pub fn run(
        mut self,
        queue: mpsc::Receiver<Handful>,
        mut bench: Bench,
        returned: &Counter,
        spent: mpsc::Sender<Handful>,
    ) {
        for handful in queue {
            for (position, job) in handful.jobs.iter().enumerate() {
                handful.prefetch(position);
                self.take_turn(job, &handful.words, &mut bench);
                returned.raise(job.number + 1);
            }
            _ = spent.send(handful);
        }
        self.stopwatch.collect(self.shared, true);
        VACANT.lock().push(self.seat);
    }

    fn take_turn(&mut self, job: &Job, words: &[u64], bench: &mut Bench) {
        let shared = self.shared;
        shared.started.wait_turn(job.number);
        for earlier in &job.after {
            match earlier {
                Earlier::Return(Return(returned, count)) => returned.wait(*count),
                Earlier::Close(closing) => {
                    writes::close(shared, &closing.0, &closing.1).unwrap_or_else(|stop| end(shared.board, stop))
                }
            }
        }
        if shared.plan.paced {
            pause(Duration::from_nanos(job.think_ns).min(LONGEST_PAUSE));
        }
        shared.board.position.store(job.call.index.0, Relaxed);
        if let Err(stop) = self.launch(job, words, bench).unwrap_or_else(|| self.perform(job)) {
            end(shared.board, stop);
        }
        self.seat.leave();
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

    /// Takes the job's short path, if it has one.
    fn launch(&mut self, job: &Job, words: &[u64], bench: &mut Bench) -> Option<Result<(), Stop>> {
        let launch = job.launch.as_ref()?;
        bench.lay_out(self.shared, launch, words, &mut self.arguments.handles)?;
        self.shared.start(job, self.seat);
        let status = bench.call(launch);
        Some(if status.is_ok() { Ok(()) } else { self.judge(job, status) })
    }

    // Out of line, so that the short path's code lies together.
    #[inline(never)]
    fn perform(&mut self, job: &Job) -> Result<(), Stop> {
        let (shared, call) = (self.shared, &job.call);
        let op = call.view().op();
        if call.row.class == Class::Unsupported {
            return Err(Stop::unable(call.index, call.row.reason));
        }
        if call.row.verb == Verb::HostFunction {
            return shared.callbacks.perform(shared, job, self.seat);
        }
        if let Some(action) = call.view().action() {
            let runtime = shared.offload.as_ref().ok_or_else(|| Stop::unfit(super::offload::NO_RELEASE))?;
            return runtime.perform(shared, job, self.seat, action);
        }
        let is_made = call.row.class == Class::Replayed || job.is_failure;
        shared.handles.adopt(shared, call)?;
        self.staging.prepare(shared, job, &op)?;
        writes::before(shared, job, &self.staging)?;
        // Handles are dealt with before the next call may start, since that call may be given one of them anew.
        let built = if is_made { self.arguments.build(shared, call, &self.staging) } else { Ok(()) };
        if call.succeeded() {
            shared.handles.forget(call, &op);
        }
        shared.start(job, self.seat);
        match built {
            // A dead context does not describe a new kernel. Such a call did nothing but report the fault, as a wait does.
            Err(_) if call.reports_fault() && !job.capturing => {
                return self.judge(job, shared.driver.tell(id::cuCtxSynchronize, &[]));
            }
            // A call that was refused for a bad argument need not be refused again.
            Err(_) if call.body.result.is_some_and(|result| !result.is_ok()) && !job.is_failure => return Ok(()),
            built => built?,
        }
        if is_made {
            shared.nudges.before(shared, job, &op);
            let status = self.make(job, &op)?;
            self.judge(job, status)?;
            if status.is_ok() && call.succeeded() {
                shared.nudges.after(shared, job, &op)?;
            }
        }
        writes::after(shared, call, &self.staging)
    }

    fn make(&mut self, job: &Job, op: &Op) -> Result<Status, Stop> {
        let (shared, call, driver) = (self.shared, &job.call, &self.shared.driver);
        if let Some(placed) = &shared.placed
            && let Some(status) = super::placed::emulate(shared, placed, job, op, &self.arguments)?
        {
            shared.host.track(driver, call, op, status);
            return Ok(status);
        }
        let has_succeeded = !call.was_refused();
        match *op {
            // The program went on only because its poll had succeeded, or else it was still polling.
            Op::Wait(Scope::Event(event)) if call.row.verb.is_poll() && has_succeeded => {
                return Ok(driver
                    .tell(id::cuEventSynchronize, &[shared.handles.get(Kind::CUevent, event).unwrap_or_default().0]));
            }
            Op::Wait(Scope::Stream) if call.row.verb.is_poll() && has_succeeded => {
                return Ok(driver.tell(id::cuStreamSynchronize, &[shared.stream(call)]));
            }
            _ if call.row.id == id::cuCtxGetCurrent => return Ok(shared.handles.follow_current(driver, call)),
            _ => {}
        }
        shared.host.before(call, op)?;
        let status = self.call_with_probe(job, op)?;
        if status.is_ok() && call.succeeded() {
            if call.row.has_outputs {
                self.take_outputs(call, op)?;
            }
            shared.host.track(driver, call, op, status);
        }
        Ok(status)
    }

    /// Pairs what the driver has just written with what it wrote in the recording.
    fn take_outputs(&self, call: &Call, op: &Op) -> Result<(), Stop> {
        let (shared, output) = (self.shared, self.arguments.output(call));
        let live = calls::View { output: &output, ..call.view() };
        let is_relocated =
            shared.placed.is_some() && matches!(op, Op::Alloc { space: Space::Global | Space::ManagedGlobal, .. });
        shared.handles.bind(&shared.driver, call, op, live, is_relocated)?;
        if let (true, Op::Alloc { region, .. }, Op::Alloc { region: now, .. }) = (is_relocated, op, live.op()) {
            shared.host.relocate(region.span(), now.start);
        }
        Ok(())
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
        let stream = shared.stream(call);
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

    fn judge(&self, job: &Job, status: Status) -> Result<(), Stop> {
        let (shared, call) = (self.shared, &job.call);
        if status.is_fault() {
            return Err(Stop::Fault { call: Some(call.index), status });
        }
        if job.is_failure && matches!(shared.survey.wait().failure, Some(Failure::Error(_, same)) if same == status) {
            return Err(Stop::Error { call: call.index, status });
        }
        if call.row.verb == Verb::Init {
            machine::check(shared, status)?;
            shared.placed.iter().for_each(|placed| placed.lock().reserve(&shared.driver));
        }
        if call.succeeded() && !status.is_ok() {
            return Err(Stop::unable(call.index, machine::explain(shared, status)));
        }
        Ok(())
    }
}
