//! What the user searches or filters for.

use crate::index::{Index, Label, Slot};
use crate::run::Run;

/// Words that must all match. `-word` must not, and `thread:N` and `stream:N` name a lane.
pub struct Query {
    pub text: String,
    /// For each run, the generation of its index and whether each of its labels matches.
    verdicts: Vec<(u32, Vec<bool>)>,
}

impl Query {
    pub fn new(text: &str, runs: &[Run]) -> Query {
        let mut query = Query { text: text.to_owned(), verdicts: vec![(0, Vec::new()); runs.len()] };
        query.update(runs);
        query
    }

    /// Judges the labels that are new since the last time.
    pub fn update(&mut self, runs: &[Run]) {
        let text = self.text.to_lowercase();
        let matches = |label: &Label| {
            text.split_whitespace().all(|word| match word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
                Some(word) => !has(label, word),
                None => has(label, word),
            })
        };
        for (run, (generation, verdicts)) in runs.iter().zip(&mut self.verdicts) {
            if std::mem::replace(generation, run.generation) != run.generation {
                verdicts.clear();
            }
            verdicts.extend(run.index().labels[verdicts.len()..].iter().map(matches));
        }
    }

    /// Whether each of a run's labels matches.
    pub fn wanted(&self, run: usize) -> &[bool] {
        &self.verdicts[run].1
    }

    pub fn matches(&self, run: usize, index: &Index, slot: Slot) -> bool {
        self.wanted(run)[index.label_id(slot)]
    }

    /// How many of a run's calls match.
    pub fn count(&self, number: usize, run: &Run) -> u64 {
        let labels = run.index().labels.iter().zip(self.wanted(number));
        labels.filter(|(_, wanted)| **wanted).map(|(label, _)| u64::from(label.count)).sum()
    }
}

fn has(label: &Label, word: &str) -> bool {
    match word.split_once(':').map(|(lane, number)| (lane, number.parse::<u32>())) {
        Some(("thread", Ok(number))) => label.thread.0 == number,
        Some(("stream", Ok(number))) => label.lane.is_some_and(|lane| lane.0 == number),
        _ => label.words.0.contains(word) || label.words.1.contains(word),
    }
}
