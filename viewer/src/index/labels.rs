//! What calls have in common. A trace has millions of calls and few labels, so a search reads only the labels.

use super::Track;
use analysis::activity::{self, Activity};
use calls::op::Verb;
use calls::{CallId, CallIndex, Row, Status, ThreadId};
use format::{Call, Trace};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Past this many labels, new ones go without sizes and graph nodes.
const MAX_DETAILED: usize = 40_000;

/// Longer names are cut. The detail pane has them whole.
const MAX_SUBJECT: usize = 200;

/// The most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kernel,
    Transfer,
    Memory,
    Wait,
    Construct,
    Other,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub call: CallId,
    pub result: Option<Status>,
    pub depth: u8,
    pub thread: ThreadId,
    /// Where its work was queued.
    pub lane: Option<calls::order::Lane>,
    /// Its work went into a graph.
    pub captured: bool,
    pub activity: Activity,
    /// How many nodes the graph that it launches has, and the first of them.
    pub node_count: u32,
    pub(super) node_calls: Vec<CallIndex>,
}

pub struct Label {
    pub key: Key,
    pub row: &'static Row,
    pub nodes: Vec<Arc<Call>>,
    /// How many calls have it.
    pub count: u32,
    /// The brief name of its work, or nothing.
    pub subject: Arc<str>,
    /// In lower case, for searches: its own words, and the full name of its work.
    pub words: (String, Arc<str>),
}

#[derive(Default)]
pub(super) struct Interner {
    ids: FxHashMap<Key, u32>,
    names: FxHashMap<Activity, (Arc<str>, Arc<str>)>,
}

impl Label {
    pub fn host(&self) -> Track {
        Track::Host { thread: self.key.thread, driver: self.kind() != Kind::Construct }
    }

    pub fn stream(&self) -> Option<Track> {
        self.key.lane.map(Track::Stream)
    }

    pub fn is_trouble(&self) -> bool {
        activity::is_trouble(self.row, self.key.result)
    }

    pub fn kind(&self) -> Kind {
        match (&self.key.activity, self.row.verb) {
            (Activity::Kernel { .. } | Activity::Graph, _) => Kind::Kernel,
            (Activity::Transfer { .. }, _) => Kind::Transfer,
            (_, Verb::Offload(_)) => Kind::Construct,
            (_, Verb::Alloc(_) | Verb::Free | Verb::Unmap | Verb::Unreserve) => Kind::Memory,
            (_, Verb::HoldStream | Verb::HoldContext) => Kind::Wait,
            (_, verb) if verb.is_wait() => Kind::Wait,
            _ => Kind::Other,
        }
    }

    /// The name of its work, or else of the call.
    pub fn work_name(&self) -> &str {
        if self.subject.is_empty() { self.row.short_name() } else { &self.subject }
    }
}

impl Interner {
    pub fn intern(
        &mut self,
        labels: &mut Vec<Label>,
        trace: &Trace,
        row: &'static Row,
        mut key: Key,
        mut nodes: Vec<Arc<Call>>,
    ) -> u32 {
        if labels.len() >= MAX_DETAILED && !self.ids.contains_key(&key) {
            (key.activity, key.node_calls, nodes) = (key.activity.without_sizes(), Vec::new(), Vec::new());
        }
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let mut names = |activity: &Activity| {
            let known = self.names.entry(activity.clone().without_sizes()).or_insert_with(|| {
                let full = activity.name(trace).unwrap_or_default();
                let brief =
                    if let Activity::Kernel { .. } = activity { activity::unqualified(&full) } else { full.clone() };
                (format!("{brief:.MAX_SUBJECT$}").into(), full.to_lowercase().into())
            });
            known.clone()
        };
        let (mut subject, mut full) = names(&key.activity);
        // A graph is known by its first kernel.
        let kernels: Vec<_> =
            nodes.iter().filter_map(|node| Activity::kernel(node)).map(|kernel| names(&kernel)).collect();
        if let Some((first, _)) = kernels.first() {
            let more = if key.node_count > 1 { format!(" +{}", key.node_count - 1) } else { String::new() };
            subject = format!("graph: {first}{more}").into();
            full =
                kernels.iter().fold(String::from("graph"), |all, (brief, _)| all + " " + &brief.to_lowercase()).into();
        }
        let result = match key.result {
            None => "error open never returned".into(),
            Some(result) if result.is_answer() => String::new(),
            Some(result) => format!("error {result}"),
        };
        let words = format!("{} {result} {}", row.name, key.activity.size().unwrap_or_default()).to_lowercase();
        let id = labels.len() as u32;
        self.ids.insert(key.clone(), id);
        labels.push(Label { key, row, nodes, count: 0, subject, words: (words, full) });
        id
    }
}
