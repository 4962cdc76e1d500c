//! Host memory that the GPU reads and writes: what it held, when the host changed it, and what came back.
//!
//! A copy's region is hashed when the copy is queued, and again at each wait until the copy has finished ([`copies`]).
//! Memory that kernels can reach is compared with a shadow copy ([`windows`]). While neither is in play, which is
//! most of the time in most programs, a launch costs one look at its parameters and takes no lock ([`pass`]).

mod allowance;
mod blocks;
mod copies;
mod lone;
mod pass;
mod window;
mod windows;
mod work;

pub use pass::Pass;

use crate::thread::Thread;
use allowance::Allowance;
use blocks::{Block, Blocks, Reach};
use calls::graphs::Graphs;
use calls::notes::Ticket;
use calls::op::{Declared, GraphOp, Op, Space, Stream, Verb};
use calls::order::{Clock, Order};
use calls::{Address, Region, Status, ThreadId, View};
use copies::Copies;
use driver::Driver;
use lone::Lone;
use parking_lot::{Mutex, MutexGuard};
use pass::Passer;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use windows::Windows;
use work::Queued;

/// Polls spend at most one part in this many of their time looking for writes.
const POLL_SHARE: u32 = 10;

/// After a turn of this many ticks, which is some tens of microseconds, the lock goes to a thread that waits for it.
/// One that looks at memory in a loop would otherwise take it back each time, before the other has woken.
const LONG_TURN: u64 = 50_000;

#[derive(Default)]
pub struct Watch {
    /// The state's version while work on host memory may be unfinished, so that streams have to be modelled. Else 0.
    engaged: AtomicU64,
    capturing: AtomicBool,
    tickets: AtomicU64,
    pub blocks: Blocks,
    allowance: Allowance,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    version: u64,
    order: Order,
    graphs: Graphs<Vec<Reach>>,
    copies: Copies,
    /// While there is one, nothing else is in play.
    lone: Option<Lone>,
    windows: Windows,
    passers: Vec<Passer>,
    /// How many calls are under way that may unmap memory without naming it. Nothing is read on spec meanwhile.
    unmapping: usize,
    next_poll_look: Option<Instant>,
}

/// What [`Watch::before`] hands to [`Watch::after`].
pub enum Interest {
    None,
    /// The call has to go through the model, where it follows this work.
    Plain(Clock),
    Wait(Clock),
    Work(Box<Queued>),
    Free(Block),
    Unmapping,
    LoneDownload([u64; 4]),
    LoneWait(Ticket),
}

impl Watch {
    pub fn is_engaged(&self) -> bool {
        self.engaged.load(Relaxed) != 0
    }

    pub fn is_capturing(&self) -> bool {
        self.capturing.load(Relaxed)
    }

    /// Whether there is nothing to do for a call that is about to be made. `verb` is that of its row.
    /// Such a call can take a short path, so it must give nothing [back](crate::reuse).
    #[inline(always)]
    pub fn ignores(&self, pass: &Option<Pass>, verb: Verb, view: View) -> bool {
        match verb {
            Verb::None => true,
            Verb::Record | Verb::HoldStream => !self.is_engaged(),
            Verb::Launch | Verb::Fill | Verb::Copy(Declared::Device, Declared::Device) => {
                self.lets_pass(pass, || view.stream()) && !self.blocks.may_hold_any(view.input)
            }
            _ => false,
        }
    }

    /// Looks at a call that is about to be made.
    #[unsafe(link_section = hot!())]
    pub fn before(&self, thread: &mut Thread, driver: &Driver, view: View) -> Interest {
        if self.ignores(&thread.pass, view.row.verb, view) {
            return Interest::None;
        }
        self.before_lone(thread, view).unwrap_or_else(|| self.before_other(thread, driver, view))
    }

