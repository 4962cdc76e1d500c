//! What happens around each driver call. The row in the call table decides all of it.

use crate::counted::{self, bump, show};
use crate::doors::Door;
use crate::plan::{Plan, Way};
use crate::thread::{self, Thread};
use crate::watch::Interest;
use crate::{callbacks, context, doors, handles, live, session, stacks};
use calls::capture::Phase;
use calls::cuda::id;
use calls::op::Verb;
use calls::{CallId, StackId, Status, View};
use channel::{Board, Header};
use driver::Driver;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

/// Records one call. `call` makes it, given the address of the real function.
///
/// # Safety
/// The words must be the arguments that `call` passes.
#[inline(always)]
pub unsafe fn intercept(door: Door, id: CallId, entry: usize, words: &[u64], call: &dyn Fn(usize) -> Status) -> Status {
    // Launches take the short path for a while after the recording has ended, and one with the wrong layout would follow
    // pointers that are none.
    if let Some(session) = session::started()
        && let Plan { row, verb, .. } = session.plans[usize::from(id.0)]
        && verb.ends_functions()
    {
        session.handles.forget_code(View { row, input: words.as_bytes(), output: &[] });
    }
    let is_look_up =
        matches!(id, id::cuGetExportTable | id::cuGetErrorName | id::cuGetErrorString | id::cuDriverGetVersion);
    let claim = if is_look_up { None } else { thread::claim(id == id::cuInit) };
    let Some((mut thread, driver)) = claim.and_then(|claim| Some((claim, doors::driver()?))) else {
        return call(entry);
    };
    let (session, mut status) = (thread.session, None);
    let plan = &session.plans[usize::from(id.0)];
    thread.guard(|thread| {
        let mut hook = Hook { thread, driver, plan, words, entry, call, status: &mut status };
        match plan.way {
            Way::Plain => {
                door.open(&plan.shortcut, entry);
                hook.log();
            }
            Way::Short => {
                door.open(&hook.thread.sender.board.tallies[usize::from(id.0)].shortcut, entry);
                hook.log();
            }
            Way::CaptureInfo if !session.watch.is_capturing() => hook.count_capture_info(),
            Way::Deep | Way::CaptureInfo => hook.log(),
            Way::Poll => hook.poll(),
            Way::Variable => hook.log_variable(),
        }
    });
    status.unwrap_or_else(|| call(entry))
}

/// Logs a cheap query that has been made already, and whose answer is new.
///
/// # Safety
/// The words must be its arguments.
#[cold]
pub unsafe fn log_answer(thread: &mut Thread, id: CallId, words: &[u64], status: Status) {
    resume(thread, id, words, status, |hook| hook.log_made(arch::ticks(), status, Interest::None));
}

/// Closes a plain call that the watch has ignored, and whose entry has been sent.
///
/// # Safety
/// The words must be its arguments.
#[cold]
pub unsafe fn finish(thread: &mut Thread, id: CallId, words: &[u64], status: Status) {
    resume(thread, id, words, status, |hook| hook.finish(words.as_bytes(), status, Interest::None));
}

/// Takes over a call that a short path has made.
fn resume(thread: &mut Thread, id: CallId, words: &[u64], status: Status, rest: impl FnOnce(&mut Hook)) {
    let Some(driver) = doors::driver().filter(|_| !thread.session.shared.has_ended()) else { return };
    let plan = &thread.session.plans[usize::from(id.0)];
    thread.guard(|thread| {
        rest(&mut Hook { thread, driver, plan, words, entry: 0, call: &|_| status, status: &mut Some(status) })
    });
}

/// One call in progress. Only this file makes one, and `words` are always the driver's arguments.
struct Hook<'a> {
    thread: &'a mut Thread,
    driver: &'static Driver,
    plan: &'static Plan,
    words: &'a [u64],
    entry: usize,
    call: &'a dyn Fn(usize) -> Status,
    /// Set once the real call has been made.
    status: &'a mut Option<Status>,
}

