//! Traces shrink while their failures remain, and the programs exported from them fail by themselves.

use crate::prelude::*;

const FAULT: &str = "CUDA_ERROR_ILLEGAL_ADDRESS";

/// Shrinks `run.trace` to `small.trace`, and returns what was printed and the calls that are left.
fn shrink(gpu: &Sandbox) -> Result<(String, Vec<Value>)> {
    Ok((gpu.offtrace("minimize run.trace -o small.trace")?.succeeded()?.out, gpu.dump("small.trace")?))
}

fn count(calls: &[Value], name: &str) -> usize {
    calls.iter().filter(|call| call["name"].as_str().is_some_and(|own| own.starts_with(name))).count()
}

fn faults_in(gpu: &Sandbox, kernel: &str) -> Result<()> {
    let expected =
        json!({"recorded": "fault", "outcome": "fault", "failed": 3, "error": FAULT, "culprit": {"kernel": kernel}});
    check(&gpu.replay("small.trace --runs 3")?, expected)
}

/// Exports a trace, and checks what its program prints and exits with.
fn program_ends(gpu: &Sandbox, trace: &str, printed: &str, code: i32) -> Result<()> {
    let exported = gpu.offtrace(&format!("export {trace} --format cuda -o out"))?.succeeded()?;
    assert!(exported.err.contains("of the program's data"), "{exported:?}");
    let Some(headers) = built::cuda_headers() else { return Ok(()) };
    let mut cc = gpu.command("cc");
    cc.args(["-Wall", "-Werror", "out/repro.c", "-o", "out/repro", "-l:libcuda.so.1", "-I"]).arg(headers);
    run(cc.arg("-L").arg(built::driver_folder()?))?.succeeded()?;
    let ran = run(gpu.command(gpu.path("out/repro")).current_dir(gpu.path("out")))?;
    assert!(ran.out.starts_with(printed) && ran.code() == Some(code), "{ran:?}");
    Ok(())
}

#[test]
fn a_kernels_function_that_no_call_returned_is_replayed_kept_and_exported() -> Result<()> {
    let gpu = recorded("private_function")?;
    assert_eq!(count(&gpu.dump("run.trace")?, "cuKernelGetFunction"), 0);
    program_ends(&gpu, "run.trace", FAULT, 1)?;
    assert_eq!(count(&shrink(&gpu)?.1, "cuKernelGetFunction"), 1);
    faults_in(&gpu, "stamp")
}

#[test]
fn a_snapshot_replaces_the_kernels_that_computed_a_bad_index() -> Result<()> {
    let gpu = recorded("bad_index")?;
    let (printed, calls) = shrink(&gpu)?;
    assert!(printed.contains("32 KiB of the program's data"), "{printed}");
    assert_eq!((count(&calls, "cuLaunch"), count(&calls, "cuMemAlloc"), count(&calls, "cuModuleLoad")), (1, 2, 1));
    assert!(calls.len() <= 15 && fs::metadata(gpu.path("small.trace"))?.len() < 64 << 10, "{printed}");
    faults_in(&gpu, "lookup")?;
    program_ends(&gpu, "small.trace", FAULT, 1)
}

#[test]
fn pointers_in_memory_are_followed_and_the_page_that_matters_is_found() -> Result<()> {
    let gpu = recorded("bad_index far")?;
    let (printed, calls) = shrink(&gpu)?;
    assert_eq!((count(&calls, "cuLaunch"), count(&calls, "cuMemAlloc")), (1, 3));
    assert!(printed.contains("36 KiB of the program's data"), "{printed}");
    faults_in(&gpu, "lookup_far")?;
    program_ends(&gpu, "small.trace", FAULT, 1)
}

#[test]
fn the_snapshot_holds_an_index_in_any_kind_of_memory() -> Result<()> {
    let homes =
        [("pinned", "lookup"), ("staged", "lookup"), ("variable", "lookup_position"), ("expandable", "lookup_beyond")];
    for (home, kernel) in homes {
        let gpu = recorded(&format!("index_homes {home}"))?;
        let (printed, calls) = shrink(&gpu).context(home)?;
        assert!(count(&calls, "cuLaunch") == 1 && calls.len() <= 20, "{home}: {printed}");
        faults_in(&gpu, kernel).and_then(|()| program_ends(&gpu, "small.trace", FAULT, 1)).context(home)?;
        fs::remove_dir_all(gpu.path("out"))?;
        program_ends(&gpu, "run.trace", FAULT, 1).context(home)?;
    }
    Ok(())
}

