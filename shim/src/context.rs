//! What the trace says about the process, the driver and the devices.

use crate::thread::Thread;
use calls::notes::Fact;
use channel::handshake::Hello;
use channel::variable;
use driver::Driver;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Only variables that bear on the GPU are recorded, each by its full name: a prefix would let secrets through.
const RECORDED_VARIABLES: &str = "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING \
    CUDA_MODULE_DATA_LOADING CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_MAX_COPY_CONNECTIONS CUDA_SCALE_LAUNCH_QUEUES \
    CUDA_FORCE_PTX_JIT CUDA_FORCE_JIT CUDA_DISABLE_PTX_JIT CUDA_DISABLE_JIT CUDA_CACHE_DISABLE CUDA_CACHE_PATH \
    CUDA_FORCE_PRELOAD_LIBRARIES CUDA_MANAGED_FORCE_DEVICE_ALLOC CUDA_GRAPHS_USE_NODE_PRIORITY CUDA_AUTO_BOOST \
    CUDA_DEVICE_WAITS_ON_EXCEPTION CUDA_ENABLE_COREDUMP_ON_EXCEPTION CUDA_MPS_PIPE_DIRECTORY \
    CUDA_MPS_ACTIVE_THREAD_PERCENTAGE CUDA_MPS_PINNED_DEVICE_MEM_LIMIT CUDA_INJECTION64_PATH NVIDIA_VISIBLE_DEVICES \
    NVIDIA_TF32_OVERRIDE CUBLAS_WORKSPACE_CONFIG PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF PYTORCH_NO_CUDA_MEMORY_CACHING \
    OMP_TARGET_OFFLOAD OMP_DEFAULT_DEVICE OMP_NUM_TEAMS OMP_TEAMS_THREAD_LIMIT OMP_NUM_THREADS LD_LIBRARY_PATH";

const SYSTEM_LIBRARIES: [&str; 3] = ["/usr/lib", "/usr/lib64", arch::MULTIARCH_LIBRARIES];

pub fn hello() -> Hello {
    // By name: a copy of any other variable could end up on the stack, and so in an upload.
    let names = variable::FOR_RECORDER.into_iter().chain(variable::JOB).chain(variable::RANK);
    Hello {
        ticks: arch::ticks(),
        directory: std::env::current_dir().unwrap_or_default().into_os_string().into_vec(),
        variables: names.filter_map(|name| Some((name.into(), std::env::var_os(name)?.into_vec()))).collect(),
    }
}

pub fn tell(thread: &mut Thread, key: impl Into<String>, value: impl ToString) {
    thread.fact(&Fact::Context { key: key.into(), value: value.to_string() });
}

pub fn describe_environment(thread: &mut Thread) {
    for name in RECORDED_VARIABLES.split_whitespace() {
        if let Some(value) = std::env::var_os(name) {
            tell(thread, format!("env.{name}"), value.to_string_lossy());
        }
    }
}

/// What is known before the driver is initialised, which is where it may hang.
pub fn describe_driver(thread: &mut Thread, driver: &Driver) {
    describe_environment(thread);
    let loaded = driver.entry(calls::cuda::id::cuInit).and_then(crate::files::path_of);
    if let Some(path) = &loaded {
        tell(thread, "driver.library", path.display());
    }
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(SYSTEM_LIBRARIES.map(PathBuf::from));
    let mut copies: Vec<PathBuf> = folders
        .flat_map(|folder| [driver::LIBRARY, "libcuda.so"].map(|name| folder.join(name).canonicalize()))
        .flatten()
        .collect();
    copies.sort();
    copies.dedup();
    copies.retain(|copy| Some(copy) != loaded.as_ref());
    if let Some(copies) = std::env::join_paths(&copies).ok().filter(|copies| !copies.is_empty()) {
        tell(thread, "driver.copies", copies.display());
    }
    if let Some(version) = driver.version() {
        tell(thread, "driver.cuda", version);
    }
}

pub fn describe_devices(thread: &mut Thread, driver: &Driver) {
    let devices = driver.devices();
    tell(thread, "devices", devices.len());
    for (ordinal, device) in devices.iter().enumerate() {
        let properties: [(&str, &dyn ToString); 7] = [
            ("name", &device.name),
            ("architecture", &device.architecture),
            ("multiprocessors", &device.multiprocessors),
            ("memory", &device.memory),
            ("compute_mode", &device.compute_mode),
            ("pageable_memory_access", &device.pageable_memory_access),
            ("mps", &device.mps),
        ];
        properties
            .into_iter()
            .for_each(|(key, value)| tell(thread, format!("device.{ordinal}.{key}"), value.to_string()));
    }
}

/// With `--locate`, has the driver write a core dump at a fault. It reads these variables when it is initialised.
pub fn ask_for_core_dump(thread: &mut Thread) {
    if !std::env::var(variable::LOCATE).is_ok_and(|value| variable::parse_switch(&value) == Ok(true)) {
        return;
    }
    let mut folder = std::env::temp_dir().join("offtrace-XXXXXX\0").into_os_string().into_vec();
    // SAFETY: the template ends in a null. Setting variables races only with a program that reads them meanwhile, unlocked.
    unsafe {
        if libc::mkdtemp(folder.as_mut_ptr().cast()).is_null() {
            return crate::session::say("--locate has no effect: cannot make a temporary folder");
        }
        let core = format!("{}/core", String::from_utf8_lossy(&folder[..folder.len() - 1]));
        std::env::set_var("CUDA_COREDUMP_FILE", &core);
        std::env::set_var("CUDA_COREDUMP_GENERATION_FLAGS", images::coredump::SMALL);
        std::env::set_var("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1");
        tell(thread, channel::CORE_DUMP, core);
    }
}
