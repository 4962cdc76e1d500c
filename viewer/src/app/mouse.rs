//! What clicks, drags and the wheel do.

use super::App;
use crate::Spot;
use crate::index::{Direction, Lifetime, Track};
use ratatui::crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

const WHEEL_ROWS: u16 = 3;

/// What lies under a part of the screen.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    /// The time axis, or the memory below it.
    Time,
    Lane(usize, Track),
    Overview,
    /// A row of the list, counted from its top.
    Row(Spot, u16),
    /// The detail pane, or a page.
    Text,
    Link(Spot),
    Allocation(Lifetime),
    Key(char),
}

/// What a drag has hold of, wherever the pointer strays.
#[derive(Clone, Copy)]
pub(super) enum Drag {
    /// At this column.
    Timeline(u16),
    Overview,
}

impl App {
    /// Returns whether the screen may have changed.
    pub(super) fn point(&mut self, mouse: MouseEvent) -> bool {
        let position = Position::new(mouse.column, mouse.row);
        let under =
            self.screen.targets.iter().rfind(|(area, _)| area.contains(position)).map(|(_, target)| target.clone());
        let plot = self.screen.plot;
        let column = mouse.column.saturating_sub(plot.x).min(plot.width);
        // The middle of the column, where whatever is drawn in it is closest.
        let time = |window: crate::window::Window| {
            window.time(column, plot.width).midpoint(window.time(column + 1, plot.width))
        };
        match (mouse.kind, under) {
            (MouseEventKind::Down(MouseButton::Left), Some(Target::Overview)) => {
                self.drag = Some(Drag::Overview);
                self.pan(self.window.centred(time(self.whole())));
            }
            (MouseEventKind::Down(MouseButton::Left), target) => {
                self.drag =
                    matches!(target, Some(Target::Time | Target::Lane(..))).then_some(Drag::Timeline(mouse.column));
                let Some(target) = target else { return false };
                self.message = None;
                self.click(target, time(self.window));
            }
            (MouseEventKind::Drag(MouseButton::Left), _) => match self.drag {
                None => return false,
                Some(Drag::Overview) => self.pan(self.window.centred(time(self.whole()))),
                Some(Drag::Timeline(from)) => {
                    self.drag = Some(Drag::Timeline(mouse.column));
                    let columns = f64::from(from) - f64::from(mouse.column);
                    self.pan(self.window.shifted(columns / f64::from(plot.width.max(1))));
                }
            },
            (MouseEventKind::ScrollLeft, _) => self.pan(self.window.shifted(-0.1)),
            (MouseEventKind::ScrollRight, _) => self.pan(self.window.shifted(0.1)),
            (MouseEventKind::ScrollUp, Some(target)) => self.wheel(target, Direction::Backward, time(self.window)),
            (MouseEventKind::ScrollDown, Some(target)) => self.wheel(target, Direction::Forward, time(self.window)),
            _ => return false,
        }
        true
    }

    fn click(&mut self, target: Target, at_ns: u64) {
        match target {
            Target::Lane(run, track) => {
                let window = self.window;
                self.select_in_lane(run, track, at_ns);
                self.window = window;
            }
            Target::Row(spot, row) => {
                self.screen.list_row = row;
                self.select(spot);
            }
            Target::Link(spot) => {
                self.page = None;
                self.jump(spot);
            }
            Target::Allocation(lifetime) => {
                self.page = None;
                self.show_history(lifetime);
            }
            Target::Key(letter) => self.command(letter),
            Target::Time | Target::Overview | Target::Text => {}
        }
    }

    fn wheel(&mut self, target: Target, direction: Direction, at_ns: u64) {
        let is_up = direction == Direction::Backward;
        match target {
            Target::Time | Target::Lane(..) => {
                self.set_window(self.window.zoomed(if is_up { 0.7 } else { 1.0 / 0.7 }, at_ns))
            }
            Target::Row(..) => self.step(direction, WHEEL_ROWS),
            Target::Text | Target::Link(_) | Target::Allocation(_) => {
                self.scroll = self.scroll.saturating_add_signed(if is_up { -1 } else { 1 } * WHEEL_ROWS as isize)
            }
            Target::Overview | Target::Key(_) => {}
        }
    }
}
