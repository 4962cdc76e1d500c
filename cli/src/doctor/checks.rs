//! The checks: the driver by itself, then the same program recorded, then its trace replayed.

use super::probe::Event;
use super::watched::{self, Watched};
use analysis::{Machine, words};
use anyhow::{Context, Result};
use format::{Trace, text};
use serde::Serialize;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

/// A driver that has already failed is given only long enough for the shim to describe it.
const GLANCE: Duration = Duration::from_secs(2);

const ADMINISTRATOR: &str =
    "The fault is not your program's. Look for Xid lines in `dmesg`, and tell the administrator.";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Grade,
    pub message: String,
    pub advice: String,
}

#[derive(Default)]
pub struct Examination {
    pub checks: Vec<Check>,
    /// What a trace made here says about the machine.
    pub context: std::collections::BTreeMap<String, String>,
}

struct Trouble(String, &'static str);

pub fn examine(deadline: Duration) -> Result<Examination> {
    let mut exam = Examination::default();
    let bare = watched::run(&["doctor", "--probe", "all"].map(OsStr::new), deadline)?;
    if bare.lines.iter().any(|line| matches!(serde_json::from_str(line), Ok(Event::NoDriver))) {
        let advice = "Run where the GPU is; in a container, pass the driver in. Reading traces needs no driver.";
        exam.add("driver", Grade::Failed, driver::Error::NoDriver.to_string(), advice);
        exam.skip(&["record", "replay"], "there is no driver");
        return Ok(exam);
    }
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (path, driver) = (folder.path().join("probe.trace"), trouble(&bare, deadline));
    let recorded = if driver.is_none() { record(&path, "all", deadline)? } else { record(&path, "start", GLANCE)? };
    let trace = Trace::open(&path);
    exam.context = trace.as_ref().map_or_default(|trace| trace.context.clone());
    if let Some(Trouble(message, advice)) = driver {
        exam.add("driver", Grade::Failed, message, advice);
        exam.check_set_up();
        exam.skip(&["record", "replay"], "the driver does not work");
        return Ok(exam);
    }
    exam.add("driver", Grade::Ok, "every device ran a kernel and gave the right result", "");
    exam.check_set_up();
    let last_words = recorded.errors.lines().next().unwrap_or_default();
    match (trouble(&recorded, deadline), &trace) {
        (None, Ok(trace)) if trace.call_count() > 0 => {
            exam.add("record", Grade::Ok, format!("recorded {}", text::count(trace.call_count(), "call")), "");
            exam.check_replay(&path, deadline)?;
        }
        (trouble, _) => {
            let what = trouble.map_or("no trace was written".into(), |trouble| trouble.0);
            let message = format!("the same program does not work when recorded: {what}. {last_words}");
            exam.add(
                "record",
                Grade::Failed,
                message.trim_end(),
                "Unless that names the cause, it is a bug in offtrace.",
            );
            exam.skip(&["replay"], "there is no trace");
        }
    }
    Ok(exam)
}

fn record(path: &Path, extent: &str, deadline: Duration) -> Result<Watched> {
    let own = std::env::current_exe()?;
    let probe = ["doctor", "--probe", extent].map(OsStr::new);
    watched::run(
        &[&["record".as_ref(), "-o".as_ref(), path.as_os_str(), "--".as_ref(), own.as_os_str()], &probe[..]].concat(),
        deadline,
    )
}

/// What went wrong with a run of the probe.
fn trouble(probe: &Watched, deadline: Duration) -> Option<Trouble> {
    let (mut doing, mut end) = ("starting the probe".to_owned(), None);
    for event in probe.lines.iter().filter_map(|line| serde_json::from_str(line).ok()) {
        match event {
            Event::Begin(what) => doing = what,
            Event::Done => doing = "the program's exit".into(),
            other => end = Some(other),
        }
    }
    Some(match (end, probe.status) {
        (Some(Event::Failed(status)), _) => match Machine::meaning(status) {
            Some(meaning) => Trouble(format!("{doing} fails with {status}: {}", meaning.what), meaning.advice),
            None => Trouble(
                format!("{doing} fails with {status}"),
                "See the other checks, and who holds the device (`nvidia-smi`).",
            ),
        },
        (Some(_), _) => Trouble(format!("{doing} delivers a wrong result"), ADMINISTRATOR),
        (_, None) => Trouble(
            format!("{doing} hangs: it has not returned after {}", text::duration(deadline.as_nanos() as u64)),
            ADMINISTRATOR,
        ),
        (_, Some(status)) if status.success() => return None,
        (_, Some(status)) => Trouble(
            format!("{doing} ends the process: {}", status.signal().map_or(status.to_string(), words::signal)),
            ADMINISTRATOR,
        ),
    })
}

impl Examination {
    pub fn passed(&self, name: &str) -> bool {
        self.checks.iter().any(|check| check.name == name && check.status == Grade::Ok)
    }

    fn add(&mut self, name: &'static str, status: Grade, message: impl Into<String>, advice: &str) {
        self.checks.push(Check { name, status, message: message.into(), advice: advice.into() });
    }

    fn skip(&mut self, names: &[&'static str], why: &str) {
        names.iter().for_each(|name| self.add(name, Grade::Skipped, why, ""));
    }

    /// What is wrong or risky in the environment. A defect is a failure only if the driver has failed.
    fn check_set_up(&mut self) {
        let context = self.context.clone();
        let (machine, grade) = (Machine(&context), if self.passed("driver") { Grade::Warning } else { Grade::Failed });
        let mut defects: Vec<_> = machine.ordinals().chain([0]).flat_map(|device| machine.defects(device)).collect();
        defects.sort_by(|one, other| one.what.cmp(&other.what));
        defects.dedup_by(|one, other| one.what == other.what);
        defects.into_iter().for_each(|defect| self.add("set-up", grade, defect.what, defect.advice));
        for copy in machine.copies() {
            let advice = "OpenMP loads `libcuda.so` and CUDA `libcuda.so.1`: see that both lead to the same file.";
            self.add("set-up", Grade::Warning, format!("another libcuda is on the library path: {copy}"), advice);
        }
        if context.get("env.CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") {
            self.add("set-up", Grade::Warning, "CUDA_LAUNCH_BLOCKING=1 hides races", "Unset it before you record.");
        }
        if let Some(why) = context.get("driver.unsteered") {
            let message = format!("the driver's addresses cannot be steered: {why}");
            self.add("set-up", Grade::Warning, message, "A trace made here may not replay.");
        }
        if let Err(error) = recorder::check_writable(Path::new("run.trace")) {
            self.add("set-up", Grade::Warning, format!("{error:#}"), "Record in another folder, or give -o.");
        }
    }

    fn check_replay(&mut self, path: &Path, deadline: Duration) -> Result<()> {
        let machine = Machine(&self.context);
        if machine.ordinals().any(|device| machine.uses_mps(device)) {
            let message = "MPS is on, so replaying a fault would kill the GPU's other clients";
            self.add(
                "replay",
                Grade::Warning,
                message,
                "Replay elsewhere, or with --allow-mps on a GPU that is yours alone.",
            );
            return Ok(());
        }
        let seconds = deadline.as_secs_f64().to_string();
        let arguments =
            ["replay".as_ref(), "--json".as_ref(), "--hang-after".as_ref(), seconds.as_ref(), path.as_os_str()];
        // A replay has its own deadline on each call, and says nothing until it has ended.
        let replay = watched::run(&arguments, deadline.saturating_mul(4).max(Duration::from_secs(30)))?;
        let report: serde_json::Value = replay.lines.last().and_then(|line| line.parse().ok()).unwrap_or_default();
        if report["outcome"] == "clean"
            && report["readbacks"]["different"] == 0
            && replay.status.is_some_and(|status| status.success())
        {
            self.add("replay", Grade::Ok, "the replay gave the same result", "");
        } else {
            let why = replay.errors.lines().last().map(str::to_owned).or(replay.lines.last().cloned());
            let message =
                format!("the trace of a correct program does not replay: {}", why.as_deref().unwrap_or("it hangs"));
            self.add(
                "replay",
                Grade::Failed,
                message,
                "Traces made here can still be explained, and replayed elsewhere.",
            );
        }
        Ok(())
    }
}
