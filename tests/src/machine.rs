//! Things that a test does to its own corner of the machine: to its recorder, and to a disk of its own.

use crate::{Ran, Sandbox, run, words};
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use std::io::Write;
use std::process::Command;

/// A recorder that a sandbox's program has started.
pub struct Recorder(Pid);

/// A stopped recorder, which goes on when this is dropped.
pub struct Stopped(Recorder);

/// Says that a test, or a part of one, cannot run here. It goes past the harness, which hides a passing test's output.
pub fn skipped(why: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED in {}: {why}", std::thread::current().name().unwrap_or("a test"));
}

/// Like [`skipped`], for something that `cargo xtask test` installs. Where `CI` is set, that is a failure.
pub fn missing(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "{what} is not installed");
    skipped(&format!("{what} is not installed; `cargo xtask test` installs it"));
}

/// The most bytes that a running process has held.
pub fn peak_memory(pid: impl std::fmt::Display) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(peak.context("no peak is given")?.parse::<u64>()? << 10)
}

/// Whether this user may make namespaces. Says so if not.
pub fn has_namespaces() -> bool {
    let ran =
        run(Command::new("unshare").args(["--map-root-user", "--pid", "--fork", "--mount-proc", "--net", "true"]));
    ran.and_then(Ran::succeeded).inspect_err(|_| skipped("this machine allows no user namespaces")).is_ok()
}

impl Recorder {
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.0, signal)?)
    }

    pub fn stop(self) -> Result<Stopped> {
        self.signal(Signal::STOP).map(|()| Stopped(self))
    }

    /// In bytes.
    pub fn peak_memory(&self) -> Result<u64> {
        peak_memory(self.0.as_raw_nonzero())
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        _ = self.0.signal(Signal::CONT);
    }
}

impl Sandbox {
    /// The process that holds the lock on this sandbox's `run.trace`.
    pub fn recorder(&self) -> Result<Recorder> {
        let file = rustix::fs::stat(self.path("run.trace"))?;
        let locks = std::fs::read_to_string("/proc/locks")?;
        let holders =
            locks.lines().filter(|lock| lock.contains(&format!(":{} ", file.st_ino)) && lock.contains("WRITE"));
        let mut pids = holders.filter_map(|lock| Pid::from_raw(lock.split_whitespace().nth(4)?.parse().ok()?));
        // Files on other disks can have the same number.
        let path = self.path("run.trace").canonicalize()?;
        let has_it_open = |pid: &Pid| {
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).into_iter().flatten();
            descriptors.flatten().any(|descriptor| descriptor.path().read_link().is_ok_and(|own| own == path))
        };
        pids.find(has_it_open).map(Recorder).context("no recorder is writing run.trace")
    }

    /// Runs a preloaded script, with the line as `"$@"`, in a subfolder that is a disk of this size and that is gone
    /// afterwards. `None` if the test has to be skipped.
    pub fn on_small_disk(&self, size: &str, script: &str, line: &str) -> Result<Option<Ran>> {
        let script = format!("mkdir -p disk && mount -t tmpfs -o size={size} none disk && cd disk || exit; {script}");
        let mut command = self.preloaded("unshare")?;
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, "-"]).args(words(line)?);
        has_namespaces().then(|| run(&mut command)).transpose()
    }
}
