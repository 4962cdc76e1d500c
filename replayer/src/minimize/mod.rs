//! Shrinks a trace while the same failure remains.
//!
//! The model says what a failure can depend on, and trials only confirm it. A [`window`] of calls is kept as it was,
//! a [`snapshot`] replaces all the work before it, and the [`history`] supplies the calls that made its handles.

mod draft;
mod history;
mod reduction;
mod snapshot;
mod synthetic;
mod target;
mod window;

pub use draft::Holdings;

use crate::runner::Runner;
use crate::{Options, Progress, Stop};
use anyhow::{Context, Result, bail};
use calls::CallIndex;
use draft::Draft;
use format::Trace;
use history::History;
use reduction::{Order, Reduction};
use snapshot::{Page, Snapshot};
use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use target::Target;

const PLACED: &str = "replay.placed";

/// Zeroing data stops after this many rounds, or this long.
const NARROWING: (u32, Duration) = (60, Duration::from_secs(30));

/// What the smaller trace is.
pub struct Minimized {
    pub stop: Stop,
    pub kernel: Option<String>,
    pub calls: u64,
    pub holdings: Holdings,
    pub is_perturbed: bool,
    /// Its two racing calls, and whether it passes once they are ordered.
    pub race: Option<(CallIndex, CallIndex, bool)>,
    pub trials: u32,
}

/// Writes to `out` a smaller trace that fails as this one does, or as it can be made to.
pub fn minimize(
    path: &Path,
    trace: &Trace,
    options: &Options,
    out: File,
    progress: &mut dyn FnMut(Progress),
) -> Result<Minimized> {
    let mut report = crate::replay(path, trace, options, progress)?;
    if report.exit_code() == 0 {
        report = crate::replay(path, trace, &Options { chaos: true, ..options.clone() }, progress)?;
    }
    let target = Target::of(trace, &report)?;
    let history = History::read(trace, &target.essential)?;
    if !history.steps.iter().any(|step| step.is_queued || target.essential.contains(&step.call.index)) {
        bail!("it gives no work to an NVIDIA GPU");
    }
    let hang_after_ns = Runner::new(path, trace, options, progress).plan.hang_after_ns;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut bench =
        Bench { trace, target: &target, options, hang_after_ns, is_placed: report.placed, folder, progress, trials: 0 };

    for stretch in window::ladder(&history, &target) {
        let active = window::active(&history, &target, &stretch);
        let roots = reduction::roots(&history, &stretch, &active);
        let Some(snapshot) = Snapshot::take(&mut bench, history.steps[stretch.start].at, &roots)? else { continue };
        // Work is left out of a window only where ordering the race can show that this invented nothing.
        let related = target.race.filter(|_| matches!(target.stop, Stop::Fault { .. }));
        let related = related.map(|_| window::related(&history, &target, &snapshot, &active));
        for kept in related.into_iter().filter(|related| *related != active).chain([active.clone()]) {
            let is_last = stretch.start == 0 && kept == active;
            let (history, target, snapshot, pages) = (&history, &target, &snapshot, snapshot.pages(&roots));
            let whole = Reduction { history, target, snapshot, stretch: stretch.clone(), active: kept, pages };
            if !bench.fails("trying fewer calls", &whole)? {
                continue;
            }
            let narrowed = Some(bench.narrow(&whole)?).filter(|narrowed| narrowed.pages != whole.pages);
            for reduction in narrowed.iter().chain([&whole]) {
                let is_cured = bench.is_cured_by_order(reduction)?;
                if (is_cured || is_last) && bench.is_blamed_alike(reduction)? {
                    return bench.finish(reduction, is_cured, out);
                }
            }
        }
    }
    bail!("every smaller trace either passed or failed in another way")
}

/// Tries drafts on the GPU.
struct Bench<'a> {
    trace: &'a Trace,
    target: &'a Target,
    options: &'a Options,
    hang_after_ns: u64,
    /// The original replays only with its memory placed.
    is_placed: bool,
    folder: tempfile::TempDir,
    progress: &'a mut dyn FnMut(Progress),
    trials: u32,
}

