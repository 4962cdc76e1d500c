//! The hooks for OpenMP offload. The driver calls that the runtime makes within one are recorded as nested in it.

mod abi;
mod data;

use crate::thread::{self, Thread};
use crate::{context, doors, files, handles, stacks};
use calls::notes::Kernel;
use calls::omp::{self, Action, Construct, Reply, id};
use calls::op::Verb;
use calls::{CallId, KernelId, Row, StackId, Status};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

/// Every hook passes on this many words, so that a runtime which takes other arguments still gets them.
type Words = [u64; driver::MAX_ARGS];

/// What the session knows of the program's regions and devices.
#[derive(Default)]
pub struct Offload {
    described: AtomicBool,
    /// The name of each region by its entry's address, and its id once it has run.
    regions: RwLock<FxHashMap<u64, (String, KernelId)>>,
    /// A bit for each device that the runtime drives through CUDA. Its data is recorded with those calls.
    cuda_devices: AtomicU64,
    /// Some image is for another processor, whose `nowait` copies are not done when their call returns.
    has_accelerator_code: AtomicBool,
}

/// The program's libomptarget.
pub struct Runtime {
    path: std::path::PathBuf,
    /// `None` if it is not recognised.
    version: Option<u32>,
    device_count: usize,
    default_device: usize,
}

/// The runtime's device count, or -1. Asking costs several `dlsym` calls, and only a registration changes the answer.
static DEVICES: AtomicI32 = AtomicI32::new(-1);

thread_local! {
    /// The runtime calls its own entry points, and those calls are not the program's.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

macro_rules! hooks {
    ($($position:literal $name:ident($($_param:tt)*);)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(clippy::too_many_arguments)]
        unsafe extern "C" fn $name(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64, p: u64,
        ) -> u64 {
            // SAFETY: these are the program's arguments, and then some words of its stack that nothing will use.
            unsafe { intercept(id::$name, &[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]) }
        }
    )*};
}
calls::omp_signatures!(hooks);

pub fn is_exported(name: &[u8]) -> bool {
    let hooks = (omp::FIRST..).take(omp::COUNT).filter_map(|id| Some(CallId(id).row()?.name));
    hooks.chain(["__tgt_mapper_num_components", "__tgt_push_mapper_component"]).any(|own| own.as_bytes() == name)
}

/// What a name would have been bound to without us. GCC's runtime has some of these too, and may be `RTLD_LOCAL`.
pub fn next(name: &CStr) -> Option<usize> {
    let in_library = |path: &CString| {
        // SAFETY: this loads nothing.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
        Some(library)
            .filter(|library| !library.is_null())
            .map(|library| doors::look_up(library, name))
            .filter(|&found| found != 0)
    };
    let is_runtime = |path: &CString| {
        [&b"/libomp"[..], b"/libgomp", b"/libiomp", b"/libnvomp"]
            .iter()
            .any(|name| path.as_bytes().windows(name.len()).any(|part| part == *name))
    };
    Some(doors::look_up(libc::RTLD_NEXT, name))
        .filter(|&found| found != 0)
        .or_else(|| files::loaded_paths().iter().filter(|path| is_runtime(path)).find_map(in_library))
}

/// The real function, and whether it is a recognised runtime's.
fn real(id: CallId) -> Option<(usize, Option<&'static Runtime>)> {
    static ENTRIES: [(AtomicUsize, AtomicBool); omp::COUNT] =
        [const { (AtomicUsize::new(0), AtomicBool::new(false)) }; omp::COUNT];
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let (entry, is_runtimes) = &ENTRIES[usize::from(id.0 - omp::FIRST)];
    if entry.load(std::sync::atomic::Ordering::Acquire) == 0 {
        let found = next(&CString::new(id.row()?.name).ok()?)?;
        if let Some(register) = next(c"__tgt_register_lib").filter(|&register| files::in_file_of(found, register)) {
            let path = files::path_of(register).unwrap_or_default();
            let functions = next(c"omp_get_num_devices").zip(next(c"omp_get_default_device"));
            let (version, (device_count, default_device)) =
                (functions.and_then(|_| driver::offload::version(&path)), functions.unwrap_or_default());
            _ = RUNTIME.set(Runtime { path, version, device_count, default_device });
            is_runtimes.store(true, Relaxed);
        }
        entry.store(found, std::sync::atomic::Ordering::Release);
    }
    Some((entry.load(Relaxed), RUNTIME.get().filter(|runtime| is_runtimes.load(Relaxed) && runtime.version.is_some())))
}

