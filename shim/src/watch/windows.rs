//! Host memory that kernels and graphs can touch at any moment. Each window on it has a shadow: what a replay holds there.
//!
//! A change found while no kernel can be running on a window is the host's. One found while a kernel can be is
//! recorded with the bytes that it replaced, so that a replay applies it only where its own kernel has not written.

use super::blocks::Block;
use super::copies::{Copies, is_readable, subtract};
use crate::live;
use crate::thread::Thread;
use calls::Region;
use calls::content::Digest;
use calls::notes::{LateWrite, Note, Ticket};
use calls::order::{Order, Residence, Stamp};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// While all windows together are this small, every launch looks at all of them.
const ALWAYS: u64 = 64 << 10;
/// While they are this small, the first launch after each wait does. Past it, a launch looks only where it points.
const AFTER_WAITS: u64 = 16 << 20;
/// Of a window larger than that, later launches look at this much from their pointer on.
const NEAR: u64 = 1 << 20;
/// When there is no time left for that, they look at this much.
const NEAREST: u64 = 4 << 10;
/// All shadows together take at most this much memory. A window past it is not watched.
const SHADOWS: u64 = 4 << 30;
/// Memory is compared in stretches of this size, and changes in neighbouring stretches are recorded as one.
const STRETCH: usize = 256;

/// Host memory that some work can touch.
#[derive(Clone)]
pub struct Reach {
    range: Range<u64>,
    /// The pointer by which a kernel gets there. `None` for a copy.
    pointer: Option<u64>,
    managed: bool,
}

impl Reach {
    pub fn pointed(block: Block, pointer: u64) -> Reach {
        Reach { range: block.range, pointer: Some(pointer), managed: block.space.is_managed() }
    }

    pub fn copied(region: Region, residence: Residence) -> Reach {
        Reach { range: region.span(), pointer: None, managed: residence == Residence::Managed }
    }
}

/// The unfinished work of one stream on one window.
struct User {
    latest: Stamp,
    oldest: Ticket,
    writes: bool,
}

