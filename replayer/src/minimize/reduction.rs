//! One way to make the trace smaller: some set-up, a snapshot, and the calls that are kept as they were.

use super::draft::Draft;
use super::history::{History, Step, addresses};
use super::snapshot::{Page, Snapshot};
use super::synthetic::{self, edit};
use super::target::Target;
use crate::Stop;
use analysis::Allocation;
use calls::cuda::id;
use calls::op::{Op, Space, Verb};
use calls::{Address, CallIndex, Handle, Status};
use format::Call;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The handle of an event that we add. No driver gives it out, since it is odd.
const EVENT: u64 = 0xe1;

/// How a race is taken away, to see whether the failure goes with it.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Event,
    HostWait,
}

#[derive(Clone)]
pub struct Reduction<'a> {
    pub history: &'a History,
    pub target: &'a Target,
    pub snapshot: &'a Snapshot,
    pub stretch: Range<usize>,
    /// The steps of the stretch that are kept for their own sake.
    pub active: Vec<usize>,
    /// The pages of the snapshot that are not zeroed.
    pub pages: BTreeSet<Page>,
}

/// The addresses that some steps of a stretch, and the steps that they need, know of.
pub fn roots(history: &History, stretch: &Range<usize>, active: &[usize]) -> Vec<u64> {
    let kept = history.with_needs(active.iter().copied(), stretch.start, stretch.end);
    let roots: BTreeSet<u64> = kept.into_iter().flat_map(|position| addresses(&history.steps[position].call)).collect();
    roots.into_iter().collect()
}

