//! Each diagnosis where it must speak and where it must not: on the real recordings in `traces/`, and on written ones.

mod code;
mod diff;
mod endings;
mod memory;
mod openmp;
mod ranks;
mod samples;
mod script;
mod streams;

mod prelude {
    pub use crate::script::{CONTEXT, Script};
    pub use calls::Status;
    pub use format::{Ending, Trace};
    pub use offtrace_analysis::{Certainty, Finding, Outcome, explain};

    /// The findings, which must be of exactly these kinds. A suspicion's kind ends in `?`.
    #[track_caller]
    pub fn finds(trace: &Trace, kinds: &[&str]) -> Vec<Finding> {
        let findings = explain(&[trace]).unwrap().findings;
        let name = |finding: &Finding| format!("{}{}", finding.kind, ["", "?"][finding.certainty as usize]);
        assert_eq!(findings.iter().map(name).collect::<Vec<_>>(), kinds, "{findings:#?}");
        findings
    }

    /// Each phrase is somewhere in the finding's message, evidence or advice.
    #[track_caller]
    pub fn says(finding: &Finding, phrases: &[&str]) {
        let evidence = finding.evidence.iter().flat_map(|evidence| &evidence.lines);
        let text =
            [&finding.message, &finding.advice].into_iter().chain(evidence).cloned().collect::<Vec<_>>().join("\n");
        phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}"));
    }

    /// Captures what `work` queues in a stream, and instantiates it as 0xee.
    pub fn capture<T>(script: &mut Script, stream: u64, work: impl FnOnce(&mut Script) -> T) -> T {
        script.call("cuStreamBeginCapture_v2", &[stream, 0]);
        let made = work(script);
        let out = script.point(&0xdd_u64.to_le_bytes());
        script.call("cuStreamEndCapture", &[stream, out]);
        script.make("cuGraphInstantiateWithFlags", 0xee, &[0xdd, 0]);
        made
    }

    pub fn named(finding: &Finding) -> Vec<u64> {
        finding.calls.iter().map(|call| call.0).collect()
    }

    pub fn sample(name: &str) -> Trace {
        Trace::open(format!("{}/../traces/{name}.trace", env!("CARGO_MANIFEST_DIR")).as_ref()).unwrap()
    }
}