#[test]
fn the_writers_of_a_variable_that_no_call_names_are_kept() -> Result<()> {
    let gpu = recorded("index_homes hidden")?;
    assert_eq!(count(&shrink(&gpu)?.1, "cuLaunch"), 101);
    faults_in(&gpu, "lookup_position")
}

#[test]
fn a_failure_that_comes_and_goes_shrinks_all_the_same() -> Result<()> {
    let gpu = recorded_with("--until-failure 40", "index_homes flaky")?;
    // Whether its first replay fails is luck, and either must do.
    for _ in 0..4 {
        assert_eq!(count(&shrink(&gpu)?.1, "cuLaunch"), 1);
        check(&gpu.replay("small.trace")?, json!({"outcome": "fault", "culprit": {"kernel": "lookup_sometimes"}}))?;
        fs::remove_file(gpu.path("small.trace"))?;
    }
    Ok(())
}

#[test]
fn a_race_is_found_in_a_passing_trace_and_kept_with_its_perturbation() -> Result<()> {
    let gpu = recorded("bad_index race")?;
    check(&gpu.replay("run.trace")?, json!({"recorded": "clean", "outcome": "clean"}))?;
    let (printed, calls) = shrink(&gpu)?;
    assert!(printed.contains("it passes once call"), "{printed}");
    assert_eq!(count(&calls, "cuLaunch"), 2);
    faults_in(&gpu, "lookup")?;
    program_ends(&gpu, "small.trace", FAULT, 1)
}

#[test]
fn a_graph_keeps_its_capture_and_the_free_that_undid_it() -> Result<()> {
    let gpu = recorded("stale_graph")?;
    assert_eq!(count(&shrink(&gpu)?.1, "cuGraphLaunch"), 1);
    faults_in(&gpu, "mix")?;
    assert!(gpu.offtrace("replay small.trace")?.out.contains("FREED by cuMemFree"));
    program_ends(&gpu, "small.trace", FAULT, 1)
}

#[test]
fn a_hang_remains_a_hang() -> Result<()> {
    let gpu = recorded_with("--hang-after 0.5 --kill-on-hang", "stuck")?;
    assert!(shrink(&gpu)?.0.contains("it hangs"));
    check(&gpu.replay("small.trace")?, json!({"recorded": "hang", "outcome": "hang"}))?;
    program_ends(&gpu, "small.trace", "hang", 1)
}

#[test]
fn a_call_that_failed_is_all_that_remains() -> Result<()> {
    let gpu = recorded("bad_index refused")?;
    assert_eq!(count(&shrink(&gpu)?.1, "cuLaunch"), 1);
    check(&gpu.replay("small.trace")?, json!({"recorded": "error", "outcome": "error"}))?;
    program_ends(&gpu, "small.trace", "CUDA_ERROR_INVALID_VALUE", 1)
}

#[test]
fn a_correct_program_cannot_be_shrunk() -> Result<()> {
    let gpu = recorded("bad_index idle")?;
    let ran = gpu.offtrace("minimize run.trace -o small.trace")?;
    assert!(ran.code() == Some(2) && ran.err.contains("replays failed"), "{ran:?}");
    assert_eq!(gpu.traces(), ["run.trace"]);
    Ok(())
}

#[test]
fn the_exports_of_correct_programs_pass() -> Result<()> {
    let twins = ["wild_write fixed", "stale_graph fixed", "pinned_reuse fixed", "threads 4 2"];
    twins.iter().try_for_each(|line| program_ends(&recorded(line)?, "run.trace", "no failure", 0).context(*line))
}

#[test]
fn nothing_is_overwritten() -> Result<()> {
    let gpu = recorded("wild_write")?;
    fs::write(gpu.path("taken"), "mine")?;
    for command in ["minimize run.trace", "export run.trace --format cuda"] {
        let ran = gpu.offtrace(&format!("{command} -o taken"))?;
        refuses(&ran, "taken exists already");
    }
    assert_eq!(fs::read_to_string(gpu.path("taken"))?, "mine");
    Ok(())
}

#[test]
fn what_a_program_cannot_express_is_refused_by_name() -> Result<()> {
    let gpu = recorded("steps work unsupported work")?;
    let ran = gpu.offtrace("export run.trace --format cuda -o out")?;
    refuses(&ran, "cannot export cuFuncSetBlockShape");
    assert!(!gpu.path("out").exists());
    Ok(())
}
