//! One thread's ring and caches.

use crate::counted::{ANSWER_BITS, NO_ANSWER};
use crate::handles::Familiar;
use crate::session::{self, Session};
use crate::spawn;
use crate::stacks::Stacks;
use crate::unwind::Unwinding;
use crate::watch::Pass;
use calls::notes::{Fact, Note};
use calls::{CallId, StackId, Status, ThreadId};
use channel::{Board, Header, Kind, Sender};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// What the short paths use comes first, so that it shares few cache lines.
#[repr(C, align(64))]
pub struct Thread {
    pub sender: Sender,
    pub session: &'static Session,
    pub id: ThreadId,
    pub stacks: Stacks,
    /// When its latest driver call started, unless that was a launch.
    pub started_at: u64,
    pub pass: Option<Pass>,
    /// Notes on the current call that have yet to be sent.
    pub notes: Vec<Note>,
    /// When it last looked at the watch's state. A call that has done so does not start or end any earlier.
    pub looked_at: u64,
    /// Hashes of recent queries with their answers.
    pub answers: Box<[[u64; 2]; 1 << ANSWER_BITS]>,
    /// How many driver calls the thread has logged, besides polls, cheap queries and the usual launches. Every copy counts.
    pub driver_calls: u64,
    pub familiar: Familiar,
    pub unwinding: Unwinding,
    /// The image of the current call, if the driver is too old to tell a kernel's parameters.
    pub image: Option<Vec<u8>>,
    /// Spare buffers for a call's arguments and outputs.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
}

/// Stands for the state while the thread is inside the shim, so that calls made from there are not logged.
/// A cheap query that repeats is still counted, since that takes only the board.
const BUSY: *mut Thread = std::ptr::dangling_mut();

// The calling thread's state and its board, which are null before its first call. None of these has a destructor, so
// they stay usable in exit handlers and in other libraries' destructors.
arch::thread_pointer!(own: Thread);
arch::thread_pointer!(own_board: Board);
thread_local!(static ID: Cell<ThreadId> = const { Cell::new(ThreadId(0)) });

/// Sole use of the calling thread's state.
pub struct Claim(NonNull<Thread>);

/// `None` if there is no recording, or if the thread is already inside the shim.
/// The first call starts the recording; `initialises` is as for [`session::start`].
#[inline]
pub fn claim(initialises: bool) -> Option<Claim> {
    let state = own::get();
    if state == BUSY {
        return None;
    }
    own::set(BUSY);
    let Some(thread) = NonNull::new(state).or_else(|| create(initialises)) else {
        own::set(std::ptr::null_mut());
        return None;
    };
    let claim = Claim(thread);
    if claim.session.shared.has_ended() {
        // The thread stays busy for good, which closes the short paths too.
        std::mem::forget(claim);
        return None;
    }
    Some(claim)
}

/// Like [`claim`], for a thread that has made a call before. It does not look whether the recording has ended: the
/// ring then fills up, which sends the thread the long way.
#[inline(always)]
pub fn reclaim() -> Option<Claim> {
    let claim = Claim(NonNull::new(own::get()).filter(|state| state.as_ptr() > BUSY)?);
    own::set(BUSY);
    Some(claim)
}

/// The calling thread's board, if it has made a call before.
#[inline(always)]
pub fn board() -> Option<&'static Board> {
    // SAFETY: a board is never unmapped.
    unsafe { own_board::get().as_ref() }
}

fn disown() -> *mut Thread {
    let state = own::get();
    own::set(std::ptr::null_mut());
    own_board::set(std::ptr::null_mut());
    state
}

/// Drops the state that a forked child inherited.
pub fn forget() {
    disown();
    ID.set(ThreadId(0));
}

#[cold]
fn create(initialises: bool) -> Option<NonNull<Thread>> {
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    let session = spawn::without_cancellation(|| session::start(initialises))?;
    let idle = session.idle.lock().pop();
    let Some((sender, stacks)) = idle.or_else(|| Some((session.shared.new_sender()?, Stacks::default()))) else {
        session.give_up("too many threads are using the GPU at once");
        return None;
    };
    if ID.get() == ThreadId(0) {
        ID.set(ThreadId(session.threads.fetch_add(1, Relaxed) + 1));
    }
    let id = ID.get();
    sender.board.thread.store(id.0, Relaxed);
    // The board may have been another thread's, whose answers are not this one's.
    sender.board.tallies[..calls::cuda::COUNT].iter().for_each(|tally| tally.latest.store(NO_ANSWER, Relaxed));
    let (pass, familiar, unwinding, notes, looked_at, driver_calls, image, input, output) = Default::default();
    let answers = Box::new([[0; 2]; _]);
    let mut thread = Box::new(Thread {
        sender,
        session,
        id,
        started_at: 0,
        pass,
        stacks,
        familiar,
        unwinding,
        notes,
        looked_at,
        answers,
        driver_calls,
        image,
        input,
        output,
    });
    let name = rustix::thread::name().unwrap_or_default();
    let os_id = rustix::thread::gettid().as_raw_nonzero().get();
    thread.send(Header { kind: Kind::Thread, result: os_id.into(), ..Header::default() }, name.as_bytes(), &[]);
    session::report_unknown(&mut thread);
    own_board::set(std::ptr::from_ref(thread.sender.board).cast_mut());
    let thread = Box::into_raw(thread);
    // SAFETY: `retire` takes such a value.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            libc::pthread_key_create(&mut key, Some(retire));
            key
        });
        libc::pthread_setspecific(*key, thread.cast());
    }
    NonNull::new(thread)
}

