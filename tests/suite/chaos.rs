//! Rare failures: exposing them from passing runs, never inventing one, and tracing them to their launch.

use crate::cases::{blames, names, program};
use crate::{Check, python};
use anyhow::{Context, Result, ensure};
use offtrace_tests::{Sandbox, check, run};
use serde_json::{Value, json};

/// A program that passes, how and where it fails under chaos, and what the stated cause must name.
const RACES: [(&str, &str, &str, &[&str]); 3] = [
    (
        "missing_event",
        "fault",
        "gather",
        &["(produce, stream 1) runs after", "(gather, stream 2)", "nothing orders them"],
    ),
    ("lost_signal", "hang", "await_flag", &["stream 1) runs after", "(set_flag, stream 2)", "nothing orders them"]),
    ("unset_counts", "fault", "place", &["fresh memory of cuMemAlloc"]),
];

const HANG: &str = "--hang-after 0.3";

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, outcome, kernel, cause) in RACES {
        let body = move |sandbox: &Sandbox| {
            run(&mut sandbox.recording("", program(name)))?.succeeded()?;
            let (report, seen) = exposed(sandbox, cause)?;
            Ok(format!("{}; {seen}", blames(&report, name, outcome, kernel, 0)?))
        };
        checks.push(Check::new(format!("chaos {name}"), body).alone());
    }
    for name in names() {
        checks.push(Check::new(format!("calm {name}"), move |sandbox| {
            run(sandbox.recording("", program(&name)).arg("fixed"))?.succeeded()?;
            stays_clean(sandbox)
        }));
    }
    checks.push(Check::new("calm train", |sandbox| {
        python(sandbox, "python/train.py")?.succeeded()?;
        check(&sandbox.replay("run.trace --sanitize")?, json!({"outcome": "clean", "exit": 0}))
            .context("under the sanitizer")?;
        Ok(stays_clean(sandbox)? + ", nor under the sanitizer")
    }));
    checks.push(
        Check::new("chaos side_stream", |sandbox| {
            python(sandbox, "bugs/side_stream.py")?.succeeded()?;
            let report = sandbox.replay("run.trace --chaos")?;
            check(&report, json!({"recorded": "clean", "outcome": "fault"}))?;
            ensure!(report["cause"].as_str().is_some_and(|cause| cause.contains("nothing orders them")), "{report}");
            Ok(format!("run {}: {}", report["runs"], report["cause"]))
        })
        .alone(),
    );
    checks.push(Check::new("flaky teams_share_slot", flaky).alone());
    checks
}

fn exposed(sandbox: &Sandbox, cause: &[&str]) -> Result<(Value, String)> {
    let report = sandbox.replay(&format!("run.trace --chaos --runs 20 {HANG}"))?;
    let stated = report["cause"].as_str().unwrap_or_default();
    ensure!(
        report["recorded"] == "clean" && cause.iter().all(|words| stated.contains(words)),
        "the wrong cause: {report}"
    );
    let again = sandbox.replay(&format!("run.trace --seed {} --runs 20 {HANG}", report["seed"]))?;
    ensure!(again["failed"].as_u64() >= Some(19), "the seed does not repeat: {again}");
    let seen = format!("seed {} fails {} of 20; {stated}", report["seed"], again["failed"]);
    Ok((report, seen))
}

fn stays_clean(sandbox: &Sandbox) -> Result<String> {
    let report = sandbox.replay("run.trace --chaos --runs 50 --hang-after 5")?;
    check(&report, json!({"outcome": "clean", "runs": 50, "failed": 0, "notes": []}))
        .map(|()| "no failure in 50 chaos runs".into())
}

fn flaky(sandbox: &Sandbox) -> Result<String> {
    let mut runs = Vec::new();
    for number in 0..10 {
        run(&mut sandbox.recording(&format!("-o {number}.trace"), program("teams_share_slot")))?;
        let report = sandbox.replay(&format!("{number}.trace"))?;
        runs.extend(
            blames(&report, "teams_share_slot", "fault", "region", 0).is_ok().then(|| report["runs"].to_string()),
        );
    }
    ensure!(runs.len() >= 9, "only {} of 10 were reproduced and blamed rightly", runs.len());
    Ok(format!("{} of 10 fresh recordings, after {} runs", runs.len(), runs.join(", ")))
}
