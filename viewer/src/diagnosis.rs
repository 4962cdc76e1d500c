//! What went wrong, as the viewer shows it.

use analysis::{Certainty, Outcome, Recorded, words};
use calls::CallIndex;
use format::{Error, Trace};

/// A call of one of the traces, which count from 0 in the order given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spot {
    pub run: usize,
    pub call: CallIndex,
}

pub struct Diagnosis {
    pub outcome: Outcome,
    /// The outcome is a kill only because some traces have not ended yet.
    pub is_running: bool,
    /// How the run ended.
    pub headline: String,
    /// The call to open on.
    pub failure: Option<Spot>,
    /// The most telling first.
    pub findings: Vec<Finding>,
    /// What the traces lack.
    pub limits: Vec<String>,
}

pub struct Finding {
    /// It was seen, not merely suspected.
    pub observed: bool,
    pub message: String,
    pub advice: String,
    /// Lines of evidence, under their labels.
    pub evidence: Vec<(String, Vec<String>)>,
    pub calls: Vec<Spot>,
}

/// Runs on another thread, and again whenever a trace that is being written has news.
pub type Diagnose = fn(&[&Trace]) -> Result<Diagnosis, Error>;

impl Diagnosis {
    /// What [`analysis::explain`] finds. `ending` words how a run ended, to follow "the program".
    pub fn explain(
        traces: &[&Trace],
        ending: fn(&Trace, &Recorded) -> String,
        limits: fn(&Trace) -> Vec<String>,
    ) -> Result<Diagnosis, Error> {
        let analysis::Explanation { outcome, findings, recorded } = analysis::explain(traces)?;
        // That a trace stops short is no news while it is being written.
        let is_running = |run: usize| traces[run].live && recorded[run].outcome() == Outcome::Killed;
        let suspects = findings.iter().map(|finding| finding.trace).chain(0..traces.len());
        let run =
            suspects.filter(|&run| recorded[run].outcome() == outcome).min_by_key(|&run| is_running(run)).unwrap_or(0);
        let findings = findings.into_iter().filter(|found| !(is_running(found.trace) && found.kind == "killed"));
        let findings = findings.map(|found| Finding {
            observed: found.certainty == Certainty::Observed,
            calls: found.calls.iter().map(|&call| Spot { run: found.trace, call }).collect(),
            evidence: found.evidence.into_iter().map(|evidence| (evidence.label.into(), evidence.lines)).collect(),
            message: found.message,
            advice: found.advice,
        });
        let findings: Vec<Finding> = findings.collect();
        let failing = recorded[run].failure.as_ref().and_then(|failure| failure.call().or(recorded[run].open.last()));
        let failure = match outcome {
            Outcome::Clean => findings.first().and_then(|first| first.calls.first().copied()),
            _ => failing.filter(|_| !is_running(run)).map(|call| Spot { run, call: call.index }),
        };
        let of_run = |run: usize| {
            let prefix = if traces.len() > 1 { words::process(traces[run]) + ": " } else { String::new() };
            limits(traces[run]).into_iter().map(move |limit| format!("{prefix}{limit}"))
        };
        let limits = (0..traces.len()).filter(|&run| !traces[run].live).flat_map(of_run).collect();
        let ending = ending(traces[run], &recorded[run]);
        let headline = match outcome {
            _ if traces.len() == 1 => ending,
            Outcome::Clean => format!("nothing failed in {} traces", traces.len()),
            _ => format!("{} {ending}", words::process(traces[run])),
        };
        Ok(Diagnosis { outcome, is_running: is_running(run), headline, failure, findings, limits })
    }

    /// The calls that the keys 1 to 9 lead to.
    pub(crate) fn cited(&self) -> Vec<Spot> {
        let mut cited = Vec::new();
        for spot in self.findings.iter().flat_map(|finding| &finding.calls).chain(&self.failure) {
            if cited.len() < 9 && !cited.contains(spot) {
                cited.push(*spot);
            }
        }
        cited
    }
}
