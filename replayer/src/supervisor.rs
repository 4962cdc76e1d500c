//! Runs one attempt in a child process, so that a fault or a hang never takes the tool with it.

use crate::board::{Board, Difference, Mapped};
use crate::plan::{Message, Plan, Probe, Stop};
use crate::sanitizer::{self, Complaint};
use anyhow::{Context, Result};
use calls::CallIndex;
use format::Trace;
use images::coredump::{self, Running};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The recorded variables that govern loading, blocking, connections and team sizes.
/// A replay gets exactly the recorded values.
const APPLIED_VARIABLES: [&str; 12] = [
    "OMP_NUM_TEAMS",
    "OMP_TEAMS_THREAD_LIMIT",
    "OMP_NUM_THREADS",
    "CUDA_MODULE_LOADING",
    "CUDA_MODULE_DATA_LOADING",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
    "CUDA_SCALE_LAUNCH_QUEUES",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_FORCE_JIT",
    "CUDA_DISABLE_PTX_JIT",
];

/// A dump that can be read and has not grown for this long is whole.
const DUMP_SETTLED: Duration = Duration::from_secs(1);
/// One that cannot be read and has not grown for this long is given up.
const DUMP_STALLED: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);
/// A longer gap between two polls means that the job was suspended, and is not held against the attempt.
const MAX_GAP: Duration = Duration::from_millis(200);
/// How long the driver may take to start writing a core dump, and to finish.
const DUMP_START: Duration = Duration::from_secs(3);
const DUMP_END: Duration = Duration::from_secs(120);
/// A process that is stuck in the kernel cannot be killed, and is left behind after this.
const KILL_WAIT: Duration = Duration::from_secs(10);

/// What one attempt showed.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub stop: Stop,
    pub same: u64,
    pub different: u64,
    pub differences: Vec<Difference>,
    /// The index of the last call that it started.
    pub reached: CallIndex,
    /// By the markers, if it had any.
    pub running: Vec<CallIndex>,
    /// By the core dump, if it wrote one.
    pub dumped: Vec<Running>,
    /// It wrote a core dump, whether or not that could be read.
    pub has_dumped: bool,
    pub complaint: Option<Complaint>,
    pub forced: u64,
    /// Where in its file the code of an OpenMP region crashed, or 0.
    pub crash_offset: u64,
    /// How long each call's work took, if that was measured.
    pub durations: Vec<(CallIndex, u64)>,
    pub remarks: Vec<String>,
}

struct Watched {
    child: Child,
    folder: tempfile::TempDir,
}

/// `progress` is told the index of the current call.
pub fn run(trace: &Trace, plan: &Plan, progress: &mut dyn FnMut(u64)) -> Result<Attempt> {
    let (board, memory) = Mapped::create().context("cannot share memory with the replay")?;
    let folder = tempfile::Builder::new().prefix("offtrace-").tempdir().context("cannot make a temporary folder")?;
    let plan = &Plan { folder: folder.path().into(), ..plan.clone() };
    let mut command = command(trace, plan, folder.path())?;
    // What kernels print must not end up in a JSON report.
    let log = std::fs::File::create(folder.path().join("log"))?;
    let child = command
        .stdin(Stdio::from(memory))
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let mut watched = Watched { child, folder };
    let stop = watched.watch(&board, progress)?;
    let running = board.running();
    let is_hang = matches!(stop, Stop::Hang { .. });
    let dumped = if matches!(plan.probe, Probe::Dump | Probe::Markers) { watched.dump(is_hang) } else { Vec::new() };
    if plan.probe == Probe::Sanitizer && !is_hang {
        watched.wait_until(KILL_WAIT, || false);
    }
    let complaint = sanitizer::first_complaint(&std::fs::read_to_string(watched.path("sanitizer")).unwrap_or_default());
    let mut remarks: Vec<String> = board.messages().into_iter().filter_map(|message| message.remark()).collect();
    if !watched.kill() {
        remarks.push(format!(
            "the replay's process {} cannot be killed: it is stuck inside the driver",
            watched.child.id()
        ));
    }
    let durations = std::fs::read(plan.durations()).unwrap_or_default();
    let pair = |[call, ns]: &[[u8; 8]; 2]| (CallIndex(u64::from_le_bytes(*call)), u64::from_le_bytes(*ns));
    Ok(Attempt {
        complaint,
        has_dumped: watched.path("core").exists(),
        forced: board.forced.load(Relaxed),
        crash_offset: board.crash_offset.load(Relaxed),
        durations: durations.as_chunks().0.as_chunks().0.iter().map(pair).collect(),
        stop,
        same: board.same.load(Relaxed),
        different: board.different.load(Relaxed),
        differences: board.differences(),
        reached: CallIndex(board.position.load(Relaxed)),
        running,
        dumped,
        remarks,
    })
}

impl Message {
    fn remark(self) -> Option<String> {
        if let Message::Remark(remark) = self { Some(remark) } else { None }
    }
}

