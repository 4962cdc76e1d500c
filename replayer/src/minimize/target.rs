//! The failure that has to remain, and the calls that it is about.

use crate::{Finding, Nudge, Report, Stop};
use anyhow::{Result, bail};
use calls::CallIndex;
use format::Trace;
use images::SourceLine;
use std::ops::Range;

/// A failure that is not certain gets this many times its usual runs to come back, and at most this many runs.
const PATIENCE: (u32, u32) = (3, 30);
/// The calls that are kept as they were lie within this many of the essential ones, which bounds the memory needed.
const REACH: u64 = 1 << 18;

pub struct Target {
    pub stop: Stop,
    pub nudges: Vec<Nudge>,
    pub race: Option<(CallIndex, CallIndex)>,
    /// The culprit and the calls that the perturbation is about, in order. Empty if nothing is known of them.
    pub essential: Vec<CallIndex>,
    /// The indices of the calls that a window may hold.
    pub reach: Range<u64>,
    /// How many runs the failure is given to come back.
    pub tries: u32,
    pub kernel: Option<String>,
    source: Option<SourceLine>,
}

/// The runs that a failure gets, if it has come once in `rarity` runs.
pub fn tries(rarity: u32) -> u32 {
    (PATIENCE.0 * rarity).min(PATIENCE.1)
}

fn blame(trace: &Trace, report: &Report) -> (Option<String>, Option<SourceLine>) {
    let culprit = report.located.as_ref().map(|located| &located.culprit);
    let kernel = culprit.and_then(|culprit| culprit.kernel.as_ref()).map(|run| trace.kernel_name(run.kernel));
    (kernel, culprit.and_then(|culprit| culprit.source.clone()))
}

impl Target {
    pub fn of(trace: &Trace, report: &Report) -> Result<Target> {
        let stop = match (&report.unable, &report.finding) {
            (Some((Some(call), reason)), _) => bail!("call {call} cannot be replayed: {reason}"),
            (Some((None, reason)), _) => bail!("{reason}"),
            (_, Finding::Failed(stop @ (Stop::Fault { .. } | Stop::Hang { .. } | Stop::Error { .. }))) => stop.clone(),
            (_, Finding::None) => bail!("none of {} failed", format::text::count(report.runs.into(), "replay")),
            _ => bail!("its replay ends in neither a GPU fault, a hang nor a failed call"),
        };
        let nudges = if report.nudges.is_empty() { Nudge::carried(trace) } else { report.nudges.clone() };
        let mut essential: Vec<CallIndex> = report.located.iter().map(|located| located.culprit.call.index).collect();
        match &stop {
            Stop::Error { call, .. } => essential.push(*call),
            Stop::Hang { waiting, .. } => essential.extend(waiting),
            _ => {}
        }
        if !essential.is_empty() {
            essential.extend(nudges.iter().map(|nudge| nudge.call()));
            essential.extend(report.race.iter().flat_map(|&(held, other)| [held, other]));
        }
        essential.sort();
        let reported = if let Stop::Fault { call: Some(call), .. } = stop { call.0 } else { trace.call_count() };
        let [first, last] = [essential.first(), essential.last()].map(|call| call.map_or(reported, |call| call.0));
        let reach = first.saturating_sub(REACH)..last.saturating_add(REACH);
        let tries = match report.failed {
            failed if failed >= report.runs => 1,
            _ if !nudges.is_empty() => PATIENCE.0,
            failed => tries(report.runs.div_ceil(failed.max(1))),
        };
        let (kernel, source) = blame(trace, report);
        Ok(Target { stop, nudges, race: report.race, essential, reach, tries, kernel, source })
    }

    /// Whether a trial ended with the same error.
    pub fn is_stop(&self, stop: &Stop) -> bool {
        match (&self.stop, stop) {
            (Stop::Fault { status, .. }, Stop::Fault { status: now, .. })
            | (Stop::Error { status, .. }, Stop::Error { status: now, .. }) => status == now,
            (Stop::Hang { .. }, Stop::Hang { .. }) => true,
            _ => false,
        }
    }

    /// Whether a replay found the same error in the same kernel and, where both lines are known, on the same line.
    pub fn is_report(&self, trace: &Trace, report: &Report) -> bool {
        let (kernel, source) = blame(trace, report);
        let is_fault = matches!(self.stop, Stop::Fault { .. });
        matches!(&report.finding, Finding::Failed(stop) if self.is_stop(stop))
            && (self.kernel.is_none() || kernel == self.kernel)
            // A kernel that spins is caught on any line of its loop.
            && source.zip(self.source.as_ref()).is_none_or(|(now, then)| !is_fault || now.line == then.line)
    }
}
