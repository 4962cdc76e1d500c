//! Allocating and freeing, and questions about pointers.

use crate::contexts;
use crate::entry::*;
use crate::handles::handle_of;
use crate::knobs::KNOBS;
use crate::space::{self, Block, Kind, Mapping};
use crate::streams::Stream;
use std::sync::Arc;

pub fn require_room(device: usize, len: u64) -> Result {
    require(len <= KNOBS.memory.saturating_sub(space::used_on(device)), OUT_OF_MEMORY)
}

fn allocate(out: Pointer<u64>, len: u64, kind: Option<Kind>) -> Result {
    out.set(new_block(len, kind)?)
}

/// Returns its address. `kind` is `None` for the current device's own memory.
pub fn new_block(len: u64, kind: Option<Kind>) -> Result<u64> {
    let context = contexts::current()?;
    require(len > 0, INVALID_VALUE)?;
    if kind.is_none() {
        require_room(context.device, len)?;
    }
    let addresses = Mapping::reserve(0, len)?;
    let (start, memory) = (addresses.start, Mapping::memory(addresses.len)?);
    if kind.is_some() {
        memory.show_at(start)?;
    }
    let (kind, bytes) = (kind.unwrap_or(Kind::Device(context.device)), memory.start);
    let _keeps = vec![Arc::new(addresses), Arc::new(memory)];
    space::insert(start, Block { len, kind, context: handle_of(&context), bytes, _keeps });
    Ok(start)
}

fn require_allocation(address: u64, is_right: fn(Kind) -> bool) -> Result {
    let is_start = |(start, block): (u64, Block)| start == address && block.context != 0 && is_right(block.kind);
    require(space::find(address).is_some_and(is_start), INVALID_VALUE)
}

/// A free waits for the whole device.
fn free(address: u64, is_right: fn(Kind) -> bool) -> Result {
    require_allocation(address, is_right)?;
    contexts::current()?.synchronize().map(|()| space::remove(address))
}

fn is_on_device(kind: Kind) -> bool {
    matches!(kind, Kind::Device(_) | Kind::Managed)
}

/// Unknown memory has 0 for every attribute.
fn tell_attribute(which: u32, out: u64, address: u64) -> Result {
    let (found, out) = (space::find(address), Pointer::at(out));
    let value = |value: &dyn Fn(u64, &Block) -> u64| found.as_ref().map_or(0, |(start, block)| value(*start, block));
    let (value, size) = match which {
        1 => (value(&|_, block| block.context), 8),
        2 => (value(&|_, block| if is_on_device(block.kind) { 2 } else { 1 }), 4),
        3 => (value(&|_, _| address), 8),
        8 => (value(&|_, block| (block.kind == Kind::Managed).into()), 4),
        11 => (value(&|start, _| start), 8),
        12 => (value(&|_, block| block.len), 8),
        _ => return Err(NOT_SUPPORTED),
    };
    out.fill(&value.to_le_bytes()[..size])
}

entry_points! {
    fn cuMemAlloc_v2(out: Pointer<u64>, len: u64) {
        allocate(out, len, None)
    }

    fn cuMemAllocHost_v2 | cuMemHostAlloc(out: Pointer<u64>, len: u64) {
        allocate(out, len, Some(Kind::Pinned))
    }

    fn cuMemAllocManaged(out: Pointer<u64>, len: u64, _flags: u32) {
        allocate(out, len, Some(Kind::Managed))
    }

    fn cuMemAllocAsync | cuMemAllocAsync_ptsz(out: Pointer<u64>, len: u64, stream: u64) {
        Stream::of(stream).and_then(|_| allocate(out, len, None))
    }

    fn cuMemFree_v2(address: u64) {
        if address == 0 { Ok(()) } else { free(address, is_on_device) }
    }

    fn cuMemFreeHost(address: u64) {
        free(address, |kind| kind == Kind::Pinned)
    }

    // A pool keeps its pages, so the memory stays within reach. This one never hands it out again.
    fn cuMemFreeAsync | cuMemFreeAsync_ptsz(address: u64, stream: u64) {
        Stream::of(stream).and_then(|_| require_allocation(address, is_on_device))
    }

    fn cuMemHostRegister_v2(address: u64, len: u64, _flags: u32) {
        let context = handle_of(&contexts::current()?);
        let block = Block { len, kind: Kind::Registered, context, bytes: address, _keeps: Vec::new() };
        require(address != 0 && len > 0, INVALID_VALUE)?;
        require(space::insert(address, block), HOST_MEMORY_ALREADY_REGISTERED)
    }

    fn cuMemHostUnregister(address: u64) {
        free(address, |kind| kind == Kind::Registered)
    }

    fn cuMemHostGetDevicePointer_v2(out: Pointer<u64>, address: u64, _flags: u32) {
        space::find(address).filter(|(_, block)| !is_on_device(block.kind)).ok_or(INVALID_VALUE)?;
        out.set(address)
    }

    fn cuMemGetInfo_v2(free: Pointer<u64>, total: Pointer<u64>) {
        free.set(KNOBS.memory.saturating_sub(space::used_on(contexts::current()?.device))).and(total.set(KNOBS.memory))
    }

    fn cuPointerGetAttribute(out: u64, which: u32, address: u64) {
        require(space::holds(address, 1), INVALID_VALUE).and_then(|()| tell_attribute(which, out, address))
    }

    fn cuPointerGetAttributes(count: u32, which: Pointer<u32>, outs: Pointer<u64>, address: u64) {
        (0..count as usize).try_for_each(|at| tell_attribute(which.get(at)?, outs.get(at)?, address))
    }

    // No other process can open the handle.
    fn cuIpcGetMemHandle(out: Pointer<[u64; 8]>, address: u64) {
        require_allocation(address, is_on_device).and_then(|()| out.set([address; 8]))
    }
}
