//! Decides which attempts to make, and what they prove. A wrong accusation costs the user a week.

use crate::culprit;
use crate::plan::{Plan, Probe, Stop};
use crate::report::{Finding, Readbacks, Report};
use crate::supervisor::{self, Attempt};
use analysis::{Failure, Outcome, Recorded};
use anyhow::{Result, bail};
use calls::CallIndex;
use format::{Ending, Mark, Trace};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// When a recorded failure does not come back, this many more runs are made, for at most this long.
const RETRIES: (u32, Duration) = (30, Duration::from_secs(60));
/// How many plain runs must agree on a download before it is called a mismatch.
const WITNESSES: usize = 3;
/// Each new process has its own memory elsewhere, so a collision seldom repeats.
const COLLISION_RETRIES: u32 = 4;

const PATIENT: u32 = 50;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Make one more run, which measures how long the GPU takes over each piece of work.
    pub timings: bool,
    /// `None` makes one run, and more if a recorded failure does not come back.
    pub runs: Option<u32>,
    /// `None` takes the recording's.
    pub hang_after: Option<Duration>,
    pub placed: bool,
    pub allow_mps: bool,
}

/// Where a replay has got to.
pub struct Progress<'a> {
    pub doing: &'a str,
    pub call: u64,
}

/// Makes attempts, and carries what each learns about addresses over to the next.
pub(crate) struct Runner<'a> {
    pub trace: &'a Trace,
    plan: Plan,
    remarks: Vec<String>,
    progress: &'a mut dyn FnMut(Progress),
}

impl Runner<'_> {
    pub fn attempt(&mut self, doing: &str, probe: Probe) -> Result<Attempt> {
        let mut plan = Plan { probe, ..self.plan.clone() };
        let mut collisions = 0;
        loop {
            let mut attempt =
                supervisor::run(self.trace, &plan, &mut |call| (self.progress)(Progress { doing, call }))?;
            let new: Vec<String> = attempt.remarks.drain(..).filter(|remark| !self.remarks.contains(remark)).collect();
            self.remarks.extend(new);
            let is_doubtful = attempt.forced > 0 && (attempt.different > 0 || attempt.stop != Stop::Finished);
            attempt.stop = match attempt.stop {
                Stop::Moved { call, reason } if !plan.placed => {
                    if probe == Probe::None {
                        self.remarks
                            .push(format!("at call {call} {reason}, so memory was placed at its recorded addresses"));
                        self.plan.placed = true;
                    }
                    plan.placed = true;
                    continue;
                }
                // On a busy GPU a kernel can be so late that the replay makes its writes for it, and it then makes them again.
                Stop::Finished | Stop::Fault { .. } if is_doubtful && plan.patience < PATIENT => {
                    (plan.patience, self.plan.patience) = (PATIENT, PATIENT);
                    continue;
                }
                Stop::Collision { .. } if collisions < COLLISION_RETRIES => {
                    collisions += 1;
                    continue;
                }
                Stop::Moved { call, reason } => Stop::unable(call, reason),
                Stop::Collision { call } => {
                    Stop::unable(call, "the host memory that it uses cannot be mapped at its recorded address")
                }
                stop => stop,
            };
            return Ok(attempt);
        }
    }
}

pub fn replay(path: &Path, trace: &Trace, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Report> {
    let recorded = Recorded::read(trace, |call| {
        if call.index.0.is_multiple_of(1 << 16) {
            progress(Progress { doing: "reading", call: call.index.0 });
        }
    })?;
    if trace.call_count() == 0 {
        bail!(
            "{} holds no calls{}",
            path.display(),
            if trace.truncated { ": it is truncated before the first" } else { "" }
        );
    }
    let recorded_limit = trace.context.get("hang_after_ns").and_then(|limit| limit.parse().ok());
    let hang_after_ns =
        options.hang_after.map(|limit| limit.as_nanos() as u64).or(recorded_limit).unwrap_or(60_000_000_000);
    let plan = Plan {
        trace: path.into(),
        folder: Default::default(),
        patience: 1,
        hang_after_ns,
        placed: options.placed,
        probe: Probe::None,
        allow_mps: options.allow_mps,
    };
    let mut runner = Runner { trace, plan, remarks: Vec::new(), progress };

    let expects_failure = !matches!(recorded.outcome(), Outcome::Clean | Outcome::Killed);
    let (start, mut attempts) = (Instant::now(), Vec::<Attempt>::new());
    loop {
        let attempt = runner.attempt(&format!("run {}", attempts.len() + 1), Probe::None)?;
        let (is_finished, is_unable) = (attempt.stop == Stop::Finished, matches!(attempt.stop, Stop::Unable { .. }));
        attempts.push(attempt);
        let may_retry =
            expects_failure && is_finished && attempts.len() as u32 <= RETRIES.0 && start.elapsed() < RETRIES.1;
        if is_unable || !options.runs.map_or(may_retry, |runs| (attempts.len() as u32) < runs) {
            break;
        }
    }

    let outcomes: Vec<Outcome> = attempts.iter().map(|attempt| outcome(&recorded, &attempt.stop)).collect();
    let position = |wanted: &dyn Fn(Outcome) -> bool| outcomes.iter().position(|&outcome| wanted(outcome));
    let is_failure = |outcome| matches!(outcome, Outcome::Fault | Outcome::Hang | Outcome::Error);
    let chosen = position(&|outcome| is_failure(outcome) && outcome == recorded.outcome()).or(position(&is_failure));
    let attempt = attempts[chosen.unwrap_or(attempts.len() - 1)].clone();
    let mut report = Report {
        outcome: outcome(&recorded, &attempt.stop),
        finding: Finding::None,
        runs: attempts.len() as u32,
        failed: outcomes.iter().filter(|&&outcome| is_failure(outcome)).count() as u32,
        outcomes: tally(&outcomes),
        readbacks: Readbacks { same: attempt.same, different: attempt.different },
        first_difference: attempt.differences.first().map(|difference| difference.call),
        located: None,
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
        Stop::Finished if expects_failure => report.outcome = Outcome::NotReproduced,
        Stop::Finished => judge_downloads(&mut runner, attempts, &mut report)?,
        _ => judge_failure(&mut runner, &attempt, &mut report)?,
    }
    if report.unable.is_some() {
        (report.outcome, report.failed) = (Outcome::NotReproduced, 0);
    }
    if options.timings && report.unable.is_none() {
        let durations = runner.attempt("timing", Probe::Stopwatch)?.durations;
        report.timings = Some(crate::timings::lay_out(trace, durations)?);
    }
    (report.placed, report.remarks) = (runner.plan.placed, runner.remarks);
    Ok(report)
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
        _ => unfaithful(trace, &report.recorded, attempt.reached),
    };
    if let Some(doubt) = doubt {
        let what = if report.outcome == Outcome::Hang { "the GPU did not finish" } else { "the replay failed" };
        report.unable = Some((None, format!("{what}, but {doubt}")));
        return Ok(());
    }
    if let Some(call) = report.first_difference {
        report.suspicion = Some(format!("the download of call {call} had already differed from the recording"));
    }
    let rarity = report.runs.div_ceil(report.failed.max(1));
    report.located = culprit::locate(runner, attempt, rarity)?;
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
