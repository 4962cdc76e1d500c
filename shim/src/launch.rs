//! The usual launch: a known kernel, and no host memory in play.
//!
//! The driver leaves the processor's caches cold, so here the time is in the amount of code. The record is the one that
//! [`capture`](calls::capture) would make, and anything unusual is left to that.

use crate::thread::Thread;
use crate::{live, stacks};
use calls::capture::Link;
use calls::{CallId, Handle, StackId, Status};
use zerocopy::IntoBytes;

/// The positions of `cuLaunchKernel`'s arguments.
const FUNCTION: usize = 0;
const PARAMS: usize = 9;
const EXTRA: usize = 10;
const WORDS: usize = 11;

/// The size of a thread's buffer, which has room for the parameters of all but the largest kernels.
pub const BUFFER_WORDS: usize = WORDS + 1 + 512;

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
    let kernel = thread.kernels.get(&session.handles, Handle(words[FUNCTION]))?;
    let record = thread.launch.get_mut(..WORDS + 1 + kernel.size.div_ceil(8))?;
    let (head, params) = record.split_first_chunk_mut::<{ WORDS + 1 }>()?;
    head[..WORDS].copy_from_slice(words);
    head[PARAMS] = Link { offset: 8 * WORDS, len: 8 + kernel.size }.encode();
    head[WORDS] = kernel.id.0.into();
    if kernel.has_padding {
        params.fill(0);
    }
    // SAFETY: the caller vouches for the array, and the layout is the driver's own.
    unsafe { live::gather(words[PARAMS], kernel, params.as_mut_bytes()) };
    if session.watch.may_point_to_host(params) {
        return None;
    }
    let (len, stack) = (record.len(), stacks::current(thread, id));
    let record = std::mem::take(&mut thread.launch);
    thread.enter(id, arch::ticks(), stack, record[..len].as_bytes());
    thread.launch = record;
    let status = call();
    thread.exit(status, arch::ticks(), StackId(0), &[]);
    Some(status)
}
