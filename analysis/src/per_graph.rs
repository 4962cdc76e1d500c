//! A graph is launched far more often than it changes, so what was worked out from its nodes is kept.

use calls::Handle;
use rustc_hash::FxHashMap;

/// Moves on whenever a graph or an allocation changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Revision(pub(crate) u64);

pub(crate) struct PerGraph<T> {
    revision: Revision,
    known: FxHashMap<Handle, T>,
}

impl<T> Default for PerGraph<T> {
    fn default() -> Self {
        PerGraph { revision: Revision::default(), known: FxHashMap::default() }
    }
}

impl<T> PerGraph<T> {
    pub fn get(&mut self, now: Revision, graph: Handle, work_out: impl FnOnce() -> T) -> &T {
        if std::mem::replace(&mut self.revision, now) != now {
            self.known.clear();
        }
        self.known.entry(graph).or_insert_with(work_out)
    }
}
