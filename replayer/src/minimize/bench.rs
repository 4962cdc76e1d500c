//! Tries drafts on the GPU.

use super::draft::Draft;
use super::reduction::{Order, Reduction};
use super::snapshot::Page;
use super::target::{self, Target};
use crate::plan::Probe;
use crate::runner::Runner;
use crate::{Options, Progress, Stop};
use anyhow::{Context, Result, anyhow};
use format::Trace;
use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Zeroing data stops after this many rounds, or this long.
const NARROWING: (u32, Duration) = (60, Duration::from_secs(30));
/// A failure that came in the first replay may still be one that comes and goes, so a window gets at least so many runs.
const FIRST_TRIES: u32 = 6;

pub struct Bench<'a> {
    pub trace: &'a Trace,
    target: &'a Target,
    options: &'a Options,
    /// The original replays only with its memory placed.
    pub is_placed: bool,
    pub folder: tempfile::TempDir,
    progress: &'a mut dyn FnMut(Progress),
    /// How many runs the failure is given to come back. It grows when the failure proves rarer than it seemed.
    tries: u32,
    pub trials: u32,
}

impl<'a> Bench<'a> {
    pub fn new(
        trace: &'a Trace,
        target: &'a Target,
        options: &'a Options,
        is_placed: bool,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Bench<'a>> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        Ok(Bench { trace, target, options, is_placed, folder, progress, tries: target.tries, trials: 0 })
    }

    pub fn draft(&self, reduction: &Reduction, order: Option<Order>) -> Draft {
        reduction.draft(order, self.options.hang_after_ns(self.trace))
    }

    /// Runs a draft to its end, with each download's bytes going to a file in `folder`, named by the call's index.
    /// Returns false if it does not get there.
    pub fn saves(&mut self, draft: &Draft, folder: &Path) -> Result<bool> {
        let is_unlucky = |stop: &Stop| matches!(stop, Stop::Fault { .. });
        let (stop, _) = self.run_while("taking a snapshot", draft, Some(folder), FIRST_TRIES, is_unlucky)?;
        Ok(stop == Stop::Finished)
    }

    /// Whether a window has the failure at all.
    pub fn can_fail(&mut self, reduction: &Reduction) -> Result<bool> {
        self.fails("trying fewer calls", reduction, FIRST_TRIES)
    }

    /// Zeroes as much of the snapshot as the failure does without, in halves of what is left.
    pub fn narrow<'r>(&mut self, whole: &Reduction<'r>) -> Result<Reduction<'r>> {
        let (mut best, pointed) = (whole.clone(), whole.snapshot.pointed_pages(&whole.roots()));
        let spare: Vec<Page> = whole.pages.difference(&pointed).copied().collect();
        // A kernel that waits for a flag hangs on zeros too, whatever its bug.
        let may_zero = !spare.is_empty() && !matches!(self.target.stop, Stop::Hang { .. });
        let (start, mut queue) = (Instant::now(), VecDeque::from_iter(may_zero.then_some(&spare[..])));
        for _ in (0..NARROWING.0).take_while(|_| start.elapsed() < NARROWING.1) {
            let Some(pages) = queue.pop_front() else { break };
            let mut smaller = best.clone();
            pages.iter().for_each(|page| _ = smaller.pages.remove(page));
            if self.fails("trying less data", &smaller, 1)? {
                best = smaller;
            } else if pages.len() > 1 {
                queue.extend(<[_; 2]>::from(pages.split_at(pages.len() / 2)));
            }
        }
        Ok(best)
    }

    /// A race that still fails once its calls are ordered is some other bug.
    pub fn is_cured_by_order(&mut self, reduction: &Reduction) -> Result<bool> {
        if self.target.race.is_none() {
            return Ok(true);
        }
        for order in [Order::Event, Order::HostWait] {
            let draft = self.draft(reduction, Some(order));
            if self.run_while("ordering the race", &draft, None, 1, has_passed)?.0 == Stop::Finished {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The draft reads as a run that failed, so its replay keeps trying by itself.
    pub fn is_blamed_alike(&mut self, reduction: &Reduction) -> Result<bool> {
        let (path, trace) = self.stage("checking the culprit", &self.draft(reduction, None))?;
        self.trials += 1;
        Ok(self.target.is_report(&trace, &crate::replay(&path, &trace, self.options, &mut |_| {})?))
    }

    fn fails(&mut self, doing: &str, reduction: &Reduction, least: u32) -> Result<bool> {
        let (stop, runs) = self.run_while(doing, &self.draft(reduction, None), None, least, has_passed)?;
        let fails = self.target.is_stop(&stop);
        if fails && runs > 1 {
            self.tries = self.tries.max(target::tries(runs));
        }
        Ok(fails)
    }

    /// Runs a draft `again` for as many tries as the failure gets, or `least`. Returns the last stop, and the runs made.
    fn run_while(
        &mut self,
        doing: &str,
        draft: &Draft,
        save: Option<&Path>,
        least: u32,
        again: impl Fn(&Stop) -> bool,
    ) -> Result<(Stop, u32)> {
        let ((path, trace), mut quiet, mut runs) = (self.stage(doing, draft)?, |_: Progress| {}, 0);
        let mut runner = Runner::new(&path, &trace, self.options, &mut quiet);
        runner.plan.save = save.map(Into::into);
        loop {
            let stop = runner.seek(doing, Probe::None, || true)?.0.stop;
            (runs, self.trials) = (runs + 1, self.trials + 1);
            if !again(&stop) || runs >= self.tries.max(least) {
                return Ok((stop, runs));
            }
        }
    }

    fn stage(&mut self, doing: &str, draft: &Draft) -> Result<(PathBuf, Trace)> {
        (self.progress)(Progress { doing, call: 0 });
        let path = self.folder.path().join("draft.trace");
        let written = File::create(&path).map_err(Into::into).and_then(|file| draft.write(self.trace, file));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Trace::open(&path).map(|trace| (path, trace)).map_err(|error| anyhow!("a trial's trace {error}"))
    }
}

fn has_passed(stop: &Stop) -> bool {
    *stop == Stop::Finished
}
