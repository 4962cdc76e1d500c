//! A program that fails or hangs while it starts the driver or makes a context.

use super::Diagnosis;
use super::hang::waited_ns;
use crate::finding::Bearing;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Defect, Failure, Finding, Machine, words};
use calls::op::{Op, Verb};
use calls::{CallIndex, Handle, Status};
use format::{Call, text};
use std::collections::BTreeMap;

const MAX_CONTEXTS: usize = 16;
const MAX_SNAPSHOTS: usize = 256;

#[derive(Clone)]
struct Context {
    made_by: Call,
    handle: Handle,
    device: i32,
    /// How many retains of a primary context have not been released.
    holders: u64,
}

#[derive(Default)]
pub(super) struct StartUp {
    contexts: Vec<Context>,
    /// The contexts, and the OpenMP construct, at each of the latest calls that may turn out to be the run's failure.
    snapshots: BTreeMap<CallIndex, (Vec<Context>, Option<Call>)>,
}

fn is_start_up(call: &Call) -> bool {
    matches!(call.row.verb, Verb::Init | Verb::RetainPrimary | Verb::CreateContext)
}

/// The start-up call that the run hangs in, with no device work to blame.
pub(super) fn hanging<'a>(run: &'a Run) -> Option<&'a Call> {
    let Some(Failure::Hang(..)) = run.recorded.failure else { return None };
    run.recorded.open.iter().find(|call| is_start_up(call)).filter(|_| run.unfinished.is_empty())
}

impl Diagnosis for StartUp {
    fn see(&mut self, run: &Walk, now: &Moment) {
        if !now.call.succeeded() {
            if is_start_up(now.call) || now.call.body.result == Some(Status::CUDA_ERROR_INVALID_DEVICE) {
                let construct = run.model.construct(now.call).map(|(construct, _)| construct.clone());
                self.snapshots.insert(now.call.index, (self.contexts.clone(), construct));
                if self.snapshots.len() > MAX_SNAPSHOTS {
                    self.snapshots.pop_first();
                }
            }
            return;
        }
        let is_primary =
            |context: &Context, device| context.device == device && context.made_by.row.verb == Verb::RetainPrimary;
        match now.step.op {
            Op::RetainPrimary { context: handle, device } | Op::CreateContext { context: handle, device } => {
                match self.contexts.iter_mut().find(|context| context.handle == handle) {
                    Some(context) => context.holders += 1,
                    None => self.contexts.push(Context { made_by: now.call.clone(), handle, device, holders: 1 }),
                }
            }
            Op::DestroyContext(handle) => self.contexts.retain(|context| context.handle != handle),
            Op::ReleasePrimary { device, reset } => self.contexts.retain_mut(|context| {
                context.holders -= u64::from(is_primary(context, device));
                !is_primary(context, device) || (context.holders > 0 && !reset)
            }),
            _ => {}
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let at = hanging(run).or(run.failing());
        let construct;
        (self.contexts, construct) = at.and_then(|call| self.snapshots.remove(&call.index)).unwrap_or_default();
        let finding = match (&run.recorded.failure, hanging(run)) {
            (_, Some(call)) => hang(run, call, construct.as_ref()),
            (Some(Failure::Error(call, status)), _)
                if is_start_up(call) || *status == Status::CUDA_ERROR_INVALID_DEVICE =>
            {
                self.error(run, call, *status)
            }
            _ => return Vec::new(),
        };
        let contexts = self.contexts.iter().map(|context| context.describe(run));
        let none = self.contexts.is_empty().then(|| "none yet".to_owned());
        let finding = finding
            .cite("within", run.trace, &construct)
            .show("contexts", words::at_most(MAX_CONTEXTS, contexts).into_iter().chain(none))
            .naming(self.contexts.iter().take(MAX_CONTEXTS).map(|context| context.made_by.index));
        vec![finding.show_all(run.machine().evidence())]
    }
}

impl Context {
    fn describe(&self, run: &Run) -> String {
        let kind =
            if self.made_by.row.verb == Verb::RetainPrimary { "the primary context" } else { "a context of its own" };
        let library = words::library(run.trace, self.made_by.body.stack).map_or("an unknown library", words::file_name);
        format!("{library} made {kind} on device {}, in {}", self.device, words::call(&self.made_by))
    }
}

/// The device that a call asks for.
fn device(call: &Call) -> Option<i32> {
    let named = ["ordinal", "dev"].into_iter().map(|name| call.view().arg(name));
    named.into_iter().find(|value| value.shape.size == 4).map(|value| value.number() as i32)
}

fn hang(run: &Run, call: &Call, construct: Option<&Call>) -> Finding {
    let (machine, device) = (run.machine(), device(call).unwrap_or(0));
    let defect = machine.defects(device).into_iter().next();
    let waited = text::duration(waited_ns(run, call));
    let under = construct.and_then(words::construct).map_or_default(|construct| format!(", under {construct},"));
    let sign = defect.as_ref().map_or_default(|defect| format!("; {}", defect.what));
    let message = format!(
        "{}{under} has not returned after {waited}: the driver hangs as it starts, before any work of the \
         program's{sign}",
        words::call(call)
    );
    let lead = match defect {
        Some(defect) => defect.advice,
        None if machine.uses_mps(device) || machine.variable("CUDA_MPS_PIPE_DIRECTORY").is_some() => {
            "A client waits here for the MPS server, which serves one user at a time: read its log, or run without MPS."
        }
        None if machine.is_exclusive(device) => {
            "The device admits one process at a time: see who holds it (`nvidia-smi`)."
        }
        None => "Look for Xid lines in `dmesg`, and for stuck processes in `nvidia-smi`.",
    };
    Finding::observed("start-up-hang", Bearing::Failure, message).cite("open call", run.trace, [call]).advise(format!(
        "{lead} `offtrace doctor` checks the driver without the program, and `offtrace replay --runs 100` loops this \
         start-up."
    ))
}

impl StartUp {
    fn error(&self, run: &Run, call: &Call, status: Status) -> Finding {
        let cause = self.cause(run, call, status);
        let why = cause.as_ref().map_or_default(|cause| format!(": {}", cause.what));
        let advice = cause.map_or(
            "Run `offtrace doctor` in the same job and environment, and `offtrace diff` against a run that works.",
            |cause| cause.advice,
        );
        Finding::observed("start-up", Bearing::Cause, format!("{} fails with {status}{why}", words::call(call)))
            .cite("first failure", run.trace, [call])
            .show("arguments", words::arguments(run.trace, call))
            .advise(advice)
    }

