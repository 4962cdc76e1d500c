//! A copy or memset that runs past the end of its allocation.

use super::{Cases, Diagnosis};
use crate::run::Run;
use crate::touches::{How, Touch};
use crate::walk::{Moment, Walk};
use crate::{Finding, words};
use calls::op::Space;
use calls::{Address, CallId, StackId};
use format::text;

#[derive(Default)]
pub(super) struct Overrun {
    /// With the address at which the memory ends.
    cases: Cases<(StackId, CallId, bool), (Touch, u64)>,
}

impl Diagnosis for Overrun {
    fn see(&mut self, run: &Walk, now: &Moment) {
        for touch in now.touches.iter().filter(|touch| touch.pointer().is_none()) {
            let (allocation, wanted) = (&touch.allocation, touch.region.span().end);
            if wanted <= allocation.range.end || allocation.freed_by.is_some() || run.has_gap {
                continue;
            }
            let end = match allocation.space {
                // More of the program's own memory may follow, and then only the driver can say that it will not do.
                Space::Registered if now.call.succeeded() => continue,
                Space::Mapped => end_of_mappings(run, allocation.range.end, wanted),
                // Graphs share addresses, so the allocation there may be another graph's.
                _ if run.graph_memory.contains(&allocation.made_by) => continue,
                _ => allocation.range.end,
            };
            if wanted > end {
                let key = (now.call.body.stack, now.call.row.id, touch.how == How::Read);
                self.cases.add(key, now, (touch.clone(), end));
            }
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        self.cases.conclude(run, |case, bearing| {
            let (touch, end) = &case.detail;
            let (span, made) = (touch.region.span(), run.call(touch.allocation.made_by)?);
            let message = format!(
                "{} {} {} past the end of the {} from {}",
                words::call(&case.call),
                if touch.how == How::Read { "reads" } else { "writes" },
                text::count(span.end - end, "byte"),
                text::count(touch.allocation.bytes(), "byte"),
                words::call(&made),
            );
            let (offset, len) = (span.start - touch.allocation.range.start, span.end - span.start);
            let finding = Finding::observed("out-of-bounds", bearing, message)
                .show("range", [format!("{} from byte {offset}, at {}", text::count(len, "byte"), touch.region.start)])
                .show("result", case.call.body.result.map(|status| status.to_string()))
                .cite("made by", run.trace, [&case.call])
                .cite("put in graph", run.trace, touch.node.as_deref())
                .cite("allocated by", run.trace, [&made]);
            Some(finding.advise("Check the count, the offset and the element size against those of the allocation."))
        })
    }
}

/// Mappings that adjoin are one range to a copy.
fn end_of_mappings(run: &Walk, mut end: u64, wanted: u64) -> u64 {
    while let Some(next) = run.model.allocations.find(Address(end))
        && (end < wanted && next.space == Space::Mapped && next.freed_by.is_none())
    {
        end = next.range.end;
    }
    end
}
