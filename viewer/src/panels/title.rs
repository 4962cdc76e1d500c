//! ```text
//!  offtrace  run.trace · solver on node12 · 4210 calls · 1.2 s              ● live
//! ```

use super::prose::{put, put_right, span};
use super::theme;
use crate::app::App;
use analysis::{activity, words};
use format::text;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

pub fn draw(app: &App, buffer: &mut Buffer, area: Rect) {
    let (run, trace) = (app.run(), &app.run().trace);
    let reading = app
        .runs
        .iter()
        .filter_map(|run| run.progress())
        .map(|percent| 100 - percent.min(100) as usize)
        .reduce(|a, b| a + b);
    let state = match reading {
        Some(left) => Some(span(format!(" reading {}% ", 100 - left.div_ceil(app.runs.len())), theme::WARNING)),
        None if app.following => Some(span(" ● live, following ", theme::GOOD)),
        None if trace.live => Some(span(" ● live, F follows ", theme::GOOD)),
        None => trace.truncated.then(|| span(" truncated ", theme::WARNING)),
    };
    let rest = put_right(buffer, area, state.into_iter().collect());
    let place =
        if app.runs.len() > 1 { format!(" ({} of {})", app.selected.run + 1, app.runs.len()) } else { String::new() };
    let host = trace.context.get("host").map_or_default(|host| format!(" on {host}"));
    let facts = [
        // A diagnosis of several traces knows it by this.
        (app.runs.len() > 1).then(|| words::process(trace)).filter(|process| *process != run.name()),
        Some(text::count(trace.call_count(), "call")),
        Some(text::duration(run.end_ns() - run.offset_ns)),
        Some(format!("{}{host}", activity::program_name(trace))),
        trace.context.get("device.0.name").cloned(),
    ];
    let mut pieces = vec![span(" offtrace ", theme::KEY), span(format!(" {}{place}", run.name()), theme::STRONG)];
    for fact in facts.into_iter().flatten().map(|fact| span(format!(" · {fact}"), theme::FAINT)) {
        if super::prose::width(pieces.iter().chain([&fact])) <= rest.width.into() {
            pieces.push(fact);
        }
    }
    put(buffer, rest, pieces);
}
