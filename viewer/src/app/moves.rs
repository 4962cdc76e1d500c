//! The ways to move the selection: along the list, along a lane, and from one lane or run to another.

use super::App;
use crate::Spot;
use crate::index::{Direction, Lane, Slot, Track};
use std::ops::Range;

impl App {
    pub(super) fn select_newest(&mut self) {
        let Some(last) = self.index().last() else { return };
        self.selected = self.spot(last);
        let (end_ns, shown) = (self.run().end_ns(), self.selected_times());
        if !shown.is_some_and(|times| self.window.shows(&times)) {
            self.window = self.window.centred(end_ns).shifted(-0.4);
            self.reveal();
        }
    }

    /// The lane that the selection moves along.
    pub(crate) fn track(&self) -> Option<Track> {
        let label = self.index().label(self.slot()?);
        Some(label.stream().filter(|_| self.on_stream).unwrap_or(label.host()))
    }

    /// Where the selection lies in that lane, on the shared axis.
    pub(crate) fn selected_times(&self) -> Option<Range<u64>> {
        let lane = self.index().lanes.get(&self.track()?)?;
        Some(self.run().on_axis(lane.span(self.index(), lane.position(self.slot()?)?)))
    }

    pub(super) fn select(&mut self, spot: Spot) {
        self.history.take_if(|history| history.run != spot.run);
        (self.selected, self.scroll, self.has_moved, self.following) = (spot, 0, true, false);
        self.reveal();
    }

    fn reveal(&mut self) {
        if let Some(times) = self.selected_times().filter(|times| !self.window.shows(times)) {
            self.window = self.window.centred(times.start);
        }
    }

    /// Selects a call in a way that Backspace undoes.
    pub(super) fn jump(&mut self, spot: Spot) {
        self.trail.push((self.selected, self.window));
        if spot.run != self.selected.run || spot.call.0.abs_diff(self.selected.call.0) >= self.screen.list_row.into() {
            self.screen.list_row = u16::MAX;
        } else {
            self.screen.list_row =
                (u64::from(self.screen.list_row) + spot.call.0 - self.selected.call.0).min(1 << 15) as u16;
        }
        self.select(spot);
    }

    pub(super) fn go_back(&mut self) {
        let Some((spot, window)) = self.trail.pop() else { return self.say("no jump to go back from") };
        self.window = window;
        self.select(spot);
    }

    pub(super) fn say(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    /// The list's row before or after a call: in the history, among what the filter passes, or among all.
    pub(crate) fn next_row(&self, slot: Slot, direction: Direction) -> Option<Slot> {
        self.first_row(self.index().beyond(slot, direction), direction)
    }

    fn first_row(&self, mut among: Range<u32>, direction: Direction) -> Option<Slot> {
        let is_forward = direction == Direction::Forward;
        if let Some(history) = &self.history {
            let before = |end: u32| history.slots.partition_point(|slot| slot.0 < end);
            let slots = history.slots.get(before(among.start)..before(among.end))?;
            if is_forward { slots.first() } else { slots.last() }.copied()
        } else if let Some(filter) = &self.filter {
            self.index().find(among, direction, filter.wanted(self.selected.run))
        } else {
            if is_forward { among.next() } else { among.next_back() }.map(Slot)
        }
    }

    pub(super) fn step(&mut self, direction: Direction, rows: u16) {
        let path = std::iter::successors(self.slot(), |&slot| self.next_row(slot, direction));
        let Some((steps, slot)) = (0..=rows).zip(path).last() else { return };
        let row = &mut self.screen.list_row;
        *row = if direction == Direction::Forward {
            row.saturating_add(steps).min(1 << 15)
        } else {
            row.saturating_sub(steps)
        };
        self.select(self.spot(slot));
    }

    /// Selects the list's first row, or its last.
    pub(super) fn go_to_end(&mut self, inward: Direction) {
        if let Some(slot) = self.first_row(0..self.index().len(), inward) {
            self.jump(self.spot(slot));
        }
    }

    /// Selects the next call of the lane that lies in another column, so that the move always shows.
    pub(super) fn step_in_lane(&mut self, direction: Direction) -> Option<()> {
        let (index, lane) = (self.index(), self.index().lanes.get(&self.track()?)?);
        let position = lane.position(self.slot()?)?;
        let (start_ns, column_ns) = (lane.span(index, position).start, self.column_ns());
        let next = match direction {
            Direction::Forward => {
                let beyond = lane.count_before(index, start_ns.saturating_add(column_ns));
                beyond.max(position + 1).min(lane.slots.len() - 1)
            }
            Direction::Backward => {
                let beyond = lane.count_before(index, start_ns.saturating_sub(column_ns).saturating_add(1));
                beyond.min(position).saturating_sub(1)
            }
        };
        self.select(self.spot(*lane.slots.get(next)?));
        self.screen.list_row = u16::MAX;
        Some(())
    }

    fn column_ns(&self) -> u64 {
        self.window.span_ns / u64::from(self.screen.plot.width.max(1))
    }

    /// Every lane of every run, in the order of the screen.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = (usize, Track, &Lane)> {
        let runs = self.runs.iter().enumerate();
        runs.flat_map(|(number, run)| run.index().lanes.iter().map(move |(track, lane)| (number, track, lane)))
    }

    /// The moment that the user is looking at.
    pub(super) fn focus_ns(&self) -> u64 {
        let shown = self.selected_times().filter(|times| self.window.shows(times));
        shown.map_or(self.window.time(1, 2), |times| times.start.max(self.window.start_ns))
    }

    pub(super) fn change_lane(&mut self, direction: Direction) -> Option<()> {
        let lanes: Vec<_> = self.lanes().map(|(run, track, _)| (run, track)).collect();
        let current = (self.selected.run, self.track()?);
        let (run, track) = lanes[cycle(lanes.iter().position(|&lane| lane == current)?, lanes.len(), direction)];
        let label = self.index().label(self.slot()?);
        if run == self.selected.run && (label.host() == track || label.stream() == Some(track)) {
            self.on_stream = !self.on_stream;
            self.select(self.selected);
            return Some(());
        }
        self.select_in_lane(run, track, self.focus_ns())
    }

    pub(super) fn select_in_lane(&mut self, run: usize, track: Track, at_ns: u64) -> Option<()> {
        let (index, offset_ns) = (self.runs[run].index(), self.runs[run].offset_ns);
        let lane = index.lanes.get(&track)?;
        let call = index.call_index(lane.slots[lane.closest(index, at_ns.saturating_sub(offset_ns))?]);
        (self.on_stream, self.screen.list_row) = (matches!(track, Track::Stream(_)), u16::MAX);
        self.select(Spot { run, call });
        Some(())
    }

    pub(super) fn change_run(&mut self, direction: Direction) {
        if self.runs.len() == 1 {
            return self.say("only one trace is open");
        }
        self.go_to_time(cycle(self.selected.run, self.runs.len(), direction), self.focus_ns());
    }

    /// Selects the last call of a run to start by a moment.
    pub(super) fn go_to_time(&mut self, run: usize, at_ns: u64) {
        let (index, own_ns) = (self.runs[run].index(), at_ns.saturating_sub(self.runs[run].offset_ns));
        let slot = Slot(index.count_before(own_ns.saturating_add(1)).saturating_sub(1));
        let call = index.last().map_or_default(|_| index.call_index(slot));
        self.on_stream = false;
        self.jump(Spot { run, call });
    }
}

pub(super) fn cycle(position: usize, len: usize, direction: Direction) -> usize {
    (position + if direction == Direction::Forward { 1 } else { len - 1 }) % len
}
