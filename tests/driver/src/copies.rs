//! Copies and fills. Each keeps its caller for as long as CUDA promises, and no longer.

use crate::entry::*;
use crate::space::{self, Kind};
use crate::streams::Stream;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Pageable,
    Pinned,
    Device,
}

fn side(address: u64, len: usize) -> Result<Side> {
    let Some((_, block)) = space::find(address) else { return Ok(Side::Pageable) };
    require(space::holds(address, len), INVALID_VALUE)?;
    Ok(if matches!(block.kind, Kind::Pinned | Kind::Registered) { Side::Pinned } else { Side::Device })
}

/// An argument that the call's type says is a device address.
fn known(address: u64, len: usize) -> Result<u64> {
    require(space::holds(address, len), INVALID_VALUE).map(|()| address)
}

/// `stream` is `None` for the synchronous forms.
fn copy(to: u64, from: u64, len: usize, stream: Option<u64>) -> Result {
    let (is_synchronous, stream) = (stream.is_none(), Stream::of(stream.unwrap_or(0))?);
    require(len == 0 || (to != 0 && from != 0), INVALID_VALUE)?;
    let (source, target) = (side(from, len)?, side(to, len)?);
    let deliver = move |bytes: &[u8]| match target {
        Side::Pageable => Pointer::at(to).fill(bytes),
        _ => space::write(to, bytes),
    };
    if len == 0 {
        return Ok(());
    } else if source == Side::Pageable {
        if is_synchronous {
            stream.hold(Default::default())?.wait();
            stream.context.health()?;
        }
        let staged = Pointer::at(from).read(len)?;
        stream.enqueue(move |_| deliver(&staged))?;
    } else {
        stream.enqueue(move |_| {
            let mut bytes = vec![0; len];
            space::read(from, &mut bytes).and_then(|()| deliver(&bytes))
        })?;
    }
    let blocks = match (source, target) {
        (_, Side::Pageable) | (Side::Pinned | Side::Pageable, Side::Pinned) => true,
        (Side::Pinned, _) | (_, Side::Pinned) => is_synchronous,
        _ => false,
    };
    if blocks { stream.synchronize() } else { Ok(()) }
}

fn fill<const N: usize>(to: u64, value: [u8; N], count: usize, stream: Option<u64>) -> Result {
    let len = count.checked_mul(N).ok_or(INVALID_VALUE)?;
    let (blocks, stream) = (stream.is_none() && side(to, len)? == Side::Pinned, Stream::of(stream.unwrap_or(0))?);
    known(to, len)?;
    stream.enqueue(move |_| space::write(to, &value.repeat(count)))?;
    if blocks { stream.synchronize() } else { Ok(()) }
}

entry_points! {
    fn cuMemcpy | cuMemcpy_ptds(to: u64, from: u64, len: usize) {
        copy(to, from, len, None)
    }

    fn cuMemcpyAsync | cuMemcpyAsync_ptsz(to: u64, from: u64, len: usize, stream: u64) {
        copy(to, from, len, Some(stream))
    }

    fn cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds(to: u64, from: u64, len: usize) {
        copy(known(to, len)?, from, len, None)
    }

    fn cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz(to: u64, from: u64, len: usize, stream: u64) {
        copy(known(to, len)?, from, len, Some(stream))
    }

    fn cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds(to: u64, from: u64, len: usize) {
        copy(to, known(from, len)?, len, None)
    }

    fn cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz(to: u64, from: u64, len: usize, stream: u64) {
        copy(to, known(from, len)?, len, Some(stream))
    }

    fn cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds(to: u64, from: u64, len: usize) {
        copy(known(to, len)?, known(from, len)?, len, None)
    }

    fn cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz(to: u64, from: u64, len: usize, stream: u64) {
        copy(known(to, len)?, known(from, len)?, len, Some(stream))
    }

    fn cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz(to: u64, _in: u64, from: u64, _of: u64, len: usize, stream: u64) {
        copy(known(to, len)?, known(from, len)?, len, Some(stream))
    }

    fn cuMemsetD8_v2 | cuMemsetD8_v2_ptds(to: u64, value: u8, count: usize) {
        fill(to, [value], count, None)
    }

    fn cuMemsetD8Async | cuMemsetD8Async_ptsz(to: u64, value: u8, count: usize, stream: u64) {
        fill(to, [value], count, Some(stream))
    }

    fn cuMemsetD32_v2 | cuMemsetD32_v2_ptds(to: u64, value: u32, count: usize) {
        fill(to, value.to_le_bytes(), count, None)
    }

    fn cuMemsetD32Async | cuMemsetD32Async_ptsz(to: u64, value: u32, count: usize, stream: u64) {
        fill(to, value.to_le_bytes(), count, Some(stream))
    }
}
