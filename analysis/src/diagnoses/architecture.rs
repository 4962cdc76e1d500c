//! Device code that was not built for the device: it cannot run, or runs only because the driver compiles its old PTX.

use super::{Diagnosis, MAX_OF_A_KIND};
use crate::finding::Bearing;
use crate::run::Run;
use crate::walk::{Moment, Walk, keep};
use crate::{Finding, words};
use calls::cuda::Kind;
use calls::op::Op;
use calls::shape::Role;
use calls::{CallIndex, Handle, StackId, Status, Value};
use format::{Call, text};
use images::Target;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// NVIDIA's own libraries choose among their images, and no user can rebuild them.
const NVIDIA_LIBRARIES: [&str; 10] = [
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnpp",
    "libnv",
    "libcupti",
];

/// How many of an image's kernels are remembered, and how many failed images may still be forgiven.
const MAX_KERNELS: usize = 4096;
const MAX_FAILED: usize = 64;

struct Image {
    load: Call,
    device: i32,
    /// The kernels that were asked of it.
    kernels: Vec<String>,
    /// The first call that failed on it, unless the program found another way.
    failure: Option<Call>,
}

#[derive(Default)]
pub(super) struct Architecture {
    images: BTreeMap<CallIndex, Image>,
    /// The load behind each module, library, function and kernel.
    origins: FxHashMap<Handle, CallIndex>,
    /// The images that have a failure.
    failed: Vec<CallIndex>,
}

fn code_handle(value: Value) -> Option<Handle> {
    matches!(value.shape.role, Role::Handle(Kind::CUmodule | Kind::CUlibrary | Kind::CUfunction | Kind::CUkernel))
        .then(|| value.handle())
}

/// The ways in which the driver says that it has no code to run.
fn is_refusal(status: Status) -> bool {
    is_verdict(status)
        || matches!(
            status,
            Status::CUDA_ERROR_NOT_FOUND | Status::CUDA_ERROR_INVALID_IMAGE | Status::CUDA_ERROR_INVALID_SOURCE
        )
}

/// Those that mean nothing else.
fn is_verdict(status: Status) -> bool {
    matches!(
        status,
        Status::CUDA_ERROR_NO_BINARY_FOR_GPU
            | Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | Status::CUDA_ERROR_JIT_COMPILATION_DISABLED
            | Status::CUDA_ERROR_JIT_COMPILER_NOT_FOUND
    )
}

impl Diagnosis for Architecture {
    fn see(&mut self, run: &Walk, now: &Moment) {
        let (call, is_refused) = (now.call, now.call.body.result.is_some_and(is_refusal));
        let load = match now.step.op {
            Op::Load { .. } => {
                let image = Image { load: keep(call), device: run.device(call), kernels: Vec::new(), failure: None };
                self.images.insert(call.index, image);
                Some(call.index)
            }
            Op::GetFunction { .. } | Op::None if call.row.has_outputs => self.origin(call),
            _ if is_refused => self.origin(call),
            _ => None,
        };
        let Some((load, image)) = load.and_then(|load| Some((load, self.images.get_mut(&load)?))) else { return };
        if is_refused && image.failure.is_none() {
            (image.failure, image.device) = (Some(call.clone()), run.device(call));
            self.failed.push(load);
        } else if call.succeeded() {
            if let Op::GetFunction { name, .. } = now.step.op {
                let name = name.text();
                if image.kernels.last() != Some(&name) && image.kernels.len() < MAX_KERNELS {
                    image.kernels.push(name);
                }
                image.device = run.device(call);
            }
            let outputs = call.view().outputs().fields().filter(|(_, value)| value.link().is_some());
            self.origins
                .extend(outputs.flat_map(|(_, value)| value.items()).filter_map(code_handle).map(|made| (made, load)));
            self.forgive(run, now, load);
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        // The call that ended the run counts, whatever failed on its image before or succeeded after.
        if let Some(call) = run.failing().filter(|call| call.body.result.is_some_and(is_refusal))
            && let Some(image) = self.images.get_mut(&self.origin(call).unwrap_or(call.index))
        {
            image.failure = Some(call.clone());
        }
        let launched: FxHashSet<&str> = run.trace.kernels.values().map(|kernel| kernel.name.as_str()).collect();
        let (mut findings, mut reported) = (Vec::new(), BTreeSet::new());
        let mut images: Vec<&Image> = self.images.values().collect();
        images.sort_by_key(|image| {
            (!image.failure.as_ref().is_some_and(|call| run.is_failure(call)), image.failure.is_none())
        });
        // A library that asks for all its kernels from one place expects that some are not for this device.
        let sound = self.images.values().filter(|image| image.failure.is_none() && !image.kernels.is_empty());
        let surveys: FxHashSet<StackId> =
            sound.map(|image| image.load.body.stack).filter(|stack| stack.0 != 0).collect();
        for image in images {
            let is_fatal = image.failure.as_ref().is_some_and(|call| run.is_failure(call));
            if image.failure.is_some() && !is_fatal && surveys.contains(&image.load.body.stack) {
                continue;
            }
            let is_used = image.failure.is_some() || image.kernels.iter().any(|name| launched.contains(name.as_str()));
            let library = words::code_owner(run.trace, &image.load);
            let is_nvidias = NVIDIA_LIBRARIES.iter().any(|name| words::file_name(library).starts_with(name));
            if is_used && (is_fatal || !is_nvidias) && !reported.contains(library) && findings.len() < MAX_OF_A_KIND {
                let finding = image.judge(run, library, is_fatal);
                reported.extend(finding.as_ref().map(|_| library));
                findings.extend(finding);
            }
        }
        findings
    }
}

impl Architecture {
    fn origin(&self, call: &Call) -> Option<CallIndex> {
        let mut handles = call.view().inputs().fields().filter_map(|(_, value)| code_handle(value));
        handles.find_map(|handle| self.origins.get(&handle).copied())
    }

