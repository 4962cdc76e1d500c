//! A stream, event, graph, module or context that is used after it was destroyed.

use super::{Cases, Diagnosis};
use crate::recorded::is_question;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Finding, words};
use calls::cuda::Kind;
use calls::near::NearMap;
use calls::op::{Op, Verb};
use calls::shape::Role;
use calls::{CallId, CallIndex, Class, Handle, StackId, Value};
use format::Call;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Object {
    made_by: CallIndex,
    made_ns: u64,
    destroyed_by: Option<CallIndex>,
    /// The context or module with which it goes, or 0.
    owner: Handle,
}

#[derive(Default)]
pub(super) struct Destroyed {
    objects: NearMap<(Kind, Handle), Object>,
    /// The streams and events of each context, and the functions of each module. Some may have a new owner by now.
    owned: FxHashMap<Handle, Vec<(Kind, Handle)>>,
    primaries: FxHashMap<i32, Handle>,
    /// How many handles are destroyed and have not come back. While there are none, calls need no check.
    dead: usize,
    cases: Cases<(StackId, CallId, Kind), (Kind, Handle, Object)>,
}

/// What a kind is called, if it is followed.
fn noun(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::CUstream => "stream",
        Kind::CUevent => "event",
        Kind::CUgraph => "graph",
        Kind::CUgraphExec => "executable graph",
        Kind::CUcontext => "context",
        Kind::CUmodule => "module",
        Kind::CUlibrary => "library",
        Kind::CUfunction => "function",
        Kind::CUarray => "array",
        Kind::CUmemoryPool => "memory pool",
        _ => return None,
    })
}

fn handle(value: Value) -> Option<(Kind, Handle)> {
    let Role::Handle(kind) = value.shape.role else { return None };
    Some((kind.namespace(), value.handle())).filter(|&(kind, handle)| noun(kind).is_some() && handle.0 != 0)
}

fn given(call: &Call) -> impl Iterator<Item = (Kind, Handle)> {
    let view = call.view();
    // Some launches have their stream in a struct.
    let stream = call.row.takes_stream().then(|| (Kind::CUstream, view.stream().handle()));
    view.inputs().fields().filter_map(|(_, value)| handle(value)).chain(stream)
}

impl Diagnosis for Destroyed {
    fn see(&mut self, run: &Walk, now: &Moment) {
        let call = now.call;
        if self.dead > 0 && !run.has_gap {
            self.check(run, now);
        }
        if !call.succeeded() || now.stamp.is_some() {
            return;
        }
        if call.row.class == Class::Unsupported {
            // It may have returned any handle, unrecorded.
            self.objects.retain(|_, object| object.destroyed_by.is_none());
            self.dead = 0;
        }
        if call.row.has_outputs {
            self.note_made(run, now);
        }
        match now.step.op {
            Op::RetainPrimary { context, device } => _ = self.primaries.insert(device, context),
            // The context lives on under the same handle, and all that was in it is gone.
            Op::ReleasePrimary { device, reset: true } => {
                self.destroy_owned(self.primaries.get(&device).copied().unwrap_or_default(), call)
            }
            _ if call.row.verb.ends_handle() || matches!(call.row.verb, Verb::DestroyContext | Verb::Unload) => {
                if let Some(object) = given(call).next() {
                    self.destroy(object, call);
                    self.destroy_owned(object.1, call);
                }
            }
            _ => {}
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        self.cases.conclude(run, |case, bearing| {
            let (kind, handle, object) = case.detail;
            let (noun, destroyer) = (noun(kind)?, run.call(object.destroyed_by?)?);
            let message = format!(
                "{} uses {noun} {handle}, which {} had destroyed",
                words::call(&case.call),
                words::call(&destroyer)
            );
            let finding = Finding::observed("destroyed-handle", bearing, message)
                .show("result", [case.call.body.result.map_or("it never returned".into(), |status| status.to_string())])
                .cite("used by", run.trace, [&case.call])
                .cite("destroyed by", run.trace, [&destroyer])
                .cite("made by", run.trace, &run.call(object.made_by));
            Some(
                finding
                    .advise(format!("Destroy the {noun} only after its last use. Look for two owners of one handle.")),
            )
        })
    }
}

impl Destroyed {
    fn check(&mut self, run: &Walk, now: &Moment) {
        let call = now.call;
        // A question is how a library learns whether a handle still works.
        if is_question(call.row) && call.end_ns.is_some() {
            return;
        }
        let current = (call.body.result == Some(calls::Status::CUDA_ERROR_CONTEXT_IS_DESTROYED))
            .then(|| (Kind::CUcontext, run.model.order.context(call.thread)));
        for (kind, handle) in given(call).chain(current) {
            // The other kinds can also come from the driver's private interfaces, so it must have objected.
            let is_sure = !call.succeeded() || matches!(kind, Kind::CUstream | Kind::CUevent | Kind::CUgraphExec);
            if is_sure && let Some(&object) = self.objects.get(&(kind, handle)).filter(|o| o.destroyed_by.is_some()) {
                self.cases.add((call.body.stack, call.row.id, kind), now, (kind, handle, object));
            }
        }
    }

    fn note_made(&mut self, run: &Walk, now: &Moment) {
        let call = now.call;
        let outputs = call.view().outputs().fields().map(|(_, value)| value).filter(|value| value.link().is_some());
        for key in outputs.flat_map(Value::items).filter_map(handle) {
            let known = self.objects.get(&key).map(|object| object.destroyed_by.is_some());
            // A question returns what is already there, even a current context that has been destroyed.
            if call.row.repeats || (known == Some(false) && !call.row.name.contains("Create")) {
                continue;
            }
            self.dead -= usize::from(known == Some(true));
            let made_ns = call.last_seen_ns();
            let owner = match (&now.step.op, key.0) {
                (Op::GetFunction { module, .. }, _) => *module,
                (_, Kind::CUstream | Kind::CUevent) => run.model.order.context(call.thread),
                _ => Handle(0),
            };
            let old = self.objects.insert(key, Object { made_by: call.index, made_ns, destroyed_by: None, owner });
            if owner.0 != 0 && old.is_none_or(|old| old.owner != owner) {
                self.owned.entry(owner).or_default().push(key);
            }
        }
    }

    fn destroy(&mut self, key: (Kind, Handle), by: &Call) {
        // Calls are in the order of their starts, so another thread may already have been given the handle again.
        if let Some(object) = self.objects.get_mut(&key).filter(|object| object.made_ns <= by.start_ns)
            && object.destroyed_by.is_none()
        {
            object.destroyed_by = Some(by.index);
            self.dead += 1;
        }
    }

    fn destroy_owned(&mut self, owner: Handle, by: &Call) {
        for key in self.owned.remove(&owner).unwrap_or_default() {
            if let Some(object) = self.objects.get_mut(&key).filter(|object| object.owner == owner) {
                object.owner = Handle(0);
                self.destroy(key, by);
            }
        }
    }
}
