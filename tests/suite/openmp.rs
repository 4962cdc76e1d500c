//! OpenMP offload to the GPU. The programs are recorded with the runtimes that were packed, and replayed without them.

use crate::workloads::{replays_equal, seed};
use crate::{Check, Skipped, library_path, packed, packed_names};
use anyhow::{Context, Result, bail, ensure};
use offtrace_tests::{Ran, Sandbox, check, run};
use serde_json::json;
use std::process::Command;

pub fn checks() -> Vec<Check> {
    if !packed("openmp").exists() {
        return vec![Check::new("openmp", |_| bail!(Skipped("the programs were not packed")))];
    }
    let names = packed_names("openmp").into_iter().filter(|name| name != "lib");
    let check_for = |name: String| match name.as_str() {
        "region_overrun" => vec![Check::new("openmp region_overrun", overrun), correct(name, "fixed".into())],
        "host_pointer" => vec![Check::new("openmp host_pointer", unified)],
        _ => vec![correct(name, seed())],
    };
    names.flat_map(check_for).collect()
}

/// Runs a program with the packed runtimes. libomptarget opens the driver under its unversioned name.
fn with_runtime(mut command: Command, argument: &str) -> Result<Ran> {
    run(command.arg(argument).env("LD_LIBRARY_PATH", library_path("openmp/lib")).env("OMP_TARGET_OFFLOAD", "mandatory"))
}

fn record(sandbox: &Sandbox, name: &str, argument: &str) -> Result<Ran> {
    with_runtime(sandbox.recording("", packed(&format!("openmp/{name}"))), argument)
}

fn correct(name: String, argument: String) -> Check {
    Check::new(format!("openmp {name} equal"), move |sandbox| {
        let untraced = with_runtime(sandbox.command(packed(&format!("openmp/{name}"))), &argument)?.succeeded()?;
        ensure!(
            record(sandbox, &name, &argument)?.succeeded()?.out == untraced.out,
            "it prints something else when recorded"
        );
        let calls = sandbox.dump("run.trace")?;
        let first = |prefix: &str| {
            calls.iter().position(|call| call["name"].as_str().is_some_and(|name| name.starts_with(prefix)))
        };
        let launch = first("cuLaunchKernel").context("nothing ran on the GPU")?;
        ensure!(
            name == "gcc" || first("__tgt_target_kernel").is_some_and(|region| region < launch),
            "no region holds the launch"
        );
        replays_equal(sandbox)
    })
}

fn overrun(sandbox: &Sandbox) -> Result<String> {
    record(sandbox, "region_overrun", "")?;
    let culprit = json!({"launch": 7, "file": "region_overrun.c", "line": 13, "variables": ["field[0:n]"]});
    check(
        &sandbox.replay("run.trace")?,
        json!({"recorded": "fault", "outcome": "fault", "exit": 1, "culprit": culprit}),
    )?;
    Ok("fault in run 7 at region_overrun.c:13, with field[0:n]".into())
}

/// Only a GPU without access to pageable memory faults here.
fn unified(sandbox: &Sandbox) -> Result<String> {
    if record(sandbox, "host_pointer", "")?.status.success() {
        bail!(Skipped("this GPU can read pageable memory"));
    }
    let explained = sandbox.offtrace("explain run.trace")?;
    ensure!(explained.code() == Some(1), "{explained:?}");
    check(&sandbox.replay("run.trace")?, json!({"recorded": "fault", "outcome": "fault"}))
        .map(|()| "the fault comes back".into())
}
