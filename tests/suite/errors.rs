//! Programs that fail to start, and one whose code has to be compiled from PTX.

use crate::cases::program;
use crate::{Check, packed};
use anyhow::{Context, ensure};
use offtrace_tests::{check, run};
use serde_json::json;

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    checks.push(Check::new("error wrong_architecture", |sandbox| {
        run(sandbox.recording("", packed("errors/wrong_architecture")).arg("fixed"))?;
        let expected =
            json!({"recorded": "error", "outcome": "error", "error": "CUDA_ERROR_NO_BINARY_FOR_GPU", "exit": 1});
        check(&sandbox.replay("run.trace")?, expected).map(|()| "the error comes back".into())
    }));
    checks.push(Check::new("error device_twice", |sandbox| {
        run(sandbox.recording("", program("wild_write")).arg("fixed").env("CUDA_VISIBLE_DEVICES", "0,0"))?;
        let again = run(sandbox.tool("replay --json run.trace").env("CUDA_VISIBLE_DEVICES", "0,0"))?;
        check(&again.json()?, json!({"recorded": "error", "outcome": "error", "error": "CUDA_ERROR_INVALID_DEVICE"}))?;
        let expected = json!({"outcome": "not-reproduced", "exit": 2});
        check(&sandbox.replay("run.trace --runs 1")?, expected).map(|()| "comes back only with the variable".into())
    }));
    checks.push(Check::new("error old_ptx", |sandbox| {
        run(sandbox.recording("", packed("errors/old_ptx")).arg("fixed"))?.succeeded()?;
        check(&sandbox.replay("run.trace --timings")?, json!({"outcome": "clean"}))?;
        let path = sandbox.path("run.trace");
        let timings = format::Timings::load(&path, &format::Trace::open(&path)?).context("no timings were saved")?;
        ensure!(timings.spans.len() == 21 && timings.spans.iter().all(|&(_, start, end)| start < end), "{timings:?}");
        Ok("clean, with 21 pieces of work timed".into())
    }));
    checks
}
