//! The usual plain call, such as a copy on the device or a question about a kernel: its arguments are all that the
//! driver reads, and the watch has no interest in it. Like a [launch](crate::launch), it is written straight into the
//! ring, by as little code as can do it.

use crate::doors::Door;
use crate::plan::Plan;
use crate::thread::{self, Claim, Thread};
use crate::{counted, hook, live, stacks};
use calls::capture::Link;
use calls::{CallId, StackId, Status, View};
use zerocopy::IntoBytes;

/// Makes and records the call, unless it is unusual.
///
/// # Safety
/// The words must be the arguments that `call` passes.
#[inline(always)]
pub unsafe fn try_call(door: Door, id: CallId, words: &[u64], call: impl FnOnce(usize) -> Status) -> Option<Status> {
    let (mut thread, entry) = open(door, id, words)?;
    let status = thread.make(|| call(entry));
    // SAFETY: the caller vouches for the words.
    unsafe { close(thread, id, words, status) };
    Some(status)
}

/// Returns the real function.
#[inline(never)]
#[unsafe(link_section = hot!())]
fn open(door: Door, id: CallId, words: &[u64]) -> Option<(Claim, usize)> {
    let mut thread = thread::reclaim()?;
    let plan = thread.session.plans.get(usize::from(id.0))?;
    let entry = door.take(&plan.shortcut)?;
    enter(&mut thread, id, plan, words).then_some((thread, entry))
}

/// # Safety
/// The words must be the call's arguments.
#[inline(never)]
#[unsafe(link_section = hot!())]
unsafe fn close(mut thread: Claim, id: CallId, words: &[u64], status: Status) {
    let plan = &thread.session.plans[usize::from(id.0)];
    // SAFETY: the caller vouches for the words.
    unsafe {
        if !(status.is_ok() && exit(&mut thread, id, plan, words)) {
            hook::finish(&mut thread, id, words, status);
        }
    }
}

#[inline(never)]
#[unsafe(link_section = hot!())]
fn enter(thread: &mut Thread, id: CallId, plan: &Plan, words: &[u64]) -> bool {
    let view = View { row: plan.row, input: words.as_bytes(), output: &[] };
    if !thread.session.watch.ignores(&thread.pass, plan.verb, view) {
        return false;
    }
    let stack = if plan.wants_stack { stacks::current(thread, id.0.into()) } else { StackId(0) };
    let Some(record) = thread.sender.reserve(words.len()) else { return false };
    for (cell, &word) in record.iter_mut().zip(words) {
        *cell = word;
        arch::keep_rolled();
    }
    thread.started_at = arch::ticks();
    // SAFETY: they have just been reserved.
    unsafe { thread.sender.publish(thread.entry(id, thread.started_at, stack), size_of_val(words)) };
    thread.sender.prefetch(size_of_val(words));
    thread.driver_calls += 1;
    true
}

/// Closes a call that has succeeded, unless its handles may be new, or may have been given back during it.
///
/// # Safety
/// The words must be its arguments.
#[inline(never)]
#[unsafe(link_section = hot!())]
unsafe fn exit(thread: &mut Thread, id: CallId, plan: &Plan, words: &[u64]) -> bool {
    if thread.session.returns.since(plan.hands_out, thread.started_at).is_some() {
        return false;
    }
    let (header, mut len) = (thread.result(Status::CUDA_SUCCESS, arch::ticks(), StackId(0)), words.len());
    let mut hash = counted::mix(!u64::from(id.0), thread.session.handles.epoch().into());
    let Some(record) = thread.sender.reserve(2 * len) else { return false };
    for (position, (&word, &size)) in words.iter().zip(&plan.output_sizes).enumerate() {
        let (mut kept, mut value) = (word, word);
        if size != 0 && word != 0 {
            // SAFETY: the driver has just written there.
            value = unsafe { live::number(word, if size == 4 { 4 } else { 8 }) };
            (kept, record[len]) = (Link { offset: 8 * len, len: size.into() }.encode(), value);
            len += 1;
        }
        (record[position], hash) = (kept, counted::mix(hash, value * u64::from(plan.handle_arguments >> position & 1)));
        arch::keep_rolled();
    }
    let is_dull = !plan.shows_handles || (plan.only_asks && counted::is_repeat(thread, hash));
    if is_dull {
        // SAFETY: at least that has just been reserved.
        unsafe { thread.sender.publish(header, if plan.has_outputs { 8 * len } else { 0 }) };
    }
    is_dull
}
