//! Runs the program once: starts a recorder for each of its processes that asks, and passes signals on.

use super::Unstartable;
use crate::say;
use anyhow::{Context, Result};
use channel::variable;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const CAUGHT: [Signal; 7] =
    [Signal::CHILD, Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// A recorder that takes longer than this to finish is waited for only while it runs and nobody objects.
const PROMPT: Duration = Duration::from_secs(2);

pub struct Runner {
    runtime: tokio::runtime::Runtime,
    signals: Signals,
    /// The signals that we were started with ignored, as under `nohup`, and that the program must inherit so.
    ignored: Vec<Signal>,
}

struct Signals {
    queue: mpsc::UnboundedReceiver<Signal>,
    /// One of them has asked for an end.
    interrupted: bool,
}

pub struct Run {
    pub status: ExitStatus,
    /// Those that are finished.
    pub traces: Vec<PathBuf>,
    pub used_gpu: bool,
    pub interrupted: bool,
}

/// The recorder of one process. Its output is the trace's path.
struct Recorder {
    program: Pid,
    pid: u32,
    output: JoinHandle<std::io::Result<Output>>,
}

impl Runner {
    #[allow(unsafe_code)]
    pub fn new() -> Result<Runner> {
        // SAFETY: it only reads a disposition.
        let is_ignored = |signal: &Signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        };
        let ignored: Vec<Signal> = CAUGHT.into_iter().filter(is_ignored).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, queue) = mpsc::unbounded_channel();
        for number in CAUGHT {
            let _context = runtime.enter();
            let (mut stream, sender) = (signal(SignalKind::from_raw(number.as_raw()))?, sender.clone());
            runtime.spawn(async move { while stream.recv().await.is_some() && sender.send(number).is_ok() {} });
        }
        Ok(Runner { runtime, signals: Signals { queue, interrupted: false }, ignored })
    }

    #[allow(unsafe_code)]
    pub fn run(&mut self, mut command: Command) -> Result<Run> {
        let name = format!("offtrace-{}-{}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)
            .context("cannot open a socket for the program")?;
        let ignored = self.ignored.clone();
        // SAFETY: it makes only system calls.
        unsafe {
            command.env(variable::SOCKET, name).pre_exec(move || {
                ignored.iter().for_each(|signal| _ = libc::signal(signal.as_raw(), libc::SIG_IGN));
                // Whoever kills `record` outright means the program.
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        let mut program = command.spawn().with_context(|| Unstartable(command.get_program().into()))?;
        let (pid, signals) = (Pid::from_child(&program), &mut self.signals);
        let recorders = self.runtime.block_on(serve(listener, pid, signals, &self.ignored))?;
        let used_gpu = !recorders.is_empty();
        let traces = self.runtime.block_on(collect(recorders, pid, signals))?;
        // Only now, because until then the recorder can ask the system how the program ended.
        Ok(Run { status: program.wait()?, traces, used_gpu, interrupted: signals.interrupted })
    }
}

/// Whether a signal asks a job to end, and is not merely news for it.
fn interrupts(signal: Signal) -> bool {
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].contains(&signal)
}

/// Starts recorders until the program has ended.
async fn serve(
    listener: UnixListener,
    program: Pid,
    signals: &mut Signals,
    ignored: &[Signal],
) -> Result<Vec<Recorder>> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let mut recorders = Vec::new();
    while !has_ended(program) {
        tokio::select! {
            connection = listener.accept() => match connection.and_then(|(socket, _)| start_recorder(socket)) {
                Ok(recorder) => recorders.push(recorder),
                Err(error) => say(&format!("cannot start a recorder: {error}")),
            },
            Some(signal) = signals.queue.recv() => {
                signals.interrupted |= interrupts(signal) && !ignored.contains(&signal);
                pass_on(signal, program);
            }
        }
    }
    Ok(recorders)
}

/// Waits for the recorders whose processes have ended. One that the program left running keeps its recorder.
async fn collect(recorders: Vec<Recorder>, program: Pid, signals: &mut Signals) -> Result<Vec<PathBuf>> {
    let runs = |pid: Pid| pid != program && std::fs::read_link(format!("/proc/{}/exe", pid.as_raw_nonzero())).is_ok();
    let mut traces = Vec::new();
    for mut recorder in recorders.into_iter().filter(|recorder| !runs(recorder.program)) {
        loop {
            let output = tokio::time::timeout(PROMPT, &mut recorder.output).await;
            let mut news = std::iter::from_fn(|| signals.queue.try_recv().ok());
            let is_asked = news.any(interrupts);
            signals.interrupted |= is_asked;
            if let Ok(output) = output {
                let path = output??.stdout;
                traces.extend((!path.is_empty()).then(|| PathBuf::from(OsString::from_vec(path))));
                break;
            }
            if is_asked || status_fields(recorder.pid).first().is_some_and(|state| state == "T") {
                say(&format!("the recorder, process {}, has yet to finish its trace, and is left to it", recorder.pid));
                break;
            }
        }
    }
    Ok(traces)
}

fn has_ended(program: Pid) -> bool {
    !matches!(
        rustix::process::waitid(
            WaitId::Pid(program),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT
        ),
        Ok(None)
    )
}

fn start_recorder(socket: tokio::net::UnixStream) -> std::io::Result<Recorder> {
    let socket = socket.into_std()?;
    socket.set_nonblocking(false)?;
    let program = Pid::from_raw(channel::handshake::peer(&socket)? as i32).ok_or(ErrorKind::NotFound)?;
    // Not by its path, where an upgrade may have put another build during a long job.
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("offtrace").arg("recorder").env_remove("LD_PRELOAD");
    let child = command.stdin(OwnedFd::from(socket)).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // Reading at once frees the pipe: a script may run thousands of programs.
    Ok(Recorder { program, pid: child.id().unwrap_or(0), output: tokio::spawn(child.wait_with_output()) })
}

/// The fields of a process's `stat` after its name: state, parent, group, session, terminal, foreground group.
fn status_fields(pid: u32) -> Vec<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(')').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// The terminal sends its own signals to the program as well, so those must not arrive twice.
fn pass_on(signal: Signal, program: Pid) {
    let in_foreground = || {
        let fields = status_fields(std::process::id());
        fields.get(2) == fields.get(5)
    };
    if signal != Signal::CHILD && !((signal == Signal::INT || signal == Signal::QUIT) && in_foreground()) {
        _ = rustix::process::kill_process(program, signal);
    }
}
