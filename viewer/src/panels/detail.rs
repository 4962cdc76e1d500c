//! All about the selected call, the most telling first.
//!
//! ```text
//! ─ Call 134 · t1 · 0.203629 s ─────────────────────────
//!  cuGraphLaunch took 4.92 us
//!  node 1  attend(Plan) <<<1,64>>>, from call 128
//!    0 +8    0x200230000000 → allocation 123 + 0 (32 MiB device)
//!            freed by call 133
//!  stack   main at ./stale_graph.cu:28
//!            28 │ cudaGraphLaunch(exec, stream);
//! ```

use super::prose::{Piece, Prose, span};
use super::{axis, theme};
use crate::app::{App, Target};
use crate::arguments::{self, Argument, MAX_ITEMS};
use crate::index::{Index, Kind, Lifetime, Slot, Track};
use analysis::activity::{self, Activity};
use analysis::words;
use calls::op::Work;
use format::{Call, text};
use std::ops::Range;

/// Beside the list, a name is cut to this length, and this many waits, nodes and pointers within structs show.
const BRIEF_NAME: usize = 80;
const BRIEF_WAITS: usize = 4;
const BRIEF_NODES: usize = 6;
const BRIEF_POINTERS: usize = 6;

/// This many frames of a stack get their source line.
const SOURCE_LINES: usize = 4;
const MAX_SOURCE_LINE: usize = 200;

const LABEL_WIDTH: usize = 10;

struct Detail<'a> {
    app: &'a App,
    /// `None` while the call has not been indexed.
    slot: Option<Slot>,
    in_full: bool,
    prose: Prose,
}

pub fn title(app: &App) -> String {
    let place = |slot| {
        let start_ns = app.run().on_axis(app.index().span(slot)).start;
        format!(" · t{} · {} s", app.index().label(slot).thread, axis::seconds(start_ns, 1000))
    };
    let place = app.index().slot(app.selected.call).map_or_default(place);
    app.slot().map_or("Call".into(), |_| format!("Call {}{place}", app.selected.call))
}

/// An allocation is known by the call that made it.
pub fn allocation_name(index: &Index, lifetime: &Lifetime) -> String {
    format!("allocation {}", index.call_index(lifetime.made))
}

pub fn text(app: &App, in_full: bool) -> Prose {
    let mut detail = Detail { app, slot: app.index().slot(app.selected.call), in_full, prose: Prose::default() };
    match app.run().call(app.selected.call) {
        Ok(Some(call)) => detail.describe(&call),
        Ok(None) => {}
        Err(error) => _ = detail.prose.add(0, [span(format!("{} {error}", app.run().path.display()), theme::BAD)]),
    }
    detail.prose
}

