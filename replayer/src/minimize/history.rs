//! The calls that a replay acts on, each with the earlier calls that it cannot do without.

use super::synthetic::{self, NEW, edit};
use super::target::Target;
use analysis::Model;
use anyhow::Result;
use calls::cuda::{Kind, id};
use calls::notes::Note;
use calls::op::{Op, Verb, Work};
use calls::order::Placement;
use calls::shape::{Flow, Role};
use calls::{CallIndex, Class, Handle, Status, Value};
use format::{Call, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

pub struct Step {
    pub call: Call,
    /// The recorded call that it is, or comes just before.
    pub at: CallIndex,
    /// The calls that choose a context are left out, and a draft makes its own.
    pub context: Handle,
    /// It gives the GPU work now, as opposed to putting work in a graph.
    pub is_queued: bool,
    /// All earlier work was known to have finished.
    pub is_quiet: bool,
    /// The steps that made its handles.
    pub needs: Vec<usize>,
    /// The later steps that changed what it made.
    amendments: Vec<usize>,
    /// The first launch that needed it.
    pub first_launch: Option<CallIndex>,
}

#[derive(Default)]
pub struct History {
    pub steps: Vec<Step>,
    /// No window starts before this step. Of the calls before it, only those that make or change something are kept.
    pub earliest: usize,
    /// The steps that set up the driver or a whole context.
    settings: Vec<usize>,
    makers: FxHashMap<(Kind, Handle), usize>,
}

/// Shows `visit` every plain value among a call's arguments, and whether the driver wrote it.
fn leaves(value: Value, written: bool, visit: &mut impl FnMut(Value, bool)) {
    match value.shape.role {
        Role::Struct { .. } => value.fields().for_each(|(field, value)| leaves(value, written || field.result, visit)),
        Role::Pointer { flow, .. } => value.items().for_each(|item| leaves(item, flow == Flow::Out, visit)),
        _ => visit(value, written),
    }
}

fn handles(values: Value, wanted: bool) -> Vec<(Kind, Handle)> {
    let mut found = Vec::new();
    leaves(values, false, &mut |value, written| match value.shape.role {
        Role::Handle(kind) if written == wanted && value.number() != 0 => {
            found.push((kind.namespace(), value.handle()))
        }
        _ => {}
    });
    found
}

/// Every word of a call that may be an address.
pub fn addresses(call: &Call) -> Vec<u64> {
    let (mut found, op) = (Vec::new(), call.view().op());
    leaves(call.view().inputs(), false, &mut |value, _| {
        found.extend(matches!(value.shape.role, Role::Address).then(|| value.number()))
    });
    match (&op, op.work()) {
        (_, Some(Work::Kernel(launch))) => found.extend(launch.words()),
        (Op::Alloc { region, .. }, _) => found.push(region.start.0),
        _ => {}
    }
    found.extend(call.body.notes.iter().filter_map(|note| match note {
        Note::Upload { region, .. } => Some(region.start.0),
        Note::LateWrite(write) => Some(write.region.start.0),
        _ => None,
    }));
    found
}

impl History {
    pub fn read(trace: &Trace, target: &Target) -> Result<History> {
        let (mut history, mut model) = (History::default(), Model::default());
        let (mut context, mut capture) = (Handle(0), Vec::new());
        let exit_ns = trace.exit_ns().unwrap_or(u64::MAX);
        for call in trace.calls().take(target.reach.end as usize) {
            let call = call?;
            model.catch_up(call.start_ns);
            let is_quiet = !model.order.is_capturing() && model.order.unfinished(None).stamps().is_empty();
            let placement = model.step(&call).placement;
            // A thread may have got its context through a private interface.
            context = Some(model.order.context(call.thread)).filter(|own| own.0 != 0).unwrap_or(context);
            let step = |call: Call, at, context| Step {
                is_queued: call.row.verb.is_work() && !matches!(placement, Placement::Captured(_)),
                call,
                at,
                context,
                is_quiet,
                needs: Vec::new(),
                amendments: Vec::new(),
                first_launch: None,
            };
            let retained = match call.view().op() {
                Op::RetainPrimary { context, device } if call.succeeded() => {
                    Some(Note::PrimaryContext { context, device })
                }
                _ => None,
            };
            for note in call.body.notes.iter().chain(&retained) {
                match note {
                    &Note::PrimaryContext { context, device }
                        if !history.makers.contains_key(&(Kind::CUcontext, context)) =>
                    {
                        let retain = synthetic::call(id::cuDevicePrimaryCtxRetain, &[context.0, device as u64]);
                        history.add(step(retain, call.index, Handle(0)));
                    }
                    Note::KernelFunction { function, kernel } => {
                        let get = synthetic::call(id::cuKernelGetFunction, &[function.0, kernel.0]);
                        history.add(step(get, call.index, context));
                    }
                    Note::Function { function, module, name } => {
                        history.add(step(synthetic::get_function(*function, *module, name), call.index, context))
                    }
                    _ => {}
                }
            }
            let is_late = call.start_ns >= exit_ns && !call.row.verb.is_work() && !call.succeeded();
            if !target.essential.contains(&call.index) && (is_late || !matters(&call)) {
                continue;
            }
            let is_captured = matches!(placement, Placement::Captured(_))
                || (call.row.takes_stream() && model.order.capture(call.thread, call.view().stream()).is_some());
            let needs_context = !matches!(call.row.verb, Verb::Init | Verb::CreateContext | Verb::HostFunction);
            let (at, verb, position) = (call.index, call.row.verb, history.steps.len());
            history.add(step(tidy(call), at, if needs_context { context } else { Handle(0) }));
            if at.0 < target.reach.start && !is_captured && only_runs_or_orders(verb) {
                history.steps.pop();
            } else if verb == Verb::EndCapture {
                history.steps[position].needs.extend(&capture);
                capture.retain(|_| model.order.is_capturing());
            } else if is_captured {
                capture.push(position);
            }
        }
        history.earliest = history.steps.partition_point(|step| step.at.0 < target.reach.start);
        Ok(history)
    }

    fn add(&mut self, mut step: Step) {
        let (position, view) = (self.steps.len(), step.call.view());
        let (name, verb) = (view.row.short_name(), view.row.verb);
        let maker = |handle: &(Kind, Handle)| self.makers.get(handle).copied();
        let inputs: Vec<usize> = handles(view.inputs(), false).iter().filter_map(maker).collect();
        step.needs = inputs.iter().copied().chain(maker(&(Kind::CUcontext, step.context))).collect();
        for handle in handles(view.outputs(), true) {
            // Asking again gives the same object, with the attributes that it has by now.
            let is_same = |&old: &usize| {
                handle.0 != Kind::CUfunction
                    || (self.steps[old].call.row == view.row && self.steps[old].needs.first() == inputs.first())
            };
            if !(name.contains("Get") && self.makers.get(&handle).is_some_and(is_same)) {
                self.makers.insert(handle, position);
            }
        }

        for &maker in step.needs.iter().filter(|_| verb == Verb::Launch) {
            self.steps[maker].first_launch.get_or_insert(step.at);
        }

        let edits_graph = name.starts_with("cuGraph")
            && !verb.is_work()
            && !matches!(verb, Verb::CloneGraph | Verb::DestroyGraph | Verb::ListNodes);
        let is_variable = matches!(verb, Verb::Alloc(_)) && name.contains("Get");
        let is_setting = ["cuCtxSet", "cuCtxEnable", "cuDevicePrimaryCtxSet"].iter().any(|own| name.starts_with(own));
        if is_setting || (verb == Verb::Init && position == 0) {
            self.settings.push(position);
        } else if let Some(&object) = inputs.first().filter(|_| edits_graph || is_variable || name.contains("Set")) {
            // A launch may name the kernel where an attribute named its function.
            let is_of_kernel = self.steps[object].call.row.id == id::cuKernelGetFunction;
            let object = self.steps[object].needs.first().copied().filter(|_| is_of_kernel).unwrap_or(object);
            self.steps[object].amendments.push(position);
        }
        self.steps.push(step);
    }

    /// The position of a recorded call, or else of the next that was kept.
    pub fn position(&self, index: CallIndex) -> usize {
        self.steps.partition_point(|step| step.at < index || (step.at == index && step.call.index == NEW))
    }

    /// These steps, with all that they need. Only steps before `end` can have changed their objects.
    pub fn with_needs(&self, wanted: impl IntoIterator<Item = usize>, cut: usize, end: usize) -> BTreeSet<usize> {
        let mut kept = BTreeSet::new();
        let mut queue: Vec<usize> = wanted.into_iter().chain(self.latest(&self.settings, cut, end)).collect();
        while let Some(position) = queue.pop() {
            if kept.insert(position) {
                let step = &self.steps[position];
                queue.extend(step.needs.iter().copied().chain(self.latest(&step.amendments, cut, end)));
            }
        }
        kept
    }

    /// Leaves out the changes that a later one overrides before the cut.
    fn latest(&self, changes: &[usize], cut: usize, end: usize) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let is_live = |&position: &usize| {
            let view = self.steps[position].call.view();
            let subject = match view.op() {
                Op::Alloc { region, .. } => Some(region.start.0),
                _ if view.row.name.starts_with("cuGraph") => None,
                _ => ["attrib", "limit"]
                    .iter()
                    .map(|name| view.arg(name))
                    .find(|arg| arg.shape.size > 0)
                    .map(Value::number),
            };
            position >= cut
                || subject.is_none_or(|subject| seen.insert((view.row.id, subject, view.arg("dev").number())))
        };
        changes.iter().rev().copied().filter(|&position| position < end).filter(is_live).collect()
    }
}