    #[inline(never)]
    fn before_other(&self, thread: &mut Thread, driver: &Driver, view: View) -> Interest {
        let op = view.op();
        match op {
            _ if op.work().is_some() => self.before_work(thread, driver, view, &op),
            Op::Wait(_) | Op::Record { .. } | Op::Hold { .. } if !self.is_engaged() => Interest::None,
            Op::Wait(scope) => self.start_with_state(thread, |state, thread| {
                let awaited = state.order.awaited(thread.id, view.stream(), scope);
                if !view.row.verb.is_poll() {
                    state.look_for_late_writes(thread, false);
                } else if state.next_poll_look.is_none_or(|next| Instant::now() >= next) {
                    let start = Instant::now();
                    state.look_for_late_writes(thread, false);
                    state.next_poll_look = Some(start + (start.elapsed() * POLL_SHARE).max(Duration::from_micros(20)));
                }
                Interest::Wait(awaited)
            }),
            Op::Free(address) => match self.blocks.remove(address) {
                Some(block) => self.with_state(|state| {
                    state.look_for_late_writes(thread, false);
                    state.forget(&block);
                    Interest::Free(block)
                }),
                None => self.before_stall(thread, view, &op),
            },
            Op::DestroyContext(_) | Op::ReleasePrimary { .. } | Op::Unload(_) => self.with_state(|state| {
                state.look_for_late_writes(thread, false);
                state.unmapping += 1;
                Interest::Unmapping
            }),
            Op::Load { .. } => self.before_stall(thread, view, &op),
            // A default stream is refused. Another thread can get any other handle back before this call returns.
            Op::DestroyStream if !matches!(view.stream(), Stream::Created(_)) => Interest::None,
            Op::DestroyStream | Op::DestroyEvent(_) => self.with_state(|state| {
                state.order.apply(thread.id, view, &op);
                Interest::None
            }),
            _ => self.before_plain(thread, view, &op),
        }
    }

    /// Frees and loads may wait for the whole device, and so for a kernel that waits for the host.
    fn before_stall(&self, thread: &mut Thread, view: View, op: &Op) -> Interest {
        if self.is_engaged() {
            self.with_state(|state| state.look_for_late_writes(thread, false));
        }
        self.before_plain(thread, view, op)
    }

    fn before_plain(&self, thread: &mut Thread, view: View, op: &Op) -> Interest {
        Interest::Plain(match *op {
            _ if !self.is_engaged() => Clock::default(),
            Op::Record { context: Some(context), .. } => {
                self.start_with_state(thread, |state, _| state.order.unfinished(Some(context)))
            }
            _ if view.row.takes_stream() => {
                self.start_with_state(thread, |state, thread| state.order.ahead(thread.id, view.stream()))
            }
            _ => Clock::default(),
        })
    }

    /// Looks at a call that has returned.
    #[unsafe(link_section = hot!())]
    pub fn after(&self, thread: &mut Thread, driver: &Driver, view: View, status: Status, interest: Interest) {
        match interest {
            Interest::None => {}
            Interest::LoneDownload(words) if status.is_ok() => self.after_lone_download(thread, view, words),
            Interest::LoneWait(ticket) if status.is_ok() => self.after_lone_wait(thread, ticket),
            _ => self.after_other(thread, driver, view, status, interest),
        }
    }

    #[inline(never)]
    fn after_other(&self, thread: &mut Thread, driver: &Driver, view: View, status: Status, interest: Interest) {
        let op = view.op();
        match interest {
            Interest::None | Interest::LoneWait(_) => {}
            Interest::LoneDownload(_) => self.with_state(|state| state.returned(thread.id, &[])),
            Interest::Work(queued) if !status.is_ok() => {
                self.with_state(|state| state.returned(thread.id, &queued.touched.reaches));
            }
            Interest::Unmapping => {
                let gone = self.blocks.remove_unknown(driver);
                self.with_state(|state| {
                    gone.iter().for_each(|block| state.forget(block));
                    state.unmapping -= 1;
                    if status.is_ok() {
                        state.order.apply(thread.id, view, &op);
                    }
                });
            }
            Interest::Free(block) if !status.is_ok() => self.blocks.insert(block),
            _ if !status.is_ok() && matches!(op, Op::Graph(GraphOp::EndCapture { .. })) => {
                self.with_state(|state| _ = state.order.end_capture(thread.id, view.stream()));
            }
            _ if !status.is_ok() => {}
            Interest::Wait(awaited) => self.with_state(|state| state.finish(thread, &awaited)),
            Interest::Work(queued) => self.after_work(thread, view, &op, *queued),
            Interest::Plain(ahead) => self.after_plain(thread, driver, view, &op, &ahead),
            Interest::Free(_) => self.after_plain(thread, driver, view, &op, &Clock::default()),
        }
    }

    fn after_plain(&self, thread: &Thread, driver: &Driver, view: View, op: &Op, ahead: &Clock) {
        if let Op::Alloc { space, region } = *op {
            self.add_block(Block { range: region.span(), space: driver.true_space(space, region.start) });
        }
        if !matches!(op, Op::None | Op::Load { .. } | Op::GetFunction { .. } | Op::Release { .. }) {
            self.with_state(|state| {
                let placement = state.order.apply_behind(thread.id, view, op, Some(ahead));
                state.graphs.apply(op, placement, || None);
            });
        }
    }