/// Runs a step of the recording, if there is one. The thread is free again afterwards, for the driver calls to come.
fn step<T>(starts: bool, work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    thread::claim(starts)?.guard(work)
}

#[inline(never)]
unsafe fn intercept(id: CallId, words: &Words) -> u64 {
    let Some((entry, runtime)) = real(id) else { return 0 };
    // SAFETY: the words are the program's own.
    let call = || unsafe { driver::invoke_wide(entry, words) };
    let Some((runtime, row)) = runtime.zip(id.row()).filter(|_| !INSIDE.get()) else { return call() };
    let Verb::Offload(action) = row.verb else { return call() };
    INSIDE.set(action != Action::Outline);
    // SAFETY: the runtime is recognised, so the words are what its interface says.
    let value = unsafe {
        match action {
            Action::Enter | Action::Exit | Action::Update | Action::Region => {
                construct(runtime, row, action, words, call)
            }
            _ => routine(runtime, row, words, call),
        }
    };
    INSIDE.set(false);
    value
}

fn enter(thread: &mut Thread, id: CallId, stack: StackId, input: &impl serde::Serialize) {
    let mut bytes = std::mem::take(&mut thread.input);
    bytes.clear();
    _ = postcard::to_extend(input, &mut bytes);
    thread.enter(id, arch::ticks(), stack, &bytes);
    thread.input = bytes;
}

fn exit(thread: &mut Thread, end: u64, reply: &Reply) {
    let mut bytes = std::mem::take(&mut thread.output);
    bytes.clear();
    _ = postcard::to_extend(reply, &mut bytes);
    thread.exit(Status::CUDA_SUCCESS, end, StackId(0), &bytes);
    thread.output = bytes;
}

unsafe fn construct(
    runtime: &Runtime,
    row: &'static Row,
    action: Action,
    words: &Words,
    call: impl Fn() -> u64,
) -> u64 {
    // SAFETY: the caller vouches for the words.
    let Some(mut read) = (unsafe { abi::construct(runtime, row.id, words) }) else { return call() };
    let entered = step(false, |thread| {
        read.construct.region.iter_mut().for_each(|region| region.kernel = region_id(thread, region.entry.0));
        // The first argument is the construct's place in the source.
        let stack = stacks::current(thread, words[0]);
        enter(thread, row.id, stack, &read.construct);
        (&thread.session.handles.offload, thread.driver_calls)
    });
    let Some((offload, driver_calls)) = entered else { return call() };
    let construct: &Construct = &read.construct;
    let bit = 1 << (construct.device as u32 % 64);
    let is_cuda =
        |thread: &Thread| thread.driver_calls != driver_calls && offload.cuda_devices.fetch_or(bit, Relaxed) | bit != 0;
    let has_data = construct.has_device() && offload.cuda_devices.load(Relaxed) & bit == 0;
    // Asking what is present starts the device, if this is its first use, and so shows whether it is CUDA's.
    let mut moves = if has_data { data::before(action, construct) } else { data::Moves::default() };
    if !moves.is_empty() {
        step(false, |thread| match is_cuda(thread) {
            true => moves = data::Moves::default(),
            // SAFETY: the runtime is about to read the same memory.
            false => unsafe { moves.record_uploads(thread) },
        });
    }
    let value = call();
    let end = arch::ticks();
    let reply = Reply {
        value: if action == Action::Region { value as u32 as u64 } else { 0 },
        // SAFETY: the runtime has just written them.
        pointers: unsafe { read.returned_pointers() },
    };
    let is_pending =
        || row.name.contains("nowait") || construct.region.is_some_and(|region| region.settings[1] & 1 != 0);
    let has_landed = reply.value == 0 && !(offload.has_accelerator_code.load(Relaxed) && is_pending());
    let downloads = if has_landed { moves.downloads(construct.device) } else { Vec::new() };
    step(false, |thread| {
        if !(has_data && is_cuda(thread)) {
            // SAFETY: the runtime has just written there.
            downloads.into_iter().for_each(|range| unsafe { data::record_download(thread, range) });
        }
        exit(thread, end, &reply);
    });
    value
}

