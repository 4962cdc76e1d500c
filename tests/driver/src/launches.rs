//! Kernel launches, in each of their forms.

use crate::entry::*;
use crate::modules;
use crate::ptx::Kernel;
use crate::streams::Stream;
use std::sync::LazyLock;

static IS_BLOCKING: LazyLock<bool> = LazyLock::new(|| std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|on| on == "1"));

/// The start of a `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: u64,
}

/// The parameters as the kernel sees them, from a pointer to each or from one buffer.
fn gather(kernel: &Kernel, params: Pointer<u64>, extra: Pointer<u64>) -> Result<Vec<u8>> {
    const BUFFER: u64 = 1;
    let mut bytes = vec![0; kernel.params.last().map_or(0, |last| last.end)];
    if params.is_null() && !bytes.is_empty() {
        let key = (0..).step_by(2).find(|&key| matches!(extra.get(key), Ok(0 | BUFFER) | Err(_))).unwrap_or(0);
        require(extra.get(key)? == BUFFER, INVALID_VALUE)?;
        return Pointer::at(extra.get(key + 1)?).read(bytes.len());
    }
    for (index, param) in kernel.params.iter().enumerate() {
        bytes[param.clone()].copy_from_slice(&Pointer::at(params.get(index)?).read(param.len())?);
    }
    Ok(bytes)
}

fn launch(config: Config, function: u64, params: Pointer<u64>, extra: Pointer<u64>) -> Result {
    let (stream, kernel) = (Stream::of(config.stream)?, modules::kernel(function)?);
    let [blocks, threads] = [config.grid, config.block].map(|size| size.map(u128::from).iter().product::<u128>());
    require(blocks > 0 && (1..=1024).contains(&threads), INVALID_VALUE)?;
    // The interpreter knows one dimension.
    require(blocks == config.grid[0].into() && threads == config.block[0].into(), NOT_SUPPORTED)?;
    let params = gather(&kernel, params, extra)?;
    stream.enqueue(move |context| kernel.run(context, config.grid[0], config.block[0], &params))?;
    if *IS_BLOCKING && stream.queue.capture.lock().is_none() { stream.synchronize() } else { Ok(()) }
}

entry_points! {
    fn cuLaunchKernel | cuLaunchKernel_ptsz(
        function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: u64,
        params: Pointer<u64>, extra: Pointer<u64>,
    ) {
        launch(Config { grid: [gx, gy, gz], block: [bx, by, bz], shared, stream }, function, params, extra)
    }

    fn cuLaunchKernelEx | cuLaunchKernelEx_ptsz(
        config: Pointer<Config>, function: u64, params: Pointer<u64>, extra: Pointer<u64>,
    ) {
        launch(config.get(0)?, function, params, extra)
    }
}
