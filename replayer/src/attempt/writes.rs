//! Repeats the host's writes to memory that the GPU reads, at the right moments, and compares downloads.

use super::job::Job;
use super::staging::Staging;
use super::{Shared, end};
use crate::board::Difference;
use crate::plan::Stop;
use calls::content::{Content, Digest};
use calls::cuda::id;
use calls::notes::{LateWrite, Note, Ticket};
use calls::op::Stream;
use calls::{CallIndex, Handle, Region, Status};
use format::Call;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use zerocopy::FromBytes;

/// A kernel that may have made a write gets twice its recorded time to make it again, and this much more.
const GRACE: Duration = Duration::from_millis(5);
const PAUSE: Duration = Duration::from_micros(100);
/// Only so many of the latest issues are remembered.
const MAX_ISSUES: usize = 1 << 20;

/// A call that queued work on host memory.
#[derive(Clone, Copy)]
struct Issue {
    call: CallIndex,
    stream: Stream,
    recorded_ns: u64,
    /// How long the work before it had been queued.
    backlog_ns: u64,
    at: Instant,
}

#[derive(Default)]
pub struct Writes {
    issues: Mutex<BTreeMap<u64, Issue>>,
    /// Waits during which memory changed, and when each has waited long enough to suggest that it needs the change.
    waits: Mutex<Vec<(Instant, Call)>>,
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

impl Writes {
    /// Makes the writes that came before a call.
    pub(super) fn before(&'static self, shared: &'static Shared, job: &Job, staging: &Staging) -> Result<(), Stop> {
        let call = &job.call;
        for note in &call.body.notes {
            match note {
                Note::Upload { region, content } => write(shared, call, staging, *region, content)?,
                Note::LateWrite(late) if !late.during => {
                    self.pace(shared, job, late)?;
                    apply(shared, call, late)?;
                }
                &Note::Issued(ticket) => {
                    let issue = Issue {
                        call: call.index,
                        stream: call.view().stream(),
                        recorded_ns: call.start_ns,
                        backlog_ns: job.span_ns,
                        at: Instant::now(),
                    };
                    let mut issues = self.issues.lock();
                    issues.insert(ticket.0, issue);
                    if issues.len() > MAX_ISSUES {
                        issues.pop_first();
                    }
                }
                _ => {}
            }
        }
        if has_writes_during(call) && call.row.id != calls::CallId::HOST_FUNCTION {
            static HELPER: Once = Once::new();
            HELPER.call_once(|| _ = std::thread::spawn(move || self.help_waits(shared)));
            let patience = (Duration::from_nanos(job.span_ns) + GRACE) * shared.plan.patience;
            let patience = patience + Duration::from_nanos(shared.nudges.delay_ns);
            let due = Instant::now() + patience.min(Duration::from_nanos(job.budget_ns / 2));
            self.waits.lock().push((due, call.clone()));
        }
        Ok(())
    }

    /// Makes the writes that came during a call, and compares what the call delivered.
    pub(super) fn after(&self, shared: &Shared, job: &Job, staging: &Staging) -> Result<(), Stop> {
        let call = &job.call;
        if has_writes_during(call) {
            self.waits.lock().retain(|(_, waiting)| waiting.index != call.index);
            apply_during(shared, call)?;
        }
        self.compare(shared, call, staging)
    }

    pub(super) fn compare(&self, shared: &Shared, call: &Call, staging: &Staging) -> Result<(), Stop> {
        for note in &call.body.notes {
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
                    let call = issued.and_then(|ticket| self.issue(ticket)).map_or(call.index, |issue| issue.call);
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

    fn issue(&self, ticket: Ticket) -> Option<Issue> {
        self.issues.lock().get(&ticket.0).copied()
    }

    /// A write that raced with queued work keeps its recorded distance from that work, where the replay would rush it.
    fn pace(&self, shared: &Shared, job: &Job, late: &LateWrite) -> Result<(), Stop> {
        let Some(issue) = self.issue(late.pending) else { return Ok(()) };
        let recorded = Duration::from_nanos(job.call.start_ns.saturating_sub(issue.recorded_ns));
        let delay = if late.before.is_some() {
            (recorded + Duration::from_nanos(issue.backlog_ns.saturating_add(shared.nudges.delay_ns))) * 2
                + GRACE * shared.plan.patience
        } else {
            recorded
        };
        let (before, after) = (
            load(shared, &job.call, late.before.as_ref())?,
            load(shared, &job.call, late.before.as_ref().and(Some(&late.content)))?,
        );
        let stream =
            shared.handles.stream(issue.stream).filter(|_| !job.capturing && issue.stream != Stream::PerThread);
        loop {
            let left = delay.saturating_sub(issue.at.elapsed());
            let is_made = || contested(shared, late.region, &before, &after, |_, _| {}) == Some(0);
            let is_idle =
                |stream: Handle| shared.driver.tell(id::cuStreamQuery, &[stream.0]) != Status::CUDA_ERROR_NOT_READY;
            if (late.before.is_some() && is_made()) || (left > PAUSE && stream.is_some_and(is_idle)) {
                return Ok(());
            }
            if left.is_zero() {
                shared.board.forced.fetch_add(late.before.is_some().into(), Relaxed);
                return Ok(());
            }
            if left > PAUSE { std::thread::sleep(PAUSE) } else { std::hint::spin_loop() }
        }
    }

    /// Another thread of the program may have set a flag that a kernel, and so the wait, was waiting for.
    fn help_waits(&self, shared: &Shared) {
        loop {
            std::thread::sleep(Duration::from_millis(1));
            for (_, call) in self.waits.lock().extract_if(.., |(due, _)| *due <= Instant::now()) {
                shared.board.forced.fetch_add(1, Relaxed);
                if let Err(stop) = apply_during(shared, &call) {
                    end(shared.board, stop);
                }
            }
        }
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
