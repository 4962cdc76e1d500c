//! Runs the programs of `tests/programs`. A "line" is a program's name and then its arguments.

use crate::built::program;
use crate::{Ran, Sandbox, eventually, run};
use anyhow::Result;
use rustix::process::{Pid, Signal};
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use tempfile::NamedTempFile;

/// The path of the line's program, and its arguments.
pub fn words(line: &str) -> Result<Vec<OsString>> {
    let mut words = line.split_whitespace();
    let path = program(words.next().unwrap_or_default())?;
    Ok([path.into()].into_iter().chain(words.map(OsString::from)).collect())
}

impl Sandbox {
    pub fn untraced(&self, line: &str) -> Result<Ran> {
        let words = words(line)?;
        run(self.command(&words[0]).args(&words[1..]))
    }

    /// The line under the bare preload.
    pub fn bare(&self, line: &str) -> Result<Command> {
        let words = words(line)?;
        let mut command = self.preloaded(&words[0])?;
        command.args(&words[1..]);
        Ok(command)
    }

    /// The line under `offtrace record OPTIONS`.
    pub fn under_record(&self, options: &str, line: &str) -> Result<Command> {
        let words = words(line)?;
        let mut command = self.recording(options, &words[0]);
        command.args(&words[1..]);
        Ok(command)
    }

    pub fn record(&self, options: &str, line: &str) -> Result<Ran> {
        run(&mut self.under_record(options, line)?)
    }
}

/// A command in the background, in a process group of its own, which is killed if the test ends first.
pub struct Job {
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
    started: Instant,
}

fn text(file: &NamedTempFile) -> String {
    let mut bytes = Vec::new();
    _ = file.reopen().and_then(|mut file| file.read_to_end(&mut bytes));
    String::from_utf8_lossy_owned(bytes)
}

impl Job {
    pub fn start(command: &mut Command) -> Result<Job> {
        let (out, err) = (NamedTempFile::new()?, NamedTempFile::new()?);
        command.process_group(0).stdin(Stdio::piped()).stdout(out.reopen()?).stderr(err.reopen()?);
        Ok(Job { child: command.spawn()?, out, err, started: Instant::now() })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn err(&self) -> String {
        text(&self.err)
    }

    /// Waits until it has printed this, on either output.
    pub fn until(self, printed: &str) -> Result<Job> {
        eventually(&format!("{printed:?} was printed"), || (text(&self.out) + &self.err()).contains(printed))?;
        Ok(self)
    }

    /// Signals the whole group, as a terminal or a scheduler does.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process_group(self.pid(), signal)?)
    }

    pub fn kill(self) -> Result<Ran> {
        self.signal(Signal::KILL)?;
        self.finish()
    }

    /// Closes its input, and waits for it to end.
    pub fn finish(mut self) -> Result<Ran> {
        drop(self.child.stdin.take());
        eventually("the job ended", || !matches!(self.child.try_wait(), Ok(None)))?;
        Ok(Ran { status: self.child.wait()?, out: text(&self.out), err: self.err(), time: self.started.elapsed() })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = self.signal(Signal::KILL);
            _ = self.child.wait();
        }
    }
}
