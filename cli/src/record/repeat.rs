//! `record --until-failure`.

use super::runner::Run;
use super::summarise;
use crate::say;
use analysis::{Outcome, Recorded};
use anyhow::{Context, Result, bail};
use channel::variable;
use format::text;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

/// Returns the status of the last run.
pub fn until_failure(runs: u32, mut run_once: impl FnMut() -> Result<Run>) -> Result<ExitStatus> {
    refuse_inside_a_rank()?;
    let mut good: Vec<PathBuf> = Vec::new();
    for number in 1..=runs {
        let run = run_once()?;
        let has_failed = !run.status.success() || run.traces.iter().any(|path| shows_failure(path));
        if run.interrupted || has_failed || !run.used_gpu {
            if run.interrupted || has_failed {
                say(&format!("run {number} of {runs} {}", if run.interrupted { "was interrupted" } else { "failed" }));
            }
            summarise(&run);
            name_good(&good);
            if let ([good], [bad], false) = (&good[..], &run.traces[..], run.interrupted) {
                say(&format!("to compare them: offtrace diff {} {}", shown(good), shown(bad)));
            }
            return Ok(run.status);
        }
        good.iter()
            .try_for_each(|old| std::fs::remove_file(old).with_context(|| format!("cannot remove {}", shown(old))))?;
        let set_aside = |path: &PathBuf| {
            recorder::set_aside(path, "good").with_context(|| format!("cannot rename {}", shown(path)))
        };
        good = run.traces.iter().map(set_aside).collect::<Result<_>>()?;
        say(&format!("run {number} of {runs} passed"));
    }
    say(&format!("no failure in {}", text::count(runs.into(), "run")));
    name_good(&good);
    Ok(ExitStatus::default())
}

/// A rank that started again by itself would find its peers gone, or in the middle of their own run.
fn refuse_inside_a_rank() -> Result<()> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u64>().ok();
    if let Some((rank, ranks)) =
        variable::RANK.into_iter().find_map(number).zip(variable::RANKS.into_iter().filter_map(number).max())
        && ranks > 1
    {
        bail!(
            "this is rank {rank} of {ranks}, and one rank cannot be run again alone; wrap the launcher instead, as in \
             `offtrace record --until-failure N -- mpirun ...`"
        );
    }
    Ok(())
}

/// A program that ignores a fault has failed all the same. One that kills a helper of its own has not.
fn shows_failure(path: &Path) -> bool {
    let outcome = crate::with_trace(path, |trace| Ok(Recorded::read(trace, |_| {})?.outcome()));
    matches!(outcome, Ok(Outcome::Fault | Outcome::Hang))
}

fn name_good(good: &[PathBuf]) {
    if !good.is_empty() {
        say(&format!("the last good run is in {}", good.iter().map(|path| shown(path)).collect::<Vec<_>>().join(" ")));
    }
}

fn shown(path: &Path) -> String {
    text::shell_word(crate::summary::from_here(path))
}
