//! One walk over a trace whose failure is already known, and what the diagnoses see of it.

use crate::diagnoses::Diagnosis;
use crate::pending::{Pending, Queued};
use crate::touches::{Touch, Touches};
use crate::{Failure, Machine, Model, Recorded, Step};
use calls::notes::{Note, Ticket};
use calls::op::{GraphOp, Op, Space, Verb, Work};
use calls::order::{Clock, Lane, Placement, Stamp};
use calls::{Address, CallIndex, Handle};
use format::{Call, Error, Mark, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::mpsc;

/// A run, as far as it has been walked. A fault ends the walk: what follows it are echoes.
pub(crate) struct Run<'a> {
    pub trace: &'a Trace,
    pub recorded: &'a Recorded,
    pub model: Model,
    /// The work that was not known to have finished when the run failed, oldest first.
    pub unfinished: Vec<Queued>,
    /// The calls that allocated a graph's own memory, which every launch of the graph allocates again.
    pub graph_memory: FxHashSet<CallIndex>,
    /// Some calls were dropped, so the model may lack allocations, frees and waits.
    pub has_gap: bool,
}

/// One call, just after the model has applied it.
pub(crate) struct Moment<'a> {
    pub call: &'a Call,
    pub step: &'a Step<'a>,
    /// Its place in a stream, if it queued work.
    pub stamp: Option<Stamp>,
    /// The stream in which it recorded or waited for an event.
    pub lane: Option<Lane>,
    /// The memory that its work names, if it queued work or failed to.
    pub touches: &'a [Touch],
    /// Its work may order streams, or the host, in a way that the model does not follow.
    pub signals: bool,
    /// In practice it has waited for the whole device, though CUDA does not promise that.
    pub drains: bool,
}

