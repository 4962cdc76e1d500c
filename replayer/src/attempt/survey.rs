//! What an attempt has to know about the whole trace before its first call.

use super::callbacks::Run;
use analysis::{Failure, Recorded};
use calls::notes::{Note, Ticket};
use calls::op::{GraphOp, Op, Space, Verb, Work};
use calls::{CallIndex, ThreadId};
use format::{Ending, Trace};
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};

#[derive(Default)]
pub struct Survey {
    pub recorded: Recorded,
    /// The program exited, so calls that it left open were of no concern to it.
    pub exited: bool,
    pub last_calls: FxHashMap<ThreadId, CallIndex>,
    /// The start of each step of the arena that an allocation touches.
    pub addresses: BTreeSet<u64>,
    /// The runs of each host function, in order.
    pub callbacks: FxHashMap<Ticket, VecDeque<Run>>,
    pub devices: BTreeSet<i32>,
}

impl Survey {
    pub fn read(trace: &Trace) -> Result<Survey, format::Error> {
        /// No machine has more steps of memory, and a trace that claims so must not take all of ours.
        const MAX_STEPS: usize = 1 << 20;
        let mut survey = Survey::default();
        let recorded = Recorded::read(trace, |call| {
            survey.last_calls.insert(call.thread, call.index);
            for note in &call.body.notes {
                if let Note::PrimaryContext { device, .. } = note {
                    survey.devices.insert(*device);
                }
            }
            match call.row.verb {
                Verb::HostFunction => survey
                    .callbacks
                    .entry(Ticket(call.view().arg("ticket").number()))
                    .or_default()
                    .push_back(Run::of(call)),
                Verb::Alloc(_) | Verb::AddNode | Verb::RetainPrimary | Verb::CreateContext if call.succeeded() => {
                    match call.view().op() {
                        Op::Alloc {
                            space: Space::Registered | Space::Global | Space::ManagedGlobal | Space::Mapped,
                            ..
                        } => {}
                        Op::Alloc { region, .. } | Op::Graph(GraphOp::AddNode { work: Work::Alloc(region), .. })
                            if survey.addresses.len() < MAX_STEPS =>
                        {
                            let (span, step) = (region.span(), driver::arena::STEP);
                            survey
                                .addresses
                                .extend((span.start / step * step..span.end).step_by(step as usize).take(MAX_STEPS));
                        }
                        Op::RetainPrimary { device, .. } | Op::CreateContext { device, .. } => {
                            _ = survey.devices.insert(device)
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        })?;
        let exited = matches!(trace.end, Some((_, Ending::Exited(_) | Ending::Executed)))
            && !matches!(recorded.failure, Some(Failure::Hang(..)));
        Ok(Survey { recorded, exited, ..survey })
    }

    pub fn is_the_failure(&self, call: CallIndex) -> bool {
        self.recorded.failure.as_ref().and_then(Failure::call).is_some_and(|failure| failure.index == call)
    }
}
