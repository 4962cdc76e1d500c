//! What `record` says when its program has ended.

use crate::{describe, explain, say};
use analysis::Recorded;
use format::text;
use std::path::Path;

const MAX_FINDINGS: usize = 3;

/// A longer run that ended well is not kept waiting for a diagnosis.
const ALWAYS_EXPLAINED: u64 = 1_000_000;

pub fn print(path: &Path) {
    let shown = from_here(path);
    let result = crate::with_trace(path, |trace| {
        let size = text::size(std::fs::metadata(path)?.len());
        say(&format!("recorded {} in {} ({size})", text::count(trace.call_count(), "call"), shown.display()));
        describe::limits(trace).iter().for_each(|limit| say(limit));
        if trace.call_count() > ALWAYS_EXPLAINED && Recorded::read(trace, |_| {})?.failure.is_none() {
            return Ok(());
        }
        let (explanation, file) = (analysis::explain(&[trace])?, text::shell_word(shown));
        let failed = explanation.recorded.iter().filter(|recorded| recorded.failure.is_some());
        failed.for_each(|recorded| say(&format!("the program {}", describe::recorded(trace, recorded))));
        let findings = explanation.findings.iter().filter(|finding| finding.kind != "killed");
        findings.take(MAX_FINDINGS).for_each(|finding| say(&explain::headline(finding)));
        if let Some(first) = explanation.findings.first() {
            say(&format!("evidence and advice: offtrace explain {file}"));
            say(&format!("next: {}", explain::next(&file, explanation.outcome, first)));
        }
        Ok(())
    });
    result.unwrap_or_else(|error| say(&format!("{error:#}")));
}

/// A path below the current folder, without that folder.
pub fn from_here(path: &Path) -> &Path {
    std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path)
}