unsafe fn routine(runtime: &Runtime, row: &'static Row, words: &Words, call: impl Fn() -> u64) -> u64 {
    let is_copy = row.id == id::omp_target_memcpy;
    let host = is_copy.then(|| runtime.devices());
    let entered = step(row.id == id::__tgt_register_lib, |thread| {
        describe(thread, runtime);
        if row.id == id::__tgt_register_lib {
            // SAFETY: the caller vouches for the words.
            unsafe { abi::register(thread, runtime, words[0]) };
        } else {
            let stack = stacks::current(thread, row.id.0.into());
            thread.enter(row.id, arch::ticks(), stack, zerocopy::IntoBytes::as_bytes(&words[..row.args.size / 8]));
        }
        thread.driver_calls
    });
    let value = call();
    let end = arch::ticks();
    if matches!(row.id, id::__tgt_register_lib | id::__tgt_unregister_lib) {
        DEVICES.store(-1, Relaxed);
    }
    let returned = match row.id {
        id::omp_target_alloc | id::omp_get_mapped_ptr | id::omp_target_memset => value,
        id::__tgt_register_lib | id::__tgt_unregister_lib | id::__tgt_register_requires | id::omp_target_free => 0,
        id::__kmpc_push_target_tripcount_mapper => 0,
        _ => value as u32 as u64,
    };
    entered.and_then(|driver_calls| {
        step(false, |thread| {
            if let Some(host) = host.filter(|_| returned == 0 && thread.driver_calls == driver_calls) {
                // SAFETY: the runtime has just copied this memory.
                unsafe { data::record_copy(thread, words, host) };
            }
            exit(thread, end, &Reply { value: returned, pointers: Vec::new() });
        })
    });
    value
}

fn describe(thread: &mut Thread, runtime: &Runtime) {
    if !thread.session.handles.offload.described.swap(true, Relaxed) {
        context::describe_environment(thread);
        context::tell(thread, "openmp.library", runtime.path.display());
        context::tell(thread, "openmp.llvm", runtime.version.unwrap_or(0));
    }
}

fn region_id(thread: &mut Thread, entry: u64) -> KernelId {
    let regions = &thread.session.handles.offload.regions;
    let name = match regions.read().get(&entry) {
        Some((name, KernelId(0))) => name.clone(),
        Some(&(_, id)) => return id,
        None => return KernelId(0),
    };
    let id = handles::kernel_id(thread, Kernel { name: name.clone(), params: None });
    regions.write().insert(entry, (name, id));
    id
}

impl Runtime {
    /// How many devices there are, which is also the host's number.
    fn devices(&self) -> i32 {
        let mut count = DEVICES.load(Relaxed);
        if count < 0 {
            // SAFETY: `omp_get_num_devices` takes no arguments.
            count = unsafe { driver::invoke(self.device_count, &[]).0 };
            DEVICES.store(count, Relaxed);
        }
        count
    }

    fn default_device(&self) -> i32 {
        // SAFETY: `omp_get_default_device` takes no arguments.
        unsafe { driver::invoke(self.default_device, &[]).0 }
    }
}
