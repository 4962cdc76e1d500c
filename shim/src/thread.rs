//! One thread's ring and caches.

use crate::handles::KernelCache;
use crate::live;
use crate::session::{self, Session};
use crate::stacks::Stacks;
use calls::content::{Content, Digest};
use calls::notes::{Fact, Note};
use calls::{CallId, Region, StackId, Status, ThreadId};
use channel::{Board, Header, Kind, Sender};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Past this many pieces the shim forgets which it has sent. The recorder still stores each only once.
const MAX_REMEMBERED: usize = 1 << 20;

pub struct Thread {
    pub session: &'static Session,
    pub id: ThreadId,
    pub board: &'static Board,
    sender: Sender,
    pub stacks: Stacks,
    pub kernels: KernelCache,
    /// Hashes of recent cheap queries with their answers.
    pub answers: [[u64; 2]; 128],
    /// Notes on the current call that have yet to be sent.
    pub notes: Vec<Note>,
    /// How many driver calls the thread has logged the long way, which every copy takes.
    pub driver_calls: u64,
    /// The image of the current call, if the driver is too old to tell a kernel's parameters.
    pub image: Option<Vec<u8>>,
    /// Spare buffers for a call's arguments and outputs.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub launch: Box<[u64]>,
}

/// In `OWN` while the thread is inside the shim, so that calls made from there pass straight through.
const BUSY: *mut Thread = std::ptr::dangling_mut();

thread_local! {
    // Neither has a destructor, so both stay usable in exit handlers and in other libraries' destructors.
    static OWN: Cell<*mut Thread> = const { Cell::new(std::ptr::null_mut()) };
    static ID: Cell<ThreadId> = const { Cell::new(ThreadId(0)) };
}

/// Sole use of the calling thread's state.
pub struct Claim(NonNull<Thread>);

/// `None` if there is no recording, or if the thread is already inside the shim.
/// The first call starts the recording; `initialises` is as for [`session::start`].
#[inline]
pub fn claim(initialises: bool) -> Option<Claim> {
    let own = OWN.replace(BUSY);
    if own == BUSY {
        return None;
    }
    let Some(thread) = NonNull::new(own).or_else(|| create(initialises)) else {
        OWN.set(std::ptr::null_mut());
        return None;
    };
    Some(Claim(thread)).filter(|thread| !thread.session.shared.has_ended())
}

/// The calling thread's state, if it has any and is not inside the shim.
#[inline(always)]
pub fn peek() -> Option<*mut Thread> {
    Some(OWN.get()).filter(|&own| !own.is_null() && own != BUSY)
}

/// Drops the state that a forked child inherited.
pub fn forget() {
    OWN.set(std::ptr::null_mut());
    ID.set(ThreadId(0));
}

#[cold]
fn create(initialises: bool) -> Option<NonNull<Thread>> {
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    let session = session::start(initialises)?;
    let idle = session.idle.lock().pop();
    let Some(sender) = idle.or_else(|| session.shared.new_sender()) else {
        session.give_up("too many threads are using the GPU at once");
        return None;
    };
    if ID.get() == ThreadId(0) {
        ID.set(ThreadId(session.threads.fetch_add(1, Relaxed) + 1));
    }
    let (id, board) = (ID.get(), sender.board);
    board.thread.store(id.0, Relaxed);
    let (stacks, kernels, notes, input, output) = Default::default();
    let mut thread = Box::new(Thread {
        session,
        id,
        board,
        sender,
        stacks,
        kernels,
        answers: [[0; 2]; 128],
        driver_calls: 0,
        image: None,
        launch: [0; crate::launch::BUFFER_WORDS].into(),
        notes,
        input,
        output,
    });
    let name = rustix::thread::name().unwrap_or_default();
    let os_id = rustix::thread::gettid().as_raw_nonzero().get();
    thread.send(Header { kind: Kind::Thread, result: os_id.into(), ..Header::default() }, name.as_bytes(), &[]);
    session::report_unknown(&mut thread);
    // SAFETY: the key's value only has to be non-null for `retire` to run.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            libc::pthread_key_create(&mut key, Some(retire));
            key
        });
        libc::pthread_setspecific(*key, BUSY.cast());
    }
    NonNull::new(Box::into_raw(thread))
}

/// Hands an exiting thread's ring on. A later destructor that calls the driver simply takes one again.
extern "C" fn retire(_: *mut libc::c_void) {
    let own = OWN.replace(std::ptr::null_mut());
    if !own.is_null() && own != BUSY {
        // SAFETY: `create` boxed it, and nothing else points to it.
        let thread = unsafe { Box::from_raw(own) };
        thread.session.idle.lock().push(thread.sender);
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        OWN.set(self.0.as_ptr());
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
    pub fn send(&mut self, header: Header, first: &[u8], second: &[u8]) {
        let is_sent = self.sender.send(Header { thread: self.id.0, ..header }, first, second);
        self.check(is_sent);
    }

    #[inline(always)]
    fn check(&self, is_sent: bool) {
        if !is_sent {
            self.session.give_up("the recorder has stopped responding");
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, call: CallId, ticks: u64, stack: StackId, input: &[u8]) {
        let header =
            Header { kind: Kind::Enter, call: call.0, ticks, thread: self.id.0, stack: stack.0, ..Header::default() };
        let is_sent = self.sender.send_entry(header, input);
        self.check(is_sent);
    }

    /// Closes the innermost open call, after its notes. `stack` counts only if the entry had none.
    #[inline(always)]
    pub fn exit(&mut self, status: Status, ticks: u64, stack: StackId, output: &[u8]) {
        self.send_notes();
        let header = Header {
            kind: Kind::Exit,
            ticks,
            thread: self.id.0,
            stack: stack.0,
            result: status.0.into(),
            ..Header::default()
        };
        let is_sent = self.sender.send_quickly(header, output);
        self.check(is_sent);
    }

    #[inline]
    pub fn send_notes(&mut self) {
        if !self.notes.is_empty() {
            std::hint::cold_path();
            std::mem::take(&mut self.notes).iter().for_each(|note| self.send_value(Kind::Note, note));
        }
    }

    pub fn fact(&mut self, fact: &Fact) {
        self.send_value(Kind::Fact, fact);
    }

    pub fn send_value(&mut self, kind: Kind, value: &impl serde::Serialize) {
        self.send(Header { kind, ..Header::default() }, &postcard::to_stdvec(value).unwrap_or_default(), &[]);
    }

    /// Sends a piece of content unless the recorder has it already.
    pub fn piece(&mut self, bytes: &[u8]) -> Digest {
        let digest = Digest::of(bytes);
        let mut sent = self.session.sent.lock();
        if sent.len() >= MAX_REMEMBERED {
            sent.clear();
        }
        let is_new = sent.insert(digest);
        drop(sent);
        if is_new && self.session.shared.wants_data() {
            self.send(Header { kind: Kind::Piece, ..Header::default() }, &digest.0, bytes);
        }
        digest
    }

    pub fn content_of(&mut self, bytes: &[u8]) -> Content {
        Content::build(bytes.len() as u64, std::iter::once(bytes), |piece| self.piece(piece))
    }

    /// What a region of the program's memory holds.
    ///
    /// # Safety
    /// The region must be readable.
    pub unsafe fn content(&mut self, region: Region) -> Content {
        // SAFETY: the caller vouches for the region.
        Content::build(region.bytes(), unsafe { live::runs(region) }, |piece| self.piece(piece))
    }
}
