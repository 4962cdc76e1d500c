//! The ways to move the selection and the window.

use super::App;
use crate::Spot;
use crate::history::{self, History};
use crate::index::{Direction, Index, Kind, Label, Lifetime, Slot, Track};
use crate::window::Window;
use calls::omp::Action;
use calls::op::Verb;
use std::ops::Range;

/// The first view of a call takes in up to this many calls before it.
const CONTEXT_CALLS: u32 = 30;

impl App {
    /// Selects the failure. A run without one is shown from its first kernel to its last.
    pub(super) fn open_on_what_matters(&mut self) {
        let is_whole = !self.following && self.run().progress().is_none();
        let is_clean = self.diagnosed().is_some_and(|found| found.outcome == analysis::Outcome::Clean);
        match self.diagnosed().and_then(|diagnosis| diagnosis.failure) {
            Some(failure) => (self.selected, self.following) = (failure, false),
            None if is_whole && is_clean => return self.frame_kernels(),
            None => self.selected = self.index().last().map_or(self.selected, |last| self.spot(last)),
        }
        self.frame_context();
    }

    fn frame_kernels(&mut self) {
        let (run, index) = (self.run(), self.index());
        let is_kernel: Vec<bool> = index
            .labels
            .iter()
            .map(|label| label.kind() == Kind::Kernel || label.row.verb == Verb::Offload(Action::Region))
            .collect();
        let kernel = |direction| index.find(0..index.len(), direction, &is_kernel);
        let Some((first, last)) = kernel(Direction::Forward).zip(kernel(Direction::Backward)) else {
            return self.window = self.whole();
        };
        let end_ns = index.span(index.waiter(last).unwrap_or(last)).end.min(index.end_ns);
        (self.window, self.selected) = (Window::around(run.on_axis(index.start_ns(first)..end_ns)), self.spot(first));
    }

    /// Shows the calls that led up to the selected one, back to the last long pause.
    fn frame_context(&mut self) {
        let Some(slot) = self.slot() else { return self.window = self.whole() };
        let (index, span) = (self.index(), self.index().span(slot));
        let mut lead_ns = 0;
        for (count, earlier) in (slot.0.saturating_sub(CONTEXT_CALLS)..slot.0).rev().enumerate() {
            let next_ns = span.start - index.start_ns(Slot(earlier));
            if count >= 4 && next_ns / 8 > lead_ns {
                break;
            }
            lead_ns = next_ns;
        }
        let length_ns = span.end.min(self.run().end_ns() - self.run().offset_ns).saturating_sub(span.start);
        let tail_ns = if lead_ns == 0 { length_ns } else { (span.end - span.start).clamp(lead_ns / 8, lead_ns / 2) };
        let times = self.run().on_axis(span.start - lead_ns..span.start.saturating_add(tail_ns));
        self.window = Window::around(times);
    }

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
    pub(crate) fn lanes(&self) -> Vec<(usize, Track)> {
        let of_run = |(number, run): (usize, &crate::Run)| {
            run.index().lanes.keys().map(move |&track| (number, track)).collect::<Vec<_>>()
        };
        self.runs.iter().enumerate().flat_map(of_run).collect()
    }

    /// The moment that the user is looking at.
    fn focus_ns(&self) -> u64 {
        let shown = self.selected_times().filter(|times| self.window.shows(times));
        shown.map_or(self.window.time(1, 2), |times| times.start.max(self.window.start_ns))
    }

    pub(super) fn change_lane(&mut self, direction: Direction) -> Option<()> {
        let (lanes, current) = (self.lanes(), (self.selected.run, self.track()?));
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
        let call = index.last().map(|_| index.call_index(slot)).unwrap_or_default();
        self.on_stream = false;
        self.jump(Spot { run, call });
    }

    pub(super) fn set_window(&mut self, window: Window) {
        (self.window, self.has_moved) = (window.within(self.whole()), true);
    }

    pub(super) fn zoom(&mut self, factor: f64) {
        self.set_window(self.window.zoomed(factor, self.focus_ns()));
    }

    pub(super) fn zoom_to_selection(&mut self) {
        let Some(times) = self.selected_times() else { return };
        let length_ns = times.end.min(self.run().end_ns()).saturating_sub(times.start);
        self.set_window(Window::around(
            times.start.saturating_sub(length_ns)..times.start.saturating_add(length_ns.saturating_mul(2)),
        ));
    }

    /// Moves the window. The selection comes along, if its lane has a call there.
    pub(super) fn pan(&mut self, window: Window) {
        self.set_window(window);
        self.following = false;
        let (window, selected, is_shown) = (self.window, self.selected, |app: &App, window: Window| {
            app.selected_times().is_some_and(|times| window.shows(&times))
        });
        if let Some(track) = self.track().filter(|_| !is_shown(self, window)) {
            self.select_in_lane(selected.run, track, window.time(1, 2));
            if !is_shown(self, window) {
                self.selected = selected;
            }
            self.window = window;
        }
    }

