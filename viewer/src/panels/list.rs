//! The calls around the selected one: all, those that pass the filter, or an allocation's history.
//!
//! ```text
//! ─ Calls ────────────────────────────────────────────────
//!  [2]133  0.203526  94.5 us  cuMemFree
//! ◇[1]134  0.203629  4.92 us  cuGraphLaunch graph: attend
//! ▸   135  0.203643   144 ms  ✗ cuCtxSynchronize
//! ```

use super::prose::{Piece, heading, put, span};
use super::{axis, take_top, theme};
use crate::app::{App, Target};
use crate::history::Touch;
use crate::index::{Direction, Kind, Label, Slot};
use analysis::activity;
use format::text;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;

/// From this width on, the list has room for times and threads, and for a call's name beside its work's.
const WIDE: u16 = 64;

/// The rows that stay in sight on both sides of the selection.
const MARGIN: u16 = 2;

pub fn draw(app: &mut App, buffer: &mut Buffer, mut area: Rect) {
    let (title, note) = titles(app);
    heading(buffer, take_top(&mut area, 1), &title, &note, "");
    app.screen.list_height = area.height;
    let Some(selected) = app.slot().filter(|_| !area.is_empty()) else {
        put(buffer, area, [span(if app.run().progress().is_some() { " reading…" } else { " no calls" }, theme::FAINT)]);
        return;
    };
    let rows = visible(app, selected, area.height);
    let (awaited, cited, index) = (app.index().awaited(selected), app.cited(), app.index());
    let digits = rows.last().map_or(1, |&last| index.call_index(last).to_string().len());
    let mut targets = Vec::new();
    for (position, (row, &slot)) in (0..).zip(area.rows().zip(&rows)) {
        let (label, spot) = (index.label(slot), app.spot(slot));
        let mark = match () {
            () if slot == selected => span("▸", theme::KEY),
            () if awaited.contains(&slot) => span("◇", theme::WARNING.bold()),
            () if app.search.as_ref().is_some_and(|search| search.matches(spot.run, index, slot)) => {
                span("•", theme::KEY)
            }
            () => span(" ", theme::PLAIN),
        };
        let key = cited.iter().position(|&own| own == spot).map_or_default(|key| format!("[{}]", key + 1));
        let key =
            span(format!("{key:0$}", if cited.is_empty() { 0 } else { 3 + usize::from(area.width >= 44) }), theme::KEY);
        let mut pieces = vec![mark, key, span(format!("{:>digits$} ", spot.call), theme::FAINT)];
        if area.width >= WIDE {
            let time = axis::seconds(app.run().on_axis(index.span(slot)).start, 1000);
            pieces.push(span(format!("{time:>10}  t{:<2}", label.thread), theme::FAINT));
        }
        if area.width >= WIDE || app.history.is_none() {
            let duration = index.duration_ns(slot).map_or("open".into(), text::duration);
            pieces.push(span(format!("{duration:>7} "), theme::FAINT));
        }
        pieces.extend(touch(app, slot));
        pieces.extend(describe(app, label, slot, area.width >= WIDE));
        put(buffer, row, pieces);
        if slot == selected {
            let style = if label.is_trouble() { theme::BAD.add_modifier(Modifier::REVERSED) } else { theme::SELECTED };
            buffer.set_style(row, style);
        }
        targets.push((row, Target::Row(spot, position)));
    }
    app.screen.targets.extend(targets);
}

fn titles(app: &App) -> (String, String) {
    let index = app.index();
    match (&app.history, &app.filter) {
        (Some(history), _) => {
            let (of, searching) = (&history.of, if history.is_searching() { ", searching…" } else { "" });
            let until = history.until.filter(|_| history.until != index.last());
            let until = until.map_or_default(|slot| format!(" up to call {}", index.call_index(slot)));
            let size = text::size(of.range.end - of.range.start);
            let about = format!(
                "{size} {}, {}{until}{searching}",
                activity::space_name(of.space),
                text::count(history.slots.len() as u64, "call")
            );
            (format!("History of {}", super::detail::allocation_name(index, of)), about)
        }
        (None, Some(filter)) => (
            format!("Calls: {}", filter.text),
            format!("{} of {}", filter.count(app.selected.run, app.run()), index.len()),
        ),
        (None, None) if app.runs.len() > 1 => ("Calls".into(), format!("of {}", app.run().name())),
        (None, None) => ("Calls".into(), String::new()),
    }
}

