//! The test driver itself. If it ordered too much or faulted too little, the other tests would prove nothing.

use crate::prelude::*;

#[test]
fn each_bug_faults_untraced_and_its_twin_does_not() -> Result<()> {
    let gpu = gpu()?;
    for name in ["wild_write", "pinned_reuse", "stale_graph"] {
        assert_eq!(gpu.untraced(name)?.out, "CUDA_ERROR_ILLEGAL_ADDRESS\n", "{name}");
        assert_eq!(gpu.untraced(&format!("{name} fixed"))?.out, "CUDA_SUCCESS\n", "{name}");
    }
    Ok(())
}

#[test]
fn kernels_compute_what_their_ptx_says() -> Result<()> {
    let checksum = |word: u64| (0..64).fold(0u64, |sum, _| sum.wrapping_mul(31).wrapping_add(word));
    let expected = format!("{:x}\n{:x}\nCUDA_SUCCESS\n", checksum(1), checksum(3 + 1));
    assert_eq!(gpu()?.untraced("steps work work")?.out, expected);
    Ok(())
}

#[test]
fn llvm_finds_every_entry_point_that_it_needs() -> Result<()> {
    let names = "cuCtxEnablePeerAccess cuCtxGetDevice cuCtxGetLimit cuCtxSetCurrent cuCtxSetLimit cuDeviceCanAccessPeer \
        cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDevicePrimaryCtxGetState \
        cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxSetFlags_v2 cuDeviceTotalMem_v2 \
        cuDriverGetVersion cuEventCreate cuEventDestroy cuEventRecord cuEventSynchronize cuFuncGetAttribute \
        cuGetErrorString cuInit cuLaunchKernel cuMemAllocAsync cuMemAllocHost_v2 cuMemAllocManaged cuMemAlloc_v2 \
        cuMemFreeAsync cuMemFreeHost cuMemFree_v2 cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoH_v2 \
        cuMemcpyHtoDAsync_v2 cuMemcpyHtoD_v2 cuMemcpyPeerAsync cuModuleGetFunction cuModuleGetGlobal_v2 \
        cuModuleLoadDataEx cuModuleUnload cuStreamCreate cuStreamDestroy_v2 cuStreamQuery cuStreamSynchronize \
        cuStreamWaitEvent";
    let library = built::driver_folder()?.join("libcuda.so");
    let exports = run(gpu()?.command("nm").args(["-D", "--defined-only"]).arg(library))?.succeeded()?.out;
    names.split_whitespace().for_each(|name| says(&exports, &format!(" T {name}\n")));
    Ok(())
}
