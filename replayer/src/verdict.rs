//! What a replay's runs prove. A wrong accusation costs the user a week.

use crate::plan::{Probe, Stop};
use crate::report::{Finding, Readbacks, Report};
use crate::runner::{Progress, Runner};
use crate::search::{self, Run};
use crate::supervisor::Attempt;
use crate::{Nudge, chaos, culprit};
use analysis::{Failure, Outcome, Recorded};
use anyhow::{Result, bail};
use calls::{CallIndex, Class};
use format::{Ending, Mark, Trace};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

/// How many plain runs must agree on a download before it is called a mismatch.
const WITNESSES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Make one more run, which measures how long the GPU takes over each piece of work.
    pub timings: bool,
    /// `None` makes one run, and more if a recorded failure does not come back.
    pub runs: Option<u32>,
    /// `None` takes the recording's.
    pub hang_after: Option<Duration>,
    pub placed: bool,
    /// Perturb each run by another seed.
    pub chaos: bool,
    /// Perturb each run by this seed.
    pub seed: Option<u64>,
    /// Ranks of a parallel job take different seeds.
    pub rank: u64,
    pub sanitize: bool,
    pub allow_mps: bool,
}

pub fn replay(path: &Path, trace: &Trace, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Report> {
    if trace.call_count() == 0 {
        bail!(
            "{} holds no calls{}",
            path.display(),
            if trace.truncated { ": it is truncated before the first" } else { "" }
        );
    }
    let mut runner = Runner::new(path, trace, options, progress);
    // The first run does not depend on how the recording ended, so that is read meanwhile.
    let recorded = OnceLock::new();
    let read = || recorded.get_or_init(|| Recorded::read(trace, |_| {}));
    let runs = std::thread::scope(|scope| {
        scope.spawn(read);
        search::runs(&mut runner, options, || read().as_ref().is_ok_and(has_failed))
    });
    let (recorded, runs) = (recorded.into_inner().expect("the thread has ended")?, runs?);
    let attempts: Vec<Attempt> = runs.iter().map(|run| run.attempt.clone()).collect();

    let outcomes: Vec<Outcome> = attempts.iter().map(|attempt| outcome(&recorded, &attempt.stop)).collect();
    let position = |wanted: &dyn Fn(Outcome) -> bool| outcomes.iter().position(|&outcome| wanted(outcome));
    let is_failure = |outcome| matches!(outcome, Outcome::Fault | Outcome::Hang | Outcome::Error);
    let chosen = position(&|outcome| is_failure(outcome) && outcome == recorded.outcome()).or(position(&is_failure));
    let Run { mut attempt, seed, nudges, paced } = runs[chosen.unwrap_or(runs.len() - 1)].clone();
    // What was computed from filled memory says nothing about the recording.
    if nudges.iter().any(|nudge| matches!(nudge, Nudge::Fill { .. })) {
        (attempt.same, attempt.different, attempt.differences) = Default::default();
    }
    let is_plain = runs.iter().all(|run| run.nudges.is_empty()) && !options.sanitize;
    (runner.plan.nudges, runner.plan.paced) = (nudges, paced);
    let mut report = Report {
        outcome: outcome(&recorded, &attempt.stop),
        finding: Finding::None,
        runs: attempts.len() as u32,
        failed: outcomes.iter().filter(|&&outcome| is_failure(outcome)).count() as u32,
        outcomes: tally(&outcomes),
        readbacks: Readbacks { same: attempt.same, different: attempt.different },
        first_difference: attempt.differences.first().map(|difference| difference.call),
        located: None,
        seed: seed.filter(|_| chosen.is_some() || options.seed.is_some()),
        nudges: Vec::new(),
        race: None,
        is_perturbed: runs.iter().any(|run| run.seed.is_some()),
        timings: None,
        suspicion: None,
        unable: None,
        has_started: !matches!(attempt.stop, Stop::Unable { call: None, .. }),
        placed: false,
        remarks: Vec::new(),
        recorded,
    };
    match &attempt.stop {
        Stop::Unable { call, reason } => report.unable = Some((*call, reason.clone())),
        Stop::Crash { call, signal } if chosen.is_none() => {
            report.unable =
                Some((*call, format!("the replay's process died of signal {signal}, which the program did not")));
        }
        Stop::Finished if has_failed(&report.recorded) => report.outcome = Outcome::NotReproduced,
        Stop::Finished if is_plain => judge_downloads(&mut runner, attempts, &mut report)?,
        Stop::Finished => {}
        Stop::Hang { .. } if options.sanitize && report.recorded.outcome() != Outcome::Hang => {
            report.unable = Some((None, "it hangs under the sanitizer, which runs kernels one at a time".into()));
        }
        _ => judge_failure(&mut runner, &attempt, &mut report)?,
    }
    if report.unable.is_some() {
        (report.outcome, report.failed) = (Outcome::NotReproduced, 0);
    }
    if options.timings && report.unable.is_none() {
        (runner.plan.nudges, runner.plan.paced) = Default::default();
        let durations = runner.attempt("timing", Probe::Stopwatch)?.durations;
        report.timings = Some(crate::timings::lay_out(trace, durations)?);
    }
    (report.placed, report.remarks) = (runner.plan.placed, runner.remarks);
    Ok(report)
}

fn has_failed(recorded: &Recorded) -> bool {
    !matches!(recorded.outcome(), Outcome::Clean | Outcome::Killed)
}

fn outcome(recorded: &Recorded, stop: &Stop) -> Outcome {
    match (stop, &recorded.failure) {
        (Stop::Finished, _) => Outcome::Clean,
        (Stop::Fault { .. }, _) => Outcome::Fault,
        (Stop::Crash { call, .. }, Some(Failure::Crash(original, _))) if *call == Some(original.index) => {
            Outcome::Fault
        }
        (Stop::Error { .. }, _) => Outcome::Error,
        (Stop::Hang { .. }, _) => Outcome::Hang,
        _ => Outcome::NotReproduced,
    }
}

fn tally(outcomes: &[Outcome]) -> Vec<(Outcome, u32)> {
    let mut counts = BTreeMap::new();
    outcomes.iter().for_each(|&outcome| *counts.entry(outcome).or_default() += 1);
    counts.into_iter().collect()
}

/// Atomics and padding change downloads in correct programs, so one is a mismatch only if plain runs agree on it.
fn judge_downloads(runner: &mut Runner, mut attempts: Vec<Attempt>, report: &mut Report) -> Result<()> {
    // Once one download varies by itself, any later one may differ because of it.
    let agreed = |attempts: &[Attempt]| {
        let first = attempts[0].differences.first().copied();
        first.filter(|_| attempts.iter().all(|attempt| attempt.differences.first() == first.as_ref()))
    };
    while agreed(&attempts).is_some() && attempts.len() < WITNESSES {
        let attempt = runner.attempt("checking a download that differs", Probe::None)?;
        attempts.push(attempt);
    }
    if let Some(difference) = agreed(&attempts) {
        report.finding = Finding::Mismatch(difference.call);
        (report.outcome, report.failed, report.outcomes) =
            (Outcome::Mismatch, report.runs, vec![(Outcome::Mismatch, report.runs)]);
        report.unable = unfaithful(runner.trace, &report.recorded, CallIndex(u64::MAX))
            .map(|why| (Some(difference.call), format!("its download differs, but {why}")));
    }
    Ok(())
}

fn judge_failure(runner: &mut Runner, attempt: &Attempt, report: &mut Report) -> Result<()> {
    let trace = runner.trace;
    let is_as_recorded = report.outcome == report.recorded.outcome();
    let is_cut_short = trace.end.is_none()
        || trace.marks.iter().any(|mark| matches!(mark, Mark::DataDropped { .. } | Mark::CallsDropped { .. }));
    let doubt = match attempt.stop {
        _ if is_as_recorded => None,
        // What would have ended the wait may lie past the end of the trace.
        Stop::Hang { overdue, .. }
            if is_cut_short
                && overdue.is_none_or(|call| report.recorded.open.iter().any(|open| open.index == call)) =>
        {
            Some("the trace stops early, and what would have ended the wait may be missing".into())
        }
        Stop::Hang { overdue: None, .. } => Some(match trace.end {
            Some((_, Ending::Exited(_) | Ending::Executed)) => "the program ended without waiting for that work".into(),
            _ => "the program was killed before it waited for that work, and might yet have released it".into(),
        }),
        Stop::Hang { ref waiting, .. } if let Some(call) = held_back(trace, waiting, attempt.reached)? => {
            Some(format!("the replay was holding back call {call} of another thread, which might have ended the wait"))
        }
        _ => unfaithful(trace, &report.recorded, attempt.reached),
    };
    if let Some(doubt) = doubt {
        let what = if report.outcome == Outcome::Hang { "the GPU did not finish" } else { "the replay failed" };
        report.unable = Some((None, format!("{what}, but {doubt}")));
        return Ok(());
    }
    // Under a perturbation, downloads that differ are an effect of the same race.
    if let Some(call) = report.first_difference.filter(|_| runner.plan.nudges.is_empty()) {
        report.suspicion = Some(format!("the download of call {call} had already differed from the recording"));
    }
    let is_caused = !runner.plan.nudges.is_empty() && (report.seed.is_none() || search::reduce(runner, &attempt.stop)?);
    let rarity = if is_caused { 1 } else { report.runs.div_ceil(report.failed.max(1)) };
    report.located = culprit::locate(runner, attempt, rarity)?;
    if is_caused {
        report.nudges = runner.plan.nudges.clone();
        if let [Nudge::Hold { call, .. } | Nudge::Starve { call, .. }] = report.nudges[..] {
            let culprit = report.located.as_ref().map(|located| located.culprit.call.index);
            report.race = chaos::overtaker(trace, call, culprit)?.map(|overtaker| (call, overtaker));
        }
    }
    report.finding = Finding::Failed(attempt.stop.clone());
    Ok(())
}

/// Why a replay up to `reached` may not have done what the program did.
fn unfaithful(trace: &Trace, recorded: &Recorded, reached: CallIndex) -> Option<String> {
    let uncaptured =
        recorded.uncaptured.filter(|&(call, _)| call <= reached).map(|(call, why)| format!("at call {call} {why}"));
    let reads_any_memory =
        trace.context.iter().any(|(key, value)| key.ends_with(".pageable_memory_access") && value == "true");
    let pageable = reads_any_memory
        .then(|| "the recording's GPU could read memory from malloc, which is not in the trace".to_owned());
    let unknown = trace
        .unknown_entry_points
        .first()
        .map(|name| format!("the program could call {name}, which offtrace does not record"));
    uncaptured.or(pageable).or(unknown)
}

/// A call that a thread which is not waiting would have made next, had the recorded order let it.
fn held_back(trace: &Trace, waiting: &[CallIndex], reached: CallIndex) -> Result<Option<CallIndex>> {
    let mut stuck = Vec::new();
    for call in trace.calls() {
        let call = call?;
        stuck.extend(waiting.contains(&call.index).then_some(call.thread));
        if call.index > reached
            && !stuck.contains(&call.thread)
            && call.row.class == Class::Replayed
            && call.row.verb.is_work()
        {
            return Ok(Some(call.index));
        }
    }
    Ok(None)
}
