//! Faults that need no perturbation, and the other means of finding their launch and line.

use crate::cases::program;
use crate::{Check, python};
use anyhow::ensure;
use offtrace_tests::{check, run};
use serde_json::json;

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    checks.push(Check::new("bug device_assert", |sandbox| {
        python(sandbox, "bugs/device_assert.py")?;
        let report = sandbox.replay("run.trace")?;
        check(&report, json!({"outcome": "fault", "error": "CUDA_ERROR_ASSERT", "culprit": {"launch": 5}}))?;
        Ok(format!("launch 5 of {:.60}", report["culprit"]["kernel"].as_str().unwrap_or_default()))
    }));
    checks.push(Check::new("bug sanitize", |sandbox| {
        run(&mut sandbox.recording("", program("wild_write")))?;
        let report = sandbox.replay("run.trace --sanitize")?;
        check(
            &report,
            json!({"outcome": "fault", "culprit": {"kernel": "scatter(float*, long)", "launch": 7, "line": 7}}),
        )?;
        Ok(report["culprit"]["exception"].to_string())
    }));
    checks.push(Check::new("bug locate", |sandbox| {
        let said = run(&mut sandbox.recording("--locate", program("wild_write")))?.err;
        ensure!(said.contains("scatter") && said.contains("wild_write.cu:7"), "record said: {said}");
        check(&sandbox.replay("run.trace")?, json!({"recorded": "fault", "outcome": "fault"}))?;
        Ok("record names wild_write.cu:7 by itself".into())
    }));
    checks
}
