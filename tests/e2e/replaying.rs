//! Bugs come back and are named, and correct programs replay with every download equal.

use crate::prelude::*;

fn fault_in(kernel: &str, launch: u32) -> Value {
    json!({
        "recorded": "fault", "outcome": "fault", "exit": 1, "error": "CUDA_ERROR_ILLEGAL_ADDRESS",
        "culprit": {"kernel": kernel, "launch": launch},
    })
}

/// Replays `run.trace` steered and placed.
fn replays_both_ways(gpu: &Sandbox, expected: Value) -> Result<()> {
    check(&replays(gpu, "", expected.clone())?, json!({"placed": false}))?;
    check(&replays(gpu, "--placed", expected)?, json!({"placed": true}))
}

#[test]
fn a_wild_write_is_named_after_its_program_has_been_deleted() -> Result<()> {
    let gpu = gpu()?;
    fs::create_dir(gpu.path("bin"))?;
    run(gpu.command("cp").arg(built::program("wild_write")?).arg("bin"))?.succeeded()?;
    assert_eq!(run(&mut gpu.preloaded(gpu.path("bin/wild_write"))?)?.code(), Some(1));
    fs::remove_dir_all(gpu.path("bin"))?;
    replays_both_ways(&gpu, fault_in("scatter", 7))?;
    let report = gpu.offtrace("replay run.trace --runs 3")?.out;
    assert!(report.starts_with("fault: CUDA_ERROR_ILLEGAL_ADDRESS in launch 7 of scatter"), "{report}");
    says_all(&report, &["failed 3 of 3", "wild_write.c:", "next"]);
    Ok(())
}

#[test]
fn the_corrected_twins_replay_clean() -> Result<()> {
    let twins = ["wild_write fixed", "pinned_reuse fixed", "stale_graph fixed"];
    twins.iter().try_for_each(|line| replays_both_ways(&recorded(line)?, clean(0)).context(*line))
}

#[test]
fn a_write_to_a_buffer_whose_upload_is_pending_comes_back() -> Result<()> {
    replays_both_ways(&recorded("pinned_reuse")?, fault_in("lookup", 2))
}

#[test]
fn a_kernel_inside_a_graph_is_named_with_the_free_that_undid_it() -> Result<()> {
    let gpu = recorded("stale_graph")?;
    replays_both_ways(&gpu, fault_in("mix", 2))?;
    says(gpu.offtrace("replay run.trace")?.out, "FREED by cuMemFree");
    Ok(())
}

#[test]
fn streams_events_and_polls_keep_their_order() -> Result<()> {
    replays_both_ways(&recorded("pipeline")?, clean(4))
}

#[test]
fn the_hosts_writes_to_pinned_registered_and_managed_memory_are_replayed() -> Result<()> {
    replays_both_ways(&recorded("host_memory")?, all_equal())
}

#[test]
fn a_host_functions_writes_between_two_kernels_are_replayed() -> Result<()> {
    replays_both_ways(&recorded("host_memory function")?, all_equal())
}

#[test]
fn contexts_that_are_pushed_destroyed_and_reset() -> Result<()> {
    let gpu = recorded("contexts")?;
    check(&gpu.explain("run.trace")?, json!({"outcome": "clean", "findings": []}))?;
    replays_both_ways(&gpu, clean(4))
}

#[test]
fn module_variables_and_memory_that_is_mapped_by_hand_keep_their_contents() -> Result<()> {
    replays_both_ways(&recorded("index_homes variable")?, fault_in("lookup_position", 1))?;
    replays_both_ways(&recorded("index_homes expandable")?, fault_in("lookup_beyond", 1))
}

#[test]
fn launches_that_were_read_ahead_get_the_handles_and_addresses_of_their_turn() -> Result<()> {
    replays_both_ways(&recorded("many_launches")?, clean(2))
}

#[test]
fn a_driver_older_than_12_4_records_the_parameters_that_the_image_declares() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_VERSION", "12020");
    gpu.record("", "wild_write")?;
    replays_both_ways(&gpu, fault_in("scatter", 7))
}

#[test]
fn a_kernel_that_waits_for_the_host_is_released() -> Result<()> {
    replays(&recorded("handshake")?, "--hang-after 10", all_equal()).map(drop)
}

#[test]
fn threads_keep_the_order_that_their_joins_gave_them() -> Result<()> {
    let gpu = recorded("threads 48 8")?;
    assert_eq!(open(&gpu, "run.trace")?.threads.len(), 49);
    replays_both_ways(&gpu, clean(48))
}

