//! A launch, copy or graph that uses freed memory, and memory that is freed twice.

use super::{Case, Cases, Diagnosis, MAX_OF_A_KIND};
use crate::finding::Bearing;
use crate::run::Run;
use crate::touches::{How, Touch, Touches};
use crate::walk::{Moment, Walk};
use crate::{Allocation, Failure, Finding, words};
use calls::op::{Op, Space};
use calls::{CallId, CallIndex, Class, Region, StackId};
use format::text;
use std::collections::VecDeque;

/// How many frees are remembered after their addresses have been given out again.
const MAX_FREES: usize = 4096;

#[derive(Default)]
pub(super) struct Freed {
    /// By the place that uses the memory, and the kernel's parameter or the copy's side.
    cases: Cases<(StackId, CallId, u32, usize), Touch>,
    frees: VecDeque<Allocation>,
    /// The latest call that may have brought memory of which the model knows nothing.
    import: Option<CallIndex>,
}

impl Diagnosis for Freed {
    fn see(&mut self, run: &Walk, now: &Moment) {
        let call = now.call;
        if call.row.class == Class::Unsupported && call.succeeded() {
            self.import = Some(call.index);
        }
        if let Op::Free(address) = now.step.op
            && let Some(allocation) = run.model.allocations.find(address).filter(|found| found.range.start == address.0)
        {
            if allocation.freed_by == Some(call.index) {
                self.frees.drain(..self.frees.len().saturating_sub(MAX_FREES));
                self.frees.push_back(allocation.clone());
            } else if self.is_gone(run, allocation) && !run.has_gap {
                let (region, allocation) = (Region::of(allocation.range.clone()), allocation.clone());
                let touch = Touch { region, how: How::Write, allocation, node: None };
                self.cases.add((call.body.stack, call.row.id, 0, 0), now, touch);
            }
        }
        for touch in now.touches {
            if self.is_gone(run, &touch.allocation) && is_sure(run, touch) {
                let pointer = touch.pointer().map(|pointer| (pointer.kernel.0, pointer.param));
                let (kernel, position) = pointer.unwrap_or((0, usize::from(touch.how == How::Write)));
                self.cases.add((call.body.stack, call.row.id, kernel, position), now, touch.clone());
            }
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let mut findings = self.cases.conclude(run, |case, bearing| {
            let is_member = case.detail.pointer().is_some_and(|pointer| pointer.in_struct);
            Some(describe(run, case, bearing)?.doubted(is_member && bearing != Bearing::Cause))
        });
        if findings.iter().all(|finding| finding.bearing != Bearing::Cause) {
            findings.extend(self.behind_fault(run));
        }
        findings
    }
}

impl Freed {
    fn is_gone(&self, run: &Walk, allocation: &Allocation) -> bool {
        allocation.freed_by > self.import && !run.graph_memory.contains(&allocation.made_by)
    }

    /// The weaker signs, which count only in work that was in flight at a fault.
    fn behind_fault(&self, run: &Run) -> Vec<Finding> {
        let Some(Failure::Fault(at, _)) = &run.recorded.failure else { return Vec::new() };
        let (mut touches, mut findings, mut seen) = (Touches::new(run.trace, true), Vec::new(), Vec::new());
        for queued in run.in_flight(at) {
            touches.clear();
            touches.add(&run.model, queued.call.view().op().work().unwrap_or(&calls::op::Work::Other));
            for touch in &touches.found {
                let Some(allocation) = self.former(run, touch, queued.call.index) else { continue };
                // An ordinary free waits for the work before it. One of pool memory, or an unmap, does not.
                let is_early = allocation.freed_by > Some(queued.call.index);
                let would_wait = !matches!(allocation.space, Space::Mapped | Space::Pool);
                if (is_early && would_wait) || seen.contains(&allocation.made_by) || seen.len() > 16 * MAX_OF_A_KIND {
                    continue;
                }
                seen.push(allocation.made_by);
                let is_ordered =
                    || allocation.freed_by.and_then(|by| run.call(by)).is_none_or(|by| by.row.takes_stream());
                if is_early && is_ordered() {
                    continue;
                }
                let detail = Touch { allocation: allocation.clone(), ..touch.clone() };
                let case = Case { call: queued.call.clone(), stamp: Some(queued.stamp), detail };
                // A graph that was built around an allocation's own address is no matter of chance.
                let is_plain = touch.region.start.0 == allocation.range.start
                    && touch.node.as_ref().is_some_and(|node| Some(node.index) < allocation.freed_by)
                    && !is_early;
                findings.extend(describe(run, &case, Bearing::Cause).map(|finding| finding.doubted(!is_plain)));
            }
        }
        findings.truncate(MAX_OF_A_KIND);
        findings
    }

