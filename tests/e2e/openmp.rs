//! OpenMP offload on the host device of real LLVM runtimes. `cargo xtask test` installs them.

use crate::prelude::*;
use anyhow::ensure;
use built::{offtrace, repository};
use std::path::PathBuf;

const CORRECT: [&str; 7] = ["data_regions", "globals", "members", "mappers", "device_pointers", "nowait", "threads"];

/// A sandbox with one release of LLVM.
struct Lab {
    sandbox: Sandbox,
    toolchain: PathBuf,
}

impl Lab {
    /// `None`, having said so, if that release is not installed.
    fn new(version: u32) -> Result<Option<Lab>> {
        let Some(toolchain) = built::llvm(version)? else { return Ok(None) };
        let mut sandbox = Sandbox::new(&offtrace())?;
        sandbox.set("LD_LIBRARY_PATH", toolchain.join("lib"));
        sandbox.set("OMP_NUM_THREADS", "2");
        sandbox.set("KMP_BLOCKTIME", "0");
        Ok(Some(Lab { sandbox, toolchain }))
    }

    /// Builds a program, records it into `NAME.trace`, and deletes it.
    fn record(&self, name: &str, argument: &str, offload: &str) -> Result<()> {
        let (source, program) = (repository().join(format!("tests/openmp/programs/{name}.c")), self.sandbox.path(name));
        run(self.sandbox.command(self.toolchain.join("cc")).arg(source).arg("-o").arg(&program))?.succeeded()?;
        let untraced = run(self.sandbox.command(&program).arg(argument).env("OMP_TARGET_OFFLOAD", offload))?;
        let mut recording = self.sandbox.recording(&format!("-o {name}.trace"), &program);
        let recorded = run(recording.arg(argument).env("OMP_TARGET_OFFLOAD", offload))?;
        ensure!(
            recorded.out == untraced.out && recorded.status.code() == untraced.status.code(),
            "{name}: {recorded:?} against {untraced:?}"
        );
        Ok(fs::remove_file(program)?)
    }

    fn replays_equal(&self, name: &str) -> Result<()> {
        let report = self.sandbox.replay(&format!("{name}.trace"))?;
        check(&report, all_equal()).and(check(&report, json!({"fell_back": 0}))).context(name.to_owned())
    }
}

fn overrun_is_named(version: u32) -> Result<()> {
    let Some(lab) = Lab::new(version)? else { return Ok(()) };
    lab.record("region_overrun", "", "mandatory")?;
    let report = lab.sandbox.replay("region_overrun.trace")?;
    let culprit = json!({"launch": 7, "file": "region_overrun.c", "line": 13, "variables": ["field[0:n]"]});
    check(&report, json!({"recorded": "fault", "outcome": "fault", "exit": 1, "culprit": culprit}))?;
    ensure!(report["error"] == "SIGSEGV" || report["error"] == "SIGBUS", "{report}");
    let phrases = [
        "run 7 of the target region at line 12 of main",
        "region_overrun.c:12",
        "field[0:n]: 32 KiB",
        "shift = 1099511627776",
    ];
    says_all(lab.sandbox.offtrace("replay region_overrun.trace")?.out, &phrases);
    let last: Value = lab.sandbox.dump("region_overrun.trace --last 1")?.remove(0);
    check(&last, json!({"end_ns": null, "args": {"device": 0, "ran_on": null}}))?;

    fs::remove_file(lab.sandbox.path("region_overrun.trace"))?;
    lab.record("region_overrun", "fixed", "mandatory")?;
    lab.replays_equal("region_overrun")
}

fn correct_programs_replay_equal(version: u32) -> Result<()> {
    let Some(lab) = Lab::new(version)? else { return Ok(()) };
    let seed = std::process::id().to_string();
    CORRECT.into_iter().try_for_each(|name| lab.record(name, &seed, "mandatory").and_then(|()| lab.replays_equal(name)))
}

macro_rules! each_release {
    ($($module:ident $version:literal)*) => {$(
        mod $module {
            #[test]
            fn an_overrun_is_named_and_its_twin_is_clean() -> anyhow::Result<()> {
                super::overrun_is_named($version)
            }

            #[test]
            fn correct_programs_replay_equal() -> anyhow::Result<()> {
                super::correct_programs_replay_equal($version)
            }
        }
    )*};
}
each_release!(llvm13 13 llvm14 14 llvm15 15 llvm16 16 llvm19 19 llvm22 22);

#[test]
fn a_silent_fall_back_is_reported_with_its_region() -> Result<()> {
    let Some(lab) = Lab::new(19)? else { return Ok(()) };
    lab.record("region_overrun", "fixed", "disabled")?;
    let report = lab.sandbox.replay("region_overrun.trace")?;
    check(&report, json!({"fell_back": 10}))?;
    ensure!(report["notes"].to_string().contains("region_overrun.c:12"), "{report}");
    let calls = lab.sandbox.dump("region_overrun.trace --errors")?;
    ensure!(calls.len() == 10, "{calls:?}");
    check(&calls[0], json!({"result": "OFFLOAD_FAIL", "args": {"ran_on": "host"}}))
}

#[test]
fn another_release_of_the_runtime_is_refused_by_version() -> Result<()> {
    let (Some(lab), Some(older)) = (Lab::new(19)?, built::llvm(15)?) else { return Ok(()) };
    lab.record("data_regions", "1", "mandatory")?;
    let ran = run(lab
        .sandbox
        .tool("replay data_regions.trace")
        .env("OFFTRACE_LIBOMPTARGET", older.join("lib/libomptarget.so")))?;
    ensure!(ran.code() == Some(2) && ran.err.contains("LLVM 19") && ran.err.contains("LLVM 15"), "{ran:?}");
    Ok(())
}

#[test]
fn unified_memory_is_not_laid_on_the_program() -> Result<()> {
    for version in [16, 19, 22] {
        let Some(lab) = Lab::new(version)? else { continue };
        lab.record("host_pointer", "", "mandatory")?;
        let report = lab.sandbox.replay("host_pointer.trace")?;
        check(&report, json!({"recorded": "clean", "exit": 2, "culprit": null}))?;
        ensure!(
            report["unable"]["reason"].as_str().is_some_and(|reason| reason.contains("unified shared memory")),
            "{report}"
        );
    }
    Ok(())
}

#[test]
fn a_runtime_that_is_not_recognised_passes_through() -> Result<()> {
    let (sandbox, source) = (Sandbox::new(&offtrace())?, repository().join("tests/openmp/old_runtime.c"));
    let cc = |options: &str| run(sandbox.command("cc").arg(&source).args(options.split(' ')))?.succeeded();
    cc("-DLIBRARY -shared -fPIC -o libomptarget.so")?;
    cc("-L. -lomptarget -Wl,-rpath,$ORIGIN -o old")?;
    let ran = run(&mut sandbox.preloaded(sandbox.path("old"))?)?.succeeded()?;
    ensure!(ran.out == "registered 0x8\n42\n" && sandbox.traces().is_empty(), "{ran:?}");
    Ok(())
}
