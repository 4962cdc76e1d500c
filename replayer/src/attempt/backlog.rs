//! Since when work has been unfinished, found without looking at every stream that has some.

use analysis::Model;
use calls::order::{Clock, Lane, Stamp};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Default)]
pub struct Backlog {
    /// The lanes that may have unfinished work, each by a time before which none of that was queued.
    oldest_first: BinaryHeap<Reverse<(u64, Lane)>>,
    listed: FxHashSet<Lane>,
}

impl Backlog {
    /// The model has queued work in this lane.
    pub fn add(&mut self, lane: Lane) {
        if self.listed.insert(lane) {
            self.oldest_first.push(Reverse((0, lane)));
        }
    }

    /// When the oldest of all unfinished work was queued.
    pub fn oldest_ns(&mut self, model: &Model) -> Option<u64> {
        loop {
            let &Reverse((bound_ns, lane)) = self.oldest_first.peek()?;
            let mut work = Clock::default();
            work.add(Stamp { lane, position: model.order.info(lane).queued });
            let oldest_ns = model.oldest_ns(&work);
            if oldest_ns == Some(bound_ns) {
                return oldest_ns;
            }
            self.oldest_first.pop();
            match oldest_ns {
                Some(oldest_ns) => self.oldest_first.push(Reverse((oldest_ns, lane))),
                None => _ = self.listed.remove(&lane),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calls::order::Placement;

    #[test]
    fn it_agrees_with_a_look_at_every_stream() -> anyhow::Result<()> {
        for name in ["jax", "nccl", "pytorch", "missing_event", "free_deadlock"] {
            let trace = format::Trace::open(format!("../traces/{name}.trace").as_ref())?;
            let (mut model, mut backlog) = (Model::default(), Backlog::default());
            for call in trace.calls() {
                if let Placement::Queued(stamp) = model.step(&call?).placement {
                    backlog.add(stamp.lane);
                }
                assert_eq!(backlog.oldest_ns(&model), model.oldest_ns(&model.order.unfinished(None)), "{name}");
            }
        }
        Ok(())
    }
}
