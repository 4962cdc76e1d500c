//! Shrinks a trace while the same failure remains.
//!
//! The model says what a failure can depend on, and trials only confirm it. A `window` of calls is kept as it was,
//! a `snapshot` replaces all the work before it, and the `history` supplies the calls that made its handles.

mod bench;
mod draft;
mod history;
mod reduction;
mod snapshot;
mod synthetic;
mod target;
mod window;

pub use draft::Holdings;

use crate::{Options, Progress, Stop};
use anyhow::{Context, Result, bail};
use bench::Bench;
use calls::CallIndex;
use format::Trace;
use history::History;
use reduction::Reduction;
use snapshot::Snapshot;
use std::fs::File;
use std::path::Path;
use target::Target;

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
    let history = History::read(trace, &target)?;
    if !history.steps.iter().any(|step| step.is_queued || target.essential.contains(&step.call.index)) {
        bail!("it gives no work to an NVIDIA GPU");
    }
    let mut bench = Bench::new(trace, &target, options, report.placed, progress)?;

    for stretch in window::ladder(&history, &target) {
        let active = window::active(&history, &target, &stretch);
        let roots = reduction::roots(&history, &stretch, &active);
        let Some(snapshot) = Snapshot::take(&mut bench, history.steps[stretch.start].at, &roots)? else { continue };
        // Work is left out of a window only where ordering the race can show that this invented nothing.
        let related = target.race.filter(|_| matches!(target.stop, Stop::Fault { .. }));
        let related = related.map(|_| window::related(&history, &target, &snapshot, &active));
        for kept in related.into_iter().filter(|related| *related != active).chain([active.clone()]) {
            let is_last = stretch.start == history.earliest && kept == active;
            let (history, target, snapshot, pages) = (&history, &target, &snapshot, snapshot.pages(&roots));
            let whole = Reduction { history, target, snapshot, stretch: stretch.clone(), active: kept, pages };
            if !bench.can_fail(&whole)? {
                continue;
            }
            let narrowed = Some(bench.narrow(&whole)?).filter(|narrowed| narrowed.pages != whole.pages);
            for reduction in narrowed.iter().chain([&whole]) {
                let is_cured = bench.is_cured_by_order(reduction)?;
                if (is_cured || is_last) && bench.is_blamed_alike(reduction)? {
                    let draft = bench.draft(reduction, None);
                    draft.write(trace, out).context("cannot write the result")?;
                    let race = |(held, other)| Some((draft.index(held)?, draft.index(other)?, is_cured));
                    return Ok(Minimized {
                        stop: target.stop.clone(),
                        kernel: target.kernel.clone(),
                        calls: draft.call_count(),
                        holdings: draft.holdings(),
                        is_perturbed: !draft.nudges.is_empty(),
                        race: target.race.and_then(race),
                        trials: bench.trials,
                    });
                }
            }
        }
    }
    bail!("every smaller trace either passed or failed in another way")
}
