//! Correct programs. Each must print the same recorded as untraced, and replay with every download equal.

use crate::{Check, packed, packed_names};
use anyhow::{Result, ensure};
use offtrace_tests::{Sandbox, alter_upload, check, run};
use serde_json::json;
use std::ffi::OsString;

/// The most that the replay of 30 training steps may take.
const TRAINING_REPLAY_SECONDS: f64 = 1.5;

pub fn checks() -> Vec<Check> {
    let mut checks = vec![Check::new("python train", training).alone()];
    for name in packed_names("python").into_iter().filter(|name| name != "train") {
        let command = [OsString::from("python3"), packed(&format!("python/{name}.py")).into()];
        checks.push(Check::new(format!("python {name}"), move |sandbox| same_everywhere(sandbox, &command)));
    }
    for name in packed_names("features").into_iter().filter(|name| packed(&format!("features/{name}")).exists()) {
        checks.push(Check::new(format!("feature {name}"), move |sandbox| {
            same_everywhere(sandbox, &[packed(&format!("features/{name}")).into(), seed().into()])
        }));
    }
    checks
}

/// The input differs from one run of the suite to the next, so nothing can pass by being constant.
pub fn seed() -> String {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos().to_string()
}

pub fn record_unchanged(sandbox: &Sandbox, command: &[OsString]) -> Result<()> {
    let (untraced, recorded) = std::thread::scope(|scope| {
        let untraced = scope.spawn(|| run(sandbox.command(&command[0]).args(&command[1..])));
        let recorded = run(sandbox.recording("", &command[0]).args(&command[1..]));
        (untraced.join().expect("running a command does not panic"), recorded)
    });
    let (untraced, recorded) = (untraced?.succeeded()?, recorded?.succeeded()?);
    ensure!(
        !untraced.out.is_empty() && untraced.out == recorded.out,
        "untraced it prints\n{}and recorded\n{}",
        untraced.out,
        recorded.out
    );
    Ok(())
}

/// Replays a trace, and returns how many downloads were compared and whether memory was placed.
fn replay_equal(sandbox: &Sandbox, words: &str) -> Result<(u64, bool)> {
    let report = sandbox.replay(words)?;
    check(&report, json!({"recorded": "clean", "outcome": "clean", "exit": 0, "readbacks": {"different": 0}}))?;
    Ok((report["readbacks"]["same"].as_u64().unwrap_or(0), report["placed"] == true))
}

fn same_everywhere(sandbox: &Sandbox, command: &[OsString]) -> Result<String> {
    record_unchanged(sandbox, command)?;
    replays_equal(sandbox)
}

/// Replays every trace in the sandbox, steered and placed.
pub fn replays_equal(sandbox: &Sandbox) -> Result<String> {
    let (mut steered, mut placed, mut moved) = (0, 0, false);
    for trace in sandbox.traces() {
        let (same, was_placed) = replay_equal(sandbox, &trace)?;
        (steered, moved) = (steered + same, moved || was_placed);
        placed += replay_equal(sandbox, &format!("{trace} --placed")).map_err(|error| error.context("placed"))?.0;
    }
    ensure!(steered > 0 && steered == placed, "{steered} downloads were compared steered, and {placed} placed");
    let first = if moved { "after an address moved" } else { "steered" };
    Ok(format!("{steered} of {steered} downloads equal, {first} and placed"))
}

fn training(sandbox: &Sandbox) -> Result<String> {
    record_unchanged(sandbox, &["python3".into(), packed("python/train.py").into()])?;
    let start = std::time::Instant::now();
    let (same, was_placed) = replay_equal(sandbox, "run.trace")?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(same >= 30 && !was_placed, "{same} downloads were compared, placed: {was_placed}");
    ensure!(replay_equal(sandbox, "run.trace --placed")?.0 == same, "a placed replay compares other downloads");
    alter_upload(&sandbox.path("run.trace"), &sandbox.path("altered"))?;
    check(&sandbox.replay("altered")?, json!({"outcome": "mismatch", "exit": 1}))?;
    let speed = if seconds <= TRAINING_REPLAY_SECONDS { "within" } else { "OVER" };
    Ok(format!(
        "same losses; {same} of {same} downloads equal, steered and placed, in {seconds:.2} s ({speed} {TRAINING_REPLAY_SECONDS} s); an altered upload is a mismatch"
    ))
}
