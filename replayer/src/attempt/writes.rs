//! Repeats the host's writes to memory that the GPU reads, and compares downloads.

use super::job::Job;
use super::pacing::{Moment, Pacing};
use super::staging::Staging;
use super::{Shared, callbacks};
use crate::board::Difference;
use crate::plan::Stop;
use calls::Region;
use calls::content::{Content, Digest};
use calls::notes::{LateWrite, Note};
use calls::op::Verb;
use format::Call;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::FromBytes;

#[derive(Default)]
pub struct Writes {
    pub pacing: Pacing,
}

fn late_writes(call: &Call, during: bool) -> impl Iterator<Item = &LateWrite> {
    call.body.notes.iter().filter_map(move |note| {
        if let Note::LateWrite(write) = note { Some(write).filter(|write| write.during == during) } else { None }
    })
}

/// Whether the host wrote to the GPU's memory while this call was under way.
fn has_writes_during(call: &Call) -> bool {
    late_writes(call, true).next().is_some()
}

pub fn has_late_writes(call: &Call) -> bool {
    call.body.notes.iter().any(|note| matches!(note, Note::LateWrite(_)))
}

/// Whether the shim found anything in memory that kernels can reach when this call returned.
pub fn needs_closing(call: &Call) -> bool {
    let has_news = || has_writes_during(call) || call.body.notes.iter().any(|note| from_kernels(call, note).is_some());
    !call.body.notes.is_empty() && call.row.verb != Verb::HostFunction && call.view().action().is_none() && has_news()
}

/// The region of a note on what kernels wrote to host memory, and not on what a copy delivered.
fn from_kernels(call: &Call, note: &Note) -> Option<Region> {
    let &Note::Download { region, issued: None, .. } = note else { return None };
    call.view().op().sides().all(|side| side.region != region).then_some(region)
}

impl Writes {
    /// Makes the writes that came before a call.
    pub(super) fn before(&'static self, shared: &'static Shared, job: &Job, staging: &Staging) -> Result<(), Stop> {
        let call = &job.call;
        for note in &call.body.notes {
            match note {
                Note::Upload { region, content } => write(shared, call, staging, *region, content)?,
                Note::LateWrite(late) if !late.during => {
                    self.hold(shared, call, late, &job.moment)?;
                    apply(shared, call, late)?;
                }
                &Note::Callback(ticket) if call.row.verb == Verb::Callback && !job.is_captured => {
                    self.pacing.queue_callback(shared, ticket, call.view().stream());
                }
                &Note::Issued(ticket) => self.pacing.issue(shared, ticket, job),
                _ => {}
            }
        }
        if has_writes_during(call) && call.row.id != calls::CallId::HOST_FUNCTION {
            self.pacing.offer_help(shared, job);
        }
        Ok(())
    }

    /// Compares what the copies delivered that a call has waited for.
    pub(super) fn after(&self, shared: &Shared, call: &Call, staging: &Staging) -> Result<(), Stop> {
        self.compare_some(shared, call, staging, |note| from_kernels(call, note).is_none())
    }

    /// Makes the writes that came during a call, and compares what kernels wrote. Other threads' writes are among
    /// those, so this is done in the recorded order of returns, and not when the call happens to return here.
    pub(super) fn close(&self, shared: &Shared, call: &Call, moment: &Moment) -> Result<(), Stop> {
        let was_helped = has_writes_during(call) && !self.pacing.withdraw_help(call.index);
        // What is compared has no unfinished kernels. Elsewhere one that the call did not wait for may be the writer.
        let spans = call.body.notes.iter().filter_map(|note| Some(from_kernels(call, note)?.span()));
        let compared: BTreeMap<u64, u64> = spans.map(|span| (span.start, span.end)).collect();
        for late in late_writes(call, true) {
            let span = late.region.span();
            if compared.range(..span.end).next_back().is_none_or(|(_, &end)| end <= span.start) {
                self.hold(shared, call, late, moment)?;
            } else if was_helped {
                // The kernels' own writes were among those, and they may have made them again on top.
                write(shared, call, &Staging::default(), late.region, &late.content)?;
            }
            apply(shared, call, late)?;
        }
        self.compare_some(shared, call, &Staging::default(), |note| !was_helped && from_kernels(call, note).is_some())
    }

    /// Returns when a host function may make its writes. Kernels in other streams may have made some of them.
    pub(super) fn await_callback(&self, shared: &Shared, job: &Job) -> Result<(), Stop> {
        late_writes(&job.call, true).try_for_each(|late| self.hold(shared, &job.call, late, &job.moment))?;
        callbacks::run_ticket(&job.call).into_iter().for_each(|ticket| self.pacing.forget_callback(ticket));
        Ok(())
    }

