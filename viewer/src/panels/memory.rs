//! Device memory in use. While a history is open, its allocation's life stands out.
//!
//! ```text
//! mem 64 MiB      ▃▃▃▃▃████▅▅▅▅
//! peak 96 MiB ▅▅▅▅█████████████
//! ```

use super::lane::LEVELS;
use super::theme;
use crate::app::App;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let (run, index) = (app.run(), app.index());
    let before = |column| index.count_before(app.window.time(column, area.width).saturating_sub(run.offset_ns));
    let steps = u64::from(area.height) * LEVELS.len() as u64;
    for column in (0..area.width).take_while(|&column| app.window.time(column, area.width) <= run.end_ns()) {
        let calls = before(column)..before(column + 1);
        let is_faint = app.history.as_ref().is_some_and(|history| {
            calls.end <= history.of.made.0 || history.of.freed.is_some_and(|freed| calls.start > freed.0)
        });
        let share = index.memory.most_bytes(calls) as f64 / index.memory.peak_bytes.max(1) as f64;
        let mut height = ((share * steps as f64).ceil() as usize).min(steps as usize);
        for y in (area.top()..area.bottom()).rev() {
            let Some(level) = height.min(LEVELS.len()).checked_sub(1) else { break };
            let style = if is_faint { theme::RULE } else { theme::MEMORY };
            buffer[(area.x + column, y)].set_symbol(LEVELS[level]).set_style(style);
            height -= level + 1;
        }
    }
}
