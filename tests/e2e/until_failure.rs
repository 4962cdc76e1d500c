//! `record --until-failure`.

use crate::prelude::*;
use std::process::Command;

/// Runs `steps`. Run n makes n launches, and the third goes on to the words of `third`.
fn repeated(gpu: &Sandbox, options: &str, third: &str) -> Result<Command> {
    let script =
        format!(r#"echo >>runs; n=$(wc -l <runs); [ $n = 3 ] || exec "$0" launches=$n; "$0" launches=3 {third}"#);
    let mut command = gpu.recording(options, "sh");
    command.args(["-c", &script]).arg(built::program("steps")?);
    Ok(command)
}

fn launches(gpu: &Sandbox, name: &str) -> Result<usize> {
    Ok(gpu.dump(&format!("{name} --name cuLaunchKernel"))?.len())
}

#[test]
fn the_first_failing_trace_and_the_last_good_one_are_kept() -> Result<()> {
    // A failure is a fault, a hang that was killed, a bad exit status, or a fault that a script hides.
    let hang = "stuck-thread sleep=15000";
    for (third, code) in [("fault", 1), (hang, 137), ("exit=6", 6), ("fault; true", 0)] {
        let gpu = gpu()?;
        let options = if third == hang { "--hang-after 2 --kill-on-hang" } else { "" };
        let ran = run(&mut repeated(&gpu, &format!("--until-failure 9 {options}"), third)?)?;
        assert_eq!(ran.code().or(ran.status.signal().map(|signal| 128 + signal)), Some(code), "{ran:?}");
        says(&ran.err, "run 3 of 9 failed");
        says(&ran.err, "offtrace diff run.good.trace run.trace");
        assert_eq!(gpu.traces(), ["run.good.trace", "run.trace"]);
        assert_eq!(launches(&gpu, "run.good.trace")?, 2);
        assert!(launches(&gpu, "run.trace")? >= 3);
    }
    Ok(())
}

#[test]
fn without_a_failure_only_the_last_run_is_kept_and_no_other_file_is_touched() -> Result<()> {
    let gpu = gpu()?;
    fs::write(gpu.path("run.good.trace"), "precious")?;
    says(run(&mut repeated(&gpu, "--until-failure 4", "")?)?.succeeded()?.err, "no failure in 4 runs");
    assert_eq!(gpu.traces(), ["run.good-1.trace", "run.good.trace"]);
    assert_eq!(fs::read_to_string(gpu.path("run.good.trace"))?, "precious");
    assert_eq!(launches(&gpu, "run.good-1.trace")?, 4);
    Ok(())
}

#[test]
fn an_interruption_ends_the_series_and_is_no_failure() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(&mut repeated(&gpu, "--until-failure 9", "input")?)?.until("waiting")?;
    job.signal(Signal::TERM)?;
    says(job.finish()?.err, "run 3 of 9 was interrupted");
    Ok(())
}

#[test]
fn a_program_without_a_gpu_call_is_not_run_again() -> Result<()> {
    let ran = run(gpu()?.recording("--until-failure 9", "echo").arg("once"))?.succeeded()?;
    assert_eq!(ran.out, "once\n");
    says(ran.err, "made no GPU call");
    Ok(())
}
