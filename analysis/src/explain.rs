//! Runs every diagnosis on every trace, and puts the findings in order.

use crate::finding::Bearing;
use crate::ranks::{self, Rank};
use crate::run::Run;
use crate::{Finding, Outcome, Recorded, diagnoses};
use format::{Error, Trace};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// Of several traces, the outcome of the one that failed first.
    pub outcome: Outcome,
    /// Causes first, then the failure itself, then suspicions, then what has no bearing on it.
    pub findings: Vec<Finding>,
    /// How each trace ended.
    #[serde(skip)]
    pub recorded: Vec<Recorded>,
}

impl Explanation {
    /// A kill alone is none. A mistake that the trace shows is one, even in a run that got away with it.
    pub fn shows_failure(&self) -> bool {
        let has_failed = |recorded: &Recorded| !matches!(recorded.outcome(), Outcome::Clean | Outcome::Killed);
        self.recorded.iter().any(has_failed) || self.findings.iter().any(|finding| finding.is_mistake)
    }
}

/// Says what went wrong in one process, or in the ranks of one job.
pub fn explain(traces: &[&Trace]) -> Result<Explanation, Error> {
    let (mut ranks, mut findings) = (Vec::new(), Vec::new());
    for (position, trace) in traces.iter().enumerate() {
        let mut diagnoses = diagnoses::all();
        let run = Run::read(trace, &mut diagnoses)?;
        let mut own: Vec<Finding> = diagnoses.iter_mut().flat_map(|diagnosis| diagnosis.conclude(&run)).collect();
        // That a call failed goes without saying once a finding tells why.
        let failing = run.failing().or(run.aborted_in()).map(|call| call.index);
        if own
            .iter()
            .any(|finding| finding.bearing == Bearing::Cause && failing.is_some_and(|at| finding.calls.contains(&at)))
        {
            own.retain(|finding| !diagnoses::BARE_KINDS.contains(&finding.kind));
        }
        own.sort_by_key(|finding| finding.bearing);
        findings.extend(own.into_iter().map(|finding| Finding { trace: position, ..finding }));
        ranks.push(Rank::new(position, trace, &run));
    }
    let first = ranks::first_to_fail(&ranks);
    findings.sort_by_key(|finding| first.is_some_and(|first| first.position != finding.trace));
    findings.splice(0..0, ranks::compare(&ranks)?);
    let outcome = first.map_or(Outcome::Clean, |first| first.recorded.outcome());
    Ok(Explanation { outcome, findings, recorded: ranks.into_iter().map(|rank| rank.recorded).collect() })
}
