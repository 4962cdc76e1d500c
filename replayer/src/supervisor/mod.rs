//! Runs one attempt in a child process, so that a fault or a hang never takes the tool with it.

mod command;
mod dump;

use crate::board::{Board, Difference, Mapped};
use crate::plan::{Message, Plan, Probe, Stop, file};
use crate::sanitizer::{self, Complaint};
use anyhow::{Context, Result};
use calls::CallIndex;
use format::Trace;
use images::coredump::Running;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(2);
/// A longer gap between two polls means that the job was suspended, and is not held against the attempt.
const MAX_GAP: Duration = Duration::from_millis(200);
/// A process that is stuck in the kernel cannot be killed, and is left behind after this.
const KILL_WAIT: Duration = Duration::from_secs(10);

/// What one attempt showed.
#[derive(Clone, Debug, Default)]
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
    pub held: u64,
    /// Where in its file the code of an OpenMP region crashed, or 0.
    pub crash_offset: u64,
    /// How long each call's work took, if that was measured.
    pub durations: Vec<(CallIndex, u64)>,
    pub remarks: Vec<String>,
}

struct Watched<'a> {
    child: Child,
    plan: &'a Plan,
}

/// `progress` is told the index of the current call.
pub fn run(trace: &Trace, plan: &Plan, progress: &mut dyn FnMut(u64)) -> Result<Attempt> {
    let (board, memory) = Mapped::create().context("cannot share memory with the replay")?;
    let folder = tempfile::Builder::new().prefix("offtrace-").tempdir().context("cannot make a temporary folder")?;
    let plan = &Plan { folder: folder.path().into(), ..plan.clone() };
    std::fs::write(plan.file(file::NUDGES), serde_json::to_vec(&plan.nudges)?)?;
    let mut command = command::for_attempt(&trace.context, plan)?;
    // What kernels print must not end up in a JSON report.
    let log = std::fs::File::create(plan.file(file::LOG))?;
    let mut watched = match command.stdin(Stdio::from(memory)).stdout(log.try_clone()?).stderr(log).spawn() {
        Ok(child) => Watched { child, plan },
        Err(error) => {
            let stop = Stop::unfit(format!("cannot start {}: {error}", command.get_program().display()));
            return Ok(Attempt { stop, ..Attempt::default() });
        }
    };
    let stop = watched.watch(&board, progress)?;
    let (running, is_hang) = (board.running(), matches!(stop, Stop::Hang { .. }));
    let dumped = if plan.probe.dumps() { dump::read(&mut watched, is_hang) } else { Vec::new() };
    if plan.probe == Probe::Sanitizer && !is_hang {
        watched.wait_until(KILL_WAIT, || false);
    }
    let complaint =
        sanitizer::first_complaint(&std::fs::read_to_string(plan.file(file::SANITIZER)).unwrap_or_default());
    let mut remarks: Vec<String> = board.messages().into_iter().filter_map(Message::remark).collect();
    if !watched.kill() {
        let pid = watched.child.id();
        remarks.push(format!("the replay's process {pid} cannot be killed: it is stuck inside the driver"));
    }
    let durations = std::fs::read(plan.file(file::DURATIONS)).unwrap_or_default();
    let pair = |[call, ns]: &[[u8; 8]; 2]| (CallIndex(u64::from_le_bytes(*call)), u64::from_le_bytes(*ns));
    Ok(Attempt {
        complaint,
        has_dumped: plan.file(file::CORE).exists(),
        forced: board.forced.load(Relaxed),
        held: board.held.load(Relaxed),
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

impl Watched<'_> {
    fn watch(&mut self, board: &Board, progress: &mut dyn FnMut(u64)) -> Result<Stop> {
        // For each seat, the call that it was last seen in, and for how long.
        let mut waits: Vec<(Option<Option<CallIndex>>, Duration)> = Vec::new();
        let mut last = Instant::now();
        loop {
            let exit = self.child.try_wait()?;
            if let Some(stop) = board.messages().into_iter().find_map(Message::stop) {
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
                    && (*waited > budget + dump::LONGEST || !self.plan.file(file::CORE).exists())
                {
                    return Ok(Stop::Hang { overdue, waiting: open().collect() });
                }
            }
            progress(board.position.load(Relaxed));
            std::thread::sleep(POLL);
        }
    }

    /// Returns whether the child has ended.
    fn wait_until(&mut self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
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
        let log = std::fs::read(self.plan.file(file::LOG)).unwrap_or_default();
        String::from_utf8_lossy(&log)
            .lines()
            .rfind(|line| !line.is_empty() && !line.starts_with("note:"))
            .unwrap_or("it said nothing")
            .into()
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
    }
}
