//! What happens around each driver call. The row in the call table decides all of it.

use crate::thread::{self, Thread};
use crate::watch::Interest;
use crate::{callbacks, context, doors, handles, live, stacks};
use calls::capture::Phase;
use calls::cuda::{self, Kind, id};
use calls::op::{Space, Verb};
use calls::shape::{Flow, Role};
use calls::{CallId, Class, Row, StackId, Status, View};
use channel::{Board, Header};
use driver::Driver;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A row, digested for the hot path.
pub struct Plan {
    row: &'static Row,
    /// For each argument, the size of the output that it points to, or 0 for a plain value.
    outputs: Vec<u8>,
    /// It takes or returns a context or a function, and is no launch: those are described as they are captured.
    shows_handles: bool,
    takes_callback: bool,
}

impl Plan {
    pub fn all() -> Vec<Plan> {
        let plan = |row: &'static Row| {
            let shapes = || row.args.fields().iter().map(|field| &field.shape);
            let targets =
                || shapes().map(|shape| if let Role::Pointer { to, .. } = &shape.role { &**to } else { shape });
            let output =
                |role: &Role| if let Role::Pointer { flow: Flow::Out, to, .. } = role { to.size as u8 } else { 0 };
            let is_followed =
                |role: &Role| matches!(role, Role::Handle(Kind::CUcontext | Kind::CUfunction | Kind::CUkernel));
            let ends_functions = matches!(row.verb, Verb::Unload | Verb::ReleasePrimary | Verb::ResetPrimary);
            Plan {
                row,
                outputs: shapes().map(|shape| output(&shape.role)).collect(),
                shows_handles: row.verb != Verb::Launch
                    && (ends_functions || targets().any(|shape| is_followed(&shape.role))),
                takes_callback: matches!(row.verb, Verb::Callback | Verb::AddNode | Verb::SetNode),
            }
        };
        calls::rows().take(cuda::COUNT).map(plan).collect()
    }
}

/// Records one call. `call` makes it, given the address of the real function.
///
/// # Safety
/// The words must be the arguments that `call` passes.
#[inline(always)]
pub unsafe fn intercept(id: CallId, entry: usize, words: &[u64], call: &dyn Fn(usize) -> Status) -> Status {
    let is_look_up =
        matches!(id, id::cuGetExportTable | id::cuGetErrorName | id::cuGetErrorString | id::cuDriverGetVersion);
    let claim = if is_look_up { None } else { thread::claim(id == id::cuInit) };
    let Some((mut thread, driver)) = claim.zip(doors::driver()) else { return call(entry) };
    let session = thread.session;
    let plan = &session.plans[usize::from(id.0)];
    let mut hook = Hook { thread: &mut thread, driver, plan, words, entry, call, status: None };
    let record = || match plan.row {
        row if row.repeats && row.verb == Verb::None => hook.count(),
        row if row.verb == Verb::CaptureInfo && !session.watch.is_capturing() => hook.count(),
        row if row.verb.is_poll() => hook.poll(),
        row if matches!(row.verb, Verb::Alloc(Space::Global | Space::ManagedGlobal)) => hook.log_variable(),
        _ => hook.log(),
    };
    if catch_unwind(AssertUnwindSafe(record)).is_err() {
        session.give_up("an internal error");
    }
    hook.status.unwrap_or_else(|| call(entry))
}

/// One call in progress. Only [`intercept`] makes one, so `words` are the driver's arguments.
struct Hook<'a> {
    thread: &'a mut Thread,
    driver: &'static Driver,
    plan: &'static Plan,
    words: &'a [u64],
    entry: usize,
    call: &'a dyn Fn(usize) -> Status,
    /// Set once the real call has been made.
    status: Option<Status>,
}

