//! Replaying on a machine that is not the recording's.

use crate::prelude::*;

/// The replay's report, in words, on a machine with this knob.
fn elsewhere(line: &str, knob: &str, value: &str) -> Result<Ran> {
    moved(line, knob, value)?.offtrace("replay run.trace")
}

/// A machine with this knob, and with a trace that was recorded without it.
fn moved(line: &str, knob: &str, value: &str) -> Result<Sandbox> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_DEVICES", "2");
    gpu.record("", line)?.succeeded()?;
    gpu.set(knob, value);
    Ok(gpu)
}

#[test]
fn a_machine_that_is_unfit_says_why() -> Result<()> {
    for (line, knob, value, why) in [
        ("steps", "TEST_DRIVER_DEVICES", "0", "no usable GPU"),
        ("devices", "TEST_DRIVER_DEVICES", "1", "the trace uses device 1"),
        ("steps upload=1", "TEST_DRIVER_MEMORY", "100000", "too little"),
        ("steps", "TEST_DRIVER_ARCHITECTURE", "70", "sm_70"),
        ("steps", "TEST_DRIVER_MPS", "1", "--allow-mps"),
    ] {
        let gpu = moved(line, knob, value)?;
        let ran = gpu.offtrace("replay run.trace")?;
        assert_eq!(ran.code(), Some(2), "{ran:?}");
        says(ran.out + &ran.err, why);
        says(&replays(&gpu, "", json!({"outcome": "not-reproduced", "exit": 2}))?["unable"]["reason"], why);
    }
    Ok(())
}

#[test]
fn a_machine_without_the_sanitizer_says_so() -> Result<()> {
    let gpu = moved("steps", "PATH", "")?;
    refuses(&gpu.offtrace("replay run.trace --sanitize")?, "cannot start compute-sanitizer");
    says(&replays(&gpu, "--sanitize", json!({"exit": 2}))?["unable"]["reason"], "cannot start compute-sanitizer");
    Ok(())
}

#[test]
fn another_gpu_or_driver_gets_a_line_in_the_report() -> Result<()> {
    says(elsewhere("pipeline", "TEST_DRIVER_ARCHITECTURE", "100")?.succeeded()?.out, "replayed on Test GPU sm_100");
    says(elsewhere("pipeline", "TEST_DRIVER_VERSION", "12080")?.succeeded()?.out, "CUDA 12.8");
    Ok(())
}

#[test]
fn mps_is_accepted_when_the_user_allows_it() -> Result<()> {
    let mut gpu = recorded("steps work")?;
    gpu.set("TEST_DRIVER_MPS", "1");
    replays(&gpu, "--allow-mps", clean(1)).map(drop)
}

#[test]
fn no_driver_is_one_sentence() -> Result<()> {
    let mut gpu = recorded("steps")?;
    gpu.unset("LD_LIBRARY_PATH");
    if run(&mut gpu.command(built::program_through("steps", Door::Dlsym)?))?.out != "no driver\n" {
        skipped("this machine has a real driver");
        return Ok(());
    }
    refuses(&gpu.offtrace("replay run.trace")?, "no NVIDIA driver");
    Ok(())
}
