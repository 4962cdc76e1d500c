//! One process's recording: its start at the first GPU call, and its end by exit, `fork` or failure.

use crate::handles::Handles;
use crate::plan::Plan;
use crate::reuse::Returns;
use crate::stacks::Stacks;
use crate::unwind::Modules;
use crate::watch::Watch;
use crate::{context, doors, spawn, thread};
use calls::content::Digest;
use calls::notes::Fact;
use channel::{Sender, Shared, Side};
use libc::{c_int, c_void};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashSet;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

pub struct Session {
    pub shared: Shared,
    pub plans: Vec<Plan>,
    pub handles: Handles,
    pub modules: RwLock<Modules>,
    pub watch: Watch,
    /// The pieces of content that the recorder already has.
    pub sent: Mutex<FxHashSet<Digest>>,
    /// The rings of threads that have exited, each with the stacks that have gone through it.
    pub idle: Mutex<Vec<(Sender, Stacks)>>,
    pub threads: AtomicU32,
    pub returns: Returns,
    pub driver_described: AtomicBool,
    pub devices_described: AtomicBool,
    pid: u32,
}

const IDLE: u8 = 0;
/// Idle, in a child of a recorded process. The driver refuses such a child, so its stray calls are worth no trace.
const FORKED: u8 = 1;
const STARTING: u8 = 2;
const STARTED: u8 = 3;

static STATE: AtomicU8 = AtomicU8::new(IDLE);
static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

/// Names that `dlsym` or `cuGetProcAddress` gave out unhooked, and the recorder has not been told of.
static UNKNOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The recording, even if it has ended.
pub fn started() -> Option<&'static Session> {
    // SAFETY: a session is never freed.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// The recording, if there is one.
pub fn current() -> Option<&'static Session> {
    started().filter(|session| !session.shared.has_ended())
}

/// The recording, which is started if this is the first call. `initialises` says that the call starts a runtime.
#[cold]
pub fn start(initialises: bool) -> Option<&'static Session> {
    loop {
        match STATE.load(Acquire) {
            STARTED => return current(),
            FORKED if !initialises => return None,
            STARTING => std::thread::sleep(std::time::Duration::from_micros(200)),
            state if STATE.compare_exchange(state, STARTING, AcqRel, Acquire).is_ok() => {
                match std::panic::catch_unwind(connect) {
                    Ok(Ok(session)) => SESSION.store(Box::into_raw(session), Release),
                    Ok(Err(error)) => say(&format!("not recording: {error}")),
                    Err(_) => say("not recording: an internal error"),
                }
                STATE.store(STARTED, Release);
            }
            _ => {}
        }
    }
}

/// Apart from [`start`], which every new thread calls, since its frame is large.
#[inline(never)]
fn connect() -> std::io::Result<Box<Session>> {
    let hello = context::hello();
    let greet = |socket| channel::handshake::connect(&socket, &calls::fingerprint().to_string(), &hello);
    // `record` may belong to another user or another build, or be on its way out.
    let offered = spawn::offered_recorder().and_then(|socket| greet(socket).ok());
    let (shared, remark) = offered.map_or_else(|| spawn::own_recorder().and_then(greet), Ok)?;
    remark.iter().for_each(|remark| say(remark));
    spawn::thread(companion, Box::into_raw(Box::new(shared)).cast()).inspect_err(|_| _ = shared.end())?;
    while shared.lives(Side::Program).is_none() {
        std::thread::yield_now();
    }
    // SAFETY: the handler lives as long as the process, since a preloaded library is never unloaded.
    unsafe { on_exit(exiting, std::ptr::null_mut()) };
    Ok(Box::new(Session {
        shared,
        plans: Plan::all(),
        handles: Handles::default(),
        modules: RwLock::default(),
        watch: Watch::default(),
        sent: Mutex::default(),
        idle: Mutex::default(),
        threads: AtomicU32::new(0),
        returns: Returns::default(),
        driver_described: AtomicBool::new(false),
        devices_described: AtomicBool::new(false),
        pid: std::process::id(),
    }))
}

