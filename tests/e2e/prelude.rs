//! What nearly every test here uses.

pub use anyhow::{Context, Result};
pub use offtrace_tests::built::{self, Door};
pub use offtrace_tests::*;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use std::fs;
pub use std::os::unix::process::ExitStatusExt;
pub use std::time::Duration;

pub fn gpu() -> Result<Sandbox> {
    Sandbox::with_test_driver()
}

/// A sandbox with `run.trace`, the recording of this line.
pub fn recorded(line: &str) -> Result<Sandbox> {
    recorded_with("", line)
}

pub fn recorded_with(options: &str, line: &str) -> Result<Sandbox> {
    let gpu = gpu()?;
    let ran = gpu.record(options, line)?;
    let is_last_good = |name: &String| options.contains("--until-failure") && name == "run.good.trace";
    assert!(gpu.traces().iter().filter(|name| !is_last_good(name)).eq(["run.trace"]), "{ran:?}");
    Ok(gpu)
}

/// A line under the bare preload, with a library of `tests/programs` between the shim and the driver.
pub fn bare_before(gpu: &Sandbox, library: &str, line: &str) -> Result<std::process::Command> {
    let mut command = gpu.bare(line)?;
    command.env("LD_PRELOAD", std::env::join_paths([gpu.shim()?, built::library(library)?])?);
    Ok(command)
}

/// Replays `run.trace`, and fails unless the report has all of `expected`.
pub fn replays(gpu: &Sandbox, options: &str, expected: Value) -> Result<Value> {
    let report = gpu.replay(&format!("run.trace {options}"))?;
    check(&report, expected).map(|()| report)
}

pub fn clean(downloads: u64) -> Value {
    let mut expected = all_equal();
    expected["readbacks"]["same"] = downloads.into();
    expected
}

pub fn open(gpu: &Sandbox, name: &str) -> Result<format::Trace> {
    Ok(format::Trace::open(&gpu.path(name))?)
}

/// The calls in `run.trace`.
pub fn calls(gpu: &Sandbox) -> Result<Vec<format::Call>> {
    Ok(open(gpu, "run.trace")?.calls().collect::<Result<_, _>>()?)
}

/// The launches in `run.trace`.
pub fn launches(gpu: &Sandbox) -> Result<Vec<format::Call>> {
    let mut calls = calls(gpu)?;
    calls.retain(|call| call.row.verb == calls::op::Verb::Launch);
    Ok(calls)
}

#[track_caller]
pub fn says(text: impl std::fmt::Display, phrase: &str) {
    assert!(text.to_string().contains(phrase), "{phrase:?} is not in:\n{text}");
}

#[track_caller]
pub fn says_all(text: impl std::fmt::Display, phrases: &[&str]) {
    for phrase in phrases {
        says(&text, phrase);
    }
}

/// The command has given up with one sentence, which has this phrase.
#[track_caller]
pub fn refuses(ran: &Ran, phrase: &str) {
    assert_eq!((ran.code(), ran.err.lines().count(), ran.out.as_str()), (Some(2), 1, ""), "{ran:?}");
    says(&ran.err, phrase);
}