    fn cause(&self, run: &Run, call: &Call, status: Status) -> Option<Defect> {
        let (machine, asked) = (run.machine(), device(call));
        let device = asked.unwrap_or(0);
        if let Some(count) = machine.devices().filter(|&count| asked.is_some() && device as u64 >= count) {
            return Some(Defect {
                what: format!("it asks for device {device}, and the process sees {}", text::count(count, "device")),
                advice: "Visible devices are numbered from 0, whatever CUDA_VISIBLE_DEVICES calls them. Check \
                         how the program chooses one.",
            });
        }
        let is_refusal = matches!(
            status,
            Status::CUDA_ERROR_INVALID_DEVICE
                | Status::CUDA_ERROR_DEVICE_UNAVAILABLE
                | Status::CUDA_ERROR_CONTEXT_ALREADY_IN_USE
        );
        if is_refusal && machine.is_exclusive(device) {
            let mode = format!("device {device} is in the exclusive-process compute mode");
            return Some(match self.contexts.iter().find(|context| context.device == device) {
                Some(context) => Defect {
                    what: format!("{mode}, which allows one context, and {}", context.describe(run)),
                    advice: "Have both libraries share the primary context (cuDevicePrimaryCtxRetain), or use \
                             the default compute mode.",
                },
                None => Defect {
                    what: format!("{mode}, and this process has no context on it, so another may hold it"),
                    advice: "See who holds the device (`nvidia-smi`). Give each rank a device of its own, or share \
                             one through MPS.",
                },
            });
        }
        machine.defects(device).into_iter().next().or(Machine::meaning(status))
    }
}
