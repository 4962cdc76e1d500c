//! What recording leaves behind, and that the program does not notice it.

use crate::prelude::*;

#[test]
fn a_trace_can_be_replayed_the_moment_that_a_preloaded_program_ends() -> Result<()> {
    let gpu = gpu()?;
    let script = r#"LD_PRELOAD=$("$0" shim) "$1" >/dev/null; "$0" replay --json run.trace"#;
    let ran = run(gpu.command("sh").args(["-c", script]).arg(built::offtrace()).arg(built::program("pipeline")?))?;
    check(&ran.json()?, json!({"recorded": "clean", "outcome": "clean", "truncated": false, "readbacks": {"same": 4}}))
}

#[test]
fn a_process_without_a_gpu_call_starts_nothing_and_writes_nothing() -> Result<()> {
    let gpu = gpu()?;
    let script = "ls /proc/$$/task | wc -l; grep -c memfd:offtrace /proc/$$/maps; grep -q libofftrace /proc/$$/maps";
    let ran = run(gpu.preloaded("sh")?.args(["-c", script]))?.succeeded()?;
    assert_eq!((ran.out.as_str(), ran.err.as_str()), ("1\n0\n", ""));
    says(run(&mut gpu.recording("", "true"))?.succeeded()?.err, "made no GPU call");
    assert!(gpu.traces().is_empty());
    Ok(())
}

#[test]
fn recording_adds_only_questions_to_what_the_driver_sees() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_LOG", "untraced.log");
    gpu.untraced("pipeline")?.succeeded()?;
    gpu.set("TEST_DRIVER_LOG", "traced.log");
    gpu.record("", "pipeline")?.succeeded()?;
    let is_question =
        |name: &&str| (name.contains("Get") && *name != "cuModuleGetFunction") || name.contains("TotalMem");
    let [untraced, traced] = ["untraced.log", "traced.log"].map(|name| {
        let log = fs::read_to_string(gpu.path(name)).unwrap();
        log.lines().filter(|name| !is_question(name) && *name != "cuEventQuery").collect::<Vec<_>>().join(" ")
    });
    says(&untraced, "cuLaunchKernel");
    assert_eq!(traced, untraced);
    Ok(())
}

#[test]
fn record_ends_as_the_program_did() -> Result<()> {
    let gpu = gpu()?;
    assert_eq!(gpu.record("", "steps work exit=7")?.code(), Some(7));
    assert_eq!(gpu.record("", "steps work abort")?.status.signal(), Some(libc::SIGABRT));
    let missing = run(&mut gpu.recording("", "./missing"))?;
    assert_eq!(missing.code(), Some(127));
    says(missing.err, "cannot run ./missing");
    Ok(())
}

#[test]
fn the_recorder_is_no_child_of_the_program() -> Result<()> {
    says(run(&mut gpu()?.bare("steps children")?)?.succeeded()?.out, "no children");
    Ok(())
}

#[test]
fn an_existing_file_is_kept_and_the_new_one_gets_a_suffix() -> Result<()> {
    let gpu = recorded("steps work")?;
    let first = fs::read(gpu.path("run.trace"))?;
    says(run(&mut gpu.bare("steps work work")?)?.err, "run-1.trace");
    says(gpu.record("", "steps")?.err, "run-2.trace");
    assert_eq!(gpu.traces(), ["run-1.trace", "run-2.trace", "run.trace"]);
    assert!(fs::read(gpu.path("run.trace"))? == first);
    says(gpu.offtrace("replay run.trace")?.out, "run-2.trace is a newer recording");
    Ok(())
}

#[test]
fn a_name_expands_to_process_host_job_and_rank() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("SLURM_JOB_ID", "77");
    gpu.set("SLURM_PROCID", "3");
    gpu.record("", "steps")?.succeeded()?;
    gpu.record("-o z%p-%h-%j-%r-%%.trace", "steps chdir")?.succeeded()?;
    let traces = gpu.traces();
    let context = open(&gpu, &traces[1])?.context;
    assert_eq!(traces, ["run.77.rank3.trace".into(), format!("z{}-{}-77-3-%.trace", context["pid"], context["host"])]);
    Ok(())
}

#[test]
fn dump_has_each_call_with_its_arguments_times_and_stack() -> Result<()> {
    let gpu = recorded("wild_write fixed")?;
    let calls = gpu.dump("run.trace --stacks")?;
    for (index, call) in calls.iter().enumerate() {
        check(call, json!({"index": index, "thread": 1, "result": "CUDA_SUCCESS"}))?;
        assert!(call["start_ns"].is_u64() && call["start_ns"].as_u64() <= call["end_ns"].as_u64(), "{call}");
    }
    let allocation = calls.iter().find(|call| call["name"] == "cuMemAlloc_v2").context("no allocation")?;
    check(&allocation["args"], json!({"bytesize": 4096, "dptr": "0x200000000000"}))?;
    says(&allocation["stack"], "wild_write.c");
    assert_eq!(gpu.dump("run.trace --name scatter")?.len(), 10);
    Ok(())
}

#[test]
fn a_query_that_repeats_is_counted_and_not_logged() -> Result<()> {
    let gpu = recorded("steps queries=1000")?;
    let logged = gpu.dump("run.trace --name cuCtxGetDevice")?.len() as u64;
    assert!((1..5).contains(&logged), "{logged} were logged");
    assert_eq!(logged + open(&gpu, "run.trace")?.counted[&calls::cuda::id::cuCtxGetDevice], 1000);
    Ok(())
}

#[test]
fn a_repeated_question_about_a_kernel_is_logged_as_the_first_one_is() -> Result<()> {
    let gpu = recorded("steps attributes=3")?;
    let mut questions = calls(&gpu)?;
    questions.retain(|call| call.row.name == "cuFuncGetAttribute");
    assert_eq!(questions.len(), 3);
    assert_eq!(questions[0].view().arg("pi").target().number(), 1024);
    assert!(questions.iter().all(|call| call.body == questions[0].body), "{questions:?}");
    Ok(())
}

#[test]
fn rings_that_have_filled_up_are_merged_in_order() -> Result<()> {
    let gpu = gpu()?;
    let job = Job::start(&mut gpu.bare("relay")?)?.until("ready")?;
    let recorder = gpu.recorder()?.stop()?;
    job.finish()?.succeeded()?;
    drop(recorder);
    let count = |call: &format::Call| match call.view().op().work() {
        Some(calls::op::Work::Kernel(launch)) => launch.words().nth(1),
        _ => None,
    };
    assert!(launches(&gpu)?.iter().map(count).eq((0..10_000).map(Some)));
    Ok(())
}
