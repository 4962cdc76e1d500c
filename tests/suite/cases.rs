//! The programs with known bugs in `tests/gpu/cases`, and their corrected twins.

use crate::{Check, library_path, packed, packed_names};
use anyhow::{Context, Result, ensure};
use offtrace_tests::{Sandbox, check, eventually, run};
use serde_json::{Value, json};
use std::time::Duration;

const HANG: &str = "--hang-after 2";

/// A program, its argument, and the outcome, kernel and launch that its replay must give. Launch 0 is any.
const FAILING: [(&str, &str, &str, &str, u64); 6] = [
    ("wild_write", "", "fault", "scatter", 7),
    ("teams_share_slot", "", "fault", "region", 0),
    ("stale_graph", "", "fault", "attend", 2),
    ("pinned_reuse", "", "fault", "lookup", 2),
    ("lost_signal", "hang", "hang", "await_flag", 7),
    ("free_deadlock", "", "hang", "collective", 1),
];

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, argument, outcome, kernel, launch) in FAILING {
        let body = move |sandbox: &Sandbox| {
            run(sandbox.recording(&format!("{HANG} --kill-on-hang"), program(name)).arg(argument))?;
            let mut seen = Vec::new();
            for mode in ["", "--placed"] {
                let report = sandbox.replay(&format!("run.trace {HANG} {mode}"))?;
                check(&report, json!({"recorded": outcome, "placed": !mode.is_empty()}))?;
                seen.push(blames(&report, name, outcome, kernel, launch)?);
            }
            Ok(format!("steered: {}; placed: {}", seen[0], seen[1]))
        };
        checks.push(Check::new(format!("case {name}"), body).alone());
    }
    checks.push(Check::new("case stale_graph without data", |sandbox| {
        run(&mut sandbox.recording("--no-data", program("stale_graph")))?;
        let report = sandbox.explain("run.trace")?;
        check(&report, json!({"outcome": "fault"}))?;
        ensure!(["attend", "cuMemFree"].iter().all(|name| report.to_string().contains(name)), "{report}");
        Ok("explain names the kernel and the free".into())
    }));
    checks.push(Check::new("case wild_write preloaded", preloaded));
    checks.push(Check::new("case lost_signal killed", killed).alone());
    for name in names() {
        checks.push(Check::new(format!("twin {name}"), move |sandbox| {
            run(sandbox.recording("", program(&name)).arg("fixed"))?.succeeded()?;
            for mode in ["", "--placed"] {
                let report = sandbox.replay(&format!("run.trace --runs 2 {mode}"))?;
                check(
                    &report,
                    json!({"recorded": "clean", "outcome": "clean", "exit": 0, "placed": !mode.is_empty()}),
                )?;
            }
            Ok("clean, steered and placed".into())
        }));
    }
    checks
}

pub fn names() -> impl Iterator<Item = String> {
    packed_names("cases").into_iter().filter(|name| program(name).exists())
}

pub fn program(name: &str) -> std::path::PathBuf {
    packed(&format!("cases/{name}"))
}

/// Checks that a report names the kernel, the launch, and the line that is marked in the program's source.
pub fn blames(report: &Value, name: &str, outcome: &str, kernel: &str, launch: u64) -> Result<String> {
    let source = std::fs::read_to_string(packed(&format!("cases/{name}.cu")))?;
    let line = source.lines().position(|line| line.ends_with("// culprit")).context("no line is marked")? + 1;
    check(report, json!({"outcome": outcome, "exit": 1, "suspected": null}))?;
    let culprit = &report["culprit"];
    ensure!(
        culprit["kernel"].as_str().is_some_and(|found| found.starts_with(&format!("{kernel}("))),
        "the wrong kernel: {report}"
    );
    ensure!(launch == 0 || culprit["launch"] == launch, "the wrong launch: {report}");
    if outcome == "fault" {
        check(
            report,
            json!({"error": "CUDA_ERROR_ILLEGAL_ADDRESS", "culprit": {"file": format!("{name}.cu"), "line": line}}),
        )?;
    }
    let place = format!("{}:{}", culprit["file"].as_str().unwrap_or("?"), culprit["line"]);
    Ok(format!(
        "{outcome} in launch {} of {kernel} at {place}, {} of {}",
        culprit["launch"], report["failed"], report["runs"]
    ))
}

/// The bare preload, with the program gone before the replay.
fn preloaded(sandbox: &Sandbox) -> Result<String> {
    std::fs::copy(program("wild_write"), sandbox.path("wild_write"))?;
    let script = "LD_PRELOAD=libofftrace.so ./wild_write; rm wild_write";
    run(sandbox.command("sh").args(["-c", script]).env("LD_LIBRARY_PATH", library_path("")))?.succeeded()?;
    let report = sandbox.replay("run.trace --runs 3")?;
    check(&report, json!({"recorded": "fault", "runs": 3, "failed": 3}))?;
    ensure!(report["culprit"]["stack"].to_string().contains("main"), "the stack lacks main: {report}");
    blames(&report, "wild_write", "fault", "scatter", 7)
}

/// SIGKILL in the middle of a hang that the recorder has not yet called one.
fn killed(sandbox: &Sandbox) -> Result<String> {
    let mut child = sandbox.preloaded(program("lost_signal"))?.arg("hang").spawn()?;
    let is_open = |calls: Vec<Value>| {
        calls.first().is_some_and(|call| {
            call["name"].as_str().is_some_and(|name| name.starts_with("cuCtxSynchronize")) && call["end_ns"].is_null()
        })
    };
    let hung = eventually("the program hung", || sandbox.dump("run.trace --last 1").is_ok_and(is_open));
    std::thread::sleep(Duration::from_millis(300));
    child.kill()?;
    child.wait()?;
    hung?;
    ensure!(is_open(sandbox.dump("run.trace --last 1")?), "the trace does not end in the open call");
    let report = sandbox.replay(&format!("run.trace {HANG}"))?;
    check(&report, json!({"recorded": "killed"}))?;
    let users =
        run(sandbox.command("nvidia-smi").args(["--query-compute-apps=process_name", "--format=csv,noheader"]))?
            .succeeded()?;
    ensure!(!users.out.contains("offtrace"), "the replay still holds the GPU: {}", users.out);
    Ok(blames(&report, "lost_signal", "hang", "await_flag", 7)? + "; GPU freed")
}