impl Hook<'_> {
    fn make(&mut self) -> Status {
        *self.status.insert((self.call)(self.entry))
    }

    /// Makes the call with only the thread's board showing that it is open.
    #[inline(always)]
    fn make_on_board(&mut self) -> Status {
        let board = self.thread.board;
        show(&board.words, self.words);
        bump(&board.made);
        board.open.store(u32::from(self.plan.row.id.0) + 1, Release);
        let status = self.make();
        board.open.store(0, Release);
        status
    }

    /// A cheap query is logged only if it, or its answer, is new.
    #[inline(always)]
    fn count(&mut self) {
        let status = self.make_on_board();
        let mix = |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut hash = mix(u64::from(self.plan.row.id.0) + 1, (status.0 as u64) << 32);
        for (&word, &size) in self.answered().iter().zip(&self.plan.outputs) {
            hash = match size {
                0 => mix(hash, word),
                // SAFETY: the driver has just written there.
                _ if word != 0 && status.is_ok() => mix(hash, unsafe { live::number(word, size.into()) }),
                _ => hash,
            };
        }
        if std::mem::replace(&mut self.thread.answers[(hash >> 56) as usize], hash) == hash {
            bump(self.counter());
        } else {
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
        let board: &Board = self.thread.board;
        show(&board.poll_words, self.words);
        board.polling.store(u32::from(self.plan.row.id.0) + 1, Relaxed);
        bump(&board.polls);
        bump(self.counter());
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
        let mut hook = Hook { thread: self.thread, words: &words, call: &call, ..*self };
        hook.log();
        self.status = hook.status;
    }

    #[cold]
    fn log_made(&mut self, start: u64, status: Status, interest: Interest) {
        let input = self.capture_input();
        self.thread.enter(self.plan.row.id, start, StackId(0), &input);
        self.finish(input, status, interest);
    }

    #[inline(never)]
    fn log(&mut self) {
        let (row, session) = (self.plan.row, self.thread.session);
        if row.verb == Verb::Init && !session.driver_described.swap(true, Relaxed) {
            self.prepare_driver();
        }
        let stack = if row.verb.wants_stack() { stacks::current(self.thread, row.id) } else { StackId(0) };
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
        let wrapped = self.plan.takes_callback.then(|| callbacks::wrap(self.thread, view, self.words)).flatten();
        self.thread.send_notes();
        let status = match wrapped {
            // SAFETY: these are the program's arguments, with its callback wrapped.
            Some(mut wrapped) => *self.status.insert(unsafe { wrapped.call(self.entry) }),
            None => self.make(),
        };
        self.finish(input, status, interest);
    }

    #[inline(always)]
    fn finish(&mut self, input: Vec<u8>, status: Status, interest: Interest) {
        let (row, session, end) = (self.plan.row, self.thread.session, arch::ticks());
        if row.verb == Verb::Launch && status.is_ok() && interest.is_none() {
            self.thread.exit(status, end, StackId(0), &[]);
            self.thread.input = input;
            return;
        }
        let mut output = std::mem::take(&mut self.thread.output);
        output.clear();
        if row.has_outputs && status.is_ok() {
            let mut words = [0; driver::MAX_ARGS];
            words[..self.answered().len()].copy_from_slice(self.answered());
            // SAFETY: see `Hook`.
            unsafe { live::capture(self.thread, row, &words, Phase::Exit, &mut output) };
        }
        let view = View { row, input: &input, output: &output };
        if status.is_ok() && self.plan.shows_handles && row.class != Class::Query {
            handles::observe(self.thread, self.driver, view, &view.op());
        }
        if status.is_ok() && row.verb == Verb::Init && !session.devices_described.swap(true, Relaxed) {
            context::describe_devices(self.thread, self.driver);
        }
        session.watch.after(self.thread, self.driver, view, status, interest);
        let stack = if status.is_answer() { StackId(0) } else { stacks::current(self.thread, row.id) };
        self.thread.exit(status, end, stack, &output);
        (self.thread.input, self.thread.output) = (input, output);
    }

    #[cold]
    fn prepare_driver(&mut self) {
        context::describe_driver(self.thread, self.driver);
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

    fn counter(&self) -> &AtomicU64 {
        &self.thread.board.counts[usize::from(self.plan.row.id.0)]
    }
}

#[inline(always)]
fn show(cells: &[AtomicU64], words: &[u64]) {
    cells.iter().zip(words).for_each(|(cell, &word)| cell.store(word, Relaxed));
}

/// Only one thread writes to a board, so this needs no locked instruction.
#[inline(always)]
fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}
