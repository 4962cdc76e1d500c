//! A window on host memory that the GPU can touch, with its shadow: what a replay holds there.
//!
//! A change found while no kernel can be running on a window is the host's. One found while a kernel can be is
//! recorded with the bytes that it replaced, so that a replay applies it only where its own kernel has not written.

use super::blocks::Reach;
use super::copies::{Copies, is_readable, subtract};
use crate::live;
use crate::thread::Thread;
use calls::Region;
use calls::content::{Content, Digest};
use calls::notes::{LateWrite, Note, Ticket};
use calls::order::Stamp;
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
    pub latest: Stamp,
    pub oldest: Ticket,
    pub writes: bool,
}

pub struct Window {
    pub range: Range<u64>,
    /// Empty if there is no room for one.
    shadow: Vec<u8>,
    /// The parts that have yet to be recorded for the first time.
    unknown: Vec<Range<u64>>,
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
        let (shadow, unknown, fresh, flagged, users, contested, links) = Default::default();
        Window { range, shadow, unknown, managed, exposed, fresh, flagged, users, contested, links }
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
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether all of it has been recorded once.
    pub fn is_recorded(&self) -> bool {
        self.unknown.is_empty()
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

    /// Has what kernels wrote compared like a download, now that all of them have finished.
    pub fn settle(&mut self, thread: &mut Thread, copies: &Copies) {
        for part in self.contested.take().into_iter().flat_map(|span| copies.host_parts(span)) {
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

    /// Records the changes in as much of the window as a launch with this pointer can afford.
    pub fn look_for_launch(&mut self, thread: &mut Thread, copies: &Copies, pointer: u64) {
        let has_looked = if self.is_large() && self.fresh {
            self.flag(thread);
            thread.session.watch.allowance.spend(|| self.look(thread, copies, pointer..pointer + NEAR, false))
        } else {
            self.look_at_all(thread, copies, false)
        };
        if !has_looked && self.is_recorded() {
            self.look(thread, copies, pointer..pointer + NEAREST, false);
        }
    }

    /// Records every change, unless the window is large and there is no time left for that.
    pub fn look_at_all(&mut self, thread: &mut Thread, copies: &Copies, during: bool) -> bool {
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
    pub fn look(&mut self, thread: &mut Thread, copies: &Copies, range: Range<u64>, during: bool) {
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
