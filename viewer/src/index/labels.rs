//! What calls have in common. A trace has millions of calls and few labels, so a search reads only the labels.

use super::Track;
use analysis::activity::{self, Activity};
use calls::near::NearMap;
use calls::op::Verb;
use calls::order::Lane;
use calls::{CallId, CallIndex, Row, Status, ThreadId};
use format::{Call, Trace};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Past this many looks, new ones go without sizes and graph nodes.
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
    /// Its work went into a graph.
    pub captured: bool,
    pub activity: Activity,
    /// How many nodes the graph that it launches has, and the first of them.
    pub node_count: u32,
    pub(super) node_calls: Vec<CallIndex>,
}

/// A look on one thread and one stream. A program can have very many of both, so this is small.
pub struct Label {
    look: Arc<Look>,
    pub thread: ThreadId,
    /// Where its work was queued.
    pub lane: Option<Lane>,
    /// How many calls have it.
    pub count: u32,
}

pub struct Look {
    pub key: Key,
    pub row: &'static Row,
    pub nodes: Vec<Arc<Call>>,
    /// The brief name of its work, or nothing.
    pub subject: Arc<str>,
    /// In lower case, for searches: its own words, and the full name of its work.
    pub words: (String, Arc<str>),
}

#[derive(Default)]
pub(super) struct Interner {
    looks: FxHashMap<Key, Arc<Look>>,
    /// By the address of the look. Each thread and stream has its own small table, which stays in the cache.
    ids: NearMap<(ThreadId, Option<Lane>), FxHashMap<usize, u32>>,
    names: FxHashMap<Activity, (Arc<str>, Arc<str>)>,
}

impl std::ops::Deref for Label {
    type Target = Look;

    fn deref(&self) -> &Look {
        &self.look
    }
}

impl Label {
    pub fn host(&self) -> Track {
        Track::Host { thread: self.thread, driver: self.kind() != Kind::Construct }
    }

    pub fn stream(&self) -> Option<Track> {
        self.lane.map(Track::Stream)
    }

    pub fn is_trouble(&self) -> bool {
        activity::is_trouble(self.row, self.key.result)
    }

    pub fn kind(&self) -> Kind {
        match (&self.key.activity, self.row.verb) {
            (Activity::Kernel { .. } | Activity::Graph, _) => Kind::Kernel,
            (Activity::Transfer { .. }, _) => Kind::Transfer,
            (_, Verb::Offload(_)) => Kind::Construct,
            (_, verb) if matches!(verb, Verb::Alloc(_)) || verb.ends_memory() => Kind::Memory,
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
    /// The position of a label, which is added if it is new.
    pub fn label(&mut self, labels: &mut Vec<Label>, look: Arc<Look>, thread: ThreadId, lane: Option<Lane>) -> u32 {
        *self.ids.entry((thread, lane)).or_default().entry(Arc::as_ptr(&look).addr()).or_insert_with(|| {
            labels.push(Label { look, thread, lane, count: 0 });
            labels.len() as u32 - 1
        })
    }

    /// The position of the label that looks like another, on this thread and stream.
    pub fn like(&mut self, labels: &mut Vec<Label>, other: u32, thread: ThreadId, lane: Option<Lane>) -> u32 {
        match &labels[other as usize] {
            same if (same.thread, same.lane) == (thread, lane) => other,
            Label { look, .. } => {
                let look = look.clone();
                self.label(labels, look, thread, lane)
            }
        }
    }

    pub fn look(&mut self, trace: &Trace, row: &'static Row, mut key: Key, mut nodes: Vec<Arc<Call>>) -> Arc<Look> {
        if self.looks.len() >= MAX_DETAILED && !self.looks.contains_key(&key) {
            (key.activity, key.node_calls, nodes) = (key.activity.without_sizes(), Vec::new(), Vec::new());
        }
        if let Some(look) = self.looks.get(&key) {
            return look.clone();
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
            Some(result) if result.is_ok() => String::new(),
            // A search for errors must not find these.
            Some(result) if result.is_answer() => result.to_string().replace("CUDA_ERROR_", ""),
            Some(result) => format!("error {result}"),
        };
        let words = format!("{} {result} {}", row.name, key.activity.size().unwrap_or_default()).to_lowercase();
        let look = Arc::new(Look { key: key.clone(), row, nodes, subject, words: (words, full) });
        self.looks.insert(key, look.clone());
        look
    }
}
