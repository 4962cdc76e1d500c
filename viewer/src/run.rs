//! One open trace. It shows its last calls at once, reads the rest on another thread, and follows a recorder.

use crate::index::{Builder, Index, Track};
use crate::job::Job;
use calls::CallIndex;
use format::{Block, Call, Error, Timings, Trace};
use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

/// About this many calls are read before the first frame. Whole blocks may hold up to the second number.
const PREVIEW_CALLS: u64 = 30_000;
const MAX_PREVIEW_CALLS: u64 = 300_000;

/// Blocks that stay decoded for the detail pane.
const CACHED_BLOCKS: usize = 2;

const REFRESH_EVERY: Duration = Duration::from_millis(250);

/// A trace that shows no lock is taken for finished once it has not grown for this long.
const QUIET_FOR_GOOD: Duration = Duration::from_secs(30);

enum Report {
    Progress(u32),
    /// As much as could be read, and what stopped it.
    Read(Arc<Trace>, Box<Builder>, Option<Error>),
    Failed(Error),
}

/// What a look at a run found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    /// It has more calls, or more of it has been read.
    Grew,
    /// Something has happened that a diagnosis may want to know.
    News,
}

pub struct Run {
    pub(crate) path: PathBuf,
    pub(crate) trace: Arc<Trace>,
    /// Where its time begins on the axis that all runs share.
    pub(crate) offset_ns: u64,
    /// Why some of it cannot be shown.
    pub(crate) problem: Option<String>,
    /// Counts the times that its index was replaced, which makes its slots and labels mean something else.
    pub(crate) generation: u32,
    builder: Builder,
    reading: Option<(Job<Report>, u32)>,
    blocks: RefCell<Vec<Vec<Call>>>,
    /// When the file was last looked at, and its size then.
    refreshed: Instant,
    bytes: u64,
    grew_unlocked: Option<Instant>,
}

impl Run {
    /// Opens one of `company` traces, which share the time before the first frame.
    pub fn open(path: &Path, company: usize) -> Result<Run, Error> {
        let (bytes, trace) = (size(path), Arc::new(Trace::open(path)?));
        let first = first_previewed(trace.blocks(), company.max(1) as u64);
        let mut builder = Builder::new(first, if first == 0 { Timings::load(path, &trace) } else { None });
        let problem = read(&mut builder, &trace, |_| true).err().map(|error| error.to_string());
        let reading = (first > 0).then(|| (Run::read_all(path, Some(trace.clone())), 0));
        let (path, blocks, refreshed) = (path.to_owned(), RefCell::default(), Instant::now());
        Ok(Run {
            path,
            trace,
            offset_ns: 0,
            problem,
            generation: 0,
            builder,
            reading,
            blocks,
            refreshed,
            bytes,
            grew_unlocked: None,
        })
    }

    pub(crate) fn index(&self) -> &Index {
        &self.builder.index
    }

    pub(crate) fn lane_name(&self, track: Track) -> String {
        self.builder.lane_name(&self.trace, track)
    }

    /// How many percent have been read, while the index holds only the last calls.
    pub(crate) fn progress(&self) -> Option<u32> {
        self.reading.as_ref().map(|&(_, percent)| percent)
    }

    /// Whether the next [`poll`](Self::poll) has work waiting for it.
    pub(crate) fn is_behind(&self) -> bool {
        self.reading.is_none() && self.problem.is_none() && self.builder.is_behind(&self.trace)
    }

    /// `rank 3`, or else the file's name.
    pub(crate) fn name(&self) -> String {
        let file = || self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.trace.context.get("rank").map_or_else(file, |rank| format!("rank {rank}"))
    }

    /// A few letters that tell it from the others, of which it is the `number`th from 0.
    pub(crate) fn tag(&self, number: usize) -> String {
        self.trace.context.get("rank").map_or_else(|| format!("#{}", number + 1), |rank| format!("r{rank:.6}"))
    }

    /// Some of its own times, on the axis that all runs share.
    pub(crate) fn on_axis(&self, times: Range<u64>) -> Range<u64> {
        times.start.saturating_add(self.offset_ns)..times.end.saturating_add(self.offset_ns)
    }

