//! A window on host memory that the GPU can touch, with its shadow: what a replay holds there.
//!
//! A change found while no kernel can be running on a window is the host's. One found while a kernel can be is
//! recorded with the bytes that it replaced, so that a replay applies it only where its own kernel has not written.

use super::blocks::Reach;
use super::copies::{Copies, is_readable, subtract};
use crate::live;
use crate::thread::Thread;
use calls::content::{Content, Digest};
use calls::notes::{LateWrite, Note, Ticket};
use calls::order::{Order, Stamp};
use calls::{Region, ThreadId};
use std::collections::BTreeMap;
use std::ops::Range;

/// A larger window is looked at whole only once between waits, and only while there is time for it.
const LARGE: u64 = 16 << 20;
/// Other launches look at this much from their pointer on.
const NEAR: u64 = 1 << 20;
/// When there is no time left for that, they look at this much.
const NEAREST: u64 = 4 << 10;
/// Memory is compared in stretches of this size, and changes in neighbouring stretches are recorded as one.
const STRETCH: usize = 256;

/// The unfinished work of one stream on one window.
pub struct User {
    pub first: Stamp,
    pub latest: Stamp,
    /// That of the first.
    pub oldest: Ticket,
    pub writes: bool,
    /// The threads that are queueing more of it. No wait is known to cover that.
    pub callers: Vec<ThreadId>,
}

pub struct Window {
    pub range: Range<u64>,
    /// Empty if there is no room for one.
    shadow: Vec<u8>,
    /// The parts where the shadow does not say what a replay holds. They are recorded whether or not they differ.
    unknown: Vec<Range<u64>>,
    /// Kernels may have written to any of it unseen, so a host that put the old bytes back would go unnoticed.
    stale: bool,
    pub managed: bool,
    /// A kernel has had a pointer to it, which it may have left where later kernels find it.
    pub exposed: bool,
    /// A launch that points into it has looked at it since the last wait.
    pub fresh: bool,
    /// The trace says that not every write to it is followed.
    flagged: bool,
    pub users: Vec<User>,
    /// The span of the changes that its present users may have made.
    contested: Option<Range<u64>>,
    /// Other memory that it holds pointers to.
    pub links: BTreeMap<u64, Reach>,
}

impl Window {
    /// A window without a shadow.
    pub fn new(range: Range<u64>, managed: bool, exposed: bool) -> Window {
        let (shadow, unknown, stale, fresh, flagged, users, contested, links) = Default::default();
        Window { range, shadow, unknown, stale, managed, exposed, fresh, flagged, users, contested, links }
    }