/// Stands for the process as long as that lives, and prints what the recorder has to say.
extern "C" fn companion(shared: *mut c_void) -> *mut c_void {
    // SAFETY: `connect` has leaked it for this thread.
    let shared = unsafe { *shared.cast::<Shared>() };
    shared.stand_for(Side::Program);
    _ = rustix::thread::set_name(c"offtrace");
    loop {
        shared.pulse(write_error);
        if let Some(session) = current().filter(|_| shared.lives(Side::Recorder) == Some(false)) {
            session.give_up("the recorder has died");
        }
    }
}

impl Session {
    /// Stops recording, and lets the program go on.
    #[cold]
    pub fn give_up(&self, reason: &str) {
        if self.shared.end() {
            say(&format!("recording has stopped, and the trace is incomplete: {reason}"));
        }
    }
}

pub fn say(message: &str) {
    write_error(format!("offtrace: {message}\n").as_bytes());
}

/// Not through `std::io::stderr`, whose lock another thread may have held at a `fork`.
fn write_error(bytes: &[u8]) {
    // SAFETY: it only reads the bytes and the set.
    spawn::without_signals(|| unsafe {
        let failed = libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) < 0;
        // A closed pipe or a full file raises a signal, which is ours to take and would kill the program.
        let signal = match *libc::__errno_location() {
            libc::EPIPE if failed => libc::SIGPIPE,
            libc::EFBIG if failed => libc::SIGXFSZ,
            _ => return,
        };
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::sigtimedwait(&set, std::ptr::null_mut(), &std::mem::zeroed());
    });
}

pub fn unknown_entry_point(name: String) {
    let mut names = UNKNOWN.lock();
    if !names.contains(&name) {
        names.push(name);
    }
    drop(names);
    if let Some(mut thread) = current().and_then(|_| thread::claim(false)) {
        report_unknown(&mut thread);
    }
}

pub fn report_unknown(thread: &mut thread::Thread) {
    let names = std::mem::take(&mut *UNKNOWN.lock());
    names.into_iter().for_each(|name| thread.fact(&Fact::UnknownEntryPoint(name)));
}

extern "C" fn before_fork() {
    std::mem::forget(UNKNOWN.lock());
}

extern "C" fn after_fork() {
    // SAFETY: `before_fork` locked it on this thread.
    unsafe { UNKNOWN.force_unlock(Default::default()) };
}

/// Other threads may have held any of the session's locks, so the child leaves all of it alone.
extern "C" fn in_forked_child() {
    after_fork();
    SESSION.store(std::ptr::null_mut(), Relaxed);
    if STATE.load(Relaxed) != IDLE {
        STATE.store(FORKED, Relaxed);
    }
    thread::forget();
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The recording, unless this is a child of `vfork`, which shares our memory without being us.
fn own() -> Option<&'static Session> {
    current().filter(|session| session.pid == std::process::id())
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    if let Some(session) = own() {
        session.shared.exiting(Some(status), arch::ticks());
        if session.shared.lives(Side::Recorder) == Some(false) {
            session.give_up("the recorder has died");
        } else {
            session.shared.leave();
        }
    }
}

/// Exit handlers run latest first, so ours comes after the program's and the runtime's. Only the main thread's
/// thread-local destructors come before them all when `main` returns.
struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        own().into_iter().for_each(|session| session.shared.exiting(None, arch::ticks()));
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

/// The first GPU call would be too late for these: it may be on any thread, and another may fork meanwhile.
extern "C" fn at_load() {
    thread_local!(static MAIN_THREAD: MainThread = const { MainThread });
    if rustix::thread::gettid() == rustix::process::getpid() {
        MAIN_THREAD.with(|_| {});
    }
    // SAFETY: the handlers live as long as the process, since a preloaded library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn exit(status: c_int) -> ! {
    own().into_iter().for_each(|session| session.shared.exiting(Some(status), arch::ticks()));
    let real = doors::look_up(libc::RTLD_NEXT, c"exit");
    // SAFETY: the C library has this function.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int) -> !>(real)(status) }
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    exiting(status, std::ptr::null_mut());
    loop {
        // SAFETY: it ends the process, as glibc's does. Looking that up would not be safe in a signal handler.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
