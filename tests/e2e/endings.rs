//! However the program ends, the trace has every call that the driver saw.

use crate::prelude::*;
use format::Ending;

const FOR_EVER: &str = "steps launches=2000000000";

fn logging_gpu() -> Result<Sandbox> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_LOG", "driver.log");
    Ok(gpu)
}

/// How many launches have reached the driver.
fn arrived(gpu: &Sandbox) -> usize {
    fs::read_to_string(gpu.path("driver.log")).unwrap_or_default().matches("cuLaunchKernel").count()
}

/// How many launches the trace has, and how it ends.
fn traced(gpu: &Sandbox) -> Result<(usize, Option<Ending>)> {
    let trace = open(gpu, "run.trace")?;
    let calls = trace.calls().collect::<Result<Vec<_>, _>>()?;
    Ok((calls.iter().filter(|call| call.row.name == "cuLaunchKernel").count(), trace.end.map(|(_, ending)| ending)))
}

/// The trace may have one more launch, which had been entered and had yet to reach the driver.
fn lost_nothing(gpu: &Sandbox) -> Result<Option<Ending>> {
    let ((traced, ending), arrived) = (traced(gpu)?, arrived(gpu));
    assert!(arrived > 0 && (arrived..=arrived + 1).contains(&traced), "{traced} traced, {arrived} arrived");
    Ok(ending)
}

fn launching(gpu: &Sandbox, command: &mut std::process::Command) -> Result<Job> {
    let job = Job::start(command)?;
    eventually("a launch arrived", || arrived(gpu) > 0).map(|()| job)
}

#[test]
fn sigkill_at_200_random_moments_loses_no_call() -> Result<()> {
    let gpu = logging_gpu()?;
    let mut command = gpu.bare(FOR_EVER)?;
    for moment in 0..200u64 {
        let job = launching(&gpu, &mut command)?;
        // The golden ratio spreads the moments over more than one of the recorder's rounds.
        std::thread::sleep(Duration::from_micros(moment * 30_902 % 50_000));
        job.kill()?;
        let ending = lost_nothing(&gpu).with_context(|| format!("at moment {moment}"))?;
        std::assert_matches!(ending, Some(Ending::Signalled(libc::SIGKILL) | Ending::Vanished));
        ["run.trace", "driver.log"].iter().try_for_each(|name| fs::remove_file(gpu.path(name)))?;
    }
    Ok(())
}

#[test]
fn a_crash_an_abrupt_exit_or_an_exec_loses_no_call() -> Result<()> {
    for (step, ending) in [
        ("segfault", Ending::Signalled(libc::SIGSEGV)),
        ("abort", Ending::Signalled(libc::SIGABRT)),
        ("_exit=5", Ending::Exited(5)),
        ("_exit=0", Ending::Exited(0)),
        ("exec", Ending::Executed),
    ] {
        let gpu = logging_gpu()?;
        gpu.record("", &format!("steps launches=500 {step}"))?;
        assert_eq!(lost_nothing(&gpu)?, Some(ending), "{step}");
    }
    Ok(())
}

#[test]
fn a_signal_to_the_whole_job_loses_no_call() -> Result<()> {
    for (signal, is_bare) in [(Signal::INT, true), (Signal::INT, false), (Signal::TERM, true), (Signal::TERM, false)] {
        let gpu = logging_gpu()?;
        let job = launching(&gpu, &mut if is_bare { gpu.bare(FOR_EVER)? } else { gpu.under_record("", FOR_EVER)? })?;
        gpu.recorder()?.signal(signal)?;
        job.signal(signal)?;
        assert_eq!(job.finish()?.status.signal(), Some(signal.as_raw()));
        let ending = lost_nothing(&gpu)?;
        assert!(ending == Some(Ending::Signalled(signal.as_raw())) || (is_bare && ending == Some(Ending::Vanished)));
    }
    Ok(())
}

#[test]
fn killing_program_and_recorder_together_loses_only_the_last_moments() -> Result<()> {
    let gpu = logging_gpu()?;
    let job = Job::start(&mut gpu.bare("steps launches=700 input")?)?.until("waiting")?;
    // Nothing but the recorder's own timer can have flushed these.
    eventually("all was on disk", || traced(&gpu).is_ok_and(|(launches, _)| launches == 700))?;
    gpu.recorder()?.signal(Signal::KILL)?;
    job.kill()?;
    assert_eq!(lost_nothing(&gpu)?, None);
    says(gpu.offtrace("dump run.trace")?.succeeded()?.err, "truncated");
    Ok(())
}

#[test]
fn a_signal_to_record_alone_reaches_the_program() -> Result<()> {
    let gpu = logging_gpu()?;
    let job = launching(&gpu, &mut gpu.under_record("", FOR_EVER)?)?;
    rustix::process::kill_process(job.pid(), Signal::TERM)?;
    says(job.finish()?.err, "killed by SIGTERM");
    lost_nothing(&gpu).map(drop)
}

#[test]
fn a_signal_that_was_ignored_stays_ignored() -> Result<()> {
    let gpu = gpu()?;
    let mut nohup = gpu.command("nohup");
    nohup.arg(built::offtrace()).args(["record", "--"]).args(words("steps input work")?);
    let job = Job::start(&mut nohup)?.until("waiting")?;
    job.signal(Signal::HUP)?;
    job.finish()?.succeeded()?;
    replays(&gpu, "", clean(1)).map(drop)
}
