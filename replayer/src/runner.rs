//! Makes attempts, and carries what each learns about addresses and timing over to the next.

use crate::plan::{Plan, Probe, Stop};
use crate::supervisor::{self, Attempt};
use crate::{Nudge, Options};
use anyhow::Result;
use format::Trace;
use std::path::Path;

/// Each new process has its own memory elsewhere, so a collision seldom repeats.
const COLLISION_RETRIES: u32 = 4;
const PATIENT: u32 = 50;

/// How one attempt ended.
pub struct Trial {
    pub stop: Stop,
    pub placed: bool,
}

/// Makes one attempt. With `save`, each download's bytes go to a file in that folder, named by the call's index.
pub fn trial(path: &Path, trace: &Trace, options: &Options, save: Option<&Path>) -> Result<Trial> {
    let mut quiet = |_: Progress| {};
    let mut runner = Runner::new(path, trace, options, &mut quiet);
    runner.plan.save = save.map(Into::into);
    Ok(Trial { stop: runner.attempt("", Probe::None)?.stop, placed: runner.plan.placed })
}

/// Where a replay has got to.
pub struct Progress<'a> {
    pub doing: &'a str,
    pub call: u64,
}

pub(crate) struct Runner<'a> {
    pub trace: &'a Trace,
    pub plan: Plan,
    pub remarks: Vec<String>,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a> Runner<'a> {
    pub fn new(path: &Path, trace: &'a Trace, options: &Options, progress: &'a mut dyn FnMut(Progress)) -> Runner<'a> {
        let recorded_limit = trace.context.get("hang_after_ns").and_then(|limit| limit.parse().ok());
        let hang_after_ns =
            options.hang_after.map(|limit| limit.as_nanos() as u64).or(recorded_limit).unwrap_or(60_000_000_000);
        let plan = Plan {
            trace: path.into(),
            folder: Default::default(),
            hang_after_ns: hang_after_ns.saturating_mul(if options.sanitize { crate::sanitizer::SLOWDOWN } else { 1 }),
            patience: 1,
            // The sanitizer moves every address.
            placed: options.placed
                || options.sanitize
                || trace.context.get("replay.placed").is_some_and(|placed| placed == "true"),
            paced: false,
            nudges: Nudge::carried(trace),
            probe: Probe::None,
            allow_mps: options.allow_mps,
            save: None,
        };
        Runner { trace, plan, remarks: Vec::new(), progress }
    }

    pub fn attempt(&mut self, doing: &str, probe: Probe) -> Result<Attempt> {
        let mut plan = Plan { probe, ..self.plan.clone() };
        let mut collisions = 0;
        loop {
            let mut attempt =
                supervisor::run(self.trace, &plan, &mut |call| (self.progress)(Progress { doing, call }))?;
            let new: Vec<String> = attempt.remarks.drain(..).filter(|remark| !self.remarks.contains(remark)).collect();
            self.remarks.extend(new);
            let is_doubtful = attempt.forced > 0
                && ((attempt.different > 0 && plan.nudges.is_empty()) || attempt.stop != Stop::Finished);
            attempt.stop = match attempt.stop {
                Stop::Moved { call, reason } if !plan.placed => {
                    if probe == Probe::None && !plan.nudges.is_empty() {
                        self.plan.placed = true;
                    } else if probe == Probe::None {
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
