//! Start-up, and what the devices say about themselves.

use crate::entry::*;
use crate::knobs::KNOBS;
use crate::space;
use std::sync::OnceLock;

/// The process that initialised the driver, and how many devices it sees. A forked child is refused.
static STARTED: OnceLock<Result<(u32, usize)>> = OnceLock::new();

pub fn is_initialised() -> bool {
    matches!(STARTED.get(), Some(Ok((pid, _))) if *pid == std::process::id())
}

pub fn count() -> usize {
    STARTED.get().and_then(|started| started.ok()).map_or(0, |(_, count)| count)
}

pub fn check(device: i32) -> Result<usize> {
    usize::try_from(device).ok().filter(|&device| device < count()).ok_or(INVALID_DEVICE)
}

fn start() -> Result<(u32, usize)> {
    let visible: Vec<usize> = match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').map_while(|item| item.parse().ok().filter(|&item| item < KNOBS.devices)).collect(),
        Err(_) => (0..KNOBS.devices).collect(),
    };
    require(!visible.is_empty(), NO_DEVICE)?;
    require((1..visible.len()).all(|at| !visible[..at].contains(&visible[at])), INVALID_DEVICE)?;
    for _ in 0..KNOBS.moves {
        std::mem::forget(space::Mapping::reserve(0, 1)?);
    }
    Ok((std::process::id(), visible.len()))
}

fn attribute(which: u32) -> i32 {
    match which {
        // Threads in a block, and its extents; a grid's extents; shared memory; a warp.
        1..=3 => 1024,
        4 => 64,
        5 => i32::MAX,
        6 | 7 => 65535,
        8 => 48 << 10,
        10 => 32,
        // Multiprocessors, and threads on each.
        16 => 4,
        39 => 2048,
        // Mapped host memory, concurrent kernels, unified addresses, managed memory, virtual memory, pools.
        19 | 31 | 41 | 83 | 89 | 102 | 115 => 1,
        20 => KNOBS.compute_mode,
        75 => KNOBS.architecture / 10,
        76 => KNOBS.architecture % 10,
        88 => KNOBS.pageable,
        133 => KNOBS.mps,
        _ => 0,
    }
}

entry_points! {
    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        (*STARTED.get_or_init(start))?;
        require(is_initialised(), NOT_INITIALIZED)
    }

    fn cuDeviceGetCount(out: Pointer<i32>) {
        out.set(count() as i32)
    }

    fn cuDeviceGet(out: Pointer<i32>, ordinal: i32) {
        out.set(check(ordinal)? as i32)
    }

    fn cuDeviceGetName(out: Pointer<u8>, len: i32, device: i32) {
        check(device)?;
        let mut name = format!("Test GPU sm_{}", KNOBS.architecture).into_bytes();
        name.truncate(usize::try_from(len - 1).map_err(|_| INVALID_VALUE)?);
        out.fill(&[&name[..], &[0]].concat())
    }

    fn cuDeviceTotalMem_v2(out: Pointer<u64>, device: i32) {
        check(device).and_then(|_| out.set(KNOBS.memory))
    }

    fn cuDeviceGetAttribute(out: Pointer<i32>, which: u32, device: i32) {
        check(device).and_then(|_| out.set(attribute(which)))
    }

    fn cuDeviceCanAccessPeer(out: Pointer<i32>, device: i32, peer: i32) {
        out.set((check(device)? != check(peer)?).into())
    }
}
