//! What the end-to-end tests and the GPU suite share: running offtrace as a user would, in a folder of its own.

pub mod built;
mod machine;
mod programs;
mod rewrite;

pub use machine::{has_namespaces, missing, peak_memory, skipped};
pub use programs::{Job, words};
pub use rewrite::{alter_upload, make_sample};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

pub struct Sandbox {
    folder: tempfile::TempDir,
    offtrace: PathBuf,
    /// Set for every command.
    pub env: Vec<(OsString, OsString)>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
    pub time: Duration,
}

pub fn run(command: &mut Command) -> Result<Ran> {
    let start = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Ran { status: output.status, out: text(&output.stdout), err: text(&output.stderr), time: start.elapsed() })
}

/// Waits for something that another process does.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > Duration::from_secs(60) {
            bail!("it never happened that {what}");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

impl Ran {
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).with_context(|| format!("no JSON came: {}{}", self.out, self.err))
    }

    pub fn succeeded(self) -> Result<Ran> {
        if !self.status.success() {
            bail!("{}: {}{}", self.status, self.out, self.err);
        }
        Ok(self)
    }
}

impl Sandbox {
    pub fn new(offtrace: &Path) -> Result<Sandbox> {
        let folder = tempfile::tempdir()?;
        let env = vec![("XDG_CACHE_HOME".into(), folder.path().join(".cache").into())];
        Ok(Sandbox { folder, offtrace: offtrace.into(), env })
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.unset(name);
        self.env.push((name.into(), value.as_ref().into()));
    }

    /// Takes back a [`set`](Self::set).
    pub fn unset(&mut self, name: &str) {
        self.env.retain(|(own, _)| own != name);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The names of the traces in the folder, sorted.
    pub fn traces(&self) -> Vec<String> {
        let names =
            std::fs::read_dir(self.folder.path()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut names: Vec<String> =
            names.filter_map(|name| name.into_string().ok()).filter(|name| name.ends_with(".trace")).collect();
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).envs(self.env.iter().cloned());
        command
    }

    /// `offtrace` with these words as its arguments.
    pub fn tool(&self, words: &str) -> Command {
        let mut command = self.command(&self.offtrace);
        command.args(words.split_whitespace());
        command
    }

    pub fn offtrace(&self, words: &str) -> Result<Ran> {
        run(&mut self.tool(words))
    }

    pub fn shim(&self) -> Result<PathBuf> {
        Ok(self.offtrace("shim")?.succeeded()?.out.trim_end().into())
    }

    /// A program under the bare preload.
    pub fn preloaded(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.command(program);
        command.env("LD_PRELOAD", self.shim()?);
        Ok(command)
    }

    /// `offtrace record OPTIONS -- PROGRAM`, to which the program's arguments can be added.
    pub fn recording(&self, options: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.tool(&format!("record {options} --"));
        command.arg(program);
        command
    }

    /// The report of `offtrace explain --json`, with the exit status added as `exit` and its findings' kinds as `kinds`.
    pub fn explain(&self, files: &str) -> Result<Value> {
        let ran = self.offtrace(&format!("explain --json {files}"))?;
        let mut report = ran.json()?;
        report["exit"] = ran.code().into();
        report["kinds"] =
            report["findings"].as_array().into_iter().flatten().map(|finding| finding["kind"].clone()).collect();
        Ok(report)
    }

    /// The report of `offtrace replay --json`, with the exit status added as `exit`.
    pub fn replay(&self, words: &str) -> Result<Value> {
        let ran = self.offtrace(&format!("replay --json {words}"))?;
        let mut report = ran.json()?;
        report["exit"] = ran.code().into();
        Ok(report)
    }

    pub fn dump(&self, words: &str) -> Result<Vec<Value>> {
        let ran = self.offtrace(&format!("dump --json {words}"))?.succeeded()?;
        ran.out.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}

/// Stands for any count but 0 in what [`check`] expects.
const SOME: &str = "at least one";

/// The report of a clean replay that has compared some downloads, and found them equal.
pub fn all_equal() -> Value {
    json!({"recorded": "clean", "outcome": "clean", "exit": 0, "readbacks": {"same": SOME, "different": 0}})
}

/// Fails unless `found` has all that `expected` has. Objects may have more keys.
pub fn check(found: &Value, expected: Value) -> Result<()> {
    fn holds(found: &Value, expected: &Value) -> bool {
        match expected {
            _ if expected == SOME => found.as_u64() > Some(0),
            Value::Object(fields) => {
                fields.iter().all(|(key, expected)| found.get(key).is_some_and(|found| holds(found, expected)))
            }
            _ => found == expected,
        }
    }
    if !holds(found, &expected) {
        bail!("expected {expected}\nand found {found}");
    }
    Ok(())
}
