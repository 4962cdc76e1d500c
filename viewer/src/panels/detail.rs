//! All about the selected call, the most telling first.
//!
//! ```text
//! ─ Call 134 · t1 · 0.203629 s ─────────────────────────
//!  cuGraphLaunch took 4.92 us
//!  node 1  attend(Plan) <<<1,64>>>, from call 128
//!    0 +8    0x200230000000 → allocation 123 + 0, freed by call 133
//!  stack   main at ./stale_graph.cu:28
//!            28 │ cudaGraphLaunch(exec, stream);
//! ```

use super::prose::{Piece, Prose, span};
use super::{axis, theme};
use crate::activity::{self, Activity};
use crate::app::{App, Target};
use crate::arguments::{self, Argument};
use crate::index::{Index, Lifetime, Slot, Track};
use calls::op::Work;
use format::{Call, text};

/// Beside the list, a name is cut to this length, and this many waits, nodes and pointers within structs show.
const BRIEF_NAME: usize = 120;
const BRIEF_WAITS: usize = 4;
const BRIEF_NODES: usize = 6;
const BRIEF_POINTERS: usize = 6;

/// This many frames of a stack get their source line.
const SOURCE_LINES: usize = 4;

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
        format!(" · t{} · {} s", app.index().label(slot).key.thread, axis::seconds(start_ns, 1000))
    };
    let place = app.index().slot(app.selected.call).map(place).unwrap_or_default();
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
        let duration = call.end_ns.map(|end_ns| format!(" took {}", text::duration(end_ns - call.start_ns)));
        self.prose
            .add(2, [span(call.row.short_name(), theme::STRONG), span(duration.unwrap_or_default(), theme::FAINT)]);
        match call.body.result {
            None if self.app.run().trace.live => _ = self.prose.add(2, [span("» has not returned yet", theme::BAD)]),
            None => {
                let open_ns = self.app.run().end_ns().saturating_sub(start_ns);
                self.prose.add(2, [span(format!("» never returned, in {}", text::duration(open_ns)), theme::BAD)]);
            }
            Some(result) if !result.is_answer() => _ = self.prose.add(2, [span(format!("✗ {result}"), theme::BAD)]),
            Some(result) if !result.is_ok() => self.field("result", [span(result.to_string(), theme::PLAIN)], None),
            Some(_) => {}
        }
        self.work(call);
        let (pointers, plain): (Vec<_>, Vec<_>) =
            arguments::of_call(call).into_iter().partition(|argument| self.pointee(argument).is_some());
        pointers.iter().for_each(|argument| self.argument("", argument));
        self.order();
        for note in call.body.notes.iter().filter_map(text::note).take(64) {
            self.field("note", [span(note, theme::PLAIN)], None);
        }
        if !plain.is_empty() {
            let pair = |Argument { name, value, .. }| [span(name + "=", theme::FAINT), span(value + " ", theme::PLAIN)];
            self.field("arguments", plain.into_iter().flat_map(pair), None);
        }
        self.stack(call);
        if !call.body.result.is_some_and(calls::Status::is_answer) {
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
                let arguments = arguments::of_call(node);
                arguments
                    .iter()
                    .filter(|own| self.pointee(own).is_some())
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|own| self.argument("  ", own));
            }
        }
        if let more @ 1.. = u64::from(label.key.node_count) - nodes.len() as u64 {
            self.field("", [span(format!("and {}", text::count(more, "more node")), theme::FAINT)], None);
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
        let name = if is_cut { format!("{:.BRIEF_NAME$}", text::brief(&name)) } else { name };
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

    fn argument(&mut self, indent: &str, argument: &Argument) {
        let (index, pointee) = (self.app.index(), self.pointee(argument));
        let name = format!("{indent}{:.40}", argument.name);
        let mut pieces =
            vec![span(format!("{name:0$} ", LABEL_WIDTH - 1), theme::FAINT), span(&argument.value, theme::PLAIN)];
        if let Some((lifetime, address)) = pointee.as_ref().zip(argument.address) {
            let (size, space) =
                (text::size(lifetime.range.end - lifetime.range.start), activity::space_name(lifetime.space));
            let place = format!(" → {} + {}", allocation_name(index, lifetime), address.0 - lifetime.range.start);
            pieces.extend([span(place, theme::POINTER), span(format!(" ({size} {space})"), theme::FAINT)]);
            pieces.extend(
                self.freed(lifetime)
                    .map(|freed| span(format!(" freed by call {}", index.call_index(freed)), theme::BAD)),
            );
        }
        self.prose.add(LABEL_WIDTH, pieces).link(pointee.map(Target::Allocation));
    }

    /// Where the call's work went, what it waits for, and what waits for it.
    fn order(&mut self) {
        let (app, index) = (self.app, self.app.index());
        let Some(slot) = self.slot else { return };
        if let Some(stream) = index.label(slot).stream() {
            let ran = index.ran(slot).map(|ran| {
                let delay = text::duration(ran.start.saturating_sub(index.start_ns(slot)));
                format!(", ran for {} after {delay} in the queue", text::duration(ran.end - ran.start))
            });
            self.field(
                "queued in",
                [span(&index.lanes[&stream].name, theme::PLAIN), span(ran.unwrap_or_default(), theme::PLAIN)],
                None,
            );
        } else if index.label(slot).key.captured {
            self.field("captured", [span("it runs when its graph is launched", theme::PLAIN)], None);
        }
        let awaited = index.awaited(slot).into_iter().take(if self.in_full { usize::MAX } else { BRIEF_WAITS });
        let verb = if index.label(slot).stream().is_some() { "follows" } else { "waits for" };
        let awaited = (0..).zip(awaited).map(|(position, work)| (if position == 0 { verb } else { "" }, work));
        let has_streams =
            index.lanes.keys().rev().take(2).filter(|track| matches!(track, Track::Stream(_))).count() > 1;
        for (label, other) in awaited.chain(index.waiter(slot).map(|waiter| ("holds up", waiter))) {
            let stream = index
                .label(other)
                .stream()
                .filter(|_| has_streams)
                .map(|stream| format!(", {}", index.lanes[&stream].name));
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
            let line =
                source.and_then(|((file, number), _)| Some((number, self.app.sources.line(&run.path, file, *number)?)));
            self.field(if position == 0 { "stack" } else { "" }, [span(frame, theme::PLAIN)], None);
            if let Some((number, line)) = line {
                let margin = span(format!("{number:>0$} │ ", LABEL_WIDTH - 1), theme::FAINT);
                self.prose.add(LABEL_WIDTH + 2, [margin, span(format!("{line:.200}"), theme::STRONG)]);
                shown += 1;
            }
        }
    }
}