impl Bench<'_> {
    fn stage(&mut self, doing: &str, draft: &Draft) -> Result<(PathBuf, Trace)> {
        self.trials += 1;
        (self.progress)(Progress { doing, call: 0 });
        let path = self.folder.path().join("draft.trace");
        let written = File::create(&path).map_err(Into::into).and_then(|file| draft.write(self.trace, file));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Trace::open(&path).map(|trace| (path, trace)).map_err(|error| anyhow::anyhow!("a trial's trace {error}"))
    }

    fn trial(&mut self, doing: &str, draft: &Draft, save: Option<&Path>) -> Result<Stop> {
        let (path, trace) = self.stage(doing, draft)?;
        Ok(crate::trial(&path, &trace, self.options, save)?.stop)
    }

    fn fails(&mut self, doing: &str, reduction: &Reduction) -> Result<bool> {
        let draft = reduction.draft(None, self.hang_after_ns);
        for _ in 0..self.target.tries {
            match self.trial(doing, &draft, None)? {
                Stop::Finished => {}
                stop => return Ok(self.target.is_stop(&stop)),
            }
        }
        Ok(false)
    }

    /// Zeroes as much of the snapshot as the failure does without, in halves of what is left.
    fn narrow<'r>(&mut self, whole: &Reduction<'r>) -> Result<Reduction<'r>> {
        let (mut best, pointed) = (whole.clone(), whole.snapshot.pointed_pages(&whole.roots()));
        let spare: Vec<Page> = whole.pages.difference(&pointed).copied().collect();
        // A kernel that waits for a flag hangs on zeros too, whatever its bug.
        let may_zero = !spare.is_empty() && !matches!(self.target.stop, Stop::Hang { .. });
        let (start, mut queue) = (Instant::now(), VecDeque::from_iter(may_zero.then_some(&spare[..])));
        for _ in (0..NARROWING.0).take_while(|_| start.elapsed() < NARROWING.1) {
            let Some(pages) = queue.pop_front() else { break };
            let mut smaller = best.clone();
            pages.iter().for_each(|page| _ = smaller.pages.remove(page));
            if self.fails("trying less data", &smaller)? {
                best = smaller;
            } else if pages.len() > 1 {
                queue.extend(<[_; 2]>::from(pages.split_at(pages.len() / 2)));
            }
        }
        Ok(best)
    }

    /// A race that still fails once its calls are ordered is some other bug.
    fn is_cured_by_order(&mut self, reduction: &Reduction) -> Result<bool> {
        for order in [Order::Event, Order::HostWait] {
            if self.target.race.is_none()
                || self.trial("ordering the race", &reduction.draft(Some(order), self.hang_after_ns), None)?
                    == Stop::Finished
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_blamed_alike(&mut self, reduction: &Reduction) -> Result<bool> {
        let (path, trace) = self.stage("checking the culprit", &reduction.draft(None, self.hang_after_ns))?;
        let options = Options { runs: Some(self.target.tries), ..self.options.clone() };
        Ok(self.target.is_report(&trace, &crate::replay(&path, &trace, &options, &mut |_| {})?))
    }

    fn finish(&self, reduction: &Reduction, is_cured: bool, out: File) -> Result<Minimized> {
        let (draft, target) = (reduction.draft(None, self.hang_after_ns), self.target);
        draft.write(self.trace, out).context("cannot write the result")?;
        Ok(Minimized {
            stop: target.stop.clone(),
            kernel: target.kernel.clone(),
            calls: draft.calls.len() as u64,
            holdings: draft.holdings(),
            is_perturbed: !draft.nudges.is_empty(),
            race: target.race.and_then(|(held, other)| Some((draft.index(held)?, draft.index(other)?, is_cured))),
            trials: self.trials,
        })
    }
}
