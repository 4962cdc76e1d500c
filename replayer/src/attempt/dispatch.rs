//! Reads the trace ahead of the workers, and hands each its calls with what they must wait for.

use super::Shared;
use super::arguments::Arguments;
use super::backlog::Backlog;
use super::job::{Earlier, Handful, Job, Return};
use super::launch::{Bench, Launch};
use super::pacing::Moment;
use super::turns::Counter;
use super::worker::Worker;
use super::writes;
use crate::plan::Stop;
use analysis::Model;
use calls::op::Verb;
use calls::{CallIndex, ThreadId, Value};
use format::Call;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// Jobs are handed over this many at a time, and reading stays at most this far ahead.
const HANDFUL: u64 = 256;
const LEAD: u64 = 32 << 10;
/// With this many workers about, a new one has to wait until its first call is due.
const CROWD: usize = 64;
const STACK_BYTES: usize = 8 << 20;

/// The way to one worker. Dropping it ends the worker, once that has done its jobs.
struct Inbox {
    jobs: mpsc::Sender<Handful>,
    waiting: Handful,
    /// The address of its [`Bench`].
    bench: u64,
    /// One more than the number of its latest job that has returned.
    returned: Arc<Counter>,
}

struct Returning {
    thread: ThreadId,
    sign: Return,
    is_wait: bool,
    given_back: Option<Range<u64>>,
    /// The call, if it has to be closed.
    unclosed: Option<Call>,
}

struct Dispatcher {
    shared: &'static Shared,
    inboxes: FxHashMap<ThreadId, Inbox>,
    threads: Vec<JoinHandle<()>>,
    /// Workers send back the jobs that they have done, since freeing those would hold up their calls.
    spent: (mpsc::Sender<Handful>, mpsc::Receiver<Handful>),
    /// Where launches are drafted.
    arguments: Arguments,
    /// The jobs that had not returned when the latest one started, by their recorded ends.
    returning: BTreeMap<(u64, u64), Returning>,
    jobs: u64,
    /// The call that is being read. All before it have been dispatched.
    next: CallIndex,
    /// The latest start or return of a job so far.
    busy_until_ns: u64,
    /// The latest job leaves some stream in a capture.
    capturing: bool,
    /// The start of the latest job that queues work.
    work_ns: u64,
}

pub(super) fn run(shared: &'static Shared) -> Result<(), Stop> {
    let (inboxes, threads, arguments, returning, jobs, next, busy_until_ns, capturing, work_ns) = Default::default();
    let mut dispatcher = Dispatcher {
        shared,
        inboxes,
        threads,
        spent: mpsc::channel(),
        arguments,
        returning,
        jobs,
        next,
        busy_until_ns,
        capturing,
        work_ns,
    };
    let (mut model, mut backlog, mut now_ns, mut fault_ns) = (Model::default(), Backlog::default(), 0, None);
    for call in shared.trace.calls() {
        let call = call?;
        // After a fault every call only repeats the error.
        if fault_ns.is_some_and(|fault_ns| call.start_ns > fault_ns) {
            break;
        }
        if call.index != dispatcher.next {
            dispatcher.catch_up();
            return Err(Stop::unable(dispatcher.next, "it and the calls after it were dropped from the trace"));
        }
        now_ns = call.last_seen_ns().max(now_ns);
        fault_ns = fault_ns.or(call.end_ns.filter(|_| call.reports_fault()));
        if let Some(job) = Job::of(shared, &mut model, &mut backlog, call) {
            dispatcher.dispatch(job)?;
        }
        dispatcher.next.0 += 1;
    }
    dispatcher.hand_over();
    dispatcher.inboxes.clear();
    dispatcher.threads.drain(..).for_each(|thread| _ = thread.join());
    let mut unclosed = std::mem::take(&mut dispatcher.returning).into_values().filter_map(|last| last.unclosed);
    unclosed.try_for_each(|call| writes::close(shared, &call, &dispatcher.moment()))?;
    let oldest_ns = backlog.oldest_ns(&model).unwrap_or(now_ns);
    Worker::new(shared).drain(shared.budget_ns(now_ns.saturating_sub(oldest_ns)))
}