    /// The freed allocation that a touch means. A graph's pointer may be older than what now lies at its address.
    fn former<'a>(&'a self, run: &Run, touch: &'a Touch, queued: CallIndex) -> Option<&'a Allocation> {
        let named = touch.node.as_ref().map_or(queued, |node| node.index);
        let was_meant = |old: &&Allocation| {
            old.range.contains(&touch.region.start.0) && old.made_by < named && Some(named) < old.freed_by
        };
        let found = match touch.allocation.made_by < named {
            true => Some(&touch.allocation),
            false => self.frees.iter().rfind(was_meant).filter(|old| old.range != touch.allocation.range),
        };
        found.filter(|allocation| self.is_gone(run, allocation))
    }
}

/// Whether a touch of freed memory is a mistake even if nothing came of it.
fn is_sure(run: &Walk, touch: &Touch) -> bool {
    let is_usable = match touch.allocation.space {
        // It is still the program's own memory.
        Space::Registered => true,
        // A kernel may be given the base of a range of which only a part is mapped.
        Space::Mapped | Space::Reserved => touch.pointer().is_some(),
        _ => false,
    };
    // Outside the arena, `malloc` can come by the addresses that the driver has given up.
    let may_be_host = touch.pointer().is_none() && run.machine().get("driver.unsteered").is_some();
    !(is_usable || may_be_host || touch.is_doubtful() || run.has_gap)
}

fn describe(run: &Run, case: &Case<Touch>, bearing: Bearing) -> Option<Finding> {
    let (trace, touch) = (run.trace, &case.detail);
    let (made, freed) = (run.call(touch.allocation.made_by)?, run.call(touch.allocation.freed_by?)?);
    // Calls are in the order of their starts. This free was of the address's previous owner, on another thread.
    if made.end_ns > Some(freed.start_ns) && made.thread != freed.thread {
        return None;
    }
    let user = words::call(&case.call);
    let (offset, size) = (touch.region.start.0 - touch.allocation.range.start, text::size(touch.allocation.bytes()));
    let deed = match (touch.pointer(), case.call.view().op()) {
        (Some(pointer), _) => {
            let place = if pointer.in_struct { "inside" } else { "as" };
            let kernel = words::kernel(trace, pointer.kernel);
            format!("{user} gives {kernel}, {place} argument {}, a pointer to", pointer.param)
        }
        (_, Op::Free(_)) => format!("{user} frees"),
        _ => format!("{user} {}", if touch.how == How::Read { "reads" } else { "writes" }),
    };
    let when = if freed.index > case.call.index { "freed before that work had finished" } else { "had freed" };
    let advice = match &touch.node {
        Some(_) => {
            "A graph keeps the addresses that it was built with. Keep the memory for as long as the graph is \
             launched, or update or capture the graph again."
        }
        None => "Free the memory only after its last use, and drop every copy of the pointer.",
    };
    let finding =
        Finding::observed("use-after-free", bearing, format!("{deed} memory that {} {when}", words::call(&freed)));
    Some(
        finding
            .show("address", [format!("{}: byte {offset} of {size}", touch.region.start)])
            .cite("used by", trace, [&case.call])
            .cite("put in graph", trace, touch.node.as_deref())
            .cite("freed by", trace, [&freed])
            .cite("allocated by", trace, [&made])
            .advise(advice),
    )
}