fn command(trace: &Trace, plan: &Plan, folder: &Path) -> Result<Command> {
    std::fs::write(plan.nudges_file(), serde_json::to_vec(&plan.nudges)?)?;
    let mut command = Command::new(std::env::current_exe()?);
    if plan.probe == Probe::Sanitizer {
        command = sanitizer::command(&folder.join("sanitizer"));
        command.arg(std::env::current_exe()?);
    }
    command.arg("attempt").arg(serde_json::to_string(plan)?);
    for name in APPLIED_VARIABLES {
        match trace
            .context
            .get(&format!("env.{name}"))
            .filter(|value| value.chars().all(|c| c.is_ascii_alphanumeric() || c == '.'))
        {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    // A shell that preloads the shim everywhere would otherwise record the replay.
    if std::env::var_os("LD_PRELOAD")
        .is_some_and(|preload| preload.as_bytes().windows(11).any(|name| name == b"libofftrace"))
    {
        command.env_remove("LD_PRELOAD");
    }
    // A runtime that cannot run a region must say so, where it would otherwise abort or do nothing.
    command.env_remove("OMP_TARGET_OFFLOAD");
    command.env_remove("CUDA_ENABLE_COREDUMP_ON_EXCEPTION").env_remove("CUDA_DEVICE_WAITS_ON_EXCEPTION");
    if matches!(plan.probe, Probe::Dump | Probe::Markers) {
        command.envs([("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"), ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1")]);
        command.env("CUDA_COREDUMP_GENERATION_FLAGS", coredump::SMALL);
        command.env("CUDA_COREDUMP_FILE", folder.join("core")).env("CUDA_COREDUMP_PIPE", folder.join("pipe"));
    }
    Ok(command)
}

impl Watched {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn watch(&mut self, board: &Board, progress: &mut dyn FnMut(u64)) -> Result<Stop> {
        let mut waits: Vec<(Option<Option<CallIndex>>, Duration)> = Vec::new();
        let mut last = Instant::now();
        loop {
            let exit = self.child.try_wait()?;
            if let Some(Message::Stop(stop)) =
                board.messages().into_iter().find(|message| matches!(message, Message::Stop(_)))
            {
                return Ok(stop);
            }
            let open = || board.used_seats().filter_map(|seat| seat.read()?.0);
            if let Some(status) = exit {
                return Ok(match status.signal() {
                    Some(signal) => Stop::Crash { call: open().max(), signal },
                    None => Stop::Unable {
                        call: open().max(),
                        reason: format!("the replay's process ended early: {}", self.last_words()),
                    },
                });
            }
            let gap = std::mem::replace(&mut last, Instant::now()).elapsed().min(MAX_GAP);
            waits.resize(board.used_seats().count(), (None, Duration::ZERO));
            for (seat, (known, waited)) in board.used_seats().zip(&mut waits) {
                let (call, budget_ns) = seat.read().unzip();
                *waited = if std::mem::replace(known, call) == call { *waited + gap } else { Duration::ZERO };
                if let Some((overdue, budget)) = call.zip(budget_ns.map(Duration::from_nanos))
                    && *waited > budget
                    && (*waited > budget + DUMP_END || !self.path("core").exists())
                {
                    return Ok(Stop::Hang { overdue, waiting: open().collect() });
                }
            }
            progress(board.position.load(Relaxed));
            std::thread::sleep(POLL);
        }
    }

    /// Reads the driver's core dump. For a hang, it has to be asked for first.
    fn dump(&mut self, ask: bool) -> Vec<Running> {
        let mut pipe = std::fs::File::options();
        if ask
            && pipe
                .write(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(self.path("pipe"))
                .and_then(|mut pipe| pipe.write(b"1\n"))
                .is_ok()
        {
            let core = self.path("core");
            self.wait_until(DUMP_START, || core.exists());
        }
        let core = self.path("core");
        let read = || std::fs::read(&core).ok().and_then(|bytes| coredump::running(&bytes)).unwrap_or_default();
        // The driver ends the process once the dump is whole, except after a failed assertion.
        let is_still = |limit| {
            let age = core.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age > limit)
        };
        if core.exists() {
            self.wait_until(DUMP_END, || is_still(DUMP_STALLED) || (is_still(DUMP_SETTLED) && !read().is_empty()));
        }
        read()
    }

    /// Returns whether the child has ended.
    fn wait_until(&mut self, limit: Duration, done: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) {
            if done() || start.elapsed() > limit {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    fn kill(&mut self) -> bool {
        _ = self.child.kill();
        self.wait_until(KILL_WAIT, || false)
    }

    fn last_words(&self) -> String {
        let log = std::fs::read(self.path("log")).unwrap_or_default();
        String::from_utf8_lossy(&log)
            .lines()
            .rfind(|line| !line.is_empty() && !line.starts_with("note:"))
            .unwrap_or("it said nothing")
            .into()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        _ = self.child.kill();
    }
}
