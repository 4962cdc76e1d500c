//! Real recordings from an H100.

use crate::prelude::*;

#[test]
fn twins_and_runs_that_passed_have_no_findings() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../traces")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let twins: Vec<String> =
        names.filter_map(|name| Some(format!("{}-fixed", name.strip_suffix("-fixed.trace")?))).collect();
    assert!(twins.len() >= 8);
    // These three have bugs that only a perturbed replay can show.
    for name in twins.iter().map(String::as_str).chain(["missing_event", "unset_counts", "lost_signal"]) {
        let explanation = explain(&[&sample(name)]).unwrap();
        assert_eq!((explanation.outcome, explanation.findings.len()), (Outcome::Clean, 0), "{name}: {explanation:#?}");
    }
}

#[test]
fn correct_python_programs_have_no_findings() {
    for name in ["pytorch", "jax", "cupy", "nccl"] {
        finds(&sample(name), &[]);
    }
}

#[test]
fn wild_write_lists_the_launches_in_flight() {
    let found = finds(&sample("wild_write"), &["fault"]);
    says(&found[0], &["CUDA_ERROR_ILLEGAL_ADDRESS", "launches 1 to 10 of scatter(float*, long)", "smooth(float*)"]);
}

#[test]
fn teams_share_slot_has_one_suspect_with_more_blocks_than_multiprocessors() {
    let found = finds(&sample("teams_share_slot"), &["fault"]);
    says(
        &found[0],
        &["the only kernel in flight was launch", "of region(", "133 blocks on 132", "only repeated the error"],
    );
}

#[test]
fn stale_graph_has_the_three_stacks() {
    let found = finds(&sample("stale_graph"), &["use-after-free", "fault"]);
    says(&found[0], &["attend(Plan)", "cuMemFree", "stale_graph.cu:16", "stale_graph.cu:27", "stale_graph.cu:28"]);
}

#[test]
fn pinned_reuse_names_the_upload() {
    says(
        &finds(&sample("pinned_reuse"), &["pinned-changed", "fault"])[0],
        &["cuMemcpyHtoDAsync", "pinned_reuse.cu:23"],
    );
}

#[test]
fn free_deadlock_is_a_free_behind_a_kernel() {
    says(
        &finds(&sample("free_deadlock"), &["hang"])[0],
        &["cuMemFree", "waits for the whole device", "launch 1 of collective"],
    );
}

#[test]
fn lost_signal_is_a_hang_with_a_suspected_race_and_a_kill_is_only_a_kill() {
    let found = finds(&sample("lost_signal-hang"), &["hang", "unordered-streams?", "unordered-streams?"]);
    says(&found[0], &["cuCtxSynchronize", "await_flag"]);
    says(&found[1], &["set_flag", "lost_signal.cu:27", "lost_signal.cu:33"]);
    says(&finds(&sample("lost_signal-killed"), &["killed"])[0], &["SIGKILL", "await_flag"]);
}

#[test]
fn region_overrun_names_the_seventh_run() {
    let found = finds(&sample("region_overrun"), &["target-region", "fault"]);
    says(
        &found[0],
        &["run 7 of the target region at line 12", "128 teams on 132", "field[0:n]", "6 runs passed", "mandatory"],
    );
}

#[test]
fn host_pointer_has_the_requirement_the_attribute_and_the_pointer() {
    let found = finds(&sample("host_pointer"), &["unified-memory", "target-region", "fault"]);
    says(&found[0], &["unified_shared_memory", "PAGEABLE_MEMORY_ACCESS is 0", "the host pointer 0x", "`values`"]);
    says(&found[2], &["the only kernel in flight was run 1 of the target region"]);
}

#[test]
fn a_stale_build_is_named_whether_or_not_a_call_fails() {
    let flag = "-gencode arch=compute_90,code=sm_90";
    let found = finds(&sample("wrong_architecture"), &["architecture-mismatch"]);
    says(&found[0], &["is sm_90", "wrong_architecture holds code for sm_80 only", flag]);
    says(&finds(&sample("old_ptx"), &["architecture-mismatch"])[0], &["compute_75", "just in time", flag]);
}

#[test]
fn a_device_named_twice_is_the_cause() {
    says(
        &finds(&sample("device_twice"), &["start-up"])[0],
        &["cuInit", "CUDA_VISIBLE_DEVICES=0,0 names device 0 twice"],
    );
}

#[test]
fn a_kill_and_a_harmless_finding_are_no_failures() {
    let fails = |names: &[&str]| {
        let traces: Vec<Trace> = names.iter().map(|name| sample(name)).collect();
        explain(&traces.iter().collect::<Vec<_>>()).unwrap().shows_failure()
    };
    assert!(!(fails(&["old_ptx"]) || fails(&["lost_signal-killed"]) || fails(&["lost_signal-killed", "lost_signal"])));
    assert!(["wild_write", "lost_signal-hang", "device_twice"].iter().all(|name| fails(&["old_ptx", name])));
}
