//! Finds what is worth perturbing: above all, work in two streams that shares memory and that nothing orders.

use analysis::{Model, Step};
use calls::op::{Op, Space, Work};
use calls::order::{Placement, Stamp};
use calls::{Address, CallIndex, KernelId, StackId};
use format::{Call, Error, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many kinds of race are kept, how many instances of each, and how many allocations and other calls.
const KINDS: usize = 4096;
const INSTANCES: usize = 32;
const CALLS: usize = 4096;
/// Addresses whose work has finished are forgotten once this many are known.
const ADDRESSES: usize = 1 << 16;

/// Races of one kind: between the same two places in the program.
type Kind = Vec<(CallIndex, CallIndex)>;

pub struct Targets {
    /// Races whose two sides were given the same address, and those that only share an allocation.
    pub exact: Vec<Kind>,
    pub near: Vec<Kind>,
    pub allocations: Vec<CallIndex>,
    pub work: Vec<CallIndex>,
    pub has_threads: bool,
}

#[derive(Clone, Copy)]
struct Use {
    call: CallIndex,
    stamp: Stamp,
    site: (StackId, KernelId),
}

/// Keeps an even sample of what it is offered, however much that is.
struct Sample<T> {
    kept: Vec<T>,
    offered: usize,
    stride: usize,
}

impl<T> Sample<T> {
    fn new() -> Sample<T> {
        Sample { kept: Vec::new(), offered: 0, stride: 1 }
    }

    fn offer(&mut self, item: T, most: usize) {
        self.kept.extend(self.offered.is_multiple_of(self.stride).then_some(item));
        self.offered += 1;
        if self.kept.len() > most {
            self.kept = std::mem::take(&mut self.kept).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
    }
}

/// Shows `race` each pair of unordered uses, with whether they name the same address, and `also` each call.
fn each_race(
    trace: &Trace,
    mut also: impl FnMut(&Call, &Step),
    mut race: impl FnMut(Use, Use, bool),
) -> Result<(), Error> {
    let mut model = Model::default();
    // The latest use from each stream, by address (true) or by the start of the allocation (false).
    let mut latest: FxHashMap<(u64, bool), Vec<Use>> = FxHashMap::default();
    let mut most = ADDRESSES;
    for call in trace.calls() {
        let call = call?;
        let step = model.step(&call);
        also(&call, &step);
        let Placement::Queued(stamp) = step.placement else { continue };
        let own = Use {
            call: call.index,
            stamp,
            site: (call.body.stack, step.kernels.first().map_or(KernelId(0), |run| run.kernel)),
        };
        let mut addresses = touched(&step.op);
        addresses.extend(
            step.kernels.iter().filter_map(|run| run.node.as_ref()).flat_map(|node| touched(&node.view().op())),
        );
        for (address, start) in
            addresses.into_iter().filter_map(|address| Some((address.0, model.allocations.find(address)?.range.start)))
        {
            for key @ (_, is_exact) in [(address, true), (start, false)] {
                let uses = latest.entry(key).or_default();
                uses.retain(|other| other.stamp.lane != stamp.lane && !model.order.is_finished(other.stamp));
                uses.iter()
                    .filter(|other| !model.order.precedes(other.stamp, stamp.lane))
                    .for_each(|&other| race(other, own, is_exact));
                uses.push(own);
            }
        }
        if latest.len() > most {
            latest.retain(|_, uses| uses.iter().any(|other| !model.order.is_finished(other.stamp)));
            most = ADDRESSES.max(2 * latest.len());
        }
    }
    Ok(())
}

fn touched(op: &Op) -> Vec<Address> {
    match (op, op.work()) {
        (_, Some(Work::Kernel(launch))) => launch.words().map(Address).collect(),
        (_, Some(Work::Copy(_))) => op.sides().map(|side| side.region.start).collect(),
        (_, Some(Work::Fill(region))) => vec![region.start],
        (_, Some(Work::Words(addresses))) => addresses.clone(),
        (&Op::Free(address), _) => vec![address],
        _ => Vec::new(),
    }
}

impl Targets {
    pub fn find(trace: &Trace) -> Result<Targets, Error> {
        let (mut allocations, mut work, mut kinds) = (Sample::new(), Sample::new(), BTreeMap::new());
        let also = |call: &Call, step: &Step| match (&step.op, step.placement) {
            (_, Placement::Captured(_)) => {}
            (Op::Alloc { space: Space::Device | Space::Pool, .. }, _) if call.succeeded() => {
                allocations.offer(call.index, CALLS)
            }
            (_, Placement::Queued(_)) => work.offer(call.index, CALLS),
            _ => {}
        };
        each_race(trace, also, |first, second, is_exact| {
            let key = (is_exact, first.site, second.site);
            if kinds.len() < KINDS || kinds.contains_key(&key) {
                kinds.entry(key).or_insert_with(Sample::new).offer((first.call, second.call), INSTANCES);
            }
        })?;
        let of = |wanted| {
            kinds
                .iter()
                .filter(|((is_exact, ..), _)| *is_exact == wanted)
                .map(|(_, sample)| sample.kept.clone())
                .collect()
        };
        Ok(Targets {
            exact: of(true),
            near: of(false),
            allocations: allocations.kept,
            work: work.kept,
            has_threads: trace.threads.len() > 1,
        })
    }
}

/// The call that gets ahead of a held one and shares its memory: the culprit if that is one, or else the likeliest.
pub fn overtaker(trace: &Trace, held: CallIndex, culprit: Option<CallIndex>) -> Result<Option<CallIndex>, Error> {
    let mut rivals = Vec::new();
    each_race(
        trace,
        |_, _| {},
        |first, second, is_exact| {
            let rival = [(first, second), (second, first)]
                .into_iter()
                .find(|(own, _)| own.call == held)
                .map(|(_, rival)| rival.call);
            rivals.extend(rival.map(|rival| (Some(rival) != culprit, !is_exact, rival < held, rival)));
        },
    )?;
    Ok(rivals.into_iter().min().map(|(.., rival)| rival))
}
