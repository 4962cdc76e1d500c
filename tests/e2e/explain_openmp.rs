//! `explain` on the real libomptarget: over the test driver for a start that hangs or fails, and on the host device.

use crate::prelude::*;
use anyhow::ensure;

/// Leaves device code as bitcode for the runtime to compile, so that building it needs no CUDA toolkit.
const FOR_THE_GPU: &str = "--offload-arch=sm_90 -fopenmp-target-jit -nogpuinc -nogpulib";
/// That is the compiler's default.
const FOR_THE_HOST: &str = "";

const OVERRUN: &str = "openmp/programs/region_overrun.c";

/// A sandbox with a program built as `solver`. `None`, having said so, without that release of LLVM.
fn solver(llvm: u32, offload: &str, source: &str) -> Result<Option<Sandbox>> {
    let Some(toolchain) = built::llvm(llvm)? else { return Ok(None) };
    let (mut gpu, tests, driver) = (gpu()?, built::repository().join("tests"), built::driver_folder()?);
    run(gpu.command(toolchain.join("cc")).env("OFFLOAD", offload).arg(tests.join(source)).args(["-o", "solver"]))?
        .succeeded()?;
    let mut front = gpu.command("cc");
    front.arg(tests.join("openmp/old_names.c")).args("-shared -fPIC -o libcuda.so -Wl,--no-as-needed -L".split(' '));
    run(front.arg(&driver).arg("-lcuda"))?.succeeded()?;
    gpu.set("LD_LIBRARY_PATH", std::env::join_paths([gpu.path(""), driver, toolchain.join("lib")])?);
    gpu.set("OMP_NUM_THREADS", "2");
    Ok(Some(gpu))
}

/// Records the solver, and fails unless the explanation has all these phrases.
fn explains(gpu: &Sandbox, options: &str, argument: &str, phrases: &[&str]) -> Result<()> {
    _ = fs::remove_file(gpu.path("run.trace"));
    run(gpu.recording(options, gpu.path("solver")).args(argument.split_whitespace()))?;
    says_all(gpu.offtrace("explain run.trace")?.out, phrases);
    Ok(())
}

#[test]
fn a_hang_under_the_first_target_data_is_described_and_can_be_looped() -> Result<()> {
    // Later releases start the device before `main`.
    let Some(mut gpu) = solver(16, FOR_THE_GPU, OVERRUN)? else { return Ok(()) };
    gpu.set("TEST_DRIVER_HANG", "cuDevicePrimaryCtxRetain");
    gpu.set("TEST_DRIVER_MPS", "1");
    let phrases = [
        "start-up-hang: cuDevicePrimaryCtxRetain",
        "under the target data at ",
        "region_overrun.c:9, has not returned after",
        "in main at ",
        "libtest_driver.so",
        "kernel module",
        "other copies   /",
        "compute mode default, MPS on",
        "offtrace replay run.trace --runs 100",
    ];
    explains(&gpu, "--hang-after 1 --kill-on-hang", "fixed", &phrases)?;

    gpu.unset("TEST_DRIVER_MPS");
    let report = gpu.replay("run.trace --runs 2")?;
    check(&report, json!({"outcome": "hang", "runs": 2, "failed": 2}))
}

#[test]
fn a_refused_context_is_the_cause_of_the_fall_back() -> Result<()> {
    let Some(mut gpu) = solver(19, FOR_THE_GPU, OVERRUN)? else { return Ok(()) };
    gpu.set("TEST_DRIVER_FAIL", "cuDevicePrimaryCtxRetain:101");
    gpu.set("TEST_DRIVER_COMPUTE_MODE", "3");
    explains(&gpu, "", "fixed", &["host-fallback: 10 runs", "cuDevicePrimaryCtxRetain", "CUDA_ERROR_INVALID_DEVICE"])?;
    gpu.set("OMP_TARGET_OFFLOAD", "mandatory");
    let phrases =
        ["start-up: cuDevicePrimaryCtxRetain", "CUDA_ERROR_INVALID_DEVICE", "exclusive-process", "registration"];
    explains(&gpu, "", "fixed", &phrases)
}

#[test]
fn a_second_context_is_refused_because_libomptarget_has_the_first() -> Result<()> {
    let Some(mut gpu) = solver(19, FOR_THE_GPU, "programs/own_context.c")? else { return Ok(()) };
    gpu.set("TEST_DRIVER_FAIL", "cuCtxCreate:101");
    gpu.set("TEST_DRIVER_COMPUTE_MODE", "3");
    explains(
        &gpu,
        "",
        "",
        &["start-up: cuCtxCreate", "allows one context, and libomptarget", "made the primary context on device 0"],
    )
}

#[test]
fn without_a_device_the_regions_fall_back_or_the_runtime_aborts() -> Result<()> {
    let Some(mut gpu) = solver(19, FOR_THE_GPU, OVERRUN)? else { return Ok(()) };
    gpu.set("CUDA_VISIBLE_DEVICES", "");
    explains(&gpu, "", "fixed", &["host-fallback: 10 runs", "region_overrun.c:12", "hides every device"])?;
    gpu.set("OMP_TARGET_OFFLOAD", "mandatory");
    explains(&gpu, "", "fixed", &["hides every device"])
}

#[test]
fn on_the_host_device_the_run_that_crashes_is_named_and_its_twin_is_clean() -> Result<()> {
    let Some(gpu) = solver(19, FOR_THE_HOST, OVERRUN)? else { return Ok(()) };
    explains(
        &gpu,
        "",
        "",
        &["target-region: run 7 of the target region at line 12 of main", "SIGSEGV", "field[0:n]: 32 KiB"],
    )?;
    fs::rename(gpu.path("run.trace"), gpu.path("bad.trace"))?;
    explains(&gpu, "", "fixed", &["clean: "])?;
    let difference = gpu.offtrace("diff run.trace bad.trace")?.out;
    ensure!(difference.contains("shift, 1099511627776"), "{difference}");
    explains(&gpu, "--no-data", "", &["target-region: run 7", "field[0:n]: 32 KiB", "shift = ?"])?;
    let region = &gpu.dump("run.trace --errors")?[0];
    ensure!(region["args"]["maps"].to_string().contains(r#""value":"?""#), "{region}");
    Ok(())
}
