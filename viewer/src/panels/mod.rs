//! Lays out the screen. As the window shrinks, the detail pane goes first, then the timeline.
//!
//! ```text
//! title
//! diagnosis
//! ─ timeline ───────────
//! ─ list ──┬─ detail ───
//! status
//! ```

mod axis;
mod detail;
mod diagnosis;
mod help;
mod lane;
mod list;
mod memory;
mod prose;
mod status;
mod theme;
mod timeline;
mod title;

use crate::app::{App, Page};
use prose::{put, span};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

const MIN_SIZE: (u16, u16) = (20, 5);
const MIN_TIMELINE: (u16, u16) = (36, 10);
const MIN_WIDTH_FOR_DETAIL: u16 = 64;

pub fn draw(app: &mut App, buffer: &mut Buffer) {
    app.screen.targets.clear();
    let mut area = buffer.area;
    if area.width < MIN_SIZE.0 || area.height < MIN_SIZE.1 {
        put(buffer, area, [span("too small", theme::PLAIN)]);
        return;
    }
    title::draw(app, buffer, take_top(&mut area, 1));
    area.height -= 1;
    status::draw(app, buffer, Rect { y: area.bottom(), height: 1, ..area });
    match app.page {
        None => draw_main(app, buffer, area),
        Some(page) => {
            let (title, text) = match page {
                Page::Help => ("Keys".into(), help::text(area.width)),
                Page::Diagnosis => ("Diagnosis".into(), diagnosis::in_full(app)),
                Page::Detail => (detail::title(app), detail::text(app, true)),
            };
            app.screen.list_height = area.height.saturating_sub(2);
            text.draw_scrolled(app, buffer, area, &title, "↓");
        }
    }
    if !app.colours {
        buffer.content.iter_mut().for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
    }
}

fn draw_main(app: &mut App, buffer: &mut Buffer, mut area: Rect) {
    let used = diagnosis::draw(app, buffer, Rect { height: (area.height / 4).clamp(1, 9), ..area });
    take_top(&mut area, used);
    if area.width >= MIN_TIMELINE.0 && area.height >= MIN_TIMELINE.1 {
        let used = timeline::draw(app, buffer, Rect { height: area.height / 2, ..area });
        take_top(&mut area, used);
    }
    if area.width < MIN_WIDTH_FOR_DETAIL {
        return list::draw(app, buffer, area);
    }
    let list = Rect { width: area.width * 9 / 20, ..area };
    list::draw(app, buffer, list);
    for y in area.top()..area.bottom() {
        buffer[(list.right(), y)].set_symbol(if y == area.y { "┬" } else { "│" }).set_style(theme::RULE);
    }
    let pane = Rect { x: list.right() + 1, width: area.width - list.width - 1, ..area };
    let title = detail::title(app);
    detail::text(app, false).draw_scrolled(app, buffer, pane, &title, "Enter");
}

/// Cuts rows off the top of an area.
fn take_top(area: &mut Rect, rows: u16) -> Rect {
    let top = Rect { height: rows.min(area.height), ..*area };
    (area.y, area.height) = (top.bottom(), area.height - top.height);
    top
}
