//! `explain`, `diff` and the short diagnosis of `record`, as a user meets them.

use crate::prelude::*;

#[test]
fn each_mistake_is_found_in_a_recording_and_its_correction_is_clean() -> Result<()> {
    let gpu = gpu()?;
    let program = built::program("mistakes")?;
    let mistakes = [
        ("overrun", "out-of-bounds"),
        ("freed", "use-after-free"),
        ("destroyed", "destroyed-handle"),
        ("changed", "pinned-changed"),
        ("released", "pinned-freed"),
        ("unordered", "unordered-streams"),
    ];
    for (mistake, kind) in mistakes {
        let recorded = run(gpu.recording(&format!("-o {mistake}.trace"), &program).arg(mistake))?;
        says_all(&recorded.err, &[&format!("offtrace: {kind}: "), &format!("offtrace explain {mistake}.trace")]);
        let report = gpu.explain(&format!("{mistake}.trace"))?;
        check(&report["findings"][0], json!({"kind": kind, "certainty": "observed"}))?;
        let first = &report["findings"][0];
        assert!(report["exit"] == 1 && first["advice"].as_str() > Some("") && first["calls"][1].is_u64(), "{report}");
        says_all(&gpu.offtrace(&format!("explain {mistake}.trace"))?.out, &["in main at ", "mistakes.c:", "  next "]);

        let recorded = run(gpu.recording(&format!("-o fixed-{mistake}.trace"), &program).args([mistake, "fixed"]))?;
        assert_eq!(recorded.succeeded()?.err.lines().count(), 1);
        check(
            &gpu.explain(&format!("fixed-{mistake}.trace"))?,
            json!({"outcome": "clean", "findings": [], "exit": 0}),
        )?;
    }
    Ok(())
}

#[test]
fn a_trace_without_data_has_the_same_findings_and_shows_no_blank_as_a_value() -> Result<()> {
    let gpu = gpu()?;
    for (line, kind) in [("stale_graph", "use-after-free"), ("pinned_reuse", "pinned-changed")] {
        gpu.record(&format!("--no-data -o {line}.trace"), line)?;
        check(&gpu.explain(&format!("{line}.trace"))?["findings"][0], json!({"kind": kind, "certainty": "observed"}))?;
    }
    for (options, line) in [("-o whole.trace", "pipeline"), ("--no-data -o blank.trace", "pipeline")] {
        gpu.record(options, line)?.succeeded()?;
    }
    let difference = gpu.offtrace("diff whole.trace blank.trace")?.succeeded()?.out;
    says_all(&difference, &["same: ", "only the pointers were compared"]);
    assert!(!difference.contains("differs"), "{difference}");

    // `mix` takes a pointer and a number.
    let launch = &gpu.dump("stale_graph.trace --name cuLaunchKernel")?[0];
    let (pointer, number) = launch["args"]["kernelParams"].as_str().unwrap_or_default().split_at(16);
    assert!(!pointer.contains('?') && number == "?".repeat(16), "{launch}");
    check(&gpu.dump("pinned_reuse.trace --name cuMemset")?[0]["args"], json!({"ui": "?", "N": 1 << 18}))?;
    for words in ["stats blank.trace", "export blank.trace --format perfetto -o out"] {
        says_all(&gpu.offtrace(words)?.succeeded()?.err, &["the trace has no data: "]);
    }
    Ok(())
}

#[test]
fn a_kill_and_a_harmless_finding_are_told_with_exit_status_0() -> Result<()> {
    let gpu = gpu()?;
    for (name, kind) in [("lost_signal-killed", "killed"), ("old_ptx", "architecture-mismatch")] {
        fs::copy(built::repository().join(format!("traces/{name}.trace")), gpu.path("run.trace"))?;
        check(&gpu.explain("run.trace")?, json!({"kinds": [kind], "exit": 0}))?;
    }
    Ok(())
}

#[test]
fn correct_programs_that_share_memory_with_their_kernels_have_no_findings() -> Result<()> {
    for line in
        ["host_memory", "host_memory function", "handshake", "handshake kernel", "pipeline", "threads 64 8", "devices"]
    {
        let gpu = gpu()?;
        gpu.record("", line)?.succeeded()?;
        check(&gpu.explain("run.trace")?, json!({"outcome": "clean", "findings": []}))?;
    }
    Ok(())
}