    /// Starts from the shadows of the windows that it replaces. Of the rest, a replay knows nothing yet.
    pub fn start_shadow(&mut self, old: Vec<Window>) {
        self.shadow = vec![0; self.len() as usize];
        self.unknown =
            subtract(self.range.clone(), old.iter().filter(|old| !old.shadow.is_empty()).map(|old| old.range.clone()));
        for mut old in old {
            self.shadow[(old.range.start - self.range.start) as usize..][..old.shadow.len()]
                .copy_from_slice(&old.shadow);
            self.users.append(&mut old.users);
            self.links.append(&mut old.links);
            self.unknown.append(&mut old.unknown);
            self.stale |= old.stale;
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether no part of it waits to be recorded.
    pub fn is_recorded(&self) -> bool {
        self.unknown.is_empty()
    }

    /// Whether a look would record nothing.
    pub fn is_unchanged(&mut self) -> bool {
        self.is_recorded() && !self.stale && self.can_compare(&self.range) && {
            let (live, shadow) = self.parts(self.range.clone());
            live == shadow
        }
    }

    pub fn shadow_len(&self) -> u64 {
        self.shadow.len() as u64
    }

    /// Takes over what a download has brought, as a replay's will have.
    pub fn delivered(&mut self, region: Region) {
        for run in region.runs() {
            let (live, shadow) = self.parts(run);
            shadow.copy_from_slice(live);
        }
    }

    /// Drops the users that have finished, and finds out what their kernels wrote.
    pub fn finish(&mut self, thread: &mut Thread, copies: &Copies, order: &Order) {
        let is_finished = |user: &User| user.callers.is_empty() && order.is_finished(user.latest);
        let writers = || self.users.iter().filter(|user| user.writes);
        // The host may use what the first kernel wrote while later ones still run.
        match (writers().any(|user| order.is_finished(user.first)), writers().all(is_finished)) {
            (false, _) => {}
            _ if !self.managed => self.look_at_all(thread, copies, true),
            // Reading managed memory would pull it from under the other kernels.
            (true, false) => self.stale = true,
            _ if self.stale || !self.can_compare(&self.range) => {}
            // The host may yet change these parts again, so they are recorded when work can next see them.
            _ => {
                self.afford(thread, |window, _| {
                    let changes = window.changes(copies, window.range.clone());
                    window.unknown.extend(changes);
                });
            }
        }
        self.fresh = false;
        self.users.retain(|user| !is_finished(user));
        // What kernels wrote is compared like a download, if a replay has had all that they read.
        let written = self.contested.take_if(|_| self.users.is_empty()).filter(|_| !self.flagged);
        for part in written.into_iter().flat_map(|span| copies.host_parts(span)) {
            let digest = Digest::of(self.parts(part.clone()).1);
            thread.notes.push(Note::Download { region: Region::of(part), digest, issued: None });
        }
    }

    /// Says in the trace that not every write to it is followed.
    pub fn flag(&mut self, thread: &mut Thread) {
        if !std::mem::replace(&mut self.flagged, true) {
            thread.notes.push(Note::Unwatched(Region::of(self.range.clone())));
        }
    }

    /// The part of a range that lies in the window: as it is now, and its shadow.
    fn parts(&mut self, range: Range<u64>) -> (&[u8], &mut [u8]) {
        let clamp = |address: u64| address.clamp(self.range.start, self.range.end);
        let range = clamp(range.start)..clamp(range.end);
        let shadow =
            &mut self.shadow[(range.start - self.range.start) as usize..(range.end - self.range.start) as usize];
        // SAFETY: a window is closed before its block is freed, and callers check memory that is the program's own.
        (unsafe { live::bytes(range) }, shadow)
    }

    fn is_large(&self) -> bool {
        self.exposed && self.len() > LARGE
    }

    /// Does work whose time grows with the window, unless that is large and there is no time left for it.
    fn afford(&mut self, thread: &mut Thread, work: impl FnOnce(&mut Window, &mut Thread)) -> bool {
        if !self.is_large() {
            work(self, thread);
        } else if !thread.session.watch.allowance.spend(|| work(self, thread)) {
            self.flag(thread);
            (self.stale, self.unknown) = (true, Vec::new());
            return false;
        }
        true
    }

    /// Records the changes in as much of the window as a launch with this pointer can afford.
    pub fn look_for_launch(&mut self, thread: &mut Thread, copies: &Copies, pointer: u64) {
        let mut range = self.range.clone();
        if self.is_large() && self.fresh {
            self.flag(thread);
            range = pointer..pointer + NEAR;
        }
        if !self.afford(thread, |window, thread| window.look(thread, copies, range, false)) {
            self.look(thread, copies, pointer..pointer + NEAREST, false);
        }
    }

    /// Records every change, if it can afford to.
    pub fn look_at_all(&mut self, thread: &mut Thread, copies: &Copies, during: bool) {
        self.afford(thread, |window, thread| window.look(thread, copies, window.range.clone(), during));
    }

    /// Records the changes within `range`.
    pub fn look(&mut self, thread: &mut Thread, copies: &Copies, range: Range<u64>, during: bool) {
        let range = range.start.max(self.range.start)..range.end.min(self.range.end);
        if range.is_empty() || !self.can_compare(&range) {
            return;
        }
        let is_contested = self.users.iter().any(|user| user.writes);
        if self.stale && is_contested {
            self.flag(thread);
        } else if self.stale {
            self.unknown.push(range.clone());
            self.stale = range != self.range;
        }
        let known = self.record_unknown(thread, copies, range);
        let changed: Vec<Range<u64>> = known.into_iter().flat_map(|part| self.changes(copies, part)).collect();
        let oldest = self.users.iter().map(|user| user.oldest.0).min().map(Ticket);
        for run in &changed {
            let before = is_contested.then(|| thread.content_of(self.parts(run.clone()).1));
            let (region, content) = (Region::of(run.clone()), self.absorb(thread, run.clone()));
            thread.notes.push(match oldest {
                Some(pending) => Note::LateWrite(LateWrite { region, content, pending, before, during }),
                None => Note::Upload { region, content },
            });
        }
        if let Some((first, last)) = changed.first().zip(changed.last()).filter(|_| is_contested && !self.managed) {
            let earlier = self.contested.take().unwrap_or(first.clone());
            self.contested = Some(earlier.start.min(first.start)..earlier.end.max(last.end));
        }
    }

    /// Records the unknown parts of a range, and returns the others.
    fn record_unknown(&mut self, thread: &mut Thread, copies: &Copies, range: Range<u64>) -> Vec<Range<u64>> {
        let known = subtract(range.clone(), self.unknown.iter().cloned());
        let outside = |part: &Range<u64>| [part.start..part.end.min(range.start), part.start.max(range.end)..part.end];
        self.unknown = self.unknown.iter().flat_map(outside).filter(|part| !part.is_empty()).collect();
        for part in subtract(range, known.iter().cloned()).into_iter().flat_map(|part| copies.host_parts(part)) {
            let content = self.absorb(thread, part.clone());
            thread.notes.push(Note::Upload { region: Region::of(part), content });
        }
        known
    }

    fn can_compare(&self, range: &Range<u64>) -> bool {
        !self.shadow.is_empty() && is_readable(Region::of(range.clone()))
    }

    /// Where the host's parts of a range differ from the shadow.
    fn changes(&mut self, copies: &Copies, range: Range<u64>) -> Vec<Range<u64>> {
        let mut changes = Vec::new();
        for part in copies.host_parts(range) {
            let (live, shadow) = self.parts(part.clone());
            let place = |run: Range<usize>| part.start + run.start as u64..part.start + run.end as u64;
            changes.extend(differences(live, shadow).into_iter().map(place));
        }
        changes
    }

    /// Brings a part of the shadow up to date, and returns what it now holds.
    fn absorb(&mut self, thread: &mut Thread, range: Range<u64>) -> Content {
        let (live, shadow) = self.parts(range.clone());
        shadow.copy_from_slice(live);
        let content = thread.content_of(shadow);
        let words = self.parts(range.start & !7..range.end.next_multiple_of(8)).1;
        let found = thread.session.watch.blocks.pointed_into_by(words);
        self.links.extend(found.into_iter().map(|reach| (reach.range.start, reach)));
        content
    }
}

/// Where two equally long slices differ, in whole 4-byte words.
fn differences(live: &[u8], shadow: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let pages = live.chunks(4096).zip(shadow.chunks(4096)).enumerate().filter(|(_, (live, shadow))| live != shadow);
    for (page, (live, shadow)) in pages {
        for (stretch, (live, shadow)) in
            live.chunks(STRETCH).zip(shadow.chunks(STRETCH)).enumerate().filter(|(_, (a, b))| a != b)
        {
            let words = || live.chunks(4).zip(shadow.chunks(4));
            let start = page * 4096 + stretch * STRETCH;
            // The memory can change again between the two looks.
            let Some((first, last)) = words().position(|(a, b)| a != b).zip(words().rposition(|(a, b)| a != b)) else {
                continue;
            };
            let run = start + first * 4..start + live.len().min(last.max(first) * 4 + 4);
            match runs.last_mut() {
                Some(previous) if run.start - previous.end < STRETCH => previous.end = run.end,
                _ => runs.push(run),
            }
        }
    }
    runs
}
