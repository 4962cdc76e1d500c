//! Following a lead from the selected call: to a match, a failure, the work that it waits for, or a pointer's history.

use super::App;
use super::moves::cycle;
use crate::Spot;
use crate::history::{self, History};
use crate::index::{Direction, Index, Label, Lifetime, Slot};

impl App {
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
            self.say_found("no call failed, and all returned");
        }
    }

    /// Gives the result of a look through the index, which may hold only the last calls yet.
    pub(super) fn say_found(&mut self, result: impl std::fmt::Display) {
        self.say(format!("{result}{}", if self.is_reading() { ", in the part read so far" } else { "" }));
    }

    /// Jumps to the work that the selected call waits for, or to the call that waits for its work.
    pub(super) fn follow_wait(&mut self, direction: Direction) {
        let (follow, nothing): (fn(&Index, Slot) -> Option<Slot>, _) = match direction {
            Direction::Backward => (|index, slot| index.awaited(slot).first().copied(), "it waits for no queued work"),
            Direction::Forward => (Index::waiter, "nothing waits for it"),
        };
        let Some(slot) = self.slot().and_then(|slot| follow(self.index(), slot)) else {
            return self.say_found(nothing);
        };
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