/// The rows to show. The selection keeps its place on the screen as far as it can, and a jump lands below the middle.
fn visible(app: &mut App, selected: Slot, height: u16) -> Vec<Slot> {
    let beyond = |direction| {
        let next = |&slot: &Slot| app.next_row(slot, direction);
        std::iter::successors(Some(selected), next).skip(1).take(usize::from(height - 1)).collect::<Vec<_>>()
    };
    let (before, after) = (beyond(Direction::Backward), beyond(Direction::Forward));
    let margin = MARGIN.min((height - 1) / 2);
    let wanted = if app.screen.list_row == u16::MAX { height * 2 / 3 } else { app.screen.list_row };
    let above = wanted.clamp(margin, height - 1 - margin).max(height - 1 - after.len() as u16).min(before.len() as u16);
    app.screen.list_row = above;
    before[..above.into()].iter().rev().chain([&selected]).chain(&after).copied().take(height.into()).collect()
}

/// What a call did to the allocation whose history is open.
fn touch(app: &App, slot: Slot) -> Option<Piece> {
    let history = app.history.as_ref()?;
    let touch = history.touch(slot);
    let is_too_late = touch.is_some() && history.of.freed.is_some_and(|freed| slot > freed);
    let word = touch.map_or("", Touch::word);
    Some(match touch {
        _ if is_too_late => span(format!("{:9}", format!("{word} !")), theme::BAD),
        Some(Touch::Made | Touch::Freed) => span(format!("{word:9}"), theme::POINTER.bold()),
        _ => span(format!("{word:9}"), theme::PLAIN),
    })
}

fn describe(app: &App, label: &Label, slot: Slot, is_wide: bool) -> Vec<Piece> {
    let style = match label.kind() {
        _ if label.is_trouble() => theme::BAD,
        _ if !app.is_listed(app.selected.run, slot) => theme::FAINT,
        Kind::Other => theme::PLAIN,
        kind => theme::of(kind),
    };
    let mark = match label.key.result {
        None => "» ",
        Some(_) if label.is_trouble() => "✗ ",
        Some(_) => "",
    };
    let depth = usize::from(label.key.depth.min(8));
    let indent = if is_wide { 1 + 2 * depth } else { depth };
    let mut pieces = vec![span(format!("{:indent$}{mark}", ""), theme::BAD)];
    if is_wide {
        // `cuMemcpyHtoD` tells its own route, and `cuMemcpy` does not.
        let (name, subject) = (label.row.short_name(), label.subject.trim_start_matches("memcpy "));
        let is_told = label.kind() == Kind::Transfer && name.to_lowercase().contains(&subject.to_lowercase());
        pieces.push(span(name, style));
        pieces.extend((!is_told && !subject.is_empty()).then(|| span(format!(" {subject}"), style.bold())));
    } else {
        pieces.push(span(label.work_name(), style));
    }
    let result = label
        .key
        .result
        .map_or(Some(app.run().open_words().into()), |result| (!result.is_ok()).then(|| result.to_string()));
    pieces.extend(
        result
            .filter(|_| is_wide)
            .map(|text| span(format!(" {text}"), if label.is_trouble() { theme::BAD } else { theme::FAINT })),
    );
    let notes = label
        .key
        .activity
        .size()
        .into_iter()
        .chain((label.key.captured && app.history.is_none()).then(|| "captured".into()));
    pieces.extend(notes.map(|note| span(format!(" {note}"), theme::FAINT)));
    pieces
}
