//! The rows of the timeline.

use super::{Index, Slot};
use calls::ThreadId;
use std::collections::BTreeMap;
use std::ops::Range;

/// What a lane shows. Lanes are drawn in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    /// A thread's OpenMP constructs, and below them its driver calls.
    Host {
        thread: ThreadId,
        driver: bool,
    },
    Stream(calls::order::Lane),
}

/// Calls or their work, in the order of time. A *position* counts within one lane.
#[derive(Default)]
pub struct Lane {
    pub slots: Vec<Slot>,
    /// The positions of the calls that failed or have not returned.
    pub troubles: Vec<u32>,
    /// Times on the device, or empty. A duration that was not measured is NaN.
    pub(super) starts_ns: Vec<u64>,
    pub(super) durations_ns: Vec<f32>,
}

/// The lanes that have calls.
#[derive(Default)]
pub struct Lanes {
    hosts: BTreeMap<Track, Lane>,
    /// By their numbers, since a program can have very many. Those that never had work are empty.
    streams: Vec<Lane>,
}

impl Lanes {
    pub fn get(&self, track: &Track) -> Option<&Lane> {
        match track {
            Track::Stream(lane) => self.streams.get(lane.0 as usize).filter(|lane| !lane.slots.is_empty()),
            host => self.hosts.get(host),
        }
    }

    /// In the order of the screen.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Track, &Lane)> {
        let streams = self.streams.iter().enumerate().filter(|(_, lane)| !lane.slots.is_empty());
        let streams = streams.map(|(number, lane)| (Track::Stream(calls::order::Lane(number as u32)), lane));
        self.hosts.iter().map(|(&track, lane)| (track, lane)).chain(streams)
    }

    pub(super) fn entry(&mut self, track: Track) -> &mut Lane {
        let Track::Stream(lane) = track else { return self.hosts.entry(track).or_default() };
        self.streams.resize_with(self.streams.len().max(lane.0 as usize + 1), Lane::default);
        &mut self.streams[lane.0 as usize]
    }
}

impl std::ops::Index<&Track> for Lanes {
    type Output = Lane;

    fn index(&self, track: &Track) -> &Lane {
        self.get(track).expect("the track has calls")
    }
}

impl Lane {
    pub fn position(&self, slot: Slot) -> Option<usize> {
        self.slots.binary_search(&slot).ok()
    }

    pub fn span(&self, index: &Index, position: usize) -> Range<u64> {
        match self.starts_ns.get(position) {
            Some(&start_ns) => start_ns..start_ns.saturating_add(self.durations_ns[position] as u64),
            None => index.span(self.slots[position]),
        }
    }

    pub(super) fn measured(&self, position: usize) -> Option<Range<u64>> {
        let duration_ns = self.durations_ns.get(position).filter(|ns| !ns.is_nan())?;
        Some(self.starts_ns[position]..self.starts_ns[position].saturating_add(*duration_ns as u64))
    }

    /// How many start before a moment.
    pub fn count_before(&self, index: &Index, ns: u64) -> usize {
        if self.starts_ns.is_empty() {
            self.slots.partition_point(|&slot| index.start_ns(slot) < ns)
        } else {
            self.starts_ns.partition_point(|&start_ns| start_ns < ns)
        }
    }

    /// The position that is under way at a moment, or else the closest.
    pub fn closest(&self, index: &Index, ns: u64) -> Option<usize> {
        let next = self.count_before(index, ns.saturating_add(1));
        let distance = |&position: &usize| {
            let span = self.span(index, position);
            span.start.saturating_sub(ns).max(ns.saturating_sub(span.end))
        };
        (next.saturating_sub(1)..self.slots.len().min(next + 1)).min_by_key(distance)
    }

    /// The first of these positions that failed or has not returned.
    pub fn trouble(&self, among: Range<usize>) -> Option<usize> {
        let next = self.troubles.partition_point(|&position| (position as usize) < among.start);
        self.troubles.get(next).map(|&position| position as usize).filter(|position| among.contains(position))
    }
}
