//! Contexts, and each thread's stack of them.

use crate::entry::*;
use crate::handles::{Handles, handle_of};
use crate::knobs::KNOBS;
use crate::queue::Queues;
use crate::{devices, space};
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Default)]
pub struct Context {
    pub device: usize,
    pub queues: Queues,
    /// The error that ruined it, or 0.
    fault: AtomicI32,
    limits: Mutex<BTreeMap<u32, u64>>,
}

static CONTEXTS: Handles<Context> = Handles::new();
/// Each device's primary context, and how often it is retained.
static PRIMARIES: Mutex<BTreeMap<usize, (Arc<Context>, u32)>> = Mutex::new(BTreeMap::new());

thread_local! {
    // The top comes first. It has no destructor, so that exit handlers can still make calls.
    static STACK: Cell<[u64; 16]> = const { Cell::new([0; 16]) };
}

impl Context {
    fn new(device: usize) -> Result<Arc<Context>> {
        const PROHIBITED: i32 = 2;
        require(KNOBS.compute_mode != PROHIBITED, DEVICE_UNAVAILABLE)?;
        Ok(Arc::new(Context { device, ..Context::default() }))
    }

    pub fn health(&self) -> Result {
        let code = self.fault.load(SeqCst);
        require(code == 0, Error(code))
    }

    pub fn ruin(&self, error: Error) {
        _ = self.fault.compare_exchange(0, error.0, SeqCst, SeqCst);
    }

    pub fn synchronize(&self) -> Result {
        self.queues.all().wait();
        self.health()
    }

    fn reset(self: &Arc<Self>) {
        _ = self.synchronize();
        space::remove_all_of(handle_of(self));
        self.fault.store(0, SeqCst);
    }
}

/// A context by its handle, where 0 is the current one.
fn named(handle: u64) -> Result<Arc<Context>> {
    CONTEXTS.get(if handle == 0 { STACK.get()[0] } else { handle }).map_err(|_| INVALID_CONTEXT)
}

/// The current context, unless a fault has ruined it.
pub fn current() -> Result<Arc<Context>> {
    let context = named(0)?;
    context.health().map(|()| context)
}

fn push(handle: u64) {
    let mut stack = STACK.get();
    stack.rotate_right(1);
    stack[0] = handle;
    STACK.set(stack);
}

fn pop() -> u64 {
    let mut stack = STACK.get();
    let top = std::mem::take(&mut stack[0]);
    stack.rotate_left(1);
    STACK.set(stack);
    top
}

entry_points! {
    fn cuDevicePrimaryCtxRetain(out: Pointer<u64>, device: i32) {
        let (device, mut primaries) = (devices::check(device)?, PRIMARIES.lock());
        let (context, retained) = primaries.entry(device).or_insert((Context::new(device)?, 0));
        *retained += 1;
        out.set(CONTEXTS.add(context.clone()))
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: i32) {
        let mut primaries = PRIMARIES.lock();
        let (context, retained) = primaries.get_mut(&devices::check(device)?).ok_or(INVALID_CONTEXT)?;
        *retained = retained.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if *retained == 0 {
            context.reset();
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        PRIMARIES.lock().get(&devices::check(device)?).into_iter().for_each(|(context, _)| context.reset());
        Ok(())
    }

    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: i32, _flags: u32) {
        devices::check(device).map(drop)
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Pointer<u32>, active: Pointer<i32>) {
        let is_active = PRIMARIES.lock().get(&devices::check(device)?).is_some_and(|&(_, retained)| retained > 0);
        flags.set(0).and(active.set(is_active.into()))
    }

    fn cuCtxCreate_v2(out: Pointer<u64>, _flags: u32, device: i32) {
        let handle = CONTEXTS.add(Context::new(devices::check(device)?)?);
        push(handle);
        out.set(handle)
    }

    fn cuCtxDestroy_v2(handle: u64) {
        CONTEXTS.remove(handle).map_err(|_| INVALID_CONTEXT)?.reset();
        if STACK.get()[0] == handle {
            pop();
        }
        Ok(())
    }

    fn cuCtxSetCurrent(handle: u64) {
        let context = (handle != 0).then(|| named(handle)).transpose()?;
        pop();
        context.iter().map(handle_of).for_each(push);
        Ok(())
    }

    fn cuCtxPushCurrent_v2(handle: u64) {
        named(handle).map(|context| push(handle_of(&context)))
    }

    fn cuCtxPopCurrent_v2(out: Pointer<u64>) {
        require(STACK.get()[0] != 0, INVALID_CONTEXT).map(|()| _ = out.set(pop()))
    }

    fn cuCtxGetCurrent(out: Pointer<u64>) {
        out.set(STACK.get()[0])
    }

    fn cuCtxGetDevice(out: Pointer<i32>) {
        out.set(named(0)?.device as i32)
    }

    fn cuCtxGetDevice_v2(out: Pointer<i32>, handle: u64) {
        out.set(named(handle)?.device as i32)
    }

    fn cuCtxSynchronize() {
        named(0)?.synchronize()
    }

    fn cuCtxSynchronize_v2(handle: u64) {
        named(handle)?.synchronize()
    }

    fn cuCtxSetLimit(limit: u32, value: u64) {
        current().map(|context| _ = context.limits.lock().insert(limit, value))
    }

    fn cuCtxGetLimit(out: Pointer<u64>, limit: u32) {
        out.set(current()?.limits.lock().get(&limit).copied().unwrap_or(1024))
    }

    // Every device can reach every other's memory from the start.
    fn cuCtxEnablePeerAccess(peer: u64, _flags: u32) {
        require(named(peer)?.device != current()?.device, INVALID_DEVICE)
    }
}
