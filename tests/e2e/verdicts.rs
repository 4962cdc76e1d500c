//! The rules that keep a replay from accusing a program wrongly.

use crate::prelude::*;

const FAULTS_IN_REPLAY: (&str, &str) = ("TEST_DRIVER_FAIL", "cuCtxSynchronize:700");

fn gives_no_verdict(gpu: &Sandbox, options: &str, why: &str) -> Result<()> {
    let report = replays(gpu, options, json!({"outcome": "not-reproduced", "exit": 2, "culprit": null}))?;
    says(&report["unable"]["reason"], why);
    Ok(())
}

#[test]
fn a_call_that_returned_is_no_hang() -> Result<()> {
    let gpu = gpu()?;
    says(gpu.record("--hang-after 0.3", "slow 2500")?.succeeded()?.err, "seems to hang");
    replays(&gpu, "--hang-after 2", clean(0)).map(drop)
}

#[test]
fn a_kill_in_a_wait_that_was_not_overdue_is_no_hang() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(&mut gpu.bare("slow 3000")?)?.until("waiting")?;
    std::thread::sleep(Duration::from_millis(100));
    job.kill()?;
    replays(&gpu, "", json!({"recorded": "killed", "outcome": "clean", "exit": 0})).map(drop)
}

#[test]
fn a_wait_gets_the_time_that_its_work_had_while_the_host_was_thinking() -> Result<()> {
    let gpu = recorded("slow 4000 think")?;
    replays(&gpu, "--hang-after 2", clean(0)).map(drop)
}

#[test]
fn a_download_that_varies_by_itself_is_no_mismatch_and_stops_nothing() -> Result<()> {
    let expected = json!({"outcome": "clean", "exit": 0, "readbacks": {"same": 2, "different": 1}});
    replays(&recorded("steps work time work")?, "", expected).map(drop)
}

#[test]
fn a_fault_after_a_differing_download_is_only_suspected() -> Result<()> {
    let gpu = recorded("steps time fault")?;
    says(&replays(&gpu, "", json!({"outcome": "fault"}))?["suspected"], "had already differed");
    assert!(gpu.offtrace("replay run.trace")?.out.starts_with("suspected fault"));
    replays(&recorded("steps work fault")?, "", json!({"outcome": "fault", "suspected": null})).map(drop)
}

#[test]
fn an_error_that_the_program_handled_is_no_failure() -> Result<()> {
    let gpu = recorded("steps handled-error work exit=3")?;
    assert_eq!(gpu.dump("run.trace --errors")?.len(), 1);
    replays(&gpu, "", clean(1)).map(drop)
}

#[test]
fn an_error_during_exit_is_no_failure() -> Result<()> {
    for ending in ["exit=3", "return=3"] {
        let gpu = recorded(&format!("steps error-at-exit work {ending}"))?;
        assert_eq!(gpu.dump("run.trace --errors")?.len(), 1);
        assert_eq!(open(&gpu, "run.trace")?.end.map(|(_, ending)| ending), Some(format::Ending::Exited(3)));
        replays(&gpu, "", clean(1))?;
    }
    Ok(())
}

#[test]
fn a_program_that_would_hang_only_if_serialised_is_clean() -> Result<()> {
    replays(&recorded("handshake kernel")?, "--hang-after 10 --runs 3", all_equal()).map(drop)
}

#[test]
fn a_wait_whose_end_lies_past_a_truncation_is_not_laid_on_the_program() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(gpu.bare("handshake pause")?.env("OFFTRACE_OUTPUT", "live.trace"))?.until("waiting")?;
    eventually("it was flushed", || gpu.dump("live.trace --name await_flag").is_ok_and(|calls| !calls.is_empty()))?;
    fs::copy(gpu.path("live.trace"), gpu.path("run.trace"))?;
    gives_no_verdict(&gpu, "--hang-after 1", "the trace stops early")?;
    job.kill()?;
    fs::remove_file(gpu.path("run.trace"))?;
    fs::rename(gpu.path("live.trace"), gpu.path("run.trace"))?;
    gives_no_verdict(&gpu, "--hang-after 1", "killed before it waited")
}

#[test]
fn work_that_the_program_never_waited_for_is_no_hang() -> Result<()> {
    gives_no_verdict(&recorded("stuck abandon")?, "--hang-after 1", "ended without waiting")
}

#[test]
fn a_fault_that_may_come_from_another_processs_memory_is_not_laid_on_the_program() -> Result<()> {
    let mut gpu = recorded("steps share work")?;
    gpu.set(FAULTS_IN_REPLAY.0, FAULTS_IN_REPLAY.1);
    gives_no_verdict(&gpu, "", "another process")
}

#[test]
fn a_fault_that_comes_from_a_write_to_unwatched_memory_is_not_laid_on_the_program() -> Result<()> {
    let gpu = gpu()?;
    gpu.record("", "unwatched")?.succeeded()?;
    gives_no_verdict(&gpu, "", "more host memory than offtrace follows")
}

#[test]
fn a_hang_while_another_threads_work_is_held_back_is_not_laid_on_the_program() -> Result<()> {
    let stuck = |line| {
        let mut gpu = recorded(line)?;
        gpu.set("TEST_DRIVER_HANG", "cuStreamSynchronize");
        anyhow::Ok(gpu)
    };
    gives_no_verdict(&stuck("threads 2 2")?, "--hang-after 1", "holding back call")?;
    says(stuck("threads 0 2")?.offtrace("replay run.trace --hang-after 1")?.out, "hang: cuStreamSynchronize");
    Ok(())
}

#[test]
fn a_fault_that_may_come_from_malloc_memory_is_not_laid_on_the_program() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_PAGEABLE", "1");
    gpu.record("", "steps work")?.succeeded()?;
    gpu.set(FAULTS_IN_REPLAY.0, FAULTS_IN_REPLAY.1);
    gives_no_verdict(&gpu, "", "malloc")
}

#[test]
fn a_failure_that_does_not_come_back_is_not_reproduced() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_FAIL", "cuCtxSynchronize:700");
    gpu.record("", "steps work")?;
    gpu.unset("TEST_DRIVER_FAIL");
    let expected = json!({"recorded": "fault", "outcome": "not-reproduced", "exit": 2, "failed": 0});
    replays(&gpu, "--runs 3", expected).map(drop)
}
