//! `explain` on the real libomptarget: over the test driver for a start that hangs or fails, and on the host device.

use anyhow::{Result, ensure};
use offtrace_tests::{Sandbox, built, run};
use std::io::Write;

/// Leaves device code as bitcode for the runtime to compile, so that building it needs no CUDA toolkit.
const FOR_THE_GPU: &str = "--offload-arch=sm_90 -fopenmp-target-jit -nogpuinc -nogpulib";
const FOR_THE_HOST: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";

/// A sandbox with `region_overrun.c` built as `solver`. `None`, having said so, without LLVM 19.
fn solver(offload: &str) -> Result<Option<Sandbox>> {
    let compiler = built::offtrace().with_file_name("../llvm/19/cc");
    if !compiler.exists() {
        ensure!(std::env::var_os("CI").is_none(), "LLVM 19 is not installed");
        return Ok(writeln!(std::io::stderr(), "skipped: `cargo xtask test` installs LLVM 19").map(|()| None)?);
    }
    let mut gpu = Sandbox::with_test_driver()?;
    let source = built::repository().join("tests/openmp/programs/region_overrun.c");
    run(gpu.command(compiler).env("OFFLOAD", offload).arg(source).args(["-o", "solver"]))?.succeeded()?;
    gpu.set("OMP_NUM_THREADS", "2");
    Ok(Some(gpu))
}

/// Records the solver, and fails unless the explanation has all these phrases.
fn explains(gpu: &Sandbox, options: &str, argument: &str, phrases: &[&str]) -> Result<()> {
    _ = std::fs::remove_file(gpu.path("run.trace"));
    run(gpu.recording(options, gpu.path("solver")).arg(argument))?;
    let text = gpu.offtrace("explain run.trace")?.out;
    phrases.iter().try_for_each(|phrase| Ok(ensure!(text.contains(phrase), "{phrase:?} is not in:\n{text}")))
}

#[test]
fn a_hang_under_the_first_target_data_is_described_and_can_be_looped() -> Result<()> {
    let Some(mut gpu) = solver(FOR_THE_GPU)? else { return Ok(()) };
    std::fs::create_dir(gpu.path("stubs"))?;
    std::fs::write(gpu.path("stubs/libcuda.so"), "")?;
    gpu.set("LD_LIBRARY_PATH", std::env::join_paths([built::driver_folder()?, gpu.path("stubs")])?);
    gpu.set("TEST_DRIVER_HANG", "cuDevicePrimaryCtxRetain");
    gpu.set("TEST_DRIVER_MPS", "1");
    let phrases = [
        "start-up-hang: cuDevicePrimaryCtxRetain",
        "under the target data at ",
        "region_overrun.c:9, has not returned after",
        "in main at ",
        "libtest_driver.so",
        "kernel module",
        "stubs/libcuda.so",
        "compute mode default, MPS on",
        "offtrace replay run.trace --runs 100",
    ];
    explains(&gpu, "--hang-after 1 --kill-on-hang", "fixed", &phrases)?;

    gpu.unset("TEST_DRIVER_MPS");
    let report = gpu.replay("run.trace --runs 2")?;
    offtrace_tests::check(&report, serde_json::json!({"outcome": "hang", "runs": 2, "failed": 2}))
}

#[test]
fn a_refused_context_is_the_cause_of_the_fall_back() -> Result<()> {
    let Some(mut gpu) = solver(FOR_THE_GPU)? else { return Ok(()) };
    gpu.set("TEST_DRIVER_FAIL", "cuDevicePrimaryCtxRetain:101");
    gpu.set("TEST_DRIVER_COMPUTE_MODE", "3");
    explains(&gpu, "", "fixed", &["host-fallback: 10 runs", "cuDevicePrimaryCtxRetain", "CUDA_ERROR_INVALID_DEVICE"])?;
    gpu.set("OMP_TARGET_OFFLOAD", "mandatory");
    let phrases = ["start-up: cuDevicePrimaryCtxRetain", "CUDA_ERROR_INVALID_DEVICE", "exclusive-process", "region_overrun.c:9"];
    explains(&gpu, "", "fixed", &phrases)
}

#[test]
fn without_a_device_the_regions_fall_back_or_the_runtime_aborts() -> Result<()> {
    let Some(mut gpu) = solver(FOR_THE_GPU)? else { return Ok(()) };
    gpu.set("CUDA_VISIBLE_DEVICES", "");
    explains(&gpu, "", "fixed", &["host-fallback: 10 runs", "region_overrun.c:12", "hides every device"])?;
    gpu.set("OMP_TARGET_OFFLOAD", "mandatory");
    explains(&gpu, "", "fixed", &["hides every device"])
}

#[test]
fn on_the_host_device_the_run_that_crashes_is_named_and_its_twin_is_clean() -> Result<()> {
    let Some(gpu) = solver(FOR_THE_HOST)? else { return Ok(()) };
    explains(&gpu, "", "", &["target-region: run 7 of the target region at line 12 of main", "SIGSEGV", "field[0:n]: 32 KiB"])?;
    std::fs::rename(gpu.path("run.trace"), gpu.path("bad.trace"))?;
    explains(&gpu, "", "fixed", &["clean: "])?;
    let difference = gpu.offtrace("diff run.trace bad.trace")?.out;
    ensure!(difference.contains("shift, 1099511627776"), "{difference}");
    Ok(())
}
