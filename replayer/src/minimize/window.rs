//! Chooses the stretch of a trace that is kept as calls. A snapshot replaces all before it.

use super::history::{History, addresses};
use super::snapshot::Snapshot;
use super::target::Target;
use crate::Stop;
use calls::Address;
use calls::op::{Op, Space, Verb, Work};
use std::collections::BTreeSet;
use std::ops::Range;

/// The stretches of steps to try, from the shortest to all that is within reach.
pub fn ladder(history: &History, target: &Target) -> Vec<Range<usize>> {
    let steps = &history.steps;
    let after = |index| (history.position(index) + 1).min(steps.len());
    let first = target.essential.first().map_or(history.earliest, |&index| history.position(index));
    let last = target.essential.last().map_or(0, |&index| after(index));
    let end = match &target.stop {
        Stop::Fault { call: Some(call), .. } | Stop::Error { call, .. } => after(*call),
        // Whatever could run during the wait stays, since leaving out what might end it would invent a hang.
        Stop::Hang { waiting, .. } => {
            let ends = waiting.iter().filter_map(|&index| steps.get(history.position(index))?.call.end_ns);
            let until_ns = ends.min().unwrap_or(u64::MAX);
            steps.iter().position(|step| step.call.start_ns > until_ns).unwrap_or(steps.len())
        }
        _ => steps.len(),
    };
    let end = end.max(last);
    let mut ladder = Vec::new();
    if first < last && !matches!(target.stop, Stop::Hang { .. }) {
        ladder.push(first..last);
    }
    // Then back to the 1st, 4th, 16th... latest moment at which the GPU was idle and about to get work.
    let quiet = steps.iter().enumerate().take(first + 1).rev().filter(|(_, step)| step.is_quiet && step.is_queued);
    let cuts = (1u32..).zip(quiet).filter(|(count, _)| count.is_power_of_two() && count.ilog2() % 2 == 0);
    ladder.extend(cuts.map(|(_, (cut, _))| cut..end));
    ladder.push(history.earliest..end);
    ladder.dedup();
    ladder
}

/// The steps of a stretch that do something. Those that only make or describe objects come back if they are needed.
pub fn active(history: &History, target: &Target, stretch: &Range<usize>) -> Vec<usize> {
    use Verb::*;
    let is_active = |&position: &usize| {
        let step = &history.steps[position];
        let (verb, name) = (step.call.row.verb, step.call.row.name);
        let is_passive = matches!(verb, Init | RetainPrimary | Load | GetFunction | CreateStream)
            || matches!(verb, Alloc(Space::Global | Space::ManagedGlobal))
            || (verb == None && ["cuFunc", "cuKernel", "cuOcc", "cuEvent"].iter().any(|own| name.starts_with(own)));
        !is_passive || !step.call.body.notes.is_empty() || target.essential.contains(&step.call.index)
    };
    stretch.clone().filter(is_active).collect()
}

/// Leaves out the work that shares no memory with the essential calls, nor with the work that feeds them.
pub fn related(history: &History, target: &Target, snapshot: &Snapshot, active: &[usize]) -> Vec<usize> {
    let mut made = Vec::new();
    for &position in active {
        match history.steps[position].call.view().op() {
            Op::Alloc { region, .. } => made.push(region.span()),
            // What these touch is not among their arguments.
            Op::Enqueue(Work::Graph(_) | Work::Callback) => return active.to_vec(),
            _ => {}
        }
    }
    let touched = |position: usize| {
        let roots = addresses(&history.steps[position].call);
        let mut blocks = snapshot.reach(&roots, None);
        blocks.extend(made.iter().filter(|own| roots.iter().any(|root| own.contains(root))).map(|own| own.start));
        let known = roots.iter().filter_map(|&root| snapshot.model.allocations.find(Address(root)));
        blocks.extend(known.map(|allocation| allocation.range.start));
        blocks
    };
    let is_essential = |position: usize| target.essential.contains(&history.steps[position].call.index);
    let mut used: BTreeSet<u64> = active.iter().copied().filter(|&own| is_essential(own)).flat_map(touched).collect();
    let mut kept = Vec::new();
    for &position in active.iter().rev() {
        let step = &history.steps[position];
        let is_on_memory = step.is_queued || matches!(step.call.row.verb, Verb::Alloc(_) | Verb::Free);
        let blocks = touched(position);
        if is_essential(position) || !is_on_memory || !blocks.is_disjoint(&used) {
            used.extend(blocks);
            kept.push(position);
        }
    }
    kept.reverse();
    kept
}