    fn add_block(&self, block: Block) {
        if block.space.is_shared() && !block.range.is_empty() {
            self.blocks.insert(block.clone());
        }
        // Kernels reach a module's variable by its name.
        if block.space == Space::ManagedGlobal && !block.range.is_empty() {
            self.with_state(|state| state.windows.hide(vec![Reach::pointed(block.clone(), block.range.start)]));
        }
    }

    /// A ticket for a host function that is about to be queued, and the work that it follows if it is in a stream.
    pub fn expect_callback(&self, thread: ThreadId, view: View) -> (Ticket, Option<Clock>) {
        let ahead = self.with_state(|state| {
            let is_queued = view.row.verb == Verb::Callback && state.order.capture(thread, view.stream()).is_none();
            is_queued.then(|| state.order.ahead(thread, view.stream()))
        });
        (self.ticket(), ahead)
    }

    pub fn callback_starts(&self, thread: &mut Thread, after: Option<&Clock>) {
        self.with_state(|state| {
            after.into_iter().for_each(|after| state.finish(thread, after));
            state.windows.in_callback.push(thread.id);
            state.look_for_late_writes(thread, false);
        });
    }

    pub fn callback_ends(&self, thread: &mut Thread) {
        self.with_state(|state| {
            state.look_for_late_writes(thread, true);
            state.windows.in_callback.retain(|&other| other != thread.id);
        });
    }

    fn ticket(&self) -> Ticket {
        Ticket(self.tickets.fetch_add(1, Relaxed))
    }

    /// For a call that learns here which work it follows. It starts only now, so that a replay too makes it after the
    /// calls that queued that work have returned.
    fn start_with_state<T>(&self, thread: &mut Thread, work: impl FnOnce(&mut State, &mut Thread) -> T) -> T {
        self.with_state(|state| {
            thread.looked_at = arch::ticks();
            work(state, thread)
        })
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let (mut state, start) = (self.state.lock(), arch::ticks());
        state.version += 1;
        if state.lone.is_some() {
            state.admit_lone();
        }
        if !state.passers.is_empty() {
            state.follow_passers();
        }
        let result = work(&mut state);
        let (capturing, engaged) = (state.order.is_capturing(), state.is_engaged());
        // Other threads read this line at every launch, so it is written only when it changes.
        if engaged || self.is_engaged() {
            self.capturing.store(capturing, Relaxed);
            self.engaged.store(if engaged { state.version } else { 0 }, Relaxed);
        }
        if arch::ticks().wrapping_sub(start) > LONG_TURN {
            MutexGuard::unlock_fair(state);
        }
        result
    }
}

impl State {
    fn is_engaged(&self) -> bool {
        self.lone.is_some() || self.order.is_capturing() || !self.copies.is_empty() || !self.windows.is_empty()
    }

    /// Records what the host has changed in memory that unfinished work can still read.
    fn look_for_late_writes(&mut self, thread: &mut Thread, during: bool) {
        self.time_look(thread);
        if self.unmapping == 0 {
            self.copies.look_again(thread, during);
            self.windows.look_again(thread, &self.copies, during);
        }
    }

    /// The program has learnt that this work has finished.
    fn finish(&mut self, thread: &mut Thread, work: &Clock) {
        self.time_look(thread);
        self.order.finish(work);
        if self.unmapping == 0 {
            self.copies.finish(thread, &self.order).into_iter().for_each(|region| self.windows.delivered(region));
            self.windows.finish(thread, &self.order, &self.copies);
        }
    }

    /// A look finds other threads' writes too, and each is recorded once. So a replay needs the looks in their order,
    /// and a call that looks takes its start or its end from here, under the lock.
    fn time_look(&self, thread: &mut Thread) {
        if !self.windows.is_empty() {
            thread.looked_at = arch::ticks();
        }
    }

    /// The thread's call to queue work has returned.
    fn returned(&mut self, thread: ThreadId, reaches: &[Reach]) {
        self.copies.returned(thread);
        self.windows.returned(thread, reaches);
    }

    fn forget(&mut self, block: &Block) {
        let region = Region::linear(Address(block.range.start), block.range.end - block.range.start);
        self.copies.overwritten(region);
        self.windows.remove(&block.range);
    }
}
