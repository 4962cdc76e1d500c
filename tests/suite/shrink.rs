//! Failing traces shrink, and their exports fail without offtrace.

use crate::cases::program;
use crate::{Check, python};
use anyhow::{Result, ensure};
use offtrace_tests::{Sandbox, check, run};
use serde_json::json;
use std::time::Instant;

pub fn checks() -> Vec<Check> {
    let triton = |sandbox: &Sandbox| {
        python(sandbox, "bugs/triton_index.py")?;
        shrinks(sandbox)
    };
    let race = |sandbox: &Sandbox| {
        run(&mut sandbox.recording("", program("missing_event")))?.succeeded()?;
        let seen = shrinks(sandbox)?;
        ensure!(seen.contains("it passes once call"), "its missing order does not cure it: {seen}");
        Ok(seen)
    };
    vec![Check::new("shrink triton_index", triton).alone(), Check::new("shrink missing_event", race).alone()]
}

fn shrinks(sandbox: &Sandbox) -> Result<String> {
    let start = Instant::now();
    let said = sandbox.offtrace("minimize run.trace -o small.trace")?.succeeded()?.out;
    let seconds = start.elapsed().as_secs_f64();
    let small = sandbox.path("small.trace");
    ensure!(format::Trace::open(&small)?.call_count() <= 30 && small.metadata()?.len() <= 5_000_000, "{said}");
    check(&sandbox.replay("small.trace --runs 3")?, json!({"outcome": "fault", "failed": 3}))?;
    sandbox.offtrace("export small.trace --format cuda -o repro")?.succeeded()?;
    run(sandbox.command("sh").args(["-c", "cd repro && nvcc repro.c -o repro -lcuda"]))?.succeeded()?;
    let ran = run(sandbox.command("sh").args(["-c", "cd repro && ./repro"]))?;
    ensure!(ran.code() != Some(0) && ran.out.contains("ILLEGAL_ADDRESS"), "the export does not fail: {ran:?}");
    let summary: Vec<&str> = said.lines().take(3).map(str::trim).collect();
    Ok(format!("in {seconds:.0} s {}; the export fails too", summary.join("; ")))
}