/// Hands an exiting thread's ring on. A later destructor that calls the driver takes one again, perhaps another.
unsafe extern "C" fn retire(thread: *mut libc::c_void) {
    // In a forked child, it is the parent's.
    if disown().is_null() {
        return;
    }
    // SAFETY: `create` boxed it, and the frames that held a claim on it have gone.
    let mut thread = unsafe { Box::from_raw(thread.cast::<Thread>()) };
    // It may have been cancelled in a query, or have exited inside an OpenMP construct.
    thread.abandon();
    thread.session.idle.lock().push((thread.sender, thread.stacks));
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        self.sender.board.passing.store(0, Release);
        own::set(self.0.as_ptr());
    }
}

impl Deref for Claim {
    type Target = Thread;

    fn deref(&self) -> &Thread {
        // SAFETY: there is one claim at a time.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Claim {
    fn deref_mut(&mut self) -> &mut Thread {
        // SAFETY: there is one claim at a time.
        unsafe { self.0.as_mut() }
    }
}

impl Thread {
    #[unsafe(link_section = hot!())]
    pub fn send(&mut self, header: Header, first: &[u8], second: &[u8]) {
        if !self.sender.send(Header { thread: self.id.0, ..header }, first, second) {
            self.session.give_up("the recorder has stopped responding");
        }
    }

    /// The header that opens a call.
    #[inline(always)]
    pub fn entry(&self, call: CallId, ticks: u64, stack: StackId) -> Header {
        Header { kind: Kind::Enter, call: call.0, ticks, thread: self.id.0, stack: stack.0, ..Header::default() }
    }

    /// The header that closes the innermost open call. `stack` counts only if the entry had none.
    #[inline(always)]
    pub fn result(&self, status: Status, ticks: u64, stack: StackId) -> Header {
        let result = status.0.into();
        Header { kind: Kind::Exit, ticks, thread: self.id.0, stack: stack.0, result, ..Header::default() }
    }

    pub fn enter(&mut self, call: CallId, ticks: u64, stack: StackId, input: &[u8]) {
        self.send(self.entry(call, ticks, stack), input, &[]);
        self.sender.prefetch(input.len());
        self.started_at = ticks;
    }

    /// Gives the open call a later start.
    pub fn postpone(&mut self, ticks: u64) {
        self.send(Header { kind: Kind::Postpone, ticks, ..Header::default() }, &[], &[]);
        self.started_at = ticks;
    }

    /// Closes the innermost open call, after its notes.
    pub fn exit(&mut self, status: Status, ticks: u64, stack: StackId, output: &[u8]) {
        self.send_notes();
        self.send(self.result(status, ticks, stack), output, &[]);
    }

    #[unsafe(link_section = hot!())]
    pub fn send_notes(&mut self) {
        if !self.notes.is_empty() {
            std::mem::take(&mut self.notes).iter().for_each(|note| self.send_value(Kind::Note, note));
        }
    }

    /// Makes the call that a short path has opened. Cancellation is not put off there, and unwinds through this.
    #[inline(always)]
    pub fn make(&mut self, call: impl FnOnce() -> Status) -> Status {
        struct Cancelled<'a>(&'a mut Thread);
        impl Drop for Cancelled<'_> {
            fn drop(&mut self) {
                self.0.abandon();
            }
        }
        let (cancelled, status) = (Cancelled(self), call());
        std::mem::forget(cancelled);
        status
    }

    /// Says that its open calls will not return.
    #[cold]
    #[inline(never)]
    fn abandon(&mut self) {
        self.sender.board.open.store(0, Release);
        if !self.session.shared.has_ended() {
            self.send(Header { kind: Kind::Abandon, ..Header::default() }, &[], &[]);
        }
    }

    /// Does some of the recording. A panic in it ends the recording, and not the program.
    #[inline(always)]
    pub fn guard<T>(&mut self, work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        let result = spawn::without_cancellation(|| catch_unwind(AssertUnwindSafe(|| work(self))));
        result.inspect_err(|_| self.session.give_up("an internal error")).ok()
    }

    pub fn fact(&mut self, fact: &Fact) {
        self.send_value(Kind::Fact, fact);
    }

    #[unsafe(link_section = hot!())]
    pub fn send_value(&mut self, kind: Kind, value: &impl serde::Serialize) {
        self.send(Header { kind, ..Header::default() }, &postcard::to_vec(value).unwrap_or_default(), &[]);
    }
}
