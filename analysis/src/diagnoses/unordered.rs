//! Two streams that use one buffer with nothing to order them.
//!
//! Only copies and memsets are known to write. A kernel is known to be given a pointer, and no more.

use super::{Case, Cases, Diagnosis};
use crate::arguments::parameter_types;
use crate::finding::Bearing;
use crate::run::Run;
use crate::touches::{How, Touch, overlap};
use crate::walk::{Moment, Walk};
use crate::{Finding, words};
use calls::near::NearSet;
use calls::op::{Op, Stream, Work};
use calls::order::{Lane, Order, Stamp};
use calls::{CallId, CallIndex, Class, Handle, Region, StackId};
use format::{Call, text};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many of the latest copies and kernels that use an allocation are compared with the next.
const MAX_USES: usize = 16;

/// How many graph launches may wait to be entered among the uses.
const MAX_DEFERRED: usize = 1024;

#[derive(Clone, Copy)]
struct Use {
    call: CallIndex,
    stamp: Stamp,
    region: Region,
    how: How,
}

struct Pair {
    earlier: Use,
    later: Use,
    allocation: CallIndex,
}

/// The latest uses of one allocation. Kernels are many, and must not crowd out the copies.
#[derive(Default)]
struct Uses {
    copies: VecDeque<Use>,
    kernels: VecDeque<Use>,
    /// The stream that made them all, if one did. Then its next use has nothing to be compared with.
    sole_lane: Option<Lane>,
}

#[derive(Default)]
pub(super) struct Unordered {
    /// By the call that made the allocation.
    uses: FxHashMap<CallIndex, Uses>,
    /// Graph launches that are not yet in `uses`. They had no other stream's work to clash with, and most finish
    /// before any comes.
    deferred: VecDeque<(CallIndex, Stamp, Rc<[Touch]>)>,
    recorded_events: NearSet<Handle>,
    /// Some graph records or waits for an event outside itself.
    has_external_events: bool,
    observed: Cases<(StackId, CallId), Pair>,
    suspected: Cases<(StackId, CallId, Option<calls::KernelId>), Pair>,
}

impl Diagnosis for Unordered {
    fn see(&mut self, run: &Walk, now: &Moment) {
        let order = &run.model.order;
        while self.deferred.pop_front_if(|(_, stamp, _)| order.is_finished(*stamp)).is_some() {}
        if let Op::Free(address) = now.step.op {
            self.catch_up(run);
            run.model.allocations.find(address).map(|freed| self.uses.remove(&freed.made_by));
        }
        if self.may_order_unseen(now) || run.has_gap {
            self.uses = FxHashMap::default();
            return self.deferred.clear();
        }
        let Some(stamp) = now.stamp else { return };
        if let Some(all) =
            now.graph_touches.filter(|_| order.is_alone(stamp.lane) && self.deferred.len() < MAX_DEFERRED)
        {
            return self.deferred.push_back((now.call.index, stamp, all.clone()));
        }
        self.catch_up(run);
        for (touch, later) in uses_of(run, now.call.index, stamp, now.graph_touches.map_or(now.touches, |all| all)) {
            let allocation = touch.allocation.made_by;
            let (uses, place) = (self.uses.entry(allocation).or_default(), (now.call.body.stack, now.call.row.id));
            uses.prepare(order, stamp.lane);
            if uses.sole_lane.is_none() {
                let (all, clashes) =
                    (uses.kernels.iter().chain(&uses.copies).rev(), |old: &&Use| old.clashes(&later, order));
                let is_known = |old: &&Use| is_known_write(touch, old, &later) || is_known_write(touch, &later, old);
                let pair = |&earlier: &Use| Pair { earlier, later, allocation };
                if let Some(suspect) = all.clone().find(clashes) {
                    let kernel = touch.pointer().map(|pointer| pointer.kernel);
                    match all.filter(is_known).find(clashes) {
                        Some(known) => self.observed.add(place, now, pair(known)),
                        None => self.suspected.add((place.0, place.1, kernel), now, pair(suspect)),
                    }
                }
            }
            uses.push(later);
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let mut findings = self.observed.conclude(run, |case, bearing| describe(run, case, bearing));
        findings.extend(self.suspected.conclude(run, |case, _| {
            let Pair { earlier, later, .. } = &case.detail;
            let bears =
                run.has_device_failure() && [earlier, later].iter().any(|one| !run.model.order.is_finished(one.stamp));
            let may_write = [earlier, later].iter().any(|one| may_write(run, one.how));
            (bears && may_write).then(|| describe(run, case, Bearing::Lead))?.map(|finding| finding.doubted(true))
        }));
        findings
    }
}

/// The touches that are sure enough to be compared.
fn uses_of<'a>(
    run: &Walk,
    call: CallIndex,
    stamp: Stamp,
    touches: &'a [Touch],
) -> impl Iterator<Item = (&'a Touch, Use)> {
    let live = touches.iter().filter(|touch| touch.allocation.freed_by.is_none() && !touch.is_doubtful());
    // Graphs share addresses, and the driver orders those that do.
    live.filter(|touch| !run.graph_memory.contains(&touch.allocation.made_by))
        .map(move |touch| (touch, Use { call, stamp, region: touch.region, how: touch.how }))
}

