//! Pinned memory that is changed or freed while an upload from it is pending.

use super::{Case, Cases, Diagnosis};
use crate::arguments::is_blanked;
use crate::finding::Bearing;
use crate::run::Run;
use crate::touches::How;
use crate::walk::{Moment, Walk};
use crate::{Finding, words};
use calls::content::Content;
use calls::notes::{LateWrite, Note};
use calls::op::{Op, Space, Verb};
use calls::order::{Lane, Stamp};
use calls::{CallId, CallIndex, Region, StackId};
use format::{Call, text};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of the latest pending uploads from one allocation are followed.
const MAX_UPLOADS: usize = 256;

#[derive(Clone)]
struct Upload {
    call: Call,
    stamp: Stamp,
    region: Region,
}

#[derive(Default)]
pub(super) struct Staging {
    /// By the call that pinned their source.
    uploads: FxHashMap<CallIndex, VecDeque<Upload>>,
    /// The latest work in each stream that may hold an upload back until the host is ready.
    gates: FxHashMap<Lane, Stamp>,
    /// With the bytes that changed, or `None` if the memory was freed.
    cases: Cases<(StackId, CallId, bool), (Upload, Option<Region>)>,
}

impl Diagnosis for Staging {
    fn see(&mut self, run: &Walk, now: &Moment) {
        for note in &now.call.body.notes {
            // With `before`, a kernel may have been the writer. With `during`, a host function in its turn.
            if let Note::LateWrite(write @ LateWrite { before: None, during: false, .. }) = note {
                self.check_write(run, now, write);
            }
        }
        if let Op::Free(address) = now.step.op
            && let Some(freed) = run.model.allocations.find(address).filter(|at| at.freed_by == Some(now.call.index))
            && let Some(upload) = self.uploads.remove(&freed.made_by).into_iter().flatten().find(|u| is_pending(run, u))
        {
            self.cases.add((upload.call.body.stack, upload.call.row.id, true), now, (upload, None));
        }
        if now.drains {
            self.uploads.clear();
        }
        let Some(stamp) = now.stamp else { return };
        if now.signals {
            self.gates.insert(stamp.lane, stamp);
        }
        for touch in now.touches.iter().filter(|touch| touch.how == How::Read) {
            if matches!(touch.allocation.space, Space::Pinned | Space::Registered)
                && touch.allocation.freed_by.is_none()
            {
                let uploads = self.uploads.entry(touch.allocation.made_by).or_default();
                while uploads.front().is_some_and(|oldest| uploads.len() >= MAX_UPLOADS || !is_pending(run, oldest)) {
                    uploads.pop_front();
                }
                uploads.push_back(Upload { call: now.call.clone(), stamp, region: touch.region });
            }
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        self.cases.conclude(run, |case, _| Some(describe(run, case)))
    }
}

impl Staging {
    fn check_write(&mut self, run: &Walk, now: &Moment, write: &LateWrite) {
        self.gates.retain(|_, gate| !run.model.order.is_finished(*gate));
        let allocation =
            run.model.allocations.find(write.region.start).filter(|_| self.gates.is_empty() && !run.has_gap);
        let uploads = allocation.and_then(|allocation| self.uploads.get(&allocation.made_by));
        let is_hit = |upload: &&Upload| is_pending(run, upload) && crate::touches::overlap(upload.region, write.region);
        if let Some(upload) = uploads.and_then(|uploads| uploads.iter().rfind(is_hit))
            && (!now.call.row.verb.is_work() || now.call.row.verb == Verb::Launch || differs(run, upload, write))
        {
            self.cases.add(
                (upload.call.body.stack, upload.call.row.id, false),
                now,
                (upload.clone(), Some(write.region)),
            );
        }
    }
}

fn describe(run: &Run, case: &Case<(Upload, Option<Region>)>) -> Finding {
    let (upload, change) = &case.detail;
    let (source, at) = (format!("the pinned source of {}", words::call(&upload.call)), words::call(&case.call));
    let bearing = if run.bears_on_failure(&upload.call, Some(upload.stamp)) { Bearing::Cause } else { Bearing::Aside };
    let (kind, message, label) = match change {
        Some(_) => ("pinned-changed", format!("{source} was changed while its upload was pending"), "noticed at"),
        None => ("pinned-freed", format!("{at} frees {source} while its upload is pending"), "freed by"),
    };
    Finding::observed(kind, bearing, message)
        .show("source", [format!("{} at {}", text::size(upload.region.bytes()), upload.region.start)])
        .cite("upload", run.trace, [&upload.call])
        .cite(label, run.trace, [&case.call])
        .advise(
            "An asynchronous copy reads pinned memory when it runs, not when it is queued. Wait for its stream, or \
             for an event after it, before the buffer is reused or freed.",
        )
}

fn is_pending(run: &Walk, upload: &Upload) -> bool {
    !run.model.order.is_finished(upload.stamp) && !run.has_gap
}

/// A copy notes its source as changed whenever it overlaps a pending one and is not the same, so the bytes must tell.
fn differs(run: &Walk, upload: &Upload, write: &LateWrite) -> bool {
    let source = upload.call.body.notes.iter().find_map(|note| match note {
        Note::Upload { region, content } | Note::LateWrite(LateWrite { region, content, .. }) => {
            (*region == upload.region).then_some(content)
        }
        _ => None,
    });
    // Without one, the source had a shadow copy, and only real changes are noted.
    let Some(before) = source else { return true };
    if upload.region == write.region {
        return *before != write.content || is_blanked(run.trace);
    }
    let (old, new) = (upload.region.span(), write.region.span());
    let shared = old.start.max(new.start)..old.end.min(new.end);
    let part = |content: &Content, span: &std::ops::Range<u64>| {
        let bytes = run.trace.content(content).ok()?.filter(|bytes| bytes.len() as u64 == span.end - span.start)?;
        Some(bytes.get((shared.start - span.start) as usize..(shared.end - span.start) as usize)?.to_vec())
    };
    part(before, &old).zip(part(&write.content, &new)).is_some_and(|(old, new)| old != new)
}