impl Reduction<'_> {
    pub fn roots(&self) -> Vec<u64> {
        roots(self.history, &self.stretch, &self.active)
    }

    pub fn draft(&self, order: Option<Order>, hang_after_ns: u64) -> Draft {
        let (history, roots, cut) = (self.history, self.roots(), self.stretch.start);
        let live = self.snapshot.reach(&roots, Some(&self.pages));
        let live: Vec<&Allocation> = live.iter().map(|start| &self.snapshot.blocks[start]).collect();
        // Memory that was freed stays in the story, so that a report can say who freed it.
        let freed = roots.iter().filter_map(|&root| self.snapshot.model.allocations.find(Address(root)));
        let is_free = |by: CallIndex| {
            history.steps.get(history.position(by)).is_some_and(|step| step.call.row.verb == Verb::Free)
        };
        let freed = freed.filter(|allocation| allocation.freed_by.is_some_and(is_free));
        let made: BTreeMap<usize, &Allocation> =
            freed.chain(live.iter().copied()).map(|own| (history.position(own.made_by), own)).collect();
        let frees = made.values().filter_map(|own| own.freed_by).map(|by| history.position(by));
        let is_plain = |own: &Allocation| matches!(own.space, Space::Pool | Space::Mapped);
        let as_made = made.iter().filter(|(_, own)| !is_plain(own)).map(|(&position, _)| position);
        let kept = history.with_needs(self.active.iter().copied().chain(frees).chain(as_made), cut, self.stretch.end);

        let mut draft = Draft::default();
        (draft.nudges, draft.is_placed) = (self.target.nudges.clone(), true);
        let thread = self.active.first().map_or(calls::ThreadId(1), |&first| history.steps[first].call.thread);
        let set_up: BTreeSet<usize> = kept.range(..cut).chain(made.keys()).copied().collect();
        for position in set_up {
            let step = &history.steps[position];
            let call = match made.get(&position).filter(|_| !kept.contains(&position)) {
                Some(own) => edit(synthetic::call(id::cuMemAlloc_v2, &[own.range.start, own.bytes()]), |body| {
                    body.stack = step.call.body.stack
                }),
                None if step.call.row.verb.is_work() => step.call.clone(),
                None => edit(step.call.clone(), |body| body.notes.clear()),
            };
            draft.push(Call { thread, ..call }, step.context);
        }
        for (call, context) in self.loads().into_iter().chain(self.restore(&mut draft, &live)) {
            draft.push(Call { thread, ..call }, context);
        }
        kept.range(cut..).for_each(|&position| self.add(&mut draft, position, order));
        self.end(&mut draft, hang_after_ns);
        draft
    }

    /// Loads the kernels that had run before the cut. A first launch may wait for the device, which hides races.
    fn loads(&self) -> Vec<(Call, Handle)> {
        let steps = &self.history.steps;
        let has_run = |maker: &&Step| maker.first_launch.is_some_and(|at| at < steps[self.stretch.start].at);
        let launches = self.active.iter().map(|&own| &steps[own]).filter(|step| step.call.row.verb == Verb::Launch);
        let mut kernels = BTreeSet::new();
        for step in launches.filter(|_| self.active.len() > 1) {
            for Step { call: maker, .. } in step.needs.iter().map(|&maker| &steps[maker]).filter(has_run) {
                if let (Op::GetFunction { function, .. }, id::cuLibraryGetKernel) = (maker.view().op(), maker.row.id) {
                    kernels.insert((function, step.context));
                }
            }
        }
        let load = |kernel: Handle| synthetic::call(id::cuKernelGetFunction, &[kernel.0 | 1, kernel.0]);
        kernels.into_iter().map(|(kernel, context)| (load(kernel), context)).collect()
    }

    /// The calls that put the snapshot in place, and wait until it is.
    fn restore(&self, draft: &mut Draft, blocks: &[&Allocation]) -> Vec<(Call, Handle)> {
        let mut calls = Vec::new();
        for block in blocks {
            let runs = self.snapshot.runs(block.range.start, &self.pages);
            if runs.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>() < block.bytes() {
                calls.push((synthetic::call(id::cuMemsetD8_v2, &[block.range.start, 0, block.bytes()]), block.context));
            }
            calls.extend(runs.iter().map(|(to, bytes)| (synthetic::upload(*to, draft.store(bytes)), block.context)));
        }
        let contexts: BTreeSet<Handle> = blocks.iter().map(|block| block.context).collect();
        calls.extend(contexts.into_iter().map(|context| (synthetic::wait(), context)));
        calls
    }

    fn add(&self, draft: &mut Draft, position: usize, order: Option<Order>) {
        let step = &self.history.steps[position];
        let mut call = step.call.clone();
        let (thread, index, stream) = (call.thread, call.index, call.view().stream().handle().0);
        let insert = |draft: &mut Draft, id, words: &[u64]| {
            draft.push(Call { thread, ..synthetic::call(id, words) }, step.context)
        };
        let (held, other) = self.target.race.unzip();
        if order == Some(Order::Event) && other == Some(index) && held < other {
            insert(draft, id::cuStreamWaitEvent, &[stream, EVENT, 0]);
        }
        match &self.target.stop {
            Stop::Hang { waiting, .. } if waiting.contains(&index) && order.is_none() => {
                call = Call { end_ns: None, ..edit(call, |body| body.result = None) }
            }
            // The draft's own last call reports the fault.
            _ if call.body.result.is_none_or(Status::is_fault) => {
                let end_ns = call.end_ns.or(Some(call.start_ns));
                call = Call { end_ns, ..edit(call, |body| body.result = Some(Status::CUDA_SUCCESS)) }
            }
            _ => {}
        }
        draft.push_timed(call, step.context);
        match order.filter(|_| held == Some(index)) {
            Some(Order::Event) => {
                insert(draft, id::cuEventCreate, &[EVENT, 0]);
                insert(draft, id::cuEventRecord, &[EVENT, stream]);
            }
            Some(Order::HostWait) => insert(draft, id::cuStreamSynchronize, &[stream]),
            None => {}
        }
    }

    /// Makes the draft read as a run that failed in this way, which the original may not have.
    fn end(&self, draft: &mut Draft, hang_after_ns: u64) {
        let steps = self.active.iter().map(|&position| &self.history.steps[position]);
        let culprit = steps.clone().rfind(|step| step.is_queued && self.target.essential.contains(&step.call.index));
        let Some(last) = culprit.or(steps.clone().rfind(|step| step.is_queued)).or(steps.clone().next_back()) else {
            return;
        };
        let wait = |result| Call { thread: last.call.thread, ..edit(synthetic::wait(), |body| body.result = result) };
        match self.target.stop {
            Stop::Fault { status, .. } => draft.push(wait(Some(status)), last.context),
            Stop::Hang { overdue, .. } => {
                let overdue = overdue.and_then(|index| draft.index(index));
                if overdue.is_none() {
                    draft.push(Call { end_ns: None, ..wait(None) }, last.context);
                }
                draft.hang = Some((overdue.map_or(draft.calls.len() - 1, |index| index.0 as usize), hang_after_ns));
            }
            _ => {}
        }
    }
}
