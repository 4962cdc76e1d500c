//! Cheap queries, of which a training step makes thousands. One is logged only if it, or its answer, is new.
//! This path is compiled into each hook, where the types of the arguments are known.

use crate::doors::{self, Door};
use crate::thread::{self, Thread};
use crate::{hook, live};
use calls::ctype::{CType, Described};
use calls::{CallId, Status};
use channel::Board;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A thread remembers two answers for each value of this many bits of their hashes.
pub const ANSWER_BITS: u32 = 9;

/// Makes the call if it is a cheap query. `answers` hashes the arguments, once it is known whether the call succeeded.
///
/// # Safety
/// The words must be the arguments that `call` passes.
#[inline(always)]
pub unsafe fn try_call<const N: usize>(
    door: Door,
    id: CallId,
    words: impl Fn() -> [u64; N],
    call: impl FnOnce(usize) -> Status,
    answers: impl Fn(u64, bool) -> u64,
) -> Option<Status> {
    let (entry, thread) = (doors::shortcut(door, id)?, thread::peek()?);
    // SAFETY: the state is this thread's own.
    let board = unsafe { (*thread).sender.board };
    let (status, tally) = (while_shown(board, id, &words(), || call(entry)), &board.tallies[usize::from(id.0)]);
    if status.is_ok() && answers(1, true) == tally.latest.load(Relaxed) {
        bump(&tally.count);
    } else {
        // SAFETY: the caller vouches for the words.
        unsafe { take_other_answer(id, &words(), status, answers(1, status.is_ok())) };
    }
    Some(status)
}

#[cold]
#[inline(never)]
unsafe fn take_other_answer(id: CallId, words: &[u64], status: Status, hash: u64) {
    let Some(mut thread) = thread::reclaim() else { return };
    let board = thread.sender.board;
    bump(&board.made);
    board.tallies[usize::from(id.0)].latest.store(if status.is_ok() { hash } else { 0 }, Relaxed);
    if !count_repeat(&mut thread, id, mix(seed(id, status), hash)) {
        // SAFETY: the caller vouches for the words.
        unsafe { hook::log_answer(&mut thread, id, words, status) };
    }
}

/// Makes a call with only the thread's board showing that it is open.
pub fn on_board(board: &Board, id: CallId, words: &[u64], call: impl FnOnce() -> Status) -> Status {
    bump(&board.made);
    while_shown(board, id, words, call)
}

#[inline(always)]
fn while_shown(board: &Board, id: CallId, words: &[u64], call: impl FnOnce() -> Status) -> Status {
    show(&board.words, words);
    board.open.store(u32::from(id.0) + 1, Release);
    let status = call();
    board.open.store(0, Release);
    status
}

#[inline(always)]
pub fn seed(id: CallId, status: Status) -> u64 {
    mix(u64::from(id.0) + 1, (status.0 as u64) << 32)
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// What an argument adds to the hash: its value, or what the driver has written through it.
///
/// # Safety
/// If `succeeded`, a pointer must be one that the driver has just written through.
#[inline(always)]
pub unsafe fn answer<T: Described>(argument: T, succeeded: bool) -> u64 {
    match T::TYPE {
        // SAFETY: the caller vouches for the pointer.
        CType::Pointer { to, .. } if succeeded && argument.word() != 0 => unsafe {
            live::number(argument.word(), to.size())
        },
        CType::Pointer { .. } => {
            std::hint::cold_path();
            0
        }
        _ => argument.word(),
    }
}

/// Counts the query if the thread has recently had the same answer to it.
#[inline(always)]
pub fn count_repeat(thread: &mut Thread, id: CallId, hash: u64) -> bool {
    let is_repeat = is_repeat(thread, hash);
    if is_repeat {
        bump(&thread.sender.board.tallies[usize::from(id.0)].count);
    }
    is_repeat
}

/// Whether the thread has recently had this hash of a query and its answer.
#[inline(always)]
pub fn is_repeat(thread: &mut Thread, hash: u64) -> bool {
    // Two slots, so that two frequent queries cannot keep evicting each other.
    let slots = &mut thread.answers[(hash >> (64 - ANSWER_BITS)) as usize];
    let is_known = (slots[0] == hash) | (slots[1] == hash);
    if !is_known {
        std::hint::cold_path();
        *slots = [hash, slots[0]];
    }
    is_known
}

#[inline(always)]
pub fn show(cells: &[AtomicU64], words: &[u64]) {
    cells.iter().zip(words).for_each(|(cell, &word)| cell.store(word, Relaxed));
}

/// Only one thread writes to a board, so this needs no locked instruction.
#[inline(always)]
pub fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}
