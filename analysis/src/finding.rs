//! One thing that a diagnosis has to say.

use crate::words;
use calls::CallIndex;
use format::{Call, Trace, text};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// The trace shows it.
    Observed,
    /// The trace allows it, and cannot show it.
    Suspected,
}

/// How a finding stands to the run's failure. Reports follow this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bearing {
    Cause,
    /// It is the failure itself.
    Failure,
    /// It may be the cause.
    Lead,
    Aside,
}

#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub label: &'static str,
    pub lines: Vec<String>,
}

/// All its text is safe to print.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// One of the kinds in `docs/diagnoses.md`.
    pub kind: &'static str,
    pub certainty: Certainty,
    pub message: String,
    /// The calls that it names, the most telling first.
    pub calls: Vec<CallIndex>,
    pub advice: String,
    /// The position of the trace that holds those calls, among the traces explained.
    pub trace: usize,
    pub evidence: Vec<Evidence>,
    #[serde(skip)]
    pub(crate) bearing: Bearing,
    /// It is a failure in itself, however the run ended.
    #[serde(skip)]
    pub(crate) is_mistake: bool,
}

impl std::fmt::Display for Certainty {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Finding {
    pub(crate) fn observed(kind: &'static str, bearing: Bearing, message: String) -> Finding {
        Finding {
            kind,
            certainty: Certainty::Observed,
            message: text::safe(&message).into(),
            calls: Vec::new(),
            advice: String::new(),
            trace: 0,
            evidence: Vec::new(),
            bearing,
            is_mistake: true,
        }
    }

    pub(crate) fn suspected(kind: &'static str, message: String) -> Finding {
        Finding::observed(kind, Bearing::Lead, message).doubted(true)
    }

    /// Makes it a suspicion, if there is doubt.
    pub(crate) fn doubted(mut self, doubt: bool) -> Finding {
        if doubt {
            (self.certainty, self.bearing) = (Certainty::Suspected, self.bearing.max(Bearing::Lead));
            self.is_mistake = false;
        }
        self
    }

    /// It is worth telling, and no failure in itself.
    pub(crate) fn harmless(self) -> Finding {
        Finding { is_mistake: false, ..self }
    }

    pub(crate) fn advise(self, advice: impl AsRef<str>) -> Finding {
        Finding { advice: text::safe(advice.as_ref()).into(), ..self }
    }

    /// Adds evidence, unless there is none.
    pub(crate) fn show(mut self, label: &'static str, lines: impl IntoIterator<Item = String>) -> Finding {
        let lines: Vec<String> = lines.into_iter().map(|line| text::safe(&line).into()).collect();
        self.evidence.extend((!lines.is_empty()).then_some(Evidence { label, lines }));
        self
    }

    pub(crate) fn show_all(self, evidence: impl IntoIterator<Item = Evidence>) -> Finding {
        evidence.into_iter().fold(self, |finding, Evidence { label, lines }| finding.show(label, lines))
    }

    pub(crate) fn naming(mut self, calls: impl IntoIterator<Item = CallIndex>) -> Finding {
        for call in calls {
            if !self.calls.contains(&call) {
                self.calls.push(call);
            }
        }
        self
    }

    /// Names calls, and shows each with its stack.
    pub(crate) fn cite<'a>(
        self,
        label: &'static str,
        trace: &Trace,
        calls: impl IntoIterator<Item = &'a Call>,
    ) -> Finding {
        calls.into_iter().fold(self, |finding, call| {
            let construct = words::construct(call).map_or_default(|construct| format!(", for {construct}"));
            let head = format!("{} on thread {}{construct}", words::call(call), call.thread);
            finding.naming([call.index]).show(label, [head].into_iter().chain(words::stack(trace, call)))
        })
    }
}
