//! Target regions on a GPU. `tests/e2e/explain_openmp.rs` has those that a real runtime can run without one.

use crate::prelude::*;
use calls::omp::{Construct, Map, REQUIRES_UNIFIED_MEMORY, Region, id, map};
use calls::{Address, KernelId};

fn offload(script: &mut Script, call: calls::CallId, input: &impl serde::Serialize, value: u64) {
    let reply = calls::omp::Reply { value, pointers: Vec::new() };
    script.offload(call, postcard::to_vec(input).unwrap(), postcard::to_vec(&reply).unwrap());
}

const FIELD: u64 = 0x5600_0000_1000;

fn construct(kernel: Option<u64>, size: u64) -> Construct<'static> {
    let (base, name) = (Address(FIELD), ";field[0:n];solver.c;3;1;;");
    Construct {
        location: if kernel.is_some() { ";solver.c;main;12;1;;" } else { ";solver.c;main;9;1;;" },
        devices: 1,
        region: kernel.map(|kernel| Region { kernel: KernelId(kernel as u32), ..Region::default() }),
        maps: vec![Map { base, begin: base, size, kind: map::TO | map::PARAMETER, name, components: None }],
        ..Construct::default()
    }
}

/// Runs one region with each of these numbers of teams. The last is left to be waited for.
fn regions(script: &mut Script, teams: &[u64], pointer: u64, last_reply: u64) -> u64 {
    let name = "__omp_offloading_fe00_1a2b_main_l12";
    let (region, kernel) = (script.kernel(name, &[]), script.kernel(name, &[8]));
    for (run, &count) in teams.iter().enumerate() {
        let is_last = run + 1 == teams.len();
        offload(script, id::__tgt_target_kernel, &construct(Some(region), 0), if is_last { last_reply } else { 0 });
        script.launch_grid(kernel, count, 0, &[pointer]);
        (!is_last).then(|| script.sync());
    }
    region
}

#[test]
fn a_faulting_region_is_told_apart_from_its_echoes_and_the_runs_on_the_host() {
    let mut script = Script::started();
    offload(&mut script, id::__tgt_target_data_begin_mapper, &construct(None, 32 << 10), 0);
    let field = script.device_memory(32 << 10);
    let region = regions(&mut script, &[64, 132, 256], field, 1);
    for _ in 0..3 {
        script.sync();
        script.fails(Status::CUDA_ERROR_ILLEGAL_ADDRESS);
        offload(&mut script, id::__tgt_target_kernel, &construct(Some(region), 0), 1);
    }
    let found = finds(&script.pass(), &["target-region", "fault", "host-fallback"]);
    let run =
        "run 3 of the target region at line 12 of main (solver.c:12) faults, with 256 teams on 132 multiprocessors";
    says(
        &found[0],
        &[
            run,
            "2 runs passed, with 64 to 132 teams",
            "num_teams(132)",
            "field[0:n]: 32 KiB",
            "target data at solver.c:9",
        ],
    );
    says(&found[1], &["2 later calls only repeated the error"]);
    says(&found[2], &["4 runs of target regions fell back to the host", "unusable since cuCtxSynchronize"]);
}

#[test]
fn regions_that_pass_or_ask_for_the_host_are_no_findings() {
    let mut script = Script::started();
    let field = script.device_memory(64);
    let region = regions(&mut script, &[256, 256], field, 0);
    offload(&mut script, id::__tgt_target_kernel, &Construct { device: 1, ..construct(Some(region), 0) }, 1);
    finds(&script.pass(), &[]);
}

fn unified(requires: u64, pageable: &str) -> Script {
    let mut script = Script::started();
    script.set("device.0.pageable_memory_access", pageable);
    script.call("__tgt_register_requires", &[requires]);
    regions(&mut script, &[8], FIELD, 0);
    script
}

#[test]
fn unified_memory_is_blamed_only_where_it_is_required_and_missing_and_something_failed() {
    let found =
        finds(&unified(REQUIRES_UNIFIED_MEMORY, "false").fault(), &["unified-memory", "target-region", "fault"]);
    says(
        &found[0],
        &["unified_shared_memory", "PAGEABLE_MEMORY_ACCESS is 0", "host pointer 0x560000001000 as `field[0:n]`"],
    );
    finds(&unified(REQUIRES_UNIFIED_MEMORY, "true").fault(), &["target-region", "fault"]);
    finds(&unified(REQUIRES_UNIFIED_MEMORY, "false").pass(), &[]);
    finds(&unified(0, "false").fault(), &["target-region", "fault", "host-pointer?"]);
}

#[test]
fn a_cuda_kernel_with_a_host_pointer_is_suspected_behind_a_fault() {
    for (is_registered, kinds) in [(false, &["fault", "host-pointer?"][..]), (true, &["fault"])] {
        let mut script = Script::started();
        script.set("device.0.pageable_memory_access", "false");
        is_registered.then(|| script.call("cuMemHostRegister_v2", &[FIELD, 4096, 0]));
        let kernel = script.kernel("k", &[8]);
        script.launch(kernel, 0, &[FIELD]);
        finds(&script.fault(), kinds);
    }
}

#[test]
fn an_image_that_the_runtime_passes_over_is_a_stale_build() {
    let fat = images::code(include_bytes!("../../../images/tests/kernels/lz4.fatbin"));
    let cubin = fat[0].bytes().unwrap();
    for (device, kinds) in [("90", &["architecture-mismatch", "host-fallback"][..]), ("86", &["host-fallback"])] {
        let mut script = Script::empty();
        script.set("device.0.architecture", device);
        let (image, region) = (script.store(&cubin), script.kernel("region", &[]));
        offload(
            &mut script,
            id::__tgt_register_lib,
            &calls::omp::Library { images: vec![&image], ..Default::default() },
            0,
        );
        offload(&mut script, id::__tgt_target_kernel, &Construct { devices: 0, ..construct(Some(region), 0) }, 1);
        finds(&script.pass(), kinds);
    }
}
