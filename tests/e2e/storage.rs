//! A trace takes no more space than it may, and slow storage does not hold up the job.

use crate::prelude::*;
use std::process::Command;

fn size(gpu: &Sandbox) -> u64 {
    fs::metadata(gpu.path("run.trace")).map_or(0, |file| file.len())
}

#[test]
fn a_full_trace_stops_growing_and_still_explains_a_late_fault() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(&mut gpu.under_record("--max-size 1M", "steps work upload=3 launches=60000 fault")?)?;
    let mut largest = 0;
    eventually("the run was over", || {
        largest = largest.max(size(&gpu));
        job.err().contains("recorded")
    })?;
    let ran = job.finish()?;
    assert!((800_000..=1_000_000).contains(&largest), "the trace reached {largest} bytes");
    assert_eq!(ran.err.matches("gets no more data").count(), 1, "{}", ran.err);
    let calls = gpu.dump("run.trace")?;
    check(&calls[0], json!({"name": "cuInit"}))?;
    let last = calls.last().context("no calls")?;
    check(last, json!({"result": "CUDA_ERROR_ILLEGAL_ADDRESS"}))?;
    assert!(calls.len() < 60_000 && last["index"].as_u64() > Some(60_000), "{} calls, up to {last}", calls.len());
    let explained = gpu.offtrace("explain run.trace")?;
    assert_eq!(explained.code(), Some(1));
    says_all(&explained.out, &["CUDA_ERROR_ILLEGAL_ADDRESS", "mix"]);
    replays(&gpu, "", json!({"recorded": "fault", "outcome": "not-reproduced", "exit": 2})).map(drop)
}

#[test]
fn a_full_trace_keeps_a_call_that_hangs_while_other_threads_go_on() -> Result<()> {
    let gpu = gpu()?;
    let line = "steps launches=60000 stuck-thread sleep=1500 launches=20000 abort";
    gpu.record("--max-size 1M --hang-after 0.5", line)?;
    let open = gpu.dump("run.trace --errors")?;
    assert_eq!(open.len(), 1);
    check(&open[0], json!({"name": "cuStreamSynchronize", "thread": 2, "end_ns": null}))?;
    check(&gpu.explain("run.trace")?, json!({"outcome": "hang"}))
}

#[test]
fn by_default_traces_leave_room_on_a_shared_disk() -> Result<()> {
    let gpu = gpu()?;
    // One process leaves half of the disk. Four that start together leave about a fifth.
    for (ranks, checkpoint) in [(1, 20), (4, 4)] {
        let script = format!(
            r#"for rank in $(seq {ranks}); do RANK=$rank "$@" & done; wait
            for trace in *.trace; do flock $trace true; done
            head -c {checkpoint}M /dev/zero >checkpoint && ls *.trace | wc -l"#
        );
        let Some(ran) = gpu.on_small_disk("42m", &script, "steps upload=50 sleep=1000")? else { return Ok(()) };
        let ran = ran.succeeded()?;
        assert_eq!(ran.out.matches("CUDA_SUCCESS").count(), ranks);
        assert!(ran.out.ends_with(&format!("\n{ranks}\n")), "{ran:?}");
        assert_eq!(ran.err.matches("size limit").count(), ranks, "{ran:?}");
    }
    Ok(())
}

#[test]
fn an_upload_that_repeats_is_stored_once() -> Result<()> {
    let gpu = recorded("steps upload=2 rewind upload=2 rewind upload=2")?;
    assert_eq!(gpu.dump("run.trace --name HtoD")?.len(), 6);
    assert!((2 << 20..3 << 20).contains(&size(&gpu)));
    replays(&gpu, "", clean(3)).map(drop)
}

/// The line under a bare preload whose recorder has storage that stands still, from a point on, until `gate` exists.
fn with_slow_disk(gpu: &Sandbox, knobs: &str, line: &str) -> Result<Command> {
    let (library, gate, offtrace) = (built::library("slow_disk")?, gpu.path("gate"), built::offtrace());
    let script =
        format!("#!/bin/sh\nLD_PRELOAD={library:?} SLOW_DISK_GATE={gate:?} {knobs} exec {offtrace:?} \"$@\"\n");
    // A shell writes it, because a file that this process has open cannot be run while other tests fork.
    run(gpu.command("sh").args(["-c", r#"printf %s "$0" >offtrace; chmod +x offtrace"#, &script]))?.succeeded()?;
    fs::copy(gpu.shim()?, gpu.path("libofftrace.so"))?;
    let mut command = gpu.bare(line)?;
    command.env("LD_PRELOAD", gpu.path("libofftrace.so"));
    Ok(command)
}

#[test]
fn the_job_ends_while_storage_stands_still_and_its_trace_is_whole_afterwards() -> Result<()> {
    // The pause starts before the file's first byte, or in the middle.
    for pause_at in [0, 5_000_000] {
        let (gpu, knobs) = (gpu()?, format!("SLOW_DISK_RATE=20000000 SLOW_DISK_PAUSE_AT={pause_at}"));
        let job = Job::start(&mut with_slow_disk(&gpu, &knobs, "steps upload=30 launches=5000")?)?;
        assert_eq!(job.finish()?.succeeded()?.err, "");
        assert!(size(&gpu) < pause_at + 1_000_000);
        fs::write(gpu.path("gate"), "")?;
        eventually("the trace was whole", || open(&gpu, "run.trace").is_ok_and(|trace| !trace.truncated))?;
        replays(&gpu, "", clean(2))?;
    }
    Ok(())
}

#[test]
fn data_that_storage_cannot_take_is_dropped_within_bounded_memory() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(&mut with_slow_disk(&gpu, "SLOW_DISK_PAUSE_AT=1000000", "steps upload=900 input fault")?)?;
    let job = job.until("waiting")?.until("storage cannot keep up")?;
    let peak = gpu.recorder()?.peak_memory()?;
    assert!(peak < 650 << 20, "the recorder took {peak} bytes");
    assert_eq!(job.finish()?.err.lines().count(), 1);
    fs::write(gpu.path("gate"), "")?;
    assert_eq!(gpu.dump("run.trace --name HtoD")?.len(), 900);
    check(&gpu.explain("run.trace")?, json!({"outcome": "fault"}))
}

#[test]
fn program_and_recorder_can_share_one_core() -> Result<()> {
    let gpu = gpu()?;
    let core = rustix::thread::sched_getcpu().to_string();
    let ran = run(gpu.preloaded("taskset")?.args(["-c", &core]).args(words("steps upload=30 launches=60000")?))?;
    assert_eq!(ran.succeeded()?.err, "");
    replays(&gpu, "", clean(2)).map(drop)
}

#[test]
fn data_counts_towards_the_size_limit_as_it_is_stored() -> Result<()> {
    let gpu = gpu()?;
    gpu.record("--max-size 2M", "watched sparse")?.succeeded()?;
    replays(&gpu, "", clean(1)).map(drop)
}
