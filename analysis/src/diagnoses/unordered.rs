//! Two streams that use one buffer with nothing to order them.
//!
//! Only copies and memsets are known to write. A kernel is known to be given a pointer, and no more.

use super::{Case, Cases, Diagnosis};
use crate::finding::Bearing;
use crate::run::{Moment, Run};
use crate::touches::{How, Touch, overlap};
use crate::{Finding, words};
use calls::op::Op;
use calls::order::{Lane, Stamp};
use calls::{CallId, CallIndex, Region, StackId};
use format::{Call, text};
use rustc_hash::FxHashMap;

/// How many of the latest unfinished uses of one allocation are compared with the next.
const MAX_USES: usize = 16;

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

#[derive(Default)]
pub(super) struct Unordered {
    /// By the call that made the allocation.
    uses: FxHashMap<CallIndex, Vec<Use>>,
    /// The latest two streams that were given work. While one stream has it all, there is nothing to compare.
    lanes: (Option<Lane>, Option<Lane>),
    observed: Cases<(StackId, CallId), Pair>,
    suspected: Cases<(StackId, CallId, Option<calls::KernelId>), Pair>,
}

impl Diagnosis for Unordered {
    fn see(&mut self, run: &Run, now: &Moment) {
        if let Op::Free(address) = now.step.op {
            run.model.allocations.find(address).map(|freed| self.uses.remove(&freed.made_by));
        }
        let is_foreign = now.call.row.class == calls::Class::Unsupported;
        if (now.signals || now.drains || is_foreign || run.has_gap) && !self.uses.is_empty() {
            self.uses = FxHashMap::default();
        }
        let Some(stamp) = now.stamp.filter(|_| !now.signals) else { return };
        if self.lanes.0 != Some(stamp.lane) {
            self.lanes = (Some(stamp.lane), self.lanes.0);
        }
        let order = &run.model.order;
        for touch in now.touches.iter().filter(|touch| touch.allocation.freed_by.is_none()) {
            let allocation = touch.allocation.made_by;
            // Graphs share addresses, and the driver orders those that do.
            if touch.is_doubtful() || run.graph_memory.contains(&allocation) {
                continue;
            }
            let later = Use { call: now.call.index, stamp, region: touch.region, how: touch.how };
            let uses = self.uses.entry(allocation).or_default();
            let is_concurrent = |earlier: &&Use| self.lanes.1.is_some() && !order.precedes(earlier.stamp, stamp.lane);
            for &earlier in uses.iter().filter(is_concurrent).filter(|earlier| overlap(earlier.region, later.region)) {
                let (pair, place) = (Pair { earlier, later, allocation }, (now.call.body.stack, now.call.row.id));
                if is_known_write(touch, &earlier, &later) || is_known_write(touch, &later, &earlier) {
                    self.observed.add(place, now, pair);
                } else if run.has_device_failure() && (earlier.how, later.how) != (How::Read, How::Read) {
                    self.suspected.add((place.0, place.1, touch.pointer().map(|pointer| pointer.kernel)), now, pair);
                }
            }
            remember(uses, later, run);
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let mut findings = self.observed.conclude(run, |case, bearing| describe(run, case, bearing));
        findings.extend(self.suspected.conclude(run, |case, _| {
            let Pair { earlier, later, .. } = &case.detail;
            let bears = [earlier, later].iter().any(|one| !run.model.order.is_finished(one.stamp));
            let may_write = [earlier, later].iter().any(|one| may_write(run, one.how));
            Some(describe(run, case, Bearing::Lead).filter(|_| bears && may_write)?.doubted(true))
        }));
        findings
    }
}

fn remember(uses: &mut Vec<Use>, later: Use, run: &Run) {
    let is_given = |one: &Use| matches!(one.how, How::Given(_));
    let stands_for = |old: &&mut Use| {
        old.region == later.region
            && old.stamp.lane == later.stamp.lane
            && (old.how == later.how || (is_given(old) && is_given(&later) && !run.has_device_failure()))
    };
    if let Some(old) = uses.iter_mut().find(stands_for) {
        *old = later;
    } else if uses.len() < MAX_USES {
        uses.push(later);
    } else if let Some(spare) =
        uses.iter_mut().min_by_key(|old| (!run.model.order.is_finished(old.stamp), !is_given(old), old.call))
    {
        *spare = later;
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
    let types = name.strip_suffix(')').and_then(|name| name.rsplit_once('(')).map(|(_, types)| types);
    let own = types.filter(|types| !types.contains(['<', ')'])).and_then(|types| types.split(", ").nth(pointer.param));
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
