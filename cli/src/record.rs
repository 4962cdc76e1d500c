//! `offtrace record`: runs a program with the shim, and starts a recorder for each of its processes that uses the GPU.

mod repeat;
mod runner;

use crate::{say, shim, summary};
use anyhow::Result;
use channel::variable;
use runner::{Run, Runner};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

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
    /// Have the driver's core dump name the kernel and line of a fault. The driver then aborts the program
    #[arg(long, env = variable::LOCATE, value_parser = clap::builder::BoolishValueParser::new())]
    locate: bool,
    /// Leave out the program's data and scalar arguments. The trace can be explained, but not replayed
    #[arg(long, env = variable::NO_DATA, value_parser = clap::builder::BoolishValueParser::new())]
    no_data: bool,
    /// Run the program up to N times, and keep the first failing trace and the last good one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    until_failure: Option<u32>,
    /// Stop the trace from growing past this size [default: 8G, or half the free space]
    #[arg(long, value_name = "BYTES", env = variable::MAX_SIZE, value_parser = recorder::parse_size)]
    max_size: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Marks the error of a program that could not be started.
#[derive(Debug)]
struct Unstartable(OsString);

impl std::fmt::Display for Unstartable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot run {}", self.0.display())
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    recorder::check_writable(arguments.output.as_deref().unwrap_or(Path::new("run.trace")))?;
    let mut runner = Runner::new()?;
    let mut run_once = || runner.run(command(&arguments)?);
    let result = match arguments.until_failure {
        Some(runs) => repeat::until_failure(runs, run_once),
        None => run_once().inspect(summarise).map(|run| run.status),
    };
    match result {
        // These are a shell's statuses for a command that is not found, and for one that does not run.
        Err(error) if error.is::<Unstartable>() => {
            say(&format!("{error:#}"));
            let cause = error.downcast_ref::<std::io::Error>();
            Ok(if cause.is_some_and(|cause| cause.kind() == ErrorKind::NotFound) { 127 } else { 126 })
        }
        result => result.map(imitate),
    }
}

fn summarise(run: &Run) {
    run.traces.iter().for_each(|path| summary::print(path));
    if !run.used_gpu {
        say("the program made no GPU call, so there is no trace");
    }
}

fn command(arguments: &Arguments) -> Result<Command> {
    let mut preload = shim::path()?.into_os_string();
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([":".as_ref(), others.as_os_str()]);
    }
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).env("LD_PRELOAD", preload);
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
    command.envs(arguments.no_data.then_some((variable::NO_DATA, "1")));
    command.envs(arguments.locate.then_some((variable::LOCATE, "1")));
    command.envs(arguments.kill_on_hang.then_some((variable::KILL_ON_HANG, "1")));
    Ok(command)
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