#[test]
fn every_device_is_replayed_and_drained() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.set("TEST_DRIVER_DEVICES", "3");
    gpu.record("", "devices")?.succeeded()?;
    replays_both_ways(&gpu, clean(3))?;
    gpu.record("-o wild.trace", "devices wild")?.succeeded()?;
    let expected = json!({"recorded": "clean", "outcome": "fault", "culprit": {"kernel": "mix", "launch": 4}});
    check(&gpu.replay("wild.trace")?, expected)
}

#[test]
fn memory_is_placed_when_an_address_moves() -> Result<()> {
    for (line, expected) in [("pipeline", clean(4)), ("wild_write", fault_in("scatter", 7))] {
        let mut gpu = recorded(line)?;
        gpu.set("TEST_DRIVER_MOVE", "3");
        let report = replays(&gpu, "", expected)?;
        assert_eq!(report["placed"], true);
        says(&report["notes"], "placed at its recorded addresses");
    }
    Ok(())
}

#[test]
fn an_altered_upload_is_a_mismatch() -> Result<()> {
    let gpu = recorded("steps upload=1")?;
    alter_upload(&gpu.path("run.trace"), &gpu.path("altered.trace"))?;
    replays(&gpu, "", clean(1))?;
    check(&gpu.replay("altered.trace")?, json!({"outcome": "mismatch", "exit": 1, "readbacks": {"different": 1}}))
}

#[test]
fn a_call_that_failed_for_good_fails_again() -> Result<()> {
    let expected = json!({"recorded": "error", "outcome": "error", "exit": 1, "error": "CUDA_ERROR_INVALID_VALUE"});
    replays(&recorded("steps work error")?, "", expected).map(drop)
}

#[test]
fn an_unsupported_call_stops_the_replay_by_name() -> Result<()> {
    let ran = recorded("steps work unsupported work")?.offtrace("replay run.trace")?;
    assert_eq!(ran.code(), Some(2));
    assert!(ran.out.starts_with("cannot replay cuFuncSetBlockShape"), "{}", ran.out);
    Ok(())
}

#[test]
fn a_trace_without_data_is_refused_before_anything_runs() -> Result<()> {
    let mut gpu = gpu()?;
    gpu.record("--no-data", "wild_write")?;
    gpu.set("TEST_DRIVER_LOG", gpu.path("calls"));
    let why = "it was recorded with --no-data, so it lacks";
    refuses(&gpu.offtrace("replay run.trace")?, why);
    refuses(&gpu.offtrace("minimize run.trace -o out")?, why);
    let exported = gpu.offtrace("export run.trace --format cuda -o out")?;
    says(&exported.err, why);
    assert_eq!((exported.code(), gpu.path("out").exists(), gpu.path("calls").exists()), (Some(2), false, false));
    Ok(())
}

#[test]
fn a_call_comes_after_the_one_that_gave_back_what_it_got() -> Result<()> {
    for (kind, [takes, gives]) in [
        ("memory", ["cuMemAlloc_v2", "cuMemFree_v2"]),
        ("memory slowly", ["cuMemAlloc_v2", "cuMemFree_v2"]),
        ("event slowly", ["cuEventCreate", "cuEventDestroy_v2"]),
        ("stream", ["cuStreamCreate", "cuStreamDestroy_v2"]),
        ("event", ["cuEventCreate", "cuEventDestroy_v2"]),
    ] {
        let gpu = gpu()?;
        run(&mut bare_before(&gpu, "reusing", &format!("free_beside {kind}"))?)?.succeeded()?;
        let calls = gpu.dump("run.trace")?;
        let expected = [takes, takes, gives, takes, "cuMemcpyDtoH_v2"];
        let names = calls.iter().filter_map(|call| call["name"].as_str()).filter(|name| expected.contains(name));
        assert_eq!(names.collect::<Vec<_>>(), expected);
        assert!(!kind.ends_with("slowly") || calls.iter().any(|call| call["name"] == "cuHeldUp"), "{kind}");
        check(&gpu.explain("run.trace")?, json!({"outcome": "clean", "findings": []}))?;
        replays(&gpu, "--placed", clean(1))?;
    }
    Ok(())
}

#[test]
fn a_placed_free_leaves_a_capture_alone() -> Result<()> {
    let mut gpu = recorded("free_beside capture")?;
    gpu.set("TEST_DRIVER_LOG", gpu.path("calls"));
    replays(&gpu, "--placed", clean(1))?;
    let calls = std::fs::read_to_string(gpu.path("calls"))?;
    let (_, captured) = calls.split_once("cuStreamBeginCapture").context("there is no capture")?;
    let (captured, _) = captured.split_once("cuStreamEndCapture").context("the capture does not end")?;
    assert!(captured.contains("cuMemFree") && !captured.contains("Synchronize"), "{captured}");
    Ok(())
}
