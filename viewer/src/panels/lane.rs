//! One lane. A call that spans columns is a bar, a shorter one a tick, and a crowd shows as its density.
//! Marks go on a second row if there is one.
//!
//! ```text
//! ▏cuMemAlloc  ▂▄█▃  █cuMemFree██ ▏attend   █✗ cuCtxSynchronize█
//!                    2            ◇┄┄┄┄┄┄┄┄┄▲
//! ```

use super::prose::{put, span};
use super::theme;
use crate::Run;
use crate::app::App;
use crate::index::{Index, Kind, Label, Lane, Slot, Track};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use std::ops::Range;

pub const LEVELS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// A crowd takes its colour from this many of its calls.
const SAMPLES: usize = 6;

/// What a column shows. Calls are known by their positions in the lane.
#[derive(Clone, PartialEq)]
enum Cell {
    Empty,
    Bar(usize),
    Tick(usize),
    Crowd(Range<usize>),
}

pub struct LaneView<'a> {
    app: &'a App,
    number: usize,
    run: &'a Run,
    index: &'a Index,
    track: Track,
    lane: &'a Lane,
    area: Rect,
}

impl<'a> LaneView<'a> {
    pub fn new(app: &'a App, number: usize, track: Track, area: Rect) -> LaneView<'a> {
        let run = &app.runs[number];
        LaneView { app, number, run, index: run.index(), track, lane: &run.index().lanes[&track], area }
    }

    /// `awaited` is the work that the selected call waits for.
    pub fn draw(&self, buffer: &mut Buffer, awaited: &[Slot]) {
        let cells = self.cells();
        let densest = cells.iter().map(|cell| if let Cell::Crowd(crowd) = cell { crowd.len() } else { 0 }).max();
        let mut column = 0;
        for stretch in cells.chunk_by(|a, b| a == b) {
            let width = stretch.len() as u16;
            let free =
                cells[usize::from(column + width)..].iter().take_while(|cell| **cell == Cell::Empty).count() as u16;
            // A name that follows a crowd would seem to be the crowd's.
            let free =
                if matches!(cells[..column.into()].last(), Some(Cell::Crowd(_))) && width == 1 { 0 } else { free };
            let at = |skipped: u16, width| Rect::new(self.area.x + column + skipped, self.area.y, width, 1);
            match &stretch[0] {
                Cell::Empty => {}
                Cell::Bar(position) => self.draw_bar(buffer, *position, at(0, width), at(width, free)),
                Cell::Tick(position) => self.draw_tick(buffer, *position, at(0, 1), at(1, free)),
                Cell::Crowd(crowd) => self.draw_crowd(buffer, crowd, densest.unwrap_or(0), at(0, 1)),
            }
            column += width;
        }
        self.draw_marks(buffer, &cells, awaited);
    }

    /// A call's times on the shared axis. One that never returned lasts as long as its trace.
    fn times(&self, position: usize) -> Range<u64> {
        let times = self.run.on_axis(self.lane.span(self.index, position));
        let is_endless = times.end == u64::MAX && !self.run.trace.live;
        times.start..if is_endless { self.run.end_ns().max(times.start) } else { times.end }
    }

    fn cells(&self) -> Vec<Cell> {
        let time = |column| self.app.window.time(column, self.area.width);
        let before = |column| self.lane.count_before(self.index, time(column).saturating_sub(self.run.offset_ns));
        // How long a call took to submit its work says nothing of the work, so that is only ever a tick.
        let has_lengths = self.index.timed || matches!(self.track, Track::Host { .. });
        let edges: Vec<usize> = (0..=self.area.width).map(before).collect();
        let cell = |(column, edge): (u16, &[usize])| {
            let (starting, from_ns, to_ns) = (edge[0]..edge[1].max(edge[0]), time(column), time(column + 1));
            let Some(last) = starting.end.checked_sub(1) else { return Cell::Empty };
            let (times, middle_ns) = (self.times(last), from_ns.midpoint(to_ns));
            let is_long = has_lengths && times.end - times.start >= to_ns - from_ns;
            match starting.len() {
                0 if times.end > middle_ns && is_long => Cell::Bar(last),
                0 => Cell::Empty,
                1 if is_long => Cell::Bar(last),
                1 => Cell::Tick(last),
                _ => match self.lane.trouble(starting.clone()) {
                    Some(trouble) if trouble == last && is_long => Cell::Bar(last),
                    Some(trouble) => Cell::Tick(trouble),
                    None => Cell::Crowd(starting),
                },
            }
        };
        (0..).zip(edges.windows(2)).map(cell).collect()
    }

    fn label(&self, position: usize) -> &Label {
        self.index.label(self.lane.slots[position])
    }

    /// What to call it in `room` columns.
    fn name(&self, position: usize, room: u16) -> &str {
        let label = self.label(position);
        let is_driver_call = matches!(self.track, Track::Host { driver: true, .. });
        let name = if is_driver_call { label.row.short_name() } else { label.work_name() };
        let is_cramped = name.len() > room.into() && name == label.row.short_name();
        name.strip_prefix("cu").filter(|_| is_cramped).unwrap_or(name)
    }

    fn is_selected(&self, position: usize) -> bool {
        self.number == self.app.selected.run && self.app.slot() == Some(self.lane.slots[position])
    }

    fn style(&self, position: usize) -> Style {
        match self.label(position) {
            label if label.is_trouble() => theme::BAD,
            _ if self.is_selected(position) => theme::STRONG,
            _ if !self.app.is_listed(self.number, self.lane.slots[position]) => theme::RULE,
            label => theme::of(label.kind()),
        }
    }

    /// `free` is the empty space that follows.
    fn draw_bar(&self, buffer: &mut Buffer, position: usize, area: Rect, free: Rect) {
        let (label, name, style) = (self.label(position), self.name(position, area.width - 1), self.style(position));
        let width = usize::from(area.width);
        let is_cut = self.times(position).start < self.app.window.start_ns;
        let (edge, text, fill) = match label.key.result {
            None => ("»", format!(" {name} {} ", self.run.open_words()), "»"),
            Some(result) if label.is_trouble() => ("✗", format!(" {name}: {result}"), " "),
            Some(_) => (if is_cut { "‹" } else { "▏" }, name.to_owned(), " "),
        };
        put(buffer, area, [span(format!("{edge}{}", fill.repeat(width - 1)), style.reversed())]);
        let inside = Rect { x: area.x + 1, width: area.width - 1, ..area };
        if width <= name.len() && free.width > inside.width {
            self.draw_name(buffer, position, free);
        } else if width > 4 {
            put(buffer, inside, [span(text, style.reversed())]);
        }
    }

    fn draw_tick(&self, buffer: &mut Buffer, position: usize, area: Rect, free: Rect) {
        let tick = match (self.label(position), self.style(position)) {
            (label, style) if label.key.result.is_none() => span("»", style.reversed()),
            (label, style) if label.is_trouble() => span("✗", style.reversed()),
            (_, style) => span("▎", style),
        };
        put(buffer, area, [tick]);
        self.draw_name(buffer, position, free);
    }

    fn draw_name(&self, buffer: &mut Buffer, position: usize, free: Rect) {
        if free.width > 4 {
            put(
                buffer,
                Rect { width: free.width - 1, ..free },
                [span(self.name(position, free.width - 1), self.style(position))],
            );
        }
    }

    fn draw_crowd(&self, buffer: &mut Buffer, crowd: &Range<usize>, densest: usize, area: Rect) {
        // The square root keeps a thin crowd visible beside a thick one.
        let share = (crowd.len() as f64 / densest.max(16) as f64).sqrt();
        let level = ((share * LEVELS.len() as f64).ceil() as usize).clamp(1, LEVELS.len()) - 1;
        let samples = crowd.clone().step_by(crowd.len().div_ceil(SAMPLES));
        let listed = samples.filter(|&position| self.app.is_listed(self.number, self.lane.slots[position]));
        let kind: Option<Kind> = listed.map(|position| self.label(position).kind()).min();
        put(buffer, area, [span(LEVELS[level], kind.map_or(theme::RULE, theme::of))]);
    }

    fn draw_marks(&self, buffer: &mut Buffer, cells: &[Cell], awaited: &[Slot]) {
        let (app, y) = (self.app, self.area.bottom() - 1);
        let has_own_row = self.area.height > 1;
        let column = |ns| app.window.column(ns, self.area.width);
        let times = |slot| self.lane.position(slot).map(|position| self.times(position));
        let mut mark = |column: u16, symbol: &str, style: Style, only_if_blank: bool| {
            let cell = &mut buffer[(self.area.x + column, y)];
            if !only_if_blank || (cell.symbol() == " " && cell.modifier.is_empty()) {
                cell.reset();
                cell.set_symbol(symbol).set_style(style);
            }
        };
        let is_own_run = self.number == app.selected.run;
        let is_stream = matches!(self.track, Track::Stream(_));
        let waiting = app.selected_times().unwrap_or_default();
        let ran = app.slot().and_then(|slot| app.index().ran(slot)).map(|ran| app.run().on_axis(ran));
        let wait_ends_ns = ran.map_or(waiting.end, |ran| ran.start);
        for work in awaited.iter().filter(|_| is_own_run && is_stream).filter_map(|&slot| times(slot)) {
            let wait = work.start..wait_ends_ns.min(self.run.end_ns()).max(work.start);
            if app.window.shows(&wait) {
                (column(wait.start)..=column(wait.end)).for_each(|column| mark(column, "┄", theme::WARNING, true));
                let symbol = if wait.start < app.window.start_ns { "◁" } else { "◇" };
                mark(column(wait.start), symbol, theme::WARNING.bold(), false);
            }
        }
        let shown = |slot| times(slot).filter(|times| app.window.shows(times)).map(|times| column(times.start));
        for (key, spot) in
            (1..).zip(app.cited()).filter(|(_, spot)| has_own_row && !is_stream && spot.run == self.number)
        {
            if let Some(column) = self.index.slot(spot.call).and_then(shown) {
                mark(column, &key.to_string(), theme::KEY, false);
            }
        }
        if let Some((slot, column)) = app.slot().filter(|_| is_own_run).and_then(|slot| Some((slot, shown(slot)?))) {
            let is_plain_to_see = matches!(cells[usize::from(column)], Cell::Bar(own) if self.lane.slots[own] == slot);
            match (has_own_row, self.index.label(slot).is_trouble()) {
                (true, _) => mark(column, "▲", theme::STRONG, false),
                (false, false) if !is_plain_to_see => mark(column, "◆", theme::STRONG, false),
                (false, _) => {}
            }
        }
    }
}
