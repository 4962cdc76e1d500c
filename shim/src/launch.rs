//! The usual launch: a kernel that has been launched before, and no news from host memory.
//!
//! The program and the driver leave the processor's caches cold, so here the time is in the amount of code. The record
//! is written straight into the ring. It is the one that [`capture`](calls::capture) would make, and anything unusual
//! is left to that.

use crate::doors::Door;
use crate::live;
use crate::params::{Buffer, Params};
use crate::session::Session;
use crate::stacks::{self, Site};
use crate::thread::{self, Thread};
use calls::capture::Link;
use calls::cuda::id;
use calls::op::Stream;
use calls::{CallId, Handle, StackId, Status};
use channel::Header;
use std::hint::cold_path;
use zerocopy::IntoBytes;

/// A `CUlaunchConfig` in words: its size, and where it has the stream, the attributes and their count.
const CONFIG: usize = 7;
const STREAM: usize = 4;
const ATTRIBUTES: usize = 5;
const COUNT: usize = 6;
/// The size of a `CUlaunchAttribute` in words.
const ATTRIBUTE: usize = 9;
const MAX_ATTRIBUTES: usize = 32;

#[inline(always)]
pub const fn has_short_path(id: CallId) -> bool {
    matches!(id, id::cuLaunchKernel | id::cuLaunchKernel_ptsz | id::cuLaunchKernelEx | id::cuLaunchKernelEx_ptsz)
}

/// Makes and records the launch, unless it is unusual.
///
/// # Safety
/// The words must be the arguments that `call` passes.
#[inline(always)]
pub unsafe fn try_call<const N: usize>(
    door: Door,
    id: CallId,
    words: &[u64; N],
    call: impl FnOnce(usize) -> Status,
) -> Option<Status> {
    let mut thread = thread::reclaim()?;
    let entry = door.take(&thread.sender.board.tallies[usize::from(id.0)].shortcut)?;
    // SAFETY: the caller vouches for the words.
    if unsafe { enter(&mut thread, id, words) }.is_none() {
        cold_path();
        return None;
    }
    let status = thread.make(|| call(entry));
    let header = thread.result(status, arch::ticks(), StackId(0));
    // SAFETY: `write_params` has reserved room for this too.
    unsafe { thread.sender.publish(header, 0) };
    Some(status)
}

/// Sends the entry. All of this is compiled into each hook: calling a shared copy costs about 10 ns more.
#[inline(always)]
unsafe fn enter(thread: &mut Thread, id: CallId, words: &[u64]) -> Option<()> {
    let per_thread = matches!(id, id::cuLaunchKernel_ptsz | id::cuLaunchKernelEx_ptsz);
    let (function, stream, config, params, extra) = match *words {
        [function, .., stream, params, extra] if words.len() > 4 => (function, stream, None, params, extra),
        [config, function, params, extra] if config != 0 => {
            // SAFETY: the driver reads the same struct.
            let config = unsafe { (config as *const [u64; CONFIG]).read_unaligned() };
            (function, config[STREAM], Some(config), params, extra)
        }
        _ => return None,
    };
    let attributes = config.filter(|config| config[ATTRIBUTES] != 0).map_or(0, |config| config[COUNT] as u32 as usize);
    if attributes > MAX_ATTRIBUTES
        || !thread.session.watch.lets_pass(&thread.pass, move || Stream::of(stream, per_thread))
    {
        return None;
    }
    let start = words.len() + config.map_or(0, |_| CONFIG + attributes * ATTRIBUTE);
    // SAFETY: the caller vouches for the words.
    let (len, stack) = unsafe { write_params(thread, start, function, params, extra) }?;
    // SAFETY: more than that has just been reserved.
    let record = unsafe { thread.sender.reserved(start) };
    record[..words.len()].copy_from_slice(words);
    if let Some(mut config) = config {
        let (own, rest) = record[words.len()..].split_at_mut(CONFIG);
        if config[ATTRIBUTES] != 0 {
            let len = size_of_val(rest);
            if len != 0 {
                // SAFETY: the driver reads the same attributes.
                let attributes = unsafe { live::bytes(config[ATTRIBUTES]..config[ATTRIBUTES] + len as u64) };
                rest.as_mut_bytes().copy_from_slice(attributes);
            }
            config[ATTRIBUTES] = Link { offset: 8 * (words.len() + CONFIG), len }.encode();
        }
        own.copy_from_slice(&config);
        record[0] = Link { offset: 8 * words.len(), len: 8 * CONFIG }.encode();
    }
    let slot = words.len() - if params == 0 && extra != 0 { 1 } else { 2 };
    record[slot] = Link { offset: 8 * start, len }.encode();
    let len = 8 * start + ((len + 7) & !7);
    // SAFETY: more than that has just been reserved.
    unsafe { thread.sender.publish(thread.entry(id, arch::ticks(), stack), len) };
    thread.sender.prefetch(len);
    Some(())
}

/// Reserves the record, and writes the kernel's id and parameters from word `start` on.
/// Returns their length and the launch's stack.
#[inline(always)]
unsafe fn write_params(
    thread: &mut Thread,
    start: usize,
    function: u64,
    params: u64,
    extra: u64,
) -> Option<(usize, StackId)> {
    let session = thread.session;
    let (stack, site) = stacks::site(thread, function);
    if site.epoch != session.handles.epoch() {
        cold_path();
        look_up(site, session, function)?;
    }
    let (id, mut buffer) = (site.kernel.id, Buffer::uninit());
    // SAFETY: the caller vouches for the words.
    let source = unsafe { Params::of(&site.kernel, params, extra, &mut buffer) };
    // Copying takes a word more than the parameters, and the result takes a header.
    let words = source.len.div_ceil(8);
    let record = thread.sender.reserve(start + 1 + words + size_of::<Header>() / 8)?;
    let mut sieve = session.watch.blocks.sieve();
    // SAFETY: the launch has yet to be made, and that much has just been reserved.
    let copied = unsafe {
        let own = record.as_mut_ptr().add(start);
        own.write(id.0.into());
        source.copy_to(own.add(1).cast(), &mut sieve);
        std::slice::from_raw_parts(own.add(1), words)
    };
    if sieve.has_caught() {
        cold_path();
        session.watch.lets_point(&thread.pass, copied.as_bytes()).then_some(())?;
    }
    Some((8 + source.len, stack))
}

/// `None` if the function has yet to be described.
#[cold]
#[inline(never)]
fn look_up(site: &mut Site, session: &Session, function: u64) -> Option<()> {
    (site.epoch, site.kernel) = (session.handles.epoch(), session.handles.layout(Handle(function))?);
    Some(())
}
