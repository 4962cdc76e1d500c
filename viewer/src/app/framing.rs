//! Which stretch of time is in sight: the first view, zooming and panning.

use super::App;
use crate::index::{Direction, Kind, Slot};
use crate::window::Window;
use calls::omp::Action;
use calls::op::Verb;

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
}
