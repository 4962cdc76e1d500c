//! One pass over a trace, and what the diagnoses see of each call on the way.

use crate::diagnoses::Diagnosis;
use crate::model::Runs;
use crate::pending::Pending;
use crate::per_graph::PerGraph;
use crate::touches::{Touch, Touches};
use crate::{Machine, Model, Recorded, Step};
use calls::notes::Ticket;
use calls::op::{GraphOp, Op, Space, Verb, Work};
use calls::order::{Clock, Lane, Placement, Stamp};
use calls::{Address, CallIndex};
use format::{Call, Error, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use std::sync::{Arc, mpsc};

/// Calls go from the thread that reads them to the one that visits them this many at a time.
const PARCEL: usize = 4096;

/// A run, as far as it has been walked. A fault ends the walk: what follows it are echoes.
pub(crate) struct Walk<'a> {
    pub trace: &'a Trace,
    pub model: Model,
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
    /// The kernels that it launched.
    pub runs: &'a Runs,
    /// The memory that its work names, if it queued work or failed to. It omits a graph's pointers to live memory.
    pub touches: &'a [Touch],
    /// All the memory that a graph names, if it queued one.
    pub graph_touches: Option<&'a Rc<[Touch]>>,
    /// Its work may order streams, or the host, in a way that the model does not follow.
    pub signals: bool,
    /// It comes from an exit handler.
    pub exiting: bool,
    /// In practice it has waited for the whole device, though CUDA does not promise that.
    pub drains: bool,
}

impl<'a> Walk<'a> {
    /// Returns the state at the end, how the run ended, and the work that was not known to have finished.
    pub fn through(
        trace: &'a Trace,
        diagnoses: &mut [Box<dyn Diagnosis>],
    ) -> Result<(Walk<'a>, Recorded, Pending), Error> {
        let mut walk = Walk { trace, model: Model::default(), graph_memory: FxHashSet::default(), has_gap: false };
        let (mut pending, mut plain) = (Pending::default(), Touches::new(trace, false));
        let (mut graphs, mut callbacks) = (PerGraph::default(), FxHashMap::default());
        let (exit_ns, mut next, mut has_faulted) = (trace.exit_ns().unwrap_or(u64::MAX), 0, false);
        let recorded = each_call(trace, |call| {
            if has_faulted {
                return diagnoses.iter_mut().for_each(|diagnosis| diagnosis.see_later(call));
            }
            has_faulted = call.reports_fault();
            walk.has_gap |= std::mem::replace(&mut next, call.index.0.wrapping_add(1)) != call.index.0;
            let step = walk.model.skim(call);
            let stamp = step.stamp();
            let runs = stamp.map_or(Runs::None, |_| walk.model.count_launches(&step.op));
            plain.clear();
            let (touches, graph_touches) = match step.op.work().filter(|_| stamp.is_some() || !call.succeeded()) {
                Some(work @ Work::Graph(graph)) if stamp.is_some() => {
                    let (few, all) = graphs.get(walk.model.revision, *graph, || {
                        let mut own = Touches::new(trace, false);
                        own.add(&walk.model, work);
                        let all = Rc::from(&own.found[..]);
                        own.found.retain(|touch| touch.pointer().is_none() || touch.allocation.freed_by.is_some());
                        (own, all)
                    });
                    (&*few, Some(&*all))
                }
                Some(work) if matches!(step.op, Op::Enqueue(_)) => {
                    plain.add(&walk.model, work);
                    (&plain, None)
                }
                _ => (&plain, None),
            };
            let is_captured = matches!((&step.op, step.placement), (Op::Alloc { .. }, Placement::Captured(_)));
            if is_captured || matches!(step.op, Op::Graph(GraphOp::AddNode { work: Work::Alloc(_), .. })) {
                walk.graph_memory.insert(call.index);
            }
            walk.follow_callbacks(call, stamp, &mut callbacks);
            let drains = matches!(step.op, Op::Free(address) if call.succeeded() && walk.free_drains(call, address));
            let is_event = matches!(step.op, Op::Record { context: None, .. } | Op::Hold { context: None, .. });
            let lane = (is_event && call.succeeded()).then(|| walk.model.order.lane(call.thread, call.view().stream()));
            let moment = Moment {
                call,
                step: &step,
                stamp,
                lane,
                runs: &runs,
                touches: &touches.found,
                graph_touches,
                signals: touches.signals,
                exiting: call.start_ns >= exit_ns,
                drains,
            };
            diagnoses.iter_mut().for_each(|diagnosis| diagnosis.see(&walk, &moment));
            if step.awaited.is_some() {
                pending.note_wait(&walk.model.order);
            }
            if let Some(stamp) = stamp {
                let construct = walk.model.construct(call).map(|(construct, run)| (construct.index, run));
                pending.push(&walk.model.order, call.index, stamp, runs, construct);
            }
        })?;
        if !has_faulted {
            walk.model.catch_up(u64::MAX);
        }
        pending.forget_finished(&walk.model.order);
        Ok((walk, recorded, pending))
    }

    pub fn machine(&self) -> Machine<'a> {
        Machine(&self.trace.context)
    }

    /// The device that a call's thread is using.
    pub fn device(&self, call: &Call) -> i32 {
        self.model.device(self.model.order.context(call.thread)).unwrap_or(0)
    }

    pub fn call(&self, index: CallIndex) -> Option<Call> {
        self.trace.call(index).ok().flatten()
    }

    fn free_drains(&self, call: &Call, address: Address) -> bool {
        !call.row.takes_stream() && self.model.allocations.find(address).is_some_and(|freed| freed.space != Space::Pool)
    }

    /// When a host function runs, the program learns that the work before it has finished.
    fn follow_callbacks(&mut self, call: &Call, stamp: Option<Stamp>, ahead: &mut FxHashMap<Ticket, Clock>) {
        match call.row.verb {
            Verb::Callback if stamp.is_some() => {
                let work = self.model.order.ahead(call.thread, call.view().stream());
                ahead.extend(call.queued_function().map(|ticket| (ticket, work)));
            }
            Verb::HostFunction if call.end_ns.is_some() => {
                if let Some(work) = call.running_function().and_then(|ticket| ahead.remove(&ticket)) {
                    self.model.order.finish(&work);
                }
            }
            _ => {}
        }
    }
}

/// A call to keep for long. A shared body would pin a scrap of its block's memory, and such scraps slow `malloc`.
pub(crate) fn keep(call: &Call) -> Call {
    Call { body: Arc::new((*call.body).clone()), ..*call }
}

/// Visits every call, while another thread reads ahead and learns how the run ended.
fn each_call(trace: &Trace, mut visit: impl FnMut(&Call)) -> Result<Recorded, Error> {
    std::thread::scope(|scope| {
        let ((sender, parcels), (returner, spent)) = (mpsc::sync_channel(16), mpsc::channel::<Vec<Call>>());
        let reader = scope.spawn(move || {
            let mut parcel = Vec::new();
            let recorded = Recorded::read(trace, |call| {
                parcel.push(call.clone());
                if parcel.len() == PARCEL {
                    // Freeing calls costs as much as visiting them, and least on the thread that allocated them.
                    let mut next = spent.try_recv().unwrap_or_default();
                    next.clear();
                    _ = sender.send(std::mem::replace(&mut parcel, next));
                }
            });
            _ = sender.send(parcel);
            recorded
        });
        for parcel in parcels {
            parcel.iter().for_each(&mut visit);
            _ = returner.send(parcel);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