impl Unordered {
    /// Enters the deferred launches among the uses.
    fn catch_up(&mut self, run: &Walk) {
        while let Some((call, stamp, touches)) = self.deferred.pop_front() {
            for (touch, deferred) in uses_of(run, call, stamp, &touches) {
                let uses = self.uses.entry(touch.allocation.made_by).or_default();
                uses.prepare(&run.model.order, stamp.lane);
                uses.push(deferred);
            }
        }
    }

    /// Whether a call may order streams in a way that the model does not follow.
    fn may_order_unseen(&mut self, now: &Moment) -> bool {
        let is_external = || ["Flags", "flags"].iter().any(|name| now.call.view().arg(name).number() != 0);
        match now.step.op {
            Op::Record { event, .. } => {
                self.recorded_events.insert(event);
                self.has_external_events |= now.call.row.args.fields().len() > 2 && is_external();
                false
            }
            // A launch's attributes, a graph and another process can record an event too.
            Op::Hold { event, .. } => {
                self.has_external_events |= is_external();
                !self.recorded_events.contains(&event)
            }
            Op::Enqueue(Work::Graph(_)) if self.has_external_events => true,
            _ => now.signals || now.drains || now.call.row.class == Class::Unsupported,
        }
    }
}

impl Uses {
    /// A use that repeats the latest takes its place.
    fn push(&mut self, new: Use) {
        let own = if let How::Given(_) = new.how { &mut self.kernels } else { &mut self.copies };
        match own.back_mut() {
            Some(old) if (old.stamp.lane, old.region, old.how) == (new.stamp.lane, new.region, new.how) => *old = new,
            _ => {
                if own.len() == MAX_USES {
                    own.pop_front();
                }
                own.push_back(new);
            }
        }
    }

    /// Forgets what has finished before a use in this stream, unless it made them all.
    fn prepare(&mut self, order: &Order, lane: Lane) {
        if self.sole_lane != Some(lane) {
            self.copies.retain(|old| !order.is_finished(old.stamp));
            self.kernels.retain(|old| !order.is_finished(old.stamp));
            self.sole_lane = self.copies.iter().chain(&self.kernels).all(|old| old.stamp.lane == lane).then_some(lane);
        }
    }
}

impl Use {
    fn clashes(&self, later: &Use, order: &Order) -> bool {
        // A copy between two contexts in a default stream waits for both, and holds up both.
        let is_peer_copy = |one: &Use| {
            !matches!(one.how, How::Given(_))
                && !matches!(order.info(one.stamp.lane).stream, Stream::Created(_))
                && order.info(self.stamp.lane).context != order.info(later.stamp.lane).context
        };
        !order.precedes(self.stamp, later.stamp.lane)
            && (self.how, later.how) != (How::Read, How::Read)
            && overlap(self.region, later.region)
            && !(is_peer_copy(self) || is_peer_copy(later))
    }
}

/// Whether `writer` is sure to write what `other` uses.
fn is_known_write(touch: &Touch, writer: &Use, other: &Use) -> bool {
    // Kernels are often given the start of a buffer and an offset, to work on a part that no copy is writing.
    let covers_all = || writer.region.span().end >= touch.allocation.range.end && writer.region.runs().nth(1).is_none();
    writer.how == How::Write && (!matches!(other.how, How::Given(_)) || covers_all())
}

/// A kernel that takes a pointer to `const` has promised not to.
fn may_write(run: &Run, how: How) -> bool {
    let How::Given(pointer) = how else { return how == How::Write };
    let name = run.trace.kernel_name(pointer.kernel);
    let own = parameter_types(&name).get(pointer.param).copied();
    !own.is_some_and(|own| own.ends_with("const*") || own.ends_with("const* restrict"))
}

fn describe(run: &Run, case: &Case<Pair>, bearing: Bearing) -> Option<Finding> {
    let Pair { earlier, later, allocation } = &case.detail;
    let (first, made) = (run.call(earlier.call)?, run.call(*allocation)?);
    let deed = |one: &Use, call: &Call| {
        let stream = words::stream(run.model.order.info(one.stamp.lane).stream);
        match one.how {
            How::Given(pointer) => {
                format!("{} (call {}) is given it in {stream}", words::kernel(run.trace, pointer.kernel), call.index)
            }
            How::Read => format!("{} reads it in {stream}", words::call(call)),
            How::Write => format!("{} writes it in {stream}", words::call(call)),
        }
    };
    let message =
        format!("two streams use one buffer in no order: {}, and {}", deed(earlier, &first), deed(later, &case.call));
    let shared = [earlier.region, later.region].into_iter().max_by_key(Region::bytes)?;
    let size = Some(shared.bytes()).filter(|&bytes| bytes > 1).map(|bytes| format!("{} at ", text::size(bytes)));
    let note = [&first, &case.call].into_iter().find(|call| !call.row.takes_stream()).map(|call| {
        format!(
            "{} can return before it has finished, and non-blocking streams do not wait for it",
            call.row.short_name()
        )
    });
    let finding = Finding::observed("unordered-streams", bearing, message)
        .show("buffer", [format!("{}{}", size.unwrap_or_default(), shared.start)])
        .cite("second use", run.trace, [&case.call])
        .cite("first use", run.trace, [&first])
        .cite("allocated by", run.trace, [&made])
        .show("note", note);
    Some(
        finding.advise(
            "Record an event after the first use, and make the second stream wait for it (cudaStreamWaitEvent).",
        ),
    )
}