/// No later call can need such a call, once a snapshot has replaced its effect.
fn only_runs_or_orders(verb: Verb) -> bool {
    verb.is_work() || verb.is_wait() || matches!(verb, Verb::Record | Verb::HoldStream | Verb::HostFunction)
}

fn matters(call: &Call) -> bool {
    use Verb::*;
    let writes = call.body.notes.iter().any(|note| matches!(note, Note::Upload { .. } | Note::LateWrite(_)));
    let is_about_contexts =
        matches!(call.row.verb, RetainPrimary | ReleasePrimary | SetContext | PushContext | PopContext)
            || call.row.id == id::cuCtxGetCurrent;
    let was_made = call.body.result.is_none_or(|result| {
        result.is_ok() || (Status::is_fault(result) && (call.row.verb.is_work() || call.row.verb.is_wait()))
    });
    let acts = matches!(call.row.class, Class::Replayed | Class::Unsupported) && !is_about_contexts && was_made;
    call.view().action().is_none() && (acts || writes)
}

/// Takes out what ties a call to others that may go: the OpenMP call around it, and the downloads that it completed.
fn tidy(call: Call) -> Call {
    let is_tie = |note: &Note| {
        matches!(
            note,
            Note::PrimaryContext { .. }
                | Note::Function { .. }
                | Note::KernelFunction { .. }
                | Note::Download { issued: Some(_), .. }
        )
    };
    if call.body.depth == 0 && !call.body.notes.iter().any(is_tie) {
        return call;
    }
    edit(call, |body| {
        body.depth = 0;
        body.notes.retain(|note| !is_tie(note));
    })
}