    /// What to say of a call that is open.
    pub(crate) fn open_words(&self) -> &'static str {
        if self.trace.live { "has not returned yet" } else { "never returned" }
    }

    /// Where it ends on the shared axis.
    pub(crate) fn end_ns(&self) -> u64 {
        let stalls = self.trace.marks.iter().filter_map(|mark| match mark {
            format::Mark::Stall { at_ns, .. } => Some(*at_ns),
            _ => None,
        });
        let end_ns = stalls.chain(self.trace.end.map(|(at_ns, _)| at_ns)).fold(self.index().end_ns, u64::max);
        self.offset_ns.saturating_add(end_ns)
    }

    pub(crate) fn call(&self, index: CallIndex) -> Result<Option<Call>, Error> {
        let Some(block) = self.trace.block(index) else { return Ok(None) };
        let (first, mut cached) = (block.indices().start, self.blocks.borrow_mut());
        let calls = match cached.iter().position(|calls| calls.first().is_some_and(|call| call.index.0 == first)) {
            Some(position) => cached.remove(position),
            None => self.trace.read(block)?,
        };
        let call = calls.get((index.0 - first) as usize).cloned();
        cached.insert(0, calls);
        cached.truncate(CACHED_BLOCKS);
        Ok(call)
    }

    /// Takes in what has been read or written since the last look. It does little at a time, as keys are waiting.
    pub(crate) fn poll(&mut self) -> Change {
        if self.reading.is_some() {
            return self.take_reports();
        }
        if !(self.trace.live || self.trace.truncated) || self.problem.is_some() {
            return Change::None;
        }
        let state = |run: &Run| (run.trace.live, run.trace.marks.len(), run.index().has_fault);
        let before @ (was_live, ..) = state(self);
        match self.follow() {
            Ok(change) if self.trace.live || (self.trace.truncated && !was_live) => {
                if state(self) == before {
                    change
                } else {
                    Change::News
                }
            }
            // A recorder rewrites the end of a full trace, and amends open calls as it finishes.
            _ => {
                self.reading = Some((Run::read_all(&self.path, None), 0));
                Change::Grew
            }
        }
    }

    fn follow(&mut self) -> Result<Change, Error> {
        if self.is_behind() {
            self.builder.advance(&self.trace)?;
            return Ok(Change::Grew);
        }
        // While a job shares the trace, it must stay as it is.
        let is_due = self.refreshed.elapsed() >= REFRESH_EVERY;
        let Some(trace) = Arc::get_mut(&mut self.trace).filter(|_| is_due) else { return Ok(Change::None) };
        let (was_live, bytes) = (trace.live, size(&self.path));
        let has_grown = std::mem::replace(&mut self.bytes, bytes) != bytes;
        self.refreshed = Instant::now();
        trace.refresh()?;
        // On some cluster file systems a lock shows only on its own node, so growth is the only sign of a recorder.
        if has_grown && !trace.live && (!was_live || self.grew_unlocked.is_some()) {
            self.grew_unlocked = Some(self.refreshed);
        }
        trace.live |= trace.truncated && self.grew_unlocked.is_some_and(|when| when.elapsed() < QUIET_FOR_GOOD);
        if (has_grown || trace.live) && self.builder.close_returned(trace)? {
            self.blocks.borrow_mut().clear();
            // A stall that has ended was no hang.
            return Ok(if trace.marks.is_empty() { Change::Grew } else { Change::News });
        }
        Ok(if has_grown || trace.live { Change::Grew } else { Change::None })
    }

    fn take_reports(&mut self) -> Change {
        let reports = self.reading.as_mut().map_or_default(|(job, _)| job.take());
        let mut change = Change::None;
        for report in reports {
            change = Change::Grew;
            match report {
                Report::Progress(percent) => self.reading.iter_mut().for_each(|(_, own)| *own = percent),
                Report::Failed(error) => (self.problem, self.reading) = (Some(error.to_string()), None),
                Report::Read(trace, builder, error) => {
                    if !Arc::ptr_eq(&trace, &self.trace) {
                        self.blocks.borrow_mut().clear();
                        change = Change::News;
                    }
                    (self.trace, self.builder, self.reading) = (trace, *builder, None);
                    self.problem = error.map(|error| error.to_string());
                    self.generation += 1;
                }
            }
        }
        change
    }

    /// Indexes a whole trace, which is opened afresh if it is not given. Traces are read one at a time: a login node
    /// has few cores to spare, and the first rank is then ready sooner.
    fn read_all(path: &Path, trace: Option<Arc<Trace>>) -> Job<Report> {
        let path = path.to_owned();
        Job::queue(move |reports: &Sender<Report>| {
            let report = match trace.map_or_else(|| Trace::open(&path).map(Arc::new), Ok) {
                Err(error) => Report::Failed(error),
                Ok(trace) => {
                    let mut builder = Builder::new(0, Timings::load(&path, &trace));
                    let total = trace.call_count().max(1);
                    let go_on =
                        |done: u32| reports.send(Report::Progress((100 * u64::from(done) / total) as u32)).is_ok();
                    let error = read(&mut builder, &trace, go_on).err();
                    Report::Read(trace, Box::new(builder), error)
                }
            };
            _ = reports.send(report);
        })
    }
}

/// The first block that is read before the first frame. Of very many traces, none is.
fn first_previewed(blocks: &[Block], company: u64) -> usize {
    let end = blocks.last().map_or(0, |block| block.indices().end);
    let first =
        blocks.partition_point(|block| block.indices().end <= end.saturating_sub(PREVIEW_CALLS.div_ceil(company)));
    let calls: u64 = blocks[first..].iter().map(|block| block.indices().end - block.indices().start).sum();
    if calls > MAX_PREVIEW_CALLS / company { blocks.len() } else { first }
}

/// Reads to the end, or until `go_on` says no to the count of calls so far.
fn read(builder: &mut Builder, trace: &Trace, go_on: impl Fn(u32) -> bool) -> Result<(), Error> {
    while builder.is_behind(trace) && go_on(builder.index.len()) {
        builder.advance(trace)?;
    }
    Ok(())
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}
