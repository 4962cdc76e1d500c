//! What `record` says when its program has ended.

use crate::{describe, say};
use analysis::Recorded;
use format::text;
use std::path::Path;

pub fn print(path: &Path) {
    let shown = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path);
    let result = crate::with_trace(path, |trace| {
        let size = text::size(std::fs::metadata(path)?.len());
        say(&format!("recorded {} in {} ({size})", text::count(trace.call_count(), "call"), shown.display()));
        describe::limits(trace).iter().for_each(|limit| say(limit));
        let recorded = Recorded::read(trace, |_| {})?;
        if recorded.failure.is_some() {
            say(&format!("the program {}", describe::recorded(trace, &recorded)));
            say(&format!("next: offtrace replay {}", text::shell_word(shown)));
        }
        Ok(())
    });
    result.unwrap_or_else(|error| say(&format!("{error:#}")));
}
