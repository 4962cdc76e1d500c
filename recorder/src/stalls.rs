//! Notices calls and runs of polls that have waited for `--hang-after`.
//!
//! Waiting is measured in the process's pulses, not by the clock, so that a suspended job is not taken for a hung one.

use crate::sequence::Sequence;
use calls::op::{Op, Scope, Stream};
use calls::{CallId, Handle, Status, ThreadId, View};
use channel::{Board, PULSE, Receiver};
use format::{Waiting, text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// A thread that leaves this long between two polls is doing something else.
const POLL_GAP: Duration = Duration::from_secs(10);
/// A thread that polled this recently when it was killed was still waiting.
const RECENT: Duration = Duration::from_secs(1);

/// A cheap query or a run of polls, seen on a thread's board.
struct Unlogged {
    call: CallId,
    words: [u64; Board::WORDS],
    since: (u64, u64),
    last_pulse: u64,
}

pub struct Stalls {
    limit: u64,
    last_pulse: u64,
    /// Each board's count of polls that said "not ready", at the previous check.
    polls: Vec<u64>,
    polling: FxHashMap<ThreadId, Unlogged>,
    /// With the count of such queries so far, which stands still only if the thread is stuck in this one.
    querying: FxHashMap<ThreadId, (u64, Unlogged)>,
    /// The waits that have been announced, by thread and start.
    announced: FxHashSet<(ThreadId, u64)>,
}

fn pulses(time: Duration) -> u64 {
    time.as_millis().div_ceil(PULSE.as_millis()) as u64
}

fn read(words: &[AtomicU64; Board::WORDS]) -> [u64; Board::WORDS] {
    words.each_ref().map(|word| word.load(Relaxed))
}

/// The call whose id, plus one, a board shows.
fn shown(cell: u32) -> Option<CallId> {
    cell.checked_sub(1).map(|id| CallId(id as u16)).filter(|id| usize::from(id.0) < calls::cuda::COUNT)
}

/// The event or stream that a call is about.
fn target(view: View) -> Result<Handle, Stream> {
    match view.op() {
        Op::Wait(Scope::Event(event)) | Op::Record { event, .. } | Op::DestroyEvent(event) => Ok(event),
        _ => Err(view.stream()),
    }
}

impl Unlogged {
    fn target(&self) -> Option<Result<Handle, Stream>> {
        let input: Vec<u8> = self.words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Some(target(View { row: self.call.row()?, input: &input, output: &[] }))
    }
}

impl Stalls {
    pub fn new(hang_after: Duration) -> Stalls {
        let (polls, polling, querying, announced) = Default::default();
        // The first pulse may come at once, so it does not count.
        Stalls { limit: pulses(hang_after) + 1, last_pulse: 0, polls, polling, querying, announced }
    }

    /// A run of polls ends when its thread moves on, or when anyone finishes or renews what it polls.
    pub fn observe(&mut self, thread: ThreadId, view: View, result: Option<Status>) {
        let verb = view.row.verb;
        if self.polling.is_empty() || result == Some(Status::CUDA_ERROR_NOT_READY) {
            return;
        }
        if verb.is_work() || (verb.is_wait() && !verb.is_poll()) {
            self.polling.remove(&thread);
        }
        let is_finished = verb.is_wait() && result.is_some();
        if verb.is_work() || is_finished || matches!(view.op(), Op::Record { .. } | Op::DestroyEvent(_)) {
            let target = Some(target(view));
            self.polling.retain(|_, polls| polls.target() != target);
        }
    }

    /// Every waiting thread, if one of them has just become overdue.
    pub fn check(
        &mut self,
        sequence: &Sequence,
        receivers: &[Receiver],
        pulse: u64,
        now_ns: u64,
    ) -> Option<Vec<Waiting>> {
        if std::mem::replace(&mut self.last_pulse, pulse) == pulse {
            return None;
        }
        self.read_boards(receivers, pulse, now_ns);
        let mut waits = FxHashMap::default();
        // A run of polls is as long as its last poll says, not as long as the thread has since been silent.
        for (&thread, wait) in self.polling.iter().chain(self.querying.iter().map(|(thread, (_, wait))| (thread, wait)))
        {
            waits.entry(thread).or_insert((wait.call, None, wait.since.1, wait.last_pulse - wait.since.0));
        }
        for (thread, open) in sequence.open_calls() {
            waits.insert(thread, (open.id(), open.index, open.start_ns(), pulse.saturating_sub(open.since_pulse)));
        }
        self.announced.retain(|(thread, start_ns)| waits.get(thread).is_some_and(|wait| wait.2 == *start_ns));
        let overdue = waits.iter().filter(|(_, wait)| wait.3 >= self.limit);
        if overdue.filter(|&(&thread, wait)| self.announced.insert((thread, wait.2))).count() == 0 {
            return None;
        }
        let mut waiting: Vec<Waiting> = waits
            .into_iter()
            .map(|(thread, (call, index, start_ns, waited))| Waiting {
                thread,
                call,
                index,
                waited_ns: now_ns.saturating_sub(start_ns),
                overdue: waited >= self.limit,
            })
            .collect();
        waiting.sort_by_key(|waiting| std::cmp::Reverse(waiting.waited_ns));
        Some(waiting)
    }

    fn read_boards(&mut self, receivers: &[Receiver], pulse: u64, now_ns: u64) {
        self.polls.resize(receivers.len(), 0);
        self.polling.retain(|_, polls| pulse - polls.last_pulse < pulses(POLL_GAP));
        let mut querying = FxHashMap::default();
        for (board, known) in receivers.iter().map(|receiver| receiver.board).zip(&mut self.polls) {
            let (thread, polls) = (ThreadId(board.thread.load(Relaxed)), board.polls.load(Relaxed));
            let begin = |call, words| Unlogged { call, words, since: (pulse, now_ns), last_pulse: pulse };
            if let Some(call) = shown(board.polling.load(Relaxed)).filter(|_| std::mem::replace(known, polls) != polls)
            {
                let latest = begin(call, read(&board.poll_words));
                let since = self.polling.get(&thread).map_or(latest.since, |earlier| earlier.since);
                self.polling.insert(thread, Unlogged { since, ..latest });
            }
            if let Some(call) = shown(board.open.load(Acquire)) {
                let count =
                    board.made.load(Relaxed).wrapping_add(board.tallies[usize::from(call.0)].count.load(Relaxed));
                let earlier = self.querying.remove(&thread).filter(|(earlier, _)| *earlier == count);
                let wait = earlier.map_or_else(
                    || begin(call, read(&board.words)),
                    |(_, wait)| Unlogged { last_pulse: pulse, ..wait },
                );
                querying.insert(thread, (count, wait));
            }
        }
        self.querying = querying;
    }

    /// The unlogged calls that threads were in, or kept making, when the process ended.
    pub fn left_open(
        &mut self,
        receivers: &[Receiver],
        pulse: u64,
        exited: bool,
    ) -> Vec<(ThreadId, CallId, [u64; Board::WORDS])> {
        let mut open = FxHashMap::default();
        for (&thread, polls) in &self.polling {
            if self.announced.contains(&(thread, polls.since.1))
                || (!exited && pulse - polls.last_pulse <= pulses(RECENT))
            {
                open.insert(thread, (polls.call, polls.words));
            }
        }
        for board in receivers.iter().map(|receiver| receiver.board) {
            open.extend(
                shown(board.open.load(Acquire))
                    .map(|call| (ThreadId(board.thread.load(Relaxed)), (call, read(&board.words)))),
            );
        }
        open.into_iter().map(|(thread, (call, words))| (thread, call, words)).collect()
    }
}

/// What the user is told while the program still hangs.
pub fn announcement(waiting: &[Waiting], pid: u32, path: Option<PathBuf>, killing: bool) -> String {
    let mut message = format!("offtrace: process {pid} seems to hang\n");
    for wait in waiting {
        let row = wait.call.row();
        let doing = if wait.index.is_none() && row.is_some_and(|row| row.verb.is_poll()) {
            "has polled"
        } else {
            "has been in"
        };
        let index = wait.index.map_or_default(|index| format!(" (call {index})"));
        let name = row.map_or("an unknown call", |row| row.short_name());
        _ = writeln!(message, "  thread {} {doing} {name}{index} for {}", wait.thread, text::duration(wait.waited_ns));
    }
    let fate = if killing { "is being killed (--kill-on-hang)" } else { "has been left running" };
    _ = match path.as_deref().map(text::shell_word) {
        Some(path) => writeln!(message, "  The trace is on disk, and the program {fate}. Next: offtrace replay {path}"),
        None => writeln!(message, "  Storage has yet to make the trace's file, and the program {fate}."),
    };
    message
}
