//! All the host memory that kernels and graphs can touch at any moment, and when to look at which of it.

use super::blocks::Reach;
use super::copies::{Copies, is_readable, subtract};
use super::window::{User, Window};
use crate::thread::Thread;
use calls::notes::Ticket;
use calls::order::{Order, Stamp};
use calls::{Region, ThreadId};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// While all windows together are this small, every launch looks at all of them.
const ALWAYS: u64 = 64 << 10;
/// While they are this small, the first launch after each wait does. Past it, a launch looks only where it points.
const AFTER_WAITS: u64 = 16 << 20;
/// All shadows together take at most this much memory. A window past it is not watched.
const SHADOWS: u64 = 4 << 30;

#[derive(Default)]
pub struct Windows {
    by_start: BTreeMap<u64, Window>,
    /// The windows that have users.
    used: BTreeSet<u64>,
    exposed_bytes: u64,
    shadow_bytes: u64,
    /// Memory whose address has been uploaded, and which the next kernel can therefore reach.
    hidden: BTreeMap<u64, Reach>,
    /// No kernel has been launched since the last wait.
    rested: bool,
    /// The threads that are in a host function. What changes meanwhile is left for them to find.
    pub in_callback: Vec<ThreadId>,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty() && self.hidden.is_empty()
    }

    /// Whether the next launch has only the usual to look at: it is not the first to reach a block, or since a wait.
    pub fn are_settled(&self) -> bool {
        self.hidden.is_empty() && (self.exposed_bytes == 0 || !self.rested)
    }

    pub fn are_always_looked_at(&self) -> bool {
        (1..=ALWAYS).contains(&self.exposed_bytes)
    }

    /// Whether this work uses all the windows that every launch looks at, and a look would find nothing in them.
    pub fn are_unchanged_since(&mut self, work: Stamp) -> bool {
        let mut looked_at = self.by_start.values_mut().filter(|window| window.exposed && !window.managed);
        looked_at
            .all(|window| window.users.iter().any(|user| user.writes && user.latest == work) && window.is_unchanged())
    }

    /// Whether a pointer leads only to a window that launches without it look at too.
    pub fn is_plainly_exposed(&self, reach: &Reach) -> bool {
        let window = self.by_start.get(&reach.range.start);
        window.is_some_and(|window| {
            window.range == reach.range && window.exposed && !window.managed && window.links.is_empty()
        })
    }

    fn is_left_to_callback(&self, thread: &Thread) -> bool {
        !self.in_callback.is_empty() && !self.in_callback.contains(&thread.id)
    }

    pub fn hide(&mut self, reaches: Vec<Reach>) {
        self.hidden.extend(reaches.into_iter().map(|reach| (reach.range.start, reach)));
    }

    /// Records what the host has written where this work could see it, and adds all such memory to `reaches`.
    pub fn before_work(&mut self, thread: &mut Thread, copies: &Copies, reaches: &mut Vec<Reach>, runs_kernels: bool) {
        let (mut queue, is_left) = (std::mem::take(reaches), self.is_left_to_callback(thread));
        if runs_kernels {
            queue.extend(std::mem::take(&mut self.hidden).into_values());
        }
        let (blocks, mut seen) = (&thread.session.watch.blocks, BTreeSet::new());
        while let Some(reach) = queue.pop() {
            // A graph or a stored pointer can outlive the memory that it names.
            if reach.pointer.is_some_and(|pointer| blocks.residence(calls::Address(pointer)).is_none()) {
                continue;
            }
            if !seen.insert((reach.range.start, reach.range.end)) || !is_readable(Region::of(reach.range.clone())) {
                continue;
            }
            let window = self.open(thread, &reach);
            let is_left = is_left && !window.users.is_empty() && window.is_recorded();
            match reach.pointer {
                // Reading managed memory pulls it from the GPU, so once between waits has to do.
                _ if is_left || (window.managed && window.fresh) => {}
                Some(pointer) => window.look_for_launch(thread, copies, pointer),
                None => window.look(thread, copies, reach.range.clone(), false),
            }
            window.fresh |= reach.range == window.range;
            queue.extend(window.links.values().filter(|_| runs_kernels).cloned());
            reaches.push(reach);
        }
        if runs_kernels {
            self.reach_exposed(thread, copies, reaches);
        }
    }

    /// A kernel can also reach what earlier ones were given.
    fn reach_exposed(&mut self, thread: &mut Thread, copies: &Copies, reaches: &mut Vec<Reach>) {
        let (is_first, bytes) = (std::mem::take(&mut self.rested), self.exposed_bytes);
        if bytes > ALWAYS && !is_first {
            return;
        }
        let is_left = self.is_left_to_callback(thread);
        let named: BTreeSet<u64> =
            reaches.iter().filter(|reach| reach.pointer.is_some()).map(|reach| reach.range.start).collect();
        for window in self.by_start.values_mut().filter(|window| window.exposed && !named.contains(&window.range.start))
        {
            if bytes > AFTER_WAITS {
                window.flag(thread);
            } else if is_first || !window.managed {
                if !is_left || window.users.is_empty() {
                    window.look_at_all(thread, copies, false);
                }
                reaches.push(Reach {
                    range: window.range.clone(),
                    pointer: Some(window.range.start),
                    managed: window.managed,
                });
            }
        }
    }

    /// Records what the host has written to the shadowed parts of a copy's source.
    pub fn before_upload(&mut self, thread: &mut Thread, copies: &Copies, region: Region) {
        let span = region.span();
        self.overlapping(&span).for_each(|window| window.look(thread, copies, span.clone(), false));
    }

    /// The parts of a region that have no shadow.
    pub fn outside(&mut self, region: Region) -> Vec<Region> {
        let shadowed = self.overlapping(&region.span()).filter(|window| window.shadow_len() > 0);
        let holes: Vec<Range<u64>> = shadowed.map(|window| window.range.clone()).collect();
        if holes.is_empty() {
            return vec![region];
        }
        region.runs().flat_map(|run| subtract(run, holes.iter().cloned())).map(Region::of).collect()
    }

    /// Work that may read and write these has been queued, or `caller` is about to queue it.
    pub fn use_by(
        &mut self,
        reaches: &[Reach],
        stamp: Stamp,
        caller: Option<ThreadId>,
        ticket: &mut dyn FnMut() -> Ticket,
    ) {
        reaches.iter().for_each(|reach| self.add_user(&reach.range, stamp, true, caller, ticket));
    }

    /// The call of that `caller` has returned.
    pub fn returned(&mut self, caller: ThreadId, reaches: &[Reach]) {
        for reach in reaches {
            let users = self.overlapping(&reach.range).flat_map(|window| &mut window.users);
            users.for_each(|user| user.callers.retain(|&other| other != caller));
        }
    }

    /// `caller` is queueing more work like this, on the windows that every launch looks at.
    pub fn reopen(&mut self, work: Stamp, caller: ThreadId) {
        self.writers(work).for_each(|user| user.callers.push(caller));
    }

    /// It has queued that work, with this stamp.
    pub fn settle(&mut self, caller: ThreadId, work: Stamp) {
        for user in self.writers(work).filter(|user| user.callers.contains(&caller)) {
            user.callers.retain(|&other| other != caller);
            user.latest = work;
        }
    }

    /// The users that write in this work's stream.
    fn writers(&mut self, work: Stamp) -> impl Iterator<Item = &mut User> {
        let users = self
            .by_start
            .values_mut()
            .filter(|window| window.exposed && !window.managed)
            .flat_map(|window| &mut window.users);
        users.filter(move |user| user.writes && user.latest.lane == work.lane)
    }

    /// A copy from this region has been queued.
    pub fn read_by(&mut self, region: Region, stamp: Stamp, ticket: Ticket) {
        self.add_user(&region.span(), stamp, false, None, &mut || ticket);
    }

    fn add_user(
        &mut self,
        range: &Range<u64>,
        stamp: Stamp,
        writes: bool,
        caller: Option<ThreadId>,
        ticket: &mut dyn FnMut() -> Ticket,
    ) {
        let mut starts = Vec::new();
        for window in self.overlapping(range) {
            match window.users.iter_mut().find(|user| user.latest.lane == stamp.lane && user.writes == writes) {
                Some(user) => {
                    user.latest.position = user.latest.position.max(stamp.position);
                    user.callers.extend(caller);
                }
                None => {
                    window.users.push(User {
                        first: stamp,
                        latest: stamp,
                        oldest: ticket(),
                        writes,
                        callers: Vec::from_iter(caller),
                    });
                    starts.push(window.range.start);
                }
            }
        }
        self.used.extend(starts);
    }

    /// A download has landed.
    pub fn delivered(&mut self, region: Region) {
        let shadowed = self.overlapping(&region.span()).filter(|window| window.shadow_len() > 0 && is_readable(region));
        shadowed.for_each(|window| window.delivered(region));
    }

    /// Records what has changed in the windows that unfinished work can see.
    pub fn look_again(&mut self, thread: &mut Thread, copies: &Copies, during: bool) {
        let is_left = self.is_left_to_callback(thread);
        // A host function can also run just before the launch that reads its writes has become a user.
        let is_idle = |window: &&mut Window| window.users.is_empty() && !window.managed;
        if during && self.shadow_bytes <= AFTER_WAITS {
            for window in self.by_start.values_mut().filter(is_idle) {
                window.look_at_all(thread, copies, during);
            }
        }
        for start in self.used.iter().filter(|_| !is_left) {
            // A host function may write to managed memory, but a wait must not pull it from under a kernel.
            if let Some(window) = self.by_start.get_mut(start).filter(|window| !window.managed || during) {
                window.look_at_all(thread, copies, during);
            }
        }
    }

    /// Drops the users that have finished, and records what their kernels wrote.
    pub fn finish(&mut self, thread: &mut Thread, order: &Order, copies: &Copies) {
        self.rested = true;
        self.used.retain(|start| {
            let Some(window) = self.by_start.get_mut(start) else { return false };
            window.finish(thread, copies, order);
            !window.users.is_empty()
        });
    }

    /// Closes the windows on a range, and returns them.
    fn take(&mut self, range: &Range<u64>) -> Vec<Window> {
        let starts: Vec<u64> = self.overlapping(range).map(|window| window.range.start).collect();
        let taken: Vec<Window> = starts.iter().filter_map(|start| self.by_start.remove(start)).collect();
        for window in &taken {
            self.shadow_bytes -= window.shadow_len();
            self.exposed_bytes -= if window.exposed { window.len() } else { 0 };
        }
        taken
    }

    pub fn remove(&mut self, range: &Range<u64>) {
        self.take(range);
        self.hidden.remove(&range.start);
    }

    fn overlapping(&mut self, range: &Range<u64>) -> impl Iterator<Item = &mut Window> + use<'_> {
        let start = range.start;
        self.by_start
            .range_mut(..range.end)
            .rev()
            .map(|(_, window)| window)
            .take_while(move |window| window.range.end > start)
    }

    /// The window that covers a reach.
    fn open(&mut self, thread: &mut Thread, reach: &Reach) -> &mut Window {
        let exposed = reach.pointer.is_some();
        let covers =
            |window: &&mut Window| window.range.start <= reach.range.start && window.range.end >= reach.range.end;
        let found = self.overlapping(&reach.range).find(covers).filter(|window| window.exposed || !exposed);
        let start = found.map(|window| window.range.start).unwrap_or_else(|| self.replace(thread, reach));
        self.by_start.get_mut(&start).expect("the window was just found or made")
    }

    /// Makes one window of a reach and the windows that overlap it, and returns its start.
    fn replace(&mut self, thread: &mut Thread, reach: &Reach) -> u64 {
        let old = self.take(&reach.range);
        let range =
            old.iter().fold(reach.range.clone(), |all, old| all.start.min(old.range.start)..all.end.max(old.range.end));
        let (start, exposed) = (range.start, reach.pointer.is_some() || old.iter().any(|old| old.exposed));
        let mut window = Window::new(range, reach.managed, exposed);
        if self.shadow_bytes + window.len() <= SHADOWS {
            window.start_shadow(old);
        } else {
            window.flag(thread);
        }
        self.shadow_bytes += window.shadow_len();
        self.exposed_bytes += if exposed { window.len() } else { 0 };
        self.used.extend((!window.users.is_empty()).then_some(start));
        self.by_start.insert(start, window);
        start
    }
}
