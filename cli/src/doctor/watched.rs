//! Runs `offtrace` as a child that must keep talking, since a call that hangs in the driver may outlast even SIGKILL.

use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub struct Watched {
    pub lines: Vec<String>,
    pub errors: String,
    /// `None` if it fell silent for the whole deadline, and was killed.
    pub status: Option<ExitStatus>,
}

pub fn run(arguments: &[&OsStr], deadline: Duration) -> Result<Watched> {
    let mut errors = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
    // The user's recording options are for their own programs.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OFFTRACE_")) {
        command.env_remove(name);
    }
    let mut child = command.spawn().context("cannot start a child process")?;
    let output = BufReader::new(child.stdout.take().context("the child has no output")?);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let (mut lines, mut heard) = (Vec::new(), Instant::now());
    let status = loop {
        match receiver.recv_timeout(deadline) {
            Ok(line) => {
                lines.push(line);
                heard = Instant::now();
            }
            Err(RecvTimeoutError::Timeout) => break None,
            // The driver can still hang as the process exits.
            Err(RecvTimeoutError::Disconnected) => match child.try_wait()? {
                None if heard.elapsed() < deadline => std::thread::sleep(Duration::from_millis(2)),
                status => break status,
            },
        }
    };
    if status.is_none() {
        _ = child.kill();
    }
    let mut text = Vec::new();
    errors.rewind().and_then(|()| errors.read_to_end(&mut text))?;
    Ok(Watched { lines, errors: String::from_utf8_lossy_owned(text), status })
}