    /// Jumps to the next call of any run that `wanted` picks by its label, going round at the end.
    pub(super) fn find(&mut self, direction: Direction, wanted: impl Fn(&App, usize) -> Vec<bool>) -> bool {
        let here = self.slot().map(|slot| (self.run().on_axis(self.index().span(slot)).start, self.selected.run, slot));
        let search = |wraps: bool| {
            let found = self.runs.iter().enumerate().filter_map(|(number, run)| {
                // Calls are ordered by time, then by run, then by slot.
                let ahead = match here {
                    None => 0..run.index().len(),
                    Some((_, own, slot)) if own == number => run.index().beyond(slot, direction),
                    Some((at_ns, own, _)) => {
                        let own_ns = at_ns.saturating_add((number < own).into()).saturating_sub(run.offset_ns);
                        let split = run.index().count_before(own_ns);
                        if direction == Direction::Forward { split..run.index().len() } else { 0..split }
                    }
                };
                let behind =
                    if direction == Direction::Forward { 0..ahead.start } else { ahead.end..run.index().len() };
                let wanted = Some(wanted(self, number)).filter(|wanted| wanted.contains(&true))?;
                let slot = run.index().find(if wraps { behind } else { ahead }, direction, &wanted)?;
                Some((run.on_axis(run.index().span(slot)).start, number, slot))
            });
            if direction == Direction::Forward { found.min() } else { found.max() }
        };
        let Some((found @ (_, run, slot), wrapped)) =
            [false, true].into_iter().find_map(|wraps| Some((search(wraps)?, wraps)))
        else {
            return false;
        };
        if wrapped {
            self.say(if Some(found) == here { "this is the only one" } else { "went round the end" });
        }
        self.jump(Spot { run, call: self.runs[run].index().call_index(slot) });
        true
    }

    pub(super) fn find_trouble(&mut self, direction: Direction) {
        if !self.find(direction, |app, run| app.runs[run].index().labels.iter().map(Label::is_trouble).collect()) {
            self.say("no call failed, and all returned");
        }
    }

    /// Jumps to the work that the selected call waits for, or to the call that waits for its work.
    pub(super) fn follow_wait(&mut self, direction: Direction) {
        let (follow, nothing): (fn(&Index, Slot) -> Option<Slot>, _) = match direction {
            Direction::Backward => (|index, slot| index.awaited(slot).first().copied(), "it waits for no queued work"),
            Direction::Forward => (Index::waiter, "nothing waits for it"),
        };
        let Some(slot) = self.slot().and_then(|slot| follow(self.index(), slot)) else { return self.say(nothing) };
        self.on_stream = direction == Direction::Backward;
        self.jump(self.spot(slot));
    }

    /// The allocations that some calls point into, those already freed first.
    fn pointees(&self, slots: impl Iterator<Item = Slot>) -> Vec<Lifetime> {
        let (index, mut found) = (self.index(), Vec::new());
        for slot in slots {
            let own = self.run().call(index.call_index(slot)).ok().flatten();
            for call in own.iter().chain(index.label(slot).nodes.iter().map(|node| &**node)) {
                history::touches(call, &call.view().op(), &mut |address, _| {
                    let new = index.memory.find(address, slot).filter(|new| found.iter().all(|(_, old)| old != new));
                    found.extend(new.map(|new| (new.freed.is_none_or(|freed| freed > slot), new)));
                });
            }
        }
        found.sort_by_key(|&(is_live, _)| is_live);
        found.into_iter().map(|(_, lifetime)| lifetime).collect()
    }

    /// Lists the history of the selected call's next pointer. A wait has those of the work that it waits for,
    /// and a construct those of its driver calls.
    pub(super) fn show_next_pointer(&mut self) {
        let Some(slot) = self.slot() else { return };
        let own = self.pointees([slot].into_iter().chain(self.index().nested(slot)));
        let pointees = if own.is_empty() { self.pointees(self.index().awaited(slot).into_iter().take(1)) } else { own };
        if pointees.is_empty() {
            let is_reading = self.run().progress().is_some();
            return self.say(if is_reading { "the trace is still being read" } else { "it points into no allocation" });
        }
        let shown =
            self.history.as_ref().and_then(|history| pointees.iter().position(|own| own.made == history.of.made));
        let next = shown.map_or(0, |shown| cycle(shown, pointees.len(), Direction::Forward));
        let lifetime = pointees[next].clone();
        self.say(format!("pointer {} of {}", next + 1, pointees.len()));
        self.show_history(lifetime);
    }

    pub(super) fn show_history(&mut self, of: Lifetime) {
        if self.run().progress().is_some() {
            return self.say("the trace is still being read");
        }
        self.history = Some(History::new(self.selected.run, self.run(), of));
        (self.screen.list_row, self.has_moved, self.following) = (u16::MAX, true, false);
    }
}

fn cycle(position: usize, len: usize, direction: Direction) -> usize {
    (position + if direction == Direction::Forward { 1 } else { len - 1 }) % len
}