#[test]
fn a_run_of_polls_waits_for_its_stream_like_any_wait() -> Result<()> {
    let gpu = gpu()?;
    gpu.record("--hang-after 0.5 --kill-on-hang", "stuck poll")?;
    says_all(&gpu.offtrace("explain run.trace")?.out, &["hang: cuStreamQuery", "launch 1 of await_flag"]);
    Ok(())
}

#[test]
fn a_hang_is_explained_while_its_process_lives_on() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_HANG", "cuDevicePrimaryCtxRetain");
    let _job = Job::start(&mut gpu.under_record("--hang-after 0.5", "wild_write")?)?.until("seems to hang")?;
    check(&gpu.explain("run.trace")?, json!({"outcome": "hang", "kinds": ["start-up-hang"]}))
}

#[test]
fn of_four_ranks_one_faults_and_three_then_hang() -> Result<()> {
    let gpu = gpu()?;
    let program = built::program("ranks")?;
    let job = |name: &str, culprit: Option<&str>| -> Result<String> {
        let options = format!("-o {name}%r.trace --hang-after 2 --kill-on-hang");
        let start =
            |rank: u32| Job::start(gpu.recording(&options, &program).args(culprit).env("RANK", rank.to_string()));
        (0..4).map(start).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|rank| rank.finish().map(drop))?;
        Ok((0..4).map(|rank| format!("{name}{rank}.trace ")).collect())
    };
    let files = job("bad", Some("2"))?;
    let report = gpu.explain(&files)?;
    check(&report, json!({"outcome": "fault", "kinds": ["ranks", "fault", "hang", "hang", "hang"], "exit": 1}))?;
    let phrases =
        ["ranks: rank 2 failed first", "launch 3 of lookup", "rank 0, rank 1 and rank 3 hung", "replay bad2.trace"];
    says_all(&gpu.offtrace(&format!("explain {files}"))?.out, &phrases);
    check(&gpu.explain(&job("good", None)?)?, json!({"outcome": "clean", "findings": [], "exit": 0}))
}

#[test]
fn a_refused_context_is_traced_to_the_library_that_made_one_first() -> Result<()> {
    let mut gpu = gpu()?;
    let (program, library) = (built::program("own_context")?, built::library("early_library")?);
    gpu.set("TEST_DRIVER_COMPUTE_MODE", "3");
    run(&mut gpu.recording("-o small.trace", &program))?.succeeded()?;
    check(&gpu.explain("small.trace")?, json!({"findings": []}))?;
    gpu.set("TEST_DRIVER_FAIL", "cuCtxCreate:101");
    run(gpu.recording("-o large.trace", &program).arg(library))?;
    let phrases = [
        "start-up: cuCtxCreate",
        "CUDA_ERROR_INVALID_DEVICE",
        "libearly_library.so made the primary context on device 0",
        "compute mode exclusive process",
    ];
    says_all(&gpu.offtrace("explain large.trace")?.out, &phrases);
    Ok(())
}

#[test]
fn diff_is_silent_on_two_like_runs_and_names_the_argument_that_differs() -> Result<()> {
    let mut gpu = gpu()?;
    for (program, line) in [("pipeline", "pipeline"), ("threads", "threads 8 4")] {
        gpu.unset("TEST_DRIVER_MOVE");
        gpu.record(&format!("-o {program}-1.trace"), line)?.succeeded()?;
        gpu.set("TEST_DRIVER_MOVE", "3");
        gpu.record(&format!("-o {program}-2.trace"), line)?.succeeded()?;
        says_all(&gpu.offtrace(&format!("diff {program}-1.trace {program}-2.trace"))?.succeeded()?.out, &["same: "]);
    }
    gpu.record("-o good.trace", "wild_write fixed")?;
    gpu.set("CUDA_MODULE_LOADING", "EAGER");
    gpu.record("-o bad.trace", "wild_write")?;
    let ran = gpu.offtrace("diff good.trace bad.trace")?;
    assert_eq!(ran.code(), Some(1));
    says_all(&ran.out, &["CUDA_MODULE_LOADING", "EAGER", "of scatter", "argument 1", "68719476736"]);
    Ok(())
}

#[test]
fn an_unreadable_trace_is_named() -> Result<()> {
    let gpu = gpu()?;
    gpu.record("", "wild_write fixed")?;
    fs::write(gpu.path("notes.txt"), "not a trace")?;
    for (command, phrase) in [
        ("explain run.trace absent.trace", "absent.trace does not exist"),
        ("diff run.trace notes.txt", "notes.txt is not an offtrace trace"),
    ] {
        refuses(&gpu.offtrace(command)?, phrase);
    }
    Ok(())
}