impl<'a> Run<'a> {
    pub fn walk(
        trace: &'a Trace,
        recorded: &'a Recorded,
        diagnoses: &mut [Box<dyn Diagnosis>],
    ) -> Result<Run<'a>, Error> {
        let (model, unfinished, graph_memory) = Default::default();
        let mut run = Run { trace, recorded, model, unfinished, graph_memory, has_gap: false };
        let (mut pending, mut touches) = (Pending::default(), Touches::new(trace, false));
        let mut callbacks = FxHashMap::default();
        let fault = if let Some(Failure::Fault(call, _)) = &recorded.failure { Some(call.index) } else { None };
        let (exit_ns, mut next) = (run.exit_ns(), 0);
        each_call(trace, |call| {
            if fault.is_some_and(|fault| call.index > fault) || (call.start_ns >= exit_ns && !run.is_failure(call)) {
                return diagnoses.iter_mut().for_each(|diagnosis| diagnosis.see_later(&run, call));
            }
            run.has_gap |= std::mem::replace(&mut next, call.index.0.wrapping_add(1)) != call.index.0;
            let step = run.model.step(call);
            let stamp = if let Placement::Queued(stamp) = step.placement { Some(stamp) } else { None };
            touches.clear();
            match &step.op {
                Op::Enqueue(work) if stamp.is_some() || !call.succeeded() => touches.add(&run.model, work),
                Op::Alloc { .. } if matches!(step.placement, Placement::Captured(_)) => {
                    run.graph_memory.insert(call.index);
                }
                Op::Graph(GraphOp::AddNode { work: Work::Alloc(_), .. }) => _ = run.graph_memory.insert(call.index),
                _ => {}
            }
            run.follow_callbacks(call, stamp, &mut callbacks);
            let drains = matches!(step.op, Op::Free(address) if call.succeeded() && run.free_drains(call, address));
            let is_event = matches!(step.op, Op::Record { context: None, .. } | Op::Hold { context: None, .. });
            let lane = (is_event && call.succeeded()).then(|| run.model.order.lane(call.thread, call.view().stream()));
            let moment =
                Moment { call, step: &step, stamp, lane, touches: &touches.found, signals: touches.signals, drains };
            diagnoses.iter_mut().for_each(|diagnosis| diagnosis.see(&run, &moment));
            if step.awaited.is_some() {
                pending.forget_finished(&run.model.order);
            }
            if let Some(stamp) = stamp {
                pending.push(call.index, stamp, step.kernels);
            }
        })?;
        if fault.is_none() {
            // The model learns that a wait has returned when a later call starts.
            run.model.step(&nothing());
        }
        pending.forget_finished(&run.model.order);
        if recorded.failure.is_some() {
            run.unfinished = pending.read(trace)?;
        }
        Ok(run)
    }

    pub fn machine(&self) -> Machine<'a> {
        Machine(&self.trace.context)
    }

    /// The call at which the run failed.
    pub fn failing(&self) -> Option<&'a Call> {
        self.recorded.failure.as_ref()?.call()
    }

    pub fn is_failure(&self, call: &Call) -> bool {
        self.failing().is_some_and(|failing| failing.index == call.index)
    }

    /// Whether the run ended in a failure that device work can cause.
    pub fn has_device_failure(&self) -> bool {
        matches!(self.recorded.failure, Some(Failure::Fault(..) | Failure::Hang(..)))
    }

    /// Whether the failure came at this call, or while its work may have been running.
    pub fn bears_on_failure(&self, call: &Call, stamp: Option<Stamp>) -> bool {
        let is_running = |stamp| self.has_device_failure() && !self.model.order.is_finished(stamp);
        self.is_failure(call) || stamp.is_some_and(is_running)
    }

    /// The unfinished work in the context that a call was made in. A fault ruins only its own context.
    pub fn in_flight(&self, at: &Call) -> Vec<&Queued> {
        let context = self.model.order.context(at.thread);
        let is_own = |queued: &&Queued| self.context_of(queued.stamp) == context;
        // A stream or an event can be waited for from any context.
        let is_known = self.unfinished.iter().any(|queued| is_own(&queued));
        self.unfinished.iter().filter(|queued| !is_known || is_own(queued)).collect()
    }

    /// The device that a call's thread is using.
    pub fn device(&self, call: &Call) -> i32 {
        self.model.device(self.model.order.context(call.thread)).unwrap_or(0)
    }

    pub fn call(&self, index: CallIndex) -> Option<Call> {
        self.trace.call(index).ok().flatten()
    }

    fn context_of(&self, stamp: Stamp) -> Handle {
        self.model.order.info(stamp.lane).context
    }

    /// What exit handlers do after this time says nothing about a run, unless it failed there.
    fn exit_ns(&self) -> u64 {
        let exiting = |mark: &Mark| if let Mark::Exiting { at_ns } = mark { Some(*at_ns) } else { None };
        let exit_ns = self.trace.marks.iter().find_map(exiting).unwrap_or(u64::MAX);
        exit_ns.max(self.failing().map_or(0, |call| call.start_ns))
    }

    fn free_drains(&self, call: &Call, address: Address) -> bool {
        !call.row.takes_stream() && self.model.allocations.find(address).is_some_and(|freed| freed.space != Space::Pool)
    }

    /// When a host function runs, the program learns that the work before it has finished.
    fn follow_callbacks(&mut self, call: &Call, stamp: Option<Stamp>, ahead: &mut FxHashMap<Ticket, Clock>) {
        match call.row.verb {
            Verb::Callback if stamp.is_some() => {
                let ticket = |note: &Note| if let Note::Callback(ticket) = note { Some(*ticket) } else { None };
                let work = self.model.order.ahead(call.thread, call.view().stream());
                ahead.extend(call.body.notes.iter().find_map(ticket).map(|ticket| (ticket, work)));
            }
            Verb::HostFunction if call.end_ns.is_some() => {
                if let Some(work) = ahead.remove(&Ticket(call.view().arg("ticket").number())) {
                    self.model.order.finish(&work);
                }
            }
            _ => {}
        }
    }
}

/// Visits every call, while another thread reads and decodes the blocks ahead.
pub(crate) fn each_call(trace: &Trace, mut visit: impl FnMut(&Call)) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let ((sender, blocks), (returner, spent)) = (mpsc::sync_channel(2), mpsc::channel());
        // Freeing a block costs as much as visiting it, and least on the thread that allocated it.
        let read = move |block| {
            spent.try_iter().for_each(drop);
            sender.send(trace.read(block)).ok()
        };
        scope.spawn(move || trace.blocks().iter().try_for_each(read));
        for block in blocks {
            let calls: Vec<Call> = block?;
            calls.iter().for_each(&mut visit);
            _ = returner.send(calls);
        }
        Ok(())
    })
}

/// A call that does nothing, after all others.
fn nothing() -> Call {
    let row = calls::CallId::HOST_FUNCTION.row().expect("the table has host functions");
    Call {
        index: CallIndex(u64::MAX),
        thread: Default::default(),
        start_ns: u64::MAX,
        end_ns: None,
        row,
        body: Default::default(),
    }
}
