//! An allocation's history: who made, wrote, used and freed it. Finding the uses takes a pass over the trace.

use crate::index::{Lifetime, Slot};
use crate::job::Job;
use crate::run::Run;
use analysis::Model;
use analysis::activity;
use calls::notes::Note;
use calls::op::{Op, Work};
use calls::order::Placement;
use calls::shape::Role;
use calls::{Address, CallIndex, Value};
use format::{Call, Trace};
use std::sync::mpsc::Sender;

/// What a call did to an allocation. Of several, the greatest is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    Named,
    /// A kernel was given a pointer into it, to read or write.
    Used,
    Read,
    Wrote,
    /// The host had changed it while queued work could read it.
    Changed,
    /// A pointer into it went into a graph.
    Captured,
    Made,
    Freed,
}

pub struct History {
    pub run: usize,
    pub of: Lifetime,
    /// The last call that is searched. A trace that is being written goes on past it.
    pub until: Option<Slot>,
    /// The calls that touched it, in order, and how. Apart, they take less room, and there can be millions.
    pub slots: Vec<Slot>,
    touches: Vec<Touch>,
    /// How many of them the pass has found. Those after them are known without it.
    found: usize,
    job: Job<Vec<(Slot, Touch)>>,
}

impl Touch {
    pub fn word(self) -> &'static str {
        match self {
            Touch::Named => "named",
            Touch::Used => "used",
            Touch::Read => "read",
            Touch::Wrote => "wrote",
            Touch::Changed => "changed",
            Touch::Captured => "captured",
            Touch::Made => "made",
            Touch::Freed => "freed",
        }
    }
}

impl History {
    pub fn new(number: usize, run: &Run, of: Lifetime) -> History {
        let (trace, lifetime) = (run.trace.clone(), of.clone());
        let (made_by, len) = (run.index().call_index(of.made), run.index().len());
        let job = Job::spawn(move |found| search(&trace, len, &lifetime, made_by, found));
        let mut history = History {
            run: number,
            of,
            until: run.index().last(),
            slots: Vec::new(),
            touches: Vec::new(),
            found: 0,
            job,
        };
        history.poll();
        history
    }

    pub fn is_searching(&self) -> bool {
        !self.job.is_finished()
    }

    pub fn poll(&mut self) {
        let mut events = (std::mem::take(&mut self.slots), std::mem::take(&mut self.touches));
        events.0.truncate(self.found);
        events.1.truncate(self.found);
        events.extend(self.job.take().into_iter().flatten());
        self.found = events.0.len();
        let reached = events.0.last().copied();
        let known = [(self.of.made, Touch::Made)].into_iter().chain(self.of.freed.map(|slot| (slot, Touch::Freed)));
        events.extend(known.filter(|&(slot, _)| Some(slot) > reached));
        (self.slots, self.touches) = events;
    }

    pub fn touch(&self, slot: Slot) -> Option<Touch> {
        self.slots.binary_search(&slot).ok().map(|position| self.touches[position])
    }
}

fn search(trace: &Trace, len: u32, of: &Lifetime, made_by: CallIndex, found: &Sender<Vec<(Slot, Touch)>>) {
    let (mut model, mut slots) = (Model::default(), (0..len).map(Slot));
    for calls in trace.blocks().iter().map_while(|block| trace.read(block).ok()) {
        let mut events = Vec::new();
        for (call, slot) in calls.iter().zip(&mut slots) {
            let step = model.skim(call);
            if slot < of.made {
                continue;
            }
            let mut touch = None;
            // Once its addresses have been given out again, they are another allocation's.
            let mut see = |address: Address, how: Touch| {
                let is_ours = || model.allocations.find(address).is_some_and(|now| now.made_by == made_by);
                if of.range.contains(&address.0) && is_ours() {
                    touch = touch.max(Some(how));
                }
            };
            touches(call, &step.op, &mut see);
            activity::visit_nodes(&step.op, &model, |node| touches(node, &node.view().op(), &mut see));
            let is_kept = matches!(step.placement, Placement::Captured(_)) || matches!(step.op, Op::Graph(_));
            let touch = match slot {
                _ if slot == of.made => Some(Touch::Made),
                _ if Some(slot) == of.freed => Some(Touch::Freed),
                _ if is_kept => touch.map(|_| Touch::Captured),
                _ => touch,
            };
            events.extend(touch.map(|touch| (slot, touch)));
        }
        if found.send(events).is_err() {
            return;
        }
    }
}

/// Shows `see` each address that a call deals with.
pub fn touches(call: &Call, op: &Op, see: &mut impl FnMut(Address, Touch)) {
    match op.work() {
        Some(Work::Kernel(launch)) => launch.words().for_each(|word| see(Address(word), Touch::Used)),
        Some(Work::Copy(transfers)) => {
            let sides = transfers.iter().flat_map(|copy| [(copy.to, Touch::Wrote), (copy.from, Touch::Read)]);
            sides.for_each(|(side, how)| side.into_iter().for_each(|side| see(side.region.start, how)));
        }
        Some(Work::Fill(region)) => see(region.start, Touch::Wrote),
        _ => {
            for arguments in [call.view().inputs(), call.view().outputs()] {
                addresses(arguments, &mut |address| see(address, Touch::Named));
            }
        }
    }
    if let Some(construct) = call.view().construct() {
        construct.all_maps().filter(|map| !map.range().is_empty()).for_each(|map| see(map.begin, Touch::Named));
    }
    for note in &call.body.notes {
        if let Note::LateWrite(write) = note {
            see(write.region.start, Touch::Changed);
        }
    }
}

fn addresses(value: Value, see: &mut dyn FnMut(Address)) {
    match &value.shape.role {
        Role::Address => see(value.address()),
        Role::Struct { .. } => value.fields().for_each(|(_, field)| addresses(field, see)),
        Role::Pointer { to, .. } if !matches!(to.role, Role::Bytes) => {
            value.items().for_each(|item| addresses(item, see))
        }
        _ => {}
    }
}
