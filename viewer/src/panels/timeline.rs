//! ```text
//! ─ Timeline  streams show submission ─────────────── 1.2 ms ─
//!  time, s    ╷0.2030       ╷0.2032       ╷0.2034
//! ▸t1 solver  █cuMemAlloc█ ▎cuGraphLaunch █✗ cuCtxSynchronize█
//!  stream 0                ◇graph: attend┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄
//!  mem 96 MiB ▃▃▃▃▃▃▃▃████████▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅▅
//!  whole run  ┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈━━✗┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈┈
//! ```

use super::lane::LaneView;
use super::prose::{heading, put, span};
use super::{axis, memory, take_top, theme};
use crate::app::{App, Target};
use crate::index::{Lane, Slot, Track};
use calls::near::NearSet;
use format::text;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

/// The rows that each part gets.
struct Heights {
    lanes_shown: usize,
    lane: u16,
    memory: u16,
    overview: u16,
}

impl Heights {
    /// Lanes come first. What they leave goes to their marks, and then to the memory.
    fn share(rows: u16, lanes: usize, has_memory: bool) -> Heights {
        let (overview, memory) = (u16::from(rows >= 4), u16::from(has_memory && rows >= 3));
        let room = usize::from(rows - overview - memory);
        let (lanes_shown, lane) = (lanes.min(room), if 2 * lanes <= room { 2 } else { 1 });
        let spare = (room - lanes_shown * lane) as u16;
        Heights { lanes_shown, lane: lane as u16, memory: memory * (1 + spare.min(1)), overview }
    }
}

/// Takes the rows that it needs from the top of the area, and returns how many.
pub fn draw(app: &mut App, buffer: &mut Buffer, mut area: Rect) -> u16 {
    let (top, all) = (area.y, app.lanes().count());
    let mut awaited = app.slot().map_or_default(|slot| app.index().awaited(slot));
    let heights = Heights::share(area.height - 2, all, app.index().memory.peak_bytes > 0);
    let lanes = without_idle(app, &awaited, all - heights.lanes_shown);
    let current = app.track().map(|track| (app.selected.run, track));
    let first = first_lane(app, &lanes, heights.lanes_shown);
    app.screen.first_lane = first;
    let shown = &lanes[first..first + heights.lanes_shown];
    // A wait can cover very many streams, and each lane in sight looks through all that is left here.
    let is_shown = |track| shown.binary_search(&(app.selected.run, track)).is_ok();
    awaited.retain(|&slot| app.index().label(slot).stream().is_some_and(is_shown));

    let name = |&(run, track): &(usize, Track)| {
        let own = app.runs[run].lane_name(track);
        if app.runs.len() > 1 { format!("{} {own}", app.runs[run].tag(run)) } else { own }
    };
    let names: Vec<String> = shown.iter().map(name).collect();
    let gutter = (area.width / 6).clamp(14, 22);
    let plot = |rows: Rect| Rect { x: rows.x + gutter, width: rows.width - gutter, ..rows };
    let caption = |buffer: &mut Buffer, rows: Rect, text: &str| {
        put(buffer, Rect { width: gutter - 1, ..rows }, [span(format!(" {text}"), theme::FAINT)]);
    };
    app.screen.plot = plot(area);

    let note = match (lanes.iter().any(|(_, track)| matches!(track, Track::Stream(_))), app.index().timed) {
        (false, _) => "",
        (true, true) => "streams show device time",
        (true, false) if area.width < 110 => "streams show submission",
        (true, false) => "streams show submission; `offtrace replay --timings` measures device time",
    };
    let hidden = (shown.len() < all).then(|| format!("{} of {all} lanes · ", shown.len()));
    let extent = format!("{}{} wide", hidden.unwrap_or_default(), text::duration(app.window.span_ns));
    heading(buffer, take_top(&mut area, 1), "Timeline", note, &extent);

    let rows = take_top(&mut area, 1);
    caption(buffer, rows, "time, s");
    axis::draw(app, buffer, plot(rows));
    app.screen.targets.push((plot(rows), Target::Time));

    for (&(run, track), name) in shown.iter().zip(names) {
        let rows = take_top(&mut area, heights.lane);
        let (mark, style) = if current == Some((run, track)) { ("▸", theme::STRONG) } else { (" ", theme::PLAIN) };
        put(buffer, Rect { width: gutter - 1, ..rows }, [span(mark, theme::KEY), span(name, style)]);
        LaneView::new(app, run, track, plot(rows)).draw(buffer, &awaited);
        app.screen.targets.push((rows, Target::Lane(run, track)));
    }

    let mut rows = take_top(&mut area, heights.memory);
    memory::draw(app, buffer, plot(rows));
    app.screen.targets.push((plot(rows), Target::Time));
    let (peak, now) = (
        text::size(app.index().memory.peak_bytes),
        app.slot().map_or(0, |slot| app.index().memory.most_bytes(slot.0 + 1..slot.0 + 1)),
    );
    match heights.memory {
        1 => caption(buffer, rows, &format!("mem {}", text::size(now))),
        _ => {
            caption(
                buffer,
                take_top(&mut rows, 1),
                &format!("{} {}", if gutter < 17 { "mem" } else { "memory" }, text::size(now)),
            );
            caption(buffer, rows, &format!("peak {peak}"));
        }
    }

    for rows in take_top(&mut area, heights.overview).rows() {
        caption(buffer, rows, "whole run");
        axis::draw_overview(app, buffer, plot(rows));
        app.screen.targets.push((plot(rows), Target::Overview));
    }
    area.y - top
}

/// Makes room by leaving out up to `most` lanes that have nothing in the window and nothing to do with the selection.
fn without_idle(app: &App, awaited: &[Slot], mut most: usize) -> Vec<(usize, Track)> {
    let labels = app.slot().into_iter().chain(awaited.iter().copied()).map(|slot| app.index().label(slot));
    let involved: NearSet<Track> = labels.flat_map(|label| label.stream().into_iter().chain([label.host()])).collect();
    let is_idle = |number: usize, track: Track, lane: &Lane| {
        let (run, index) = (&app.runs[number], app.runs[number].index());
        let last = lane.count_before(index, app.window.end_ns().saturating_sub(run.offset_ns)).checked_sub(1);
        let is_busy = last.is_some_and(|last| app.window.shows(&run.on_axis(lane.span(index, last))));
        !(is_busy || (number == app.selected.run && involved.contains(&track)))
    };
    let kept = app.lanes().filter(|&(number, track, lane)| {
        let is_dropped = most > 0 && is_idle(number, track, lane);
        most -= usize::from(is_dropped);
        !is_dropped
    });
    kept.map(|(number, track, _)| (number, track)).collect()
}

/// Scrolls no more than keeps the selected call's lanes in sight: both if they fit, and else the one that it moves in.
fn first_lane(app: &App, lanes: &[(usize, Track)], shown: usize) -> usize {
    let label = app.slot().map(|slot| app.index().label(slot));
    let tracks =
        label.into_iter().flat_map(|label| label.stream().into_iter().chain([label.host()])).chain(app.track());
    let positions = tracks.filter_map(|track| lanes.binary_search(&(app.selected.run, track)).ok());
    let first =
        positions.fold(app.screen.first_lane, |first, lane| first.min(lane).max((lane + 1).saturating_sub(shown)));
    first.min(lanes.len() - shown)
}