impl Detail<'_> {
    fn describe(&mut self, call: &Call) {
        let start_ns = self.app.run().on_axis(call.start_ns..call.start_ns).start;
        let duration = call.duration_ns().map(|ns| format!(" took {}", text::duration(ns)));
        self.prose
            .add(2, [span(call.row.short_name(), theme::STRONG), span(duration.unwrap_or_default(), theme::FAINT)]);
        let is_trouble = activity::is_trouble(call.row, call.body.result);
        match call.body.result {
            None => {
                let open_ns = self.app.run().end_ns().saturating_sub(start_ns);
                let seen = if open_ns > 0 { format!(", in {}", text::duration(open_ns)) } else { String::new() };
                self.prose.add(2, [span(format!("» {}{seen}", self.app.run().open_words()), theme::BAD)]);
            }
            Some(result) if is_trouble => _ = self.prose.add(2, [span(format!("✗ {result}"), theme::BAD)]),
            Some(result) if !result.is_ok() => self.field("result", [span(result.to_string(), theme::PLAIN)], None),
            Some(_) => {}
        }
        self.construct(call);
        self.work(call);
        let (pointers, plain): (Vec<_>, Vec<_>) = arguments::of_call(&self.app.run().trace, call)
            .into_iter()
            .partition(|argument| self.pointee(argument).is_some() || self.variable(argument).is_some());
        pointers.iter().for_each(|argument| self.argument("", argument));
        self.order();
        let mut notes = call.body.notes.iter().filter_map(text::note);
        for note in notes.by_ref().take(MAX_ITEMS) {
            self.field("note", [span(note, theme::PLAIN)], None);
        }
        self.and_more(notes.count(), "more note");
        if !plain.is_empty() {
            let pair = |Argument { name, value, .. }| [span(name + "=", theme::FAINT), span(value + " ", theme::PLAIN)];
            self.field("arguments", plain.into_iter().flat_map(pair), None);
        }
        self.stack(call);
        if is_trouble {
            self.suspect();
        }
    }

    /// A wait that fails or hangs is only the messenger, so the last work that it waited for comes with it.
    fn suspect(&mut self) {
        let (app, index) = (self.app, self.app.index());
        let Some(slot) = self.slot.and_then(|slot| index.awaited(slot).first().copied()) else { return };
        let Ok(Some(call)) = app.run().call(index.call_index(slot)) else { return };
        self.prose.gap();
        let title = format!("The last work before it: {} (call {})", call.row.short_name(), call.index);
        self.prose.add(2, [span(title, theme::STRONG)]).link(Some(Target::Link(app.spot(slot))));
        self.slot = Some(slot);
        self.work(&call);
        self.stack(&call);
    }

    fn field(&mut self, label: &str, pieces: impl IntoIterator<Item = Piece>, target: Option<Target>) {
        let label = span(format!("{label:0$} ", LABEL_WIDTH - 1), theme::FAINT);
        self.prose.add(LABEL_WIDTH, [label].into_iter().chain(pieces)).link(target);
    }

    /// An OpenMP construct's place in the source, and what it maps.
    fn construct(&mut self, call: &Call) {
        let Some(construct) = call.view().construct() else { return };
        let name = self.slot.map_or("", |slot| self.app.index().label(slot).work_name());
        let function = construct.source().map_or_default(|source| format!(" in {}", source.function));
        self.field("construct", [span(name, theme::of(Kind::Construct).bold()), span(function, theme::FAINT)], None);
        construct.source().into_iter().for_each(|at| _ = self.source_line(at.file, at.line));
        if call.view().fell_back() {
            self.field("", [span("the runtime refused it, so it ran on the host", theme::WARNING)], None);
        }
        arguments::of_construct(&self.app.run().trace, &construct).iter().for_each(|map| self.argument("  ", map));
        self.and_more(construct.all_maps().skip(MAX_ITEMS).count(), "more map");
    }

    /// The kernel and its parameters, or those of each node of a graph.
    fn work(&mut self, call: &Call) {
        self.kernel("kernel", call, true);
        let Some(label) = self.slot.map(|slot| self.app.index().label(slot)) else { return };
        if let Activity::Transfer { route, .. } = label.key.activity {
            let what = format!("{route} {}", label.key.activity.size().unwrap_or_default());
            self.field("transfer", [span(what, theme::of(label.kind()))], None);
        }
        let nodes = &label.nodes[..label.nodes.len().min(if self.in_full { usize::MAX } else { BRIEF_NODES })];
        for (number, node) in (1..).zip(nodes) {
            let name = format!("node {number}");
            if !self.kernel(&name, node, false) {
                self.field(&name, [span(node.row.short_name(), theme::PLAIN)], self.link_to(node));
                let mut arguments = arguments::of_call(&self.app.run().trace, node);
                arguments.retain(|own| self.pointee(own).is_some());
                arguments.iter().for_each(|own| self.argument("  ", own));
            }
        }
        self.and_more(label.key.node_count as usize - nodes.len(), "more node");
    }

    fn and_more(&mut self, count: usize, noun: &str) {
        if count > 0 {
            self.field("", [span(format!("and {}", text::count(count as u64, noun)), theme::FAINT)], None);
        }
    }

    fn link_to(&self, call: &Call) -> Option<Target> {
        Some(Target::Link(crate::Spot { call: call.index, ..self.app.selected }))
    }

    /// Returns whether the call has a kernel. That of a node shows only its pointers, unless there is room.
    fn kernel(&mut self, label: &str, call: &Call, is_own: bool) -> bool {
        let (op, trace) = (call.view().op(), &self.app.run().trace);
        let Some(Work::Kernel(launch)) = op.work() else { return false };
        let name = trace.kernel_name(launch.kernel);
        let is_cut = name.len() > BRIEF_NAME && !(self.in_full && is_own);
        let name = if is_cut { words::cut(&text::brief(&name), BRIEF_NAME) } else { name };
        let shape = Activity::Kernel { kernel: launch.kernel, shape: Some([launch.grid(), launch.block()]) }.size();
        let origin = if is_own { String::new() } else { format!(", from call {}", call.index) };
        let about = span(format!(" {}{origin}", shape.unwrap_or_default()), theme::FAINT);
        self.field(label, [span(name, theme::GOOD.bold()), about], self.link_to(call).filter(|_| !is_own));
        let mut found = 0;
        for argument in arguments::of_kernel(trace, launch) {
            let is_shown = match self.pointee(&argument) {
                None => !argument.guessed && (is_own || self.in_full),
                Some(lifetime) if !argument.guessed || self.in_full || self.freed(&lifetime).is_some() => true,
                Some(_) => {
                    found += 1;
                    found <= BRIEF_POINTERS
                }
            };
            if is_shown {
                self.argument("  ", &argument);
            }
        }
        if found > BRIEF_POINTERS {
            let more = text::count((found - BRIEF_POINTERS) as u64, "more pointer");
            self.field("", [span(format!("and {more}; Enter shows all"), theme::FAINT)], None);
        }
        true
    }

    fn pointee(&self, argument: &Argument) -> Option<Lifetime> {
        self.app.index().memory.find(argument.address.filter(|address| address.0 != 0)?, self.slot?)
    }

    /// The call that freed an allocation, if that came before this one.
    fn freed(&self, lifetime: &Lifetime) -> Option<Slot> {
        lifetime.freed.filter(|&freed| Some(freed) < self.slot)
    }

    fn variable(&self, argument: &Argument) -> Option<(String, Range<u64>)> {
        let (name, range) = self.app.index().memory.variable(argument.address?, self.slot?)?;
        Some((name.to_owned(), range))
    }

    fn argument(&mut self, indent: &str, argument: &Argument) {
        let (index, pointee) = (self.app.index(), self.pointee(argument));
        let name = format!("{indent}{:.40}", argument.name);
        let mut pieces =
            vec![span(format!("{name:0$} ", LABEL_WIDTH - 1), theme::FAINT), span(&argument.value, theme::PLAIN)];
        let allocation = pointee.as_ref().map(|own| (allocation_name(index, own), own.range.clone()));
        if let Some(((name, range), address)) = self.variable(argument).or(allocation).zip(argument.address) {
            let space = pointee.as_ref().map_or("host", |own| activity::space_name(own.space));
            pieces.push(span(format!(" → {name} + {}", address.0 - range.start), theme::POINTER));
            pieces.push(span(format!(" ({} {space})", text::size(range.end - range.start)), theme::FAINT));
        }
        let freed = pointee.as_ref().and_then(|own| self.freed(own));
        self.prose.add(LABEL_WIDTH, pieces).link(pointee.map(Target::Allocation));
        if let Some(spot) = freed.map(|freed| self.app.spot(freed)) {
            self.field("", [span(format!("freed by call {}", spot.call), theme::BAD)], Some(Target::Link(spot)));
        }
    }

    /// Where the call's work went, what it waits for, and what waits for it.
    fn order(&mut self) {
        let (app, index) = (self.app, self.app.index());
        let Some(slot) = self.slot else { return };
        if let Some(outer) = index.construct(slot) {
            let pieces = [
                span(index.label(outer).work_name(), theme::of(Kind::Construct)),
                span(format!(" (call {})", index.call_index(outer)), theme::FAINT),
            ];
            self.field("within", pieces, Some(Target::Link(app.spot(outer))));
        }
        if let Some(stream) = index.label(slot).stream() {
            let ran =
                index.ran(slot).map(|ran| format!(", ran for {} in a replay", text::duration(ran.end - ran.start)));
            self.field(
                "queued in",
                [span(app.run().lane_name(stream), theme::PLAIN), span(ran.unwrap_or_default(), theme::PLAIN)],
                None,
            );
        } else if index.label(slot).key.captured {
            self.field("captured", [span("it runs when its graph is launched", theme::PLAIN)], None);
        }
        let awaited = index.awaited(slot).into_iter().take(if self.in_full { usize::MAX } else { BRIEF_WAITS });
        let verb = if index.label(slot).stream().is_some() { "follows" } else { "waits for" };
        let awaited = (0..).zip(awaited).map(|(position, work)| (if position == 0 { verb } else { "" }, work));
        let has_streams =
            index.lanes.iter().rev().take(2).filter(|(track, _)| matches!(track, Track::Stream(_))).count() > 1;
        for (label, other) in awaited.chain(index.waiter(slot).map(|waiter| ("holds up", waiter))) {
            let stream = index
                .label(other)
                .stream()
                .filter(|_| has_streams)
                .map(|stream| format!(", {}", app.run().lane_name(stream)));
            let place = format!(" (call {}{})", index.call_index(other), stream.unwrap_or_default());
            let pieces = [span(index.label(other).work_name(), theme::WARNING), span(place, theme::FAINT)];
            self.field(label, pieces, Some(Target::Link(app.spot(other))));
        }
    }

    fn stack(&mut self, call: &Call) {
        let run = self.app.run();
        let symbols =
            run.trace.stack(call.body.stack).flat_map(|frame| frame.symbols.iter().map(move |symbol| (frame, symbol)));
        let sourced =
            symbols.filter_map(|(frame, symbol)| Some((symbol.source.as_ref()?, frame.describe(Some(symbol)))));
        let (sources, mut shown): (Vec<_>, _) = (sourced.collect(), 0);
        for (position, frame) in run.trace.describe_stack(call.body.stack).into_iter().enumerate() {
            let source = sources.iter().find(|(_, own)| shown < SOURCE_LINES && *own == frame);
            let source = source.map(|(place, _)| place);
            self.field(if position == 0 { "stack" } else { "" }, [span(frame, theme::PLAIN)], None);
            shown += usize::from(source.is_some_and(|(file, number)| self.source_line(file, u64::from(*number))));
        }
    }

    /// Returns whether the file is at hand.
    fn source_line(&mut self, file: &str, number: u64) -> bool {
        let Some(line) = self.app.sources.line(&self.app.run().path, file, number) else { return false };
        let margin = span(format!("{number:>0$} │ ", LABEL_WIDTH - 1), theme::FAINT);
        self.prose.add(LABEL_WIDTH + 2, [margin, span(words::cut(&line, MAX_SOURCE_LINE), theme::STRONG)]);
        true
    }
}