impl Dispatcher {
    fn dispatch(&mut self, mut job: Job) -> Result<(), Stop> {
        let Call { thread, start_ns, end_ns, .. } = job.call;
        // A host function's stand-in needs the survey, and waiting for that must not count as a hang.
        if job.call.queued_function().is_some() {
            self.shared.survey.wait();
        }
        while let Some(entry) = self.returning.first_entry().filter(|entry| entry.key().0 <= start_ns) {
            let ((end_ns, _), earlier) = entry.remove_entry();
            self.busy_until_ns = self.busy_until_ns.max(end_ns);
            job.after.extend((earlier.thread != thread).then_some(Earlier::Return(earlier.sign)));
            job.after.extend(earlier.unclosed.map(|call| Earlier::Close(Box::new((call, self.moment())))));
        }
        // The driver gave it what a call gave back that had yet to return, so that call had done its waiting.
        if !self.returning.is_empty()
            && let Some(got) = got(&job)
        {
            let is_reused = |given: &Range<u64>| given.start < got.end && got.start < given.end;
            let givers = self.returning.values().filter(|other| other.given_back.as_ref().is_some_and(is_reused));
            job.after.extend(givers.map(|giver| Earlier::Return(giver.sign.clone())));
        }
        if writes::has_late_writes(&job.call) {
            job.moment = self.moment();
        }
        self.capturing = job.capturing;
        if job.lane.is_some() {
            self.work_ns = start_ns;
        }
        let number = self.jobs;
        (job.number, job.think_ns) = (number, start_ns.saturating_sub(self.busy_until_ns));
        if !self.inboxes.contains_key(&thread) {
            self.start_worker(&job.call)?;
        }
        let Inbox { waiting, bench, returned, .. } = self.inboxes.get_mut(&thread).expect("its worker has started");
        job.launch = Launch::draft(self.shared, &job, &mut self.arguments, *bench, &mut waiting.words);
        let returning = Returning {
            thread,
            sign: Return(returned.clone(), number + 1),
            is_wait: job.call.row.verb.is_wait(),
            given_back: given_back(&job),
            unclosed: writes::needs_closing(&job.call).then(|| job.call.clone()),
        };
        waiting.jobs.push(job);
        self.returning.extend(end_ns.map(|end_ns| ((end_ns, number), returning)));
        (self.jobs, self.busy_until_ns) = (number + 1, start_ns);
        if self.jobs.is_multiple_of(HANDFUL) {
            self.hand_over();
            if !self.shared.started.has_reached(self.jobs.saturating_sub(LEAD)) {
                self.shared.started.sleep_until(self.jobs - LEAD * 3 / 4);
            }
        }
        Ok(())
    }

    fn moment(&self) -> Moment {
        let beside = self.returning.values().filter(|other| !other.is_wait).map(|other| other.sign.clone()).collect();
        Moment { beside, capturing: self.capturing, work_ns: self.work_ns }
    }

    fn start_worker(&mut self, call: &Call) -> Result<(), Stop> {
        self.threads.retain(|thread| !thread.is_finished());
        if self.threads.len() >= CROWD {
            self.shared.survey.wait();
            self.catch_up();
        }
        let (shared, (jobs, queue), bench) = (self.shared, mpsc::channel(), Bench::new());
        let inbox = Inbox { jobs, waiting: Handful::default(), bench: bench.address(), returned: Arc::default() };
        let (returned, spent) = (inbox.returned.clone(), self.spent.0.clone());
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || Worker::new(shared).run(queue, bench, &returned, spent))
            .map_err(|error| Stop::unable(call.index, format!("no thread can be started for it: {error}")))?;
        self.threads.push(thread);
        self.inboxes.insert(call.thread, inbox);
        Ok(())
    }

    /// Waits until every job so far has started.
    fn catch_up(&mut self) {
        self.hand_over();
        self.shared.started.sleep_until(self.jobs);
    }

    /// Sends the waiting jobs, and lets go the workers whose threads made no more calls.
    fn hand_over(&mut self) {
        for inbox in self.inboxes.values_mut().filter(|inbox| !inbox.waiting.jobs.is_empty()) {
            _ = inbox.jobs.send(inbox.waiting.take());
        }
        if let Some(survey) = self.shared.survey.get() {
            self.inboxes.retain(|thread, _| survey.last_calls.get(thread).is_some_and(|&last| last >= self.next));
        }
        self.spent.1.try_iter().for_each(drop);
    }
}

/// The addresses that a job got, or its handle if that has to come out as recorded.
fn got(Job { call, memory, .. }: &Job) -> Option<Range<u64>> {
    if let Verb::Alloc(_) = call.row.verb {
        return Some(memory.clone());
    }
    let (field, _) =
        call.row.has_outputs.then(|| call.row.returned_handle())?.filter(|(_, kind)| kind.reaches_kernels())?;
    Some(only(call.view().outputs().at_field(field).target()))
}

fn given_back(Job { call, memory, .. }: &Job) -> Option<Range<u64>> {
    if call.row.verb.ends_memory() { Some(memory.clone()) } else { call.view().destroyed().map(only) }
}

fn only(handle: Value) -> Range<u64> {
    handle.number()..handle.number().saturating_add(1)
}
