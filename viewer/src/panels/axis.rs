//! The time axis, and the strip that shows where the window lies in the whole run.
//!
//! ```text
//! time, s     ╷0.2030      ╷0.2032   ▼  ╷0.2034
//! whole run   ┈┈┈┈┈┈┈┈┈┈┈━━━━┈┈┈┈✗┈┈┈┈┈┈┈┈┈┈┈┈┈
//! ```

use super::prose::{put, span};
use super::theme;
use crate::app::App;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

/// Ticks are at least this many columns apart, which leaves room for nanoseconds.
const TICK_SPACING: u64 = 14;

/// `1.0250`, for ticks that are `step_ns` apart.
pub fn seconds(ns: u64, step_ns: u64) -> String {
    let decimals = 9usize.saturating_sub(step_ns.max(1).ilog10() as usize);
    let fraction = format!(".{:09}", ns % 1_000_000_000);
    format!("{}{}", ns / 1_000_000_000, if decimals == 0 { "" } else { &fraction[..=decimals] })
}

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let window = app.window;
    let least_ns = (window.span_ns / u64::from(area.width)).saturating_mul(TICK_SPACING).max(TICK_SPACING);
    let steps = [1, 2, 5, 10].map(|factor| 10u64.pow(least_ns.ilog10()).saturating_mul(factor));
    let step_ns = steps.into_iter().find(|&step_ns| step_ns >= least_ns).unwrap_or(least_ns);
    let ticks = std::iter::successors(window.start_ns.checked_next_multiple_of(step_ns), |ns| ns.checked_add(step_ns));
    for tick_ns in ticks.take_while(|&ns| ns < window.end_ns()) {
        let (column, label) = (window.column(tick_ns, area.width), seconds(tick_ns, step_ns));
        let label = (label.len() < usize::from(area.width - column)).then(|| span(label, theme::FAINT));
        put(
            buffer,
            Rect { x: area.x + column, width: area.width - column, ..area },
            [span("╷", theme::RULE)].into_iter().chain(label),
        );
    }
}

pub fn draw_overview(app: &App, buffer: &mut Buffer, area: Rect) {
    let whole = app.whole();
    let shown = whole.column(app.window.start_ns, area.width)..=whole.column(app.window.end_ns(), area.width);
    for column in 0..area.width {
        let times = whole.time(column, area.width)..whole.time(column + 1, area.width);
        let has_trouble = app.runs.iter().any(|run| {
            let start_ns = |slot: &_| run.on_axis(run.index().span(*slot)).start;
            let troubles = &run.index().troubles;
            troubles
                .get(troubles.partition_point(|slot| start_ns(slot) < times.start))
                .is_some_and(|slot| start_ns(slot) < times.end)
        });
        let (symbol, style) = match (has_trouble, shown.contains(&column)) {
            (true, true) => ("✗", theme::BAD.reversed()),
            (true, false) => ("✗", theme::BAD),
            (false, true) => ("━", theme::KEY),
            (false, false) => ("┈", theme::RULE),
        };
        buffer[(area.x + column, area.y)].set_symbol(symbol).set_style(style);
    }
}