    /// Compares all that a call delivered, if it is one that needs no closing.
    pub(super) fn compare(&self, shared: &Shared, call: &Call) -> Result<(), Stop> {
        self.compare_some(shared, call, &Staging::default(), |_| true)
    }

    fn compare_some(
        &self,
        shared: &Shared,
        call: &Call,
        staging: &Staging,
        is_wanted: impl Fn(&Note) -> bool,
    ) -> Result<(), Stop> {
        for note in call.body.notes.iter().filter(|note| is_wanted(note)) {
            let &Note::Download { region, digest, issued } = note else { continue };
            if let Some(folder) = &shared.plan.save {
                let bytes = shared
                    .host
                    .with_runs(staging, region, |runs| runs.collect::<Vec<_>>().concat())
                    .unwrap_or_default();
                std::fs::write(std::path::Path::new(folder).join(call.index.to_string()), bytes)
                    .map_err(|error| Stop::unable(call.index, error))?;
            }
            let found = shared.host.with_runs(staging, region, |runs| Digest::of_runs(runs.map(|run| &*run)));
            match found.ok_or_else(|| unknown_memory(call, region))? {
                found if found == digest => _ = shared.board.same.fetch_add(1, Relaxed),
                found => {
                    let call = issued.and_then(|ticket| self.pacing.issuer(ticket)).unwrap_or(call.index);
                    shared.board.differs(Difference {
                        call,
                        address: region.start.0,
                        hash: u128::from_le_bytes(found.0) as u64,
                    });
                }
            }
        }
        Ok(())
    }

    fn hold(&self, shared: &Shared, call: &Call, late: &LateWrite, moment: &Moment) -> Result<(), Stop> {
        let before = load(shared, call, late.before.as_ref())?;
        let after = load(shared, call, late.before.as_ref().and(Some(&late.content)))?;
        let is_made = || contested(shared, late.region, &before, &after, |_, _| {}) == Some(0);
        self.pacing.hold(shared, call, late, moment, is_made);
        Ok(())
    }
}

pub(super) fn apply_during(shared: &Shared, call: &Call) -> Result<(), Stop> {
    late_writes(call, true).try_for_each(|late| apply(shared, call, late))
}

fn apply(shared: &Shared, call: &Call, late: &LateWrite) -> Result<(), Stop> {
    if late.before.is_none() {
        return write(shared, call, &Staging::default(), late.region, &late.content);
    }
    let (before, after) = (load(shared, call, late.before.as_ref())?, load(shared, call, Some(&late.content))?);
    contested(shared, late.region, &before, &after, <[u8]>::copy_from_slice)
        .map(drop)
        .ok_or_else(|| unknown_memory(call, late.region))
}

/// Visits the words that changed in the recording and that no kernel has changed here. Returns how many there are.
fn contested(
    shared: &Shared,
    region: Region,
    before: &[u8],
    after: &[u8],
    mut visit: impl FnMut(&mut [u8], &[u8]),
) -> Option<usize> {
    shared.host.with_runs(&Staging::default(), region, |runs| {
        let words = runs.flat_map(|run| run.chunks_mut(4)).zip(before.chunks(4).zip(after.chunks(4)));
        let untouched =
            words.filter(|(live, (before, after))| before != after && live == before && live.len() == after.len());
        untouched.map(|(live, (_, after))| visit(live, after)).count()
    })
}

fn write(shared: &Shared, call: &Call, staging: &Staging, region: Region, content: &Content) -> Result<(), Stop> {
    let written = shared.host.with_runs(staging, region, |runs| {
        let mut run: &mut [u8] = &mut [];
        shared.trace.stream(content, |mut piece| {
            while !piece.is_empty() {
                if run.is_empty() {
                    let Some(next) = runs.next() else { return };
                    run = next;
                }
                let len = piece.len().min(run.len());
                let (target, source) =
                    (run.split_off_mut(..len).unwrap_or_default(), piece.split_off(..len).unwrap_or_default());
                target.copy_from_slice(source);
                let aligned = target.as_ptr().align_offset(8).min(len);
                if let Ok((words, _)) = <[u64]>::mut_from_prefix(&mut target[aligned..]) {
                    shared.host.relocate_words(words);
                }
            }
        })
    });
    if written.ok_or_else(|| unknown_memory(call, region))?? { Ok(()) } else { Err(missing_data(call)) }
}

fn load(shared: &Shared, call: &Call, content: Option<&Content>) -> Result<Vec<u8>, Stop> {
    content.map_or(Ok(Vec::new()), |content| shared.trace.content(content)?.ok_or_else(|| missing_data(call)))
}

fn missing_data(call: &Call) -> Stop {
    Stop::unable(call.index, "the data that it uploads is not in the trace")
}

fn unknown_memory(call: &Call, region: Region) -> Stop {
    Stop::unable(call.index, format!("it uses host memory at {} that no recorded call allocated", region.start))
}
