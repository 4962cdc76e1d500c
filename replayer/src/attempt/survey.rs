//! What an attempt has to know about the whole trace before its first call.

use super::callbacks::Run;
use analysis::{Failure, Recorded};
use calls::notes::{Note, Ticket};
use calls::op::{GraphOp, Op, Space, Verb, Work};
use calls::{CallIndex, ThreadId};
use format::{Call, Ending, Trace};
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
    /// The most device memory that the program held at once, on all devices together.
    pub peak_bytes: u64,
    /// The program made driver calls outside OpenMP's.
    pub has_own_driver_calls: bool,
    /// For each OpenMP device that was used, whether driver calls were made under any of its constructs.
    offload_devices: FxHashMap<i32, bool>,
    /// The device of each thread's latest OpenMP call, if it had one.
    latest_device: FxHashMap<ThreadId, Option<i32>>,
}

/// The calls at which OpenMP is replayed.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    /// The driver's, under the runtime.
    Driver,
    /// The runtime's own.
    Offload,
    /// None: no construct reached a device.
    Nothing,
}

impl Survey {
    pub fn read(trace: &Trace) -> Result<Survey, format::Error> {
        /// No machine has more steps of memory, and a trace that claims so must not take all of ours.
        const MAX_STEPS: usize = 1 << 20;
        let (mut survey, mut model) = (Survey::default(), analysis::Model::default());
        let recorded = Recorded::read(trace, |call| {
            survey.last_calls.insert(call.thread, call.index);
            survey.follow_offload(call);
            if !call.row.verb.is_work() {
                model.step(call);
            }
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
        Ok(Survey { recorded, exited, peak_bytes: model.allocations.device_bytes().1, ..survey })
    }

    fn follow_offload(&mut self, call: &Call) {
        let view = call.view();
        match view.action() {
            None if call.body.depth == 0 => self.has_own_driver_calls = true,
            None => self
                .offload_devices
                .extend(self.latest_device.get(&call.thread).copied().flatten().map(|device| (device, true))),
            Some(_) => {
                let is_alloc = call.row.id == calls::omp::id::omp_target_alloc;
                let device = view
                    .construct()
                    .filter(|construct| construct.has_device() && !view.fell_back())
                    .map(|construct| construct.device);
                let device = device.or(is_alloc.then(|| view.arg("device").number() as i32));
                self.latest_device.insert(call.thread, device.or(view.construct().map(|construct| construct.device)));
                // An allocation may be the host's, so only driver calls under it say anything.
                device
                    .filter(|_| !is_alloc)
                    .into_iter()
                    .for_each(|device| _ = self.offload_devices.entry(device).or_default());
            }
        }
    }

    pub fn level(&self) -> Result<Level, String> {
        let uses = |cuda| self.offload_devices.values().any(|&is_cuda| is_cuda == cuda);
        let has_failed_in_driver =
            self.recorded.failure.as_ref().and_then(Failure::call).is_some_and(|call| call.view().action().is_none());
        match (uses(true), uses(false)) {
            (true, true) => Err("it offloads to an NVIDIA GPU and to another kind of device, and only one kind can be replayed at a time".into()),
            (false, true) => Ok(Level::Offload),
            (false, false) if !has_failed_in_driver => Ok(Level::Nothing),
            _ => Ok(Level::Driver),
        }
    }

    pub fn is_the_failure(&self, call: CallIndex) -> bool {
        self.recorded.failure.as_ref().and_then(Failure::call).is_some_and(|failure| failure.index == call)
    }
}