impl Hook<'_> {
    fn make(&mut self) -> Status {
        *self.status.insert((self.call)(self.entry))
    }

    fn make_on_board(&mut self) -> Status {
        let (board, words) = (self.thread.sender.board, self.words);
        counted::on_board(board, self.plan.row.id, words, || self.make())
    }

    /// Outside a capture this is a cheap query, whose whole answer is that there is none.
    fn count_capture_info(&mut self) {
        let (id, status) = (self.plan.row.id, self.make_on_board());
        let hash = counted::mix(counted::seed(id, status), self.words[0]);
        if self.answered().len() == self.words.len() || !counted::count_repeat(self.thread, id, hash) {
            self.log_made(arch::ticks(), status, Interest::None);
        }
    }

    /// A poll is logged only if it succeeds, fails, or finds that the host has written to memory.
    #[inline(never)]
    fn poll(&mut self) {
        let (start, session) = (arch::ticks(), self.thread.session);
        let mut interest = Interest::None;
        if session.watch.is_engaged() {
            let input = self.capture_input();
            interest =
                session.watch.before(self.thread, self.driver, View { row: self.plan.row, input: &input, output: &[] });
            self.thread.input = input;
        }
        let status = self.make_on_board();
        if status != Status::CUDA_ERROR_NOT_READY || !self.thread.notes.is_empty() {
            return self.log_made(start, status, interest);
        }
        let board: &Board = self.thread.sender.board;
        show(&board.poll_words, self.words);
        board.polling.store(u32::from(self.plan.row.id.0) + 1, Relaxed);
        bump(&board.polls);
        bump(&board.tallies[usize::from(self.plan.row.id.0)].count);
    }

    /// The size of a module's variable is optional to ask for, and the trace needs it.
    #[cold]
    fn log_variable(&mut self) {
        let (mut words, mut size) = (self.words.to_vec(), 0u64);
        if words[0] != 0 && words[1] == 0 {
            words[1] = &raw mut size as u64;
        }
        // SAFETY: these are the program's arguments, with a place of ours for an output that it did not want.
        let call = |entry| unsafe { driver::invoke(entry, &words) };
        Hook { thread: self.thread, words: &words, call: &call, status: self.status, ..*self }.log();
    }

    #[cold]
    fn log_made(&mut self, start: u64, status: Status, interest: Interest) {
        let input = self.capture_input();
        self.thread.enter(self.plan.row.id, start.max(self.thread.looked_at), StackId(0), &input);
        self.finish(&input, status, interest);
        self.thread.input = input;
    }

    #[inline(never)]
    #[unsafe(link_section = hot!())]
    fn log(&mut self) {
        let (row, session) = (self.plan.row, self.thread.session);
        if row.verb == Verb::Init && !session.driver_described.swap(true, Relaxed) {
            self.prepare_driver();
        }
        self.thread.driver_calls += 1;
        let stack = if self.plan.wants_stack { stacks::current(self.thread, row.id.0.into()) } else { StackId(0) };
        let mut input = std::mem::take(&mut self.thread.input);
        // SAFETY: see `Hook`.
        let undescribed = unsafe { live::capture(self.thread, row, self.words, Phase::Entry, &mut input) };
        self.thread.enter(row.id, arch::ticks(), stack, &input);
        // Asking about a kernel can load it, and loading can hang, so the entry has gone first.
        if undescribed.is_some_and(|function| handles::describe(self.thread, self.driver, function)) {
            // SAFETY: see `Hook`.
            unsafe { live::capture(self.thread, row, self.words, Phase::Entry, &mut input) };
            self.thread.send(Header { kind: channel::Kind::Amend, ..Header::default() }, &input, &[]);
        }
        let view = View { row, input: &input, output: &[] };
        let interest = session.watch.before(self.thread, self.driver, view);
        if self.thread.looked_at > self.thread.started_at {
            self.thread.postpone(self.thread.looked_at);
        }
        session.returns.note(row, self.thread.started_at);
        let wrapped = self.plan.takes_callback.then(|| callbacks::wrap(self.thread, view, self.words)).flatten();
        self.thread.send_notes();
        let status = match wrapped {
            // SAFETY: these are the program's arguments, with its callback wrapped.
            Some(mut wrapped) => *self.status.insert(unsafe { wrapped.call(self.entry) }),
            None => self.make(),
        };
        self.finish(&input, status, interest);
        self.thread.input = input;
    }

    #[inline(never)]
    #[unsafe(link_section = hot!())]
    fn finish(&mut self, input: &[u8], status: Status, interest: Interest) {
        let (row, session, end) = (self.plan.row, self.thread.session, arch::ticks());
        let handed_out = self.plan.hands_out.filter(|_| status.is_ok());
        if let Some(given_back) = session.returns.since(handed_out, self.thread.started_at) {
            // Well after it, since the recorder's clock is adjusted between one record and another.
            self.thread.postpone(given_back.midpoint(end).min(end));
        }
        let mut output = std::mem::take(&mut self.thread.output);
        output.clear();
        if row.has_outputs && status.is_ok() {
            let mut words = [0; driver::MAX_ARGS];
            words[..self.answered().len()].copy_from_slice(self.answered());
            // SAFETY: see `Hook`.
            unsafe { live::capture(self.thread, row, &words, Phase::Exit, &mut output) };
        }
        let view = View { row, input, output: &output };
        if status.is_ok() && self.plan.shows_handles {
            handles::observe(self.thread, self.driver, view);
        }
        if status.is_ok() && row.verb == Verb::Init && !session.devices_described.swap(true, Relaxed) {
            context::describe_devices(self.thread, self.driver);
        }
        session.watch.after(self.thread, self.driver, view, status, interest);
        let stack = if status.is_answer() { StackId(0) } else { stacks::current(self.thread, row.id.0.into()) };
        self.thread.exit(status, end.max(self.thread.looked_at), stack, &output);
        self.thread.output = output;
    }

    #[cold]
    fn prepare_driver(&mut self) {
        context::describe_driver(self.thread, self.driver);
        context::ask_for_core_dump(self.thread);
        // Without steering the addresses will move, which a replay notices and deals with.
        if let Err(error) = driver::arena::steer(self.driver, arch::ARENA) {
            context::tell(self.thread, "driver.unsteered", error);
        }
    }

    fn capture_input(&mut self) -> Vec<u8> {
        let mut input = std::mem::take(&mut self.thread.input);
        // SAFETY: see `Hook`.
        unsafe { live::capture(self.thread, self.plan.row, self.words, Phase::Entry, &mut input) };
        input
    }

    /// The arguments whose outputs the driver has written. Outside a capture, it writes only the capture's status.
    #[inline(always)]
    fn answered(&self) -> &[u64] {
        const ACTIVE: u64 = 1;
        let is_partial = self.plan.row.verb == Verb::CaptureInfo
            && self.status.is_some_and(Status::is_ok)
            // SAFETY: the driver has just written the status.
            && (self.words[1] == 0 || unsafe { live::number(self.words[1], 4) } != ACTIVE);
        if is_partial { &self.words[..2] } else { self.words }
    }
}
