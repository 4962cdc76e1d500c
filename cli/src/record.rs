//! `offtrace record`: runs a program with the shim, and starts a recorder for each of its processes that uses the GPU.

use crate::{say, shim, summary};
use anyhow::{Context, Result};
use channel::variable;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace's file. %p, %h, %j and %r stand for process id, host, job and rank [default: run.trace]
    #[arg(short, long, value_name = "FILE", env = variable::OUTPUT)]
    output: Option<PathBuf>,
    /// Announce a call or poll that has waited this long as a hang [default: 60]
    #[arg(long, value_name = "SECS", env = variable::HANG_AFTER, value_parser = recorder::parse_seconds)]
    hang_after: Option<Duration>,
    /// Kill the program when it hangs
    #[arg(long, env = variable::KILL_ON_HANG, value_parser = clap::builder::BoolishValueParser::new())]
    kill_on_hang: bool,
    /// Stop the trace from growing past this size [default: 8G, or half the free space]
    #[arg(long, value_name = "BYTES", env = variable::MAX_SIZE, value_parser = recorder::parse_size)]
    max_size: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// The recorder of one process.
struct Recorder {
    program: Pid,
    process: tokio::process::Child,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    recorder::check_writable(arguments.output.as_deref().unwrap_or(Path::new("run.trace")))?;
    let name = format!("offtrace-{}-{}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)
        .context("cannot open a socket for the program")?;
    let mut program = match command(&arguments, &name)?.spawn() {
        Ok(program) => program,
        Err(error) => {
            say(&format!("cannot run {}: {error}", arguments.command[0].display()));
            return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let traces = runtime.block_on(serve(listener, Pid::from_child(&program)))?;
    // Only now, because until then the recorder can ask the system how the program ended.
    let status = program.wait()?;
    match traces {
        Some(traces) => traces.iter().for_each(|path| summary::print(path)),
        None => say("the program made no GPU call, so there is no trace"),
    }
    Ok(imitate(status))
}

#[allow(unsafe_code)]
fn command(arguments: &Arguments, socket: &str) -> Result<Command> {
    let mut preload = shim::path()?.into_os_string();
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([":".as_ref(), others.as_os_str()]);
    }
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).env("LD_PRELOAD", preload).env(variable::SOCKET, socket);
    // The trace goes where the user is, wherever the program goes.
    let mut here = Vec::new();
    for byte in std::env::current_dir()?.into_os_string().into_vec() {
        here.extend(if byte == b'%' { &b"%%"[..] } else { std::slice::from_ref(&byte) });
    }
    command.env(
        variable::OUTPUT,
        PathBuf::from(OsString::from_vec(here)).join(arguments.output.clone().unwrap_or_default()),
    );
    command.envs(arguments.hang_after.map(|time| (variable::HANG_AFTER, time.as_secs_f64().to_string())));
    command.envs(arguments.max_size.map(|size| (variable::MAX_SIZE, size.to_string())));
    command.envs(arguments.kill_on_hang.then_some((variable::KILL_ON_HANG, "1")));
    // SAFETY: it makes one system call. Whoever kills `record` outright means the program.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
    Ok(command)
}

/// Starts recorders until the program has ended. Returns the finished traces, or `None` if no process asked for one.
async fn serve(listener: UnixListener, program: Pid) -> Result<Option<Vec<PathBuf>>> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let (sender, mut signals) = mpsc::unbounded_channel();
    for number in [Signal::CHILD, Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2] {
        let (mut stream, sender) = (signal(SignalKind::from_raw(number.as_raw()))?, sender.clone());
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(number).is_ok() {} });
    }
    let mut recorders = Vec::new();
    while !has_ended(program) {
        tokio::select! {
            connection = listener.accept() => match connection.and_then(|(socket, _)| start_recorder(socket)) {
                Ok(recorder) => recorders.push(recorder),
                Err(error) => say(&format!("cannot start a recorder: {error}")),
            },
            Some(number) = signals.recv() => pass_on(number, program),
        }
    }
    drop(listener);

    let (mut traces, asked) = (Vec::new(), !recorders.is_empty());
    for recorder in recorders {
        // A process that the program left running keeps its recorder, and nobody waits for either.
        if recorder.program == program
            || std::fs::read_link(format!("/proc/{}/exe", recorder.program.as_raw_nonzero())).is_err()
        {
            let path = recorder.process.wait_with_output().await?.stdout;
            traces.extend((!path.is_empty()).then(|| PathBuf::from(OsString::from_vec(path))));
        }
    }
    Ok(asked.then_some(traces))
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
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command
        .arg("recorder")
        .env_remove("LD_PRELOAD")
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    Ok(Recorder { program, process: command.spawn()? })
}

/// The terminal sends its own signals to the program as well, so those must not arrive twice.
fn pass_on(signal: Signal, program: Pid) {
    let in_foreground = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        fields.get(2) == fields.get(5)
    };
    if signal != Signal::CHILD && !((signal == Signal::INT || signal == Signal::QUIT) && in_foreground()) {
        _ = rustix::process::kill_process(program, signal);
    }
}

/// Ends as the program did, so that shells and schedulers see no difference.
#[allow(unsafe_code)]
fn imitate(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(0) as u8 };
    _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: it installs no handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    128 + signal as u8
}