    /// A library may try its images in turn. It has found one when the same call from the same library succeeds.
    fn forgive(&mut self, run: &Walk, now: &Moment, load: CallIndex) {
        self.failed.retain(|failed| {
            let Some(image) = self.images.get_mut(failed).filter(|_| *failed != load) else { return true };
            let is_retry = |failure: &mut Call| match (failure.view().op(), &now.step.op) {
                (Op::Load { .. }, Op::Load { .. }) => {
                    words::library(run.trace, failure.body.stack) == words::library(run.trace, now.call.body.stack)
                }
                (Op::GetFunction { name, .. }, Op::GetFunction { name: found, .. }) => {
                    name.pointee() == found.pointee()
                }
                _ => false,
            };
            image.failure.take_if(is_retry);
            image.failure.is_some()
        });
        self.failed.drain(..self.failed.len().saturating_sub(MAX_FAILED));
    }
}

impl Image {
    fn judge(&self, run: &Run, library: &str, is_fatal: bool) -> Option<Finding> {
        let architecture = run.machine().number(self.device, "architecture")? as u32;
        let Op::Load { image, .. } = self.load.view().op() else { return None };
        let bytes = image_bytes(run, image.pointee());
        let targets: BTreeSet<Target> = images::code(&bytes).into_iter().map(|code| code.target).collect();
        let fitting = |kind| targets.iter().rfind(|target| target.kind == kind && target.runs_on(architecture));
        let (cubin, ptx) = (fitting(images::Kind::Cubin), fitting(images::Kind::Ptx));
        let facts = mismatch(run, library, &targets, self.device, architecture);
        let failure = self.failure.as_ref().and_then(|call| Some((call, call.body.result?)));
        let failure =
            failure.filter(|&(_, status)| is_verdict(status) || (cubin.or(ptx).is_none() && !targets.is_empty()));
        let finding = match (failure, cubin, ptx) {
            (Some((call, status)), None, _) => {
                let unusable = ptx.map_or_default(|_| ", and this driver cannot compile that PTX");
                let message = format!("{facts}{unusable}, so {} fails with {status}", words::call(call));
                let kernel = match call.view().op() {
                    Op::GetFunction { name, .. } => Some(text::demangle(&name.text())),
                    _ => None,
                };
                let bearing = if is_fatal { Bearing::Cause } else { Bearing::Lead };
                let finding = Finding::observed("architecture-mismatch", bearing, message).show("kernel", kernel);
                finding.cite("failed call", run.trace, Some(call).filter(|call| call.index != self.load.index))
            }
            // Bare PTX was generated or written to be compiled here. In a fat binary it is the last resort.
            (None, None, Some(ptx)) if ptx.architecture < architecture && images::is_fat(&bytes) => {
                let message = format!("{facts}, so the driver compiles the PTX for {ptx} just in time");
                Finding::observed("architecture-mismatch", Bearing::Aside, message)
                    .harmless()
                    .show("effect", ["a slow first start, and code that knows nothing of the newer device".to_owned()])
            }
            _ => return None,
        };
        Some(
            finding
                .show("library", [library.to_owned()])
                .cite("loaded by", run.trace, [&self.load])
                .advise(rebuild(architecture)),
        )
    }
}

/// `solver holds code for sm_80 only, but device 0 (H100) is sm_90`.
pub(super) fn mismatch(run: &Run, library: &str, targets: &BTreeSet<Target>, device: i32, architecture: u32) -> String {
    let holds = match targets.is_empty() {
        true => "has no code for it (the trace lacks the image)".into(),
        false => format!("holds code for {} only", words::list(targets.iter().map(Target::to_string))),
    };
    let name = run.machine().device(device, "name").unwrap_or("unknown");
    format!("device {device} ({name}) is sm_{architecture}, but {} {holds}", words::file_name(library))
}

pub(super) fn rebuild(architecture: u32) -> String {
    format!(
        "Rebuild it from clean with `-gencode arch=compute_{architecture},code=sm_{architecture}` (nvcc), \
         `--offload-arch=sm_{architecture}` (clang) or `CMAKE_CUDA_ARCHITECTURES={architecture}`."
    )
}

/// An image by its form in a call's arguments. Empty if the trace lacks it.
pub(super) fn image_bytes(run: &Run, encoded: &[u8]) -> Vec<u8> {
    run.trace.image(encoded).ok().flatten().unwrap_or_default()
}
