//! What the user searches or filters for.

use crate::index::{Index, Label, Slot};
use crate::run::Run;

/// Words that must all match. `-word` must not, and `thread:N` and `stream:N` name a lane.
pub struct Query {
    pub text: String,
    /// For each run, the generation of its index and whether each of its labels matches.
    verdicts: Vec<(u32, Vec<bool>)>,
}

/// One word of a query.
enum Term<'a> {
    Thread(u32),
    Stream(u32),
    Text(&'a str),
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
        let terms: Vec<(Term, bool)> = text
            .split_whitespace()
            .map(|word| match word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
                Some(word) => (Term::of(word), false),
                None => (Term::of(word), true),
            })
            .collect();
        let matches = |label: &Label| terms.iter().all(|(term, is_wanted)| term.matches(label) == *is_wanted);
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

impl Term<'_> {
    fn of(word: &str) -> Term<'_> {
        match word.split_once(':').map(|(lane, number)| (lane, number.parse())) {
            Some(("thread", Ok(number))) => Term::Thread(number),
            Some(("stream", Ok(number))) => Term::Stream(number),
            _ => Term::Text(word),
        }
    }

    fn matches(&self, label: &Label) -> bool {
        match *self {
            Term::Thread(number) => label.thread.0 == number,
            Term::Stream(number) => label.lane.is_some_and(|lane| lane.0 == number),
            Term::Text(word) => label.words.0.contains(word) || label.words.1.contains(word),
        }
    }
}
