//! The usual launch, written straight into the ring: a known kernel, and no host memory in play.
//!
//! The driver leaves the processor's caches cold, so here the time is in the amount of code. The record is the one that
//! [`capture`](calls::capture) would make, and anything unusual is left to that.

use crate::thread::Thread;
use crate::{live, stacks};
use calls::capture::Link;
use calls::{CallId, Handle, Status};
use channel::{Header, Kind};

/// The positions of `cuLaunchKernel`'s arguments.
const FUNCTION: usize = 0;
const PARAMS: usize = 9;
const EXTRA: usize = 10;
const WORDS: usize = 11;

/// Makes and records the launch, unless it is unusual.
///
/// # Safety
/// The words must be the arguments of `cuLaunchKernel` that `call` passes.
#[inline(always)]
pub unsafe fn try_call(
    thread: &mut Thread,
    id: CallId,
    words: &[u64],
    call: impl FnOnce() -> Status,
) -> Option<Status> {
    let (words, session): (&[u64; WORDS], _) = (words.try_into().ok()?, thread.session);
    if words[PARAMS] == 0 || words[EXTRA] != 0 || session.watch.is_engaged() {
        return None;
    }
    let stack = stacks::current(thread, id);
    let kernel = thread.kernels.get(&session.handles, Handle(words[FUNCTION]))?;
    let header = Header { kind: Kind::Enter, call: id.0, thread: thread.id.0, stack: stack.0, ..Header::default() };
    let fill = |record: &mut [u64]| {
        let (head, params) = record.split_first_chunk_mut::<{ WORDS + 1 }>()?;
        head[..WORDS].copy_from_slice(words);
        head[PARAMS] = Link { offset: 8 * WORDS, len: 8 + kernel.size }.encode();
        head[WORDS] = kernel.id.0.into();
        // SAFETY: the caller vouches for the array, and the layout is the driver's own.
        unsafe { live::gather(words[PARAMS], kernel, params) };
        (!session.watch.may_point_to_host(params)).then(|| Header { ticks: arch::ticks(), ..header })
    };
    thread.sender.send_words(WORDS + 1 + kernel.size.div_ceil(8), fill)?;
    let status = call();
    let header = Header { kind: Kind::Exit, ticks: arch::ticks(), result: status.0.into(), ..header };
    if thread.sender.send_words(0, |_| Some(header)).is_none() {
        thread.send(header, &[], &[]);
    }
    Some(status)
}
