//! Programs whose memory is shared with another process or with graphics. A replay must say where it cannot follow.

use crate::workloads::record_unchanged;
use crate::{Check, Skipped, packed};
use anyhow::{Result, bail, ensure};
use offtrace_tests::{Sandbox, check, run};
use serde_json::json;

/// The status of a program that lacks what it needs.
const SKIPPED: i32 = 77;

pub fn checks() -> Vec<Check> {
    [("ipc", "cuIpcOpenMemHandle"), ("opengl", "cuGraphicsGLRegisterBuffer")]
        .map(|(name, call)| Check::new(format!("foreign {name}"), move |sandbox| stops_at(sandbox, name, call)))
        .into()
}

fn stops_at(sandbox: &Sandbox, name: &str, call: &str) -> Result<String> {
    let program = packed(&format!("foreign/{name}"));
    if run(&mut sandbox.command(&program))?.code() == Some(SKIPPED) {
        bail!(Skipped("this machine lacks a library"));
    }
    record_unchanged(sandbox, &[program.into()])?;
    let mut refusals = Vec::new();
    for trace in sandbox.traces() {
        check(&sandbox.explain(&trace)?, json!({"outcome": "clean"}))?;
        let ran = sandbox.offtrace(&format!("replay {trace}"))?;
        ensure!(matches!(ran.code(), Some(0 | 2)), "the program is blamed: {ran:?}");
        refusals.extend((ran.code() == Some(2)).then(|| ran.out + &ran.err));
    }
    ensure!(refusals.iter().any(|refusal| refusal.contains(call)), "no replay names {call}: {refusals:?}");
    Ok(format!("recorded unchanged, and the replay stops at {call}"))
}