struct Window {
    range: Range<u64>,
    /// Empty if there is no room for one.
    shadow: Vec<u8>,
    /// The parts that have yet to be recorded for the first time.
    unknown: Vec<Range<u64>>,
    managed: bool,
    /// A kernel has had a pointer to it, which it may have left where later kernels find it.
    exposed: bool,
    /// A launch that points into it has looked at it since the last wait.
    fresh: bool,
    /// The trace says that not every write to it is followed.
    flagged: bool,
    users: Vec<User>,
    /// The span of the changes that its present users may have made.
    contested: Option<Range<u64>>,
    /// Other memory that it holds pointers to.
    links: BTreeMap<u64, Reach>,
}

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
    pub in_callback: Vec<calls::ThreadId>,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty() && self.hidden.is_empty()
    }

    /// Whether a launch that points into no window has nothing to look at.
    pub fn is_quiet(&self) -> bool {
        self.hidden.is_empty() && (self.exposed_bytes == 0 || (self.exposed_bytes > ALWAYS && !self.rested))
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
            let is_left = is_left && !window.users.is_empty() && window.unknown.is_empty();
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
        let shadowed = self.overlapping(&region.span()).filter(|window| !window.shadow.is_empty());
        let holes: Vec<Range<u64>> = shadowed.map(|window| window.range.clone()).collect();
        if holes.is_empty() {
            return vec![region];
        }
        region.runs().flat_map(|run| subtract(run, holes.iter().cloned())).map(Region::of).collect()
    }

    /// Work that may read and write these has been queued.
    pub fn use_by(&mut self, reaches: &[Reach], stamp: Stamp, ticket: &mut dyn FnMut() -> Ticket) {
        reaches.iter().for_each(|reach| self.add_user(&reach.range, stamp, true, ticket));
    }

    /// A copy from this region has been queued.
    pub fn read_by(&mut self, region: Region, stamp: Stamp, ticket: Ticket) {
        self.add_user(&region.span(), stamp, false, &mut || ticket);
    }

    fn add_user(&mut self, range: &Range<u64>, stamp: Stamp, writes: bool, ticket: &mut dyn FnMut() -> Ticket) {
        let mut starts = Vec::new();
        for window in self.overlapping(range) {
            match window.users.iter_mut().find(|user| user.latest.lane == stamp.lane && user.writes == writes) {
                Some(user) => user.latest = stamp,
                None => {
                    window.users.push(User { latest: stamp, oldest: ticket(), writes });
                    starts.push(window.range.start);
                }
            }
        }
        self.used.extend(starts);
    }

    /// A download has landed, and a replay's will have too.
    pub fn delivered(&mut self, region: Region) {
        for window in self.overlapping(&region.span()).filter(|window| !window.shadow.is_empty() && is_readable(region))
        {
            for run in region.runs() {
                let (live, shadow) = window.parts(run);
                shadow.copy_from_slice(live);
            }
        }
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

    /// Drops the users that have finished. What their kernels wrote is recorded, and is compared like a download.
    pub fn finish(&mut self, thread: &mut Thread, order: &Order, copies: &Copies) {
        self.rested = true;
        let is_finished = |user: &User| order.is_finished(user.latest);
        self.used.retain(|start| {
            let Some(window) = self.by_start.get_mut(start) else { return false };
            window.fresh = false;
            if !window.managed && window.users.iter().any(|user| user.writes && is_finished(user)) {
                window.look_at_all(thread, copies, true);
            }
            if let Some(span) = window.contested.take_if(|_| window.users.iter().all(is_finished)) {
                for part in copies.host_parts(span) {
                    let digest = Digest::of(window.parts(part.clone()).1);
                    thread.notes.push(Note::Download { region: Region::of(part), digest, issued: None });
                }
            }
            window.users.retain(|user| !is_finished(user));
            !window.users.is_empty()
        });
    }

    /// Closes the windows on a range, and returns them.
    fn take(&mut self, range: &Range<u64>) -> Vec<Window> {
        let starts: Vec<u64> = self.overlapping(range).map(|window| window.range.start).collect();
        let taken: Vec<Window> = starts.iter().filter_map(|start| self.by_start.remove(start)).collect();
        for window in &taken {
            self.shadow_bytes -= window.shadow.len() as u64;
            self.exposed_bytes -= if window.exposed { window.range.end - window.range.start } else { 0 };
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

    /// The window that covers a reach. Windows that overlap it are merged into one.
    fn open(&mut self, thread: &mut Thread, reach: &Reach) -> &mut Window {
        let exposed = reach.pointer.is_some();
        let covers =
            |window: &&mut Window| window.range.start <= reach.range.start && window.range.end >= reach.range.end;
        let found = self.overlapping(&reach.range).find(covers).filter(|window| window.exposed || !exposed);
        let start = match found.map(|window| window.range.start) {
            Some(start) => start,
            None => {
                let old = self.take(&reach.range);
                let range = old
                    .iter()
                    .fold(reach.range.clone(), |all, old| all.start.min(old.range.start)..all.end.max(old.range.end));
                let len = range.end - range.start;
                let exposed = exposed || old.iter().any(|old| old.exposed);
                let (shadow, unknown, users, links) = Default::default();
                let mut window = Window {
                    range,
                    shadow,
                    unknown,
                    managed: reach.managed,
                    exposed,
                    fresh: false,
                    flagged: false,
                    contested: None,
                    users,
                    links,
                };
                if self.shadow_bytes + len <= SHADOWS {
                    window.start_shadow(old);
                } else {
                    window.flag(thread);
                }
                self.shadow_bytes += window.shadow.len() as u64;
                self.exposed_bytes += if exposed { len } else { 0 };
                let start = window.range.start;
                self.used.extend((!window.users.is_empty()).then_some(start));
                self.by_start.insert(start, window);
                start
            }
        };
        self.by_start.get_mut(&start).expect("the window was just found or made")
    }
}

impl Window {
    /// Starts from the shadows of the windows that it replaces. Of the rest, a replay knows nothing yet.
    fn start_shadow(&mut self, old: Vec<Window>) {
        self.shadow = vec![0; (self.range.end - self.range.start) as usize];
        self.unknown =
            subtract(self.range.clone(), old.iter().filter(|old| !old.shadow.is_empty()).map(|old| old.range.clone()));
        for mut old in old {
            self.shadow[(old.range.start - self.range.start) as usize..][..old.shadow.len()]
                .copy_from_slice(&old.shadow);
            self.users.append(&mut old.users);
            self.links.append(&mut old.links);
            self.unknown.append(&mut old.unknown);
        }
    }

    fn flag(&mut self, thread: &mut Thread) {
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
        self.exposed && self.range.end - self.range.start > AFTER_WAITS
    }

    /// Records the changes in as much of the window as a launch with this pointer can afford.
    fn look_for_launch(&mut self, thread: &mut Thread, copies: &Copies, pointer: u64) {
        let has_looked = if self.is_large() && self.fresh {
            self.flag(thread);
            thread.session.watch.allowance.spend(|| self.look(thread, copies, pointer..pointer + NEAR, false))
        } else {
            self.look_at_all(thread, copies, false)
        };
        if !has_looked && self.unknown.is_empty() {
            self.look(thread, copies, pointer..pointer + NEAREST, false);
        }
    }

    /// Records every change, unless the window is large and there is no time left for that.
    fn look_at_all(&mut self, thread: &mut Thread, copies: &Copies, during: bool) -> bool {
        let (is_large, allowance) = (self.is_large(), &thread.session.watch.allowance);
        let mut look = || self.look(thread, copies, self.range.clone(), during);
        if !is_large {
            look();
        } else if !allowance.spend(look) {
            self.flag(thread);
            // The shadow no longer tells what kernels have written.
            self.contested = None;
            return false;
        }
        true
    }

    /// Records the changes within `range`.
    fn look(&mut self, thread: &mut Thread, copies: &Copies, range: Range<u64>, during: bool) {
        let range = range.start.max(self.range.start)..range.end.min(self.range.end);
        if self.shadow.is_empty() || range.is_empty() || !is_readable(Region::of(range.clone())) {
            return;
        }
        let unknown = std::mem::take(&mut self.unknown);
        for part in unknown.iter().flat_map(|unknown| copies.host_parts(unknown.clone())) {
            let content = self.absorb(thread, part.clone());
            thread.notes.push(Note::Upload { region: Region::of(part), content });
        }
        let oldest = self.users.iter().map(|user| user.oldest.0).min().map(Ticket);
        let is_contested = self.users.iter().any(|user| user.writes);
        let mut changed = Vec::new();
        for part in subtract(range, unknown.into_iter()).into_iter().flat_map(|known| copies.host_parts(known)) {
            let (live, shadow) = self.parts(part.clone());
            changed.extend(
                differences(live, shadow)
                    .into_iter()
                    .map(|run| part.start + run.start as u64..part.start + run.end as u64),
            );
        }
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

    /// Brings a part of the shadow up to date, and returns what it now holds.
    fn absorb(&mut self, thread: &mut Thread, range: Range<u64>) -> calls::content::Content {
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
