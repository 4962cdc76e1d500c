//! OpenMP regions that ran on the host instead of their device, or whose runtime gave up, and why.

use super::Diagnosis;
use super::architecture::{image_bytes, mismatch, rebuild};
use crate::finding::Bearing;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Failure, Finding, Machine, is_probe, words};
use calls::omp::{Action, Construct};
use format::{Call, text};
use std::collections::BTreeSet;

const MANDATORY: &str = "Set OMP_TARGET_OFFLOAD=mandatory, so that the program stops instead of running on the host.";

#[derive(Default)]
pub(super) struct FallBack {
    libraries: Vec<Call>,
    /// The first driver call that failed since a region last ran on its device.
    refusal: Option<Call>,
    first: Option<Call>,
    count: u64,
}

impl Diagnosis for FallBack {
    fn see(&mut self, _: &Walk, now: &Moment) {
        let call = now.call;
        match call.view().action() {
            Some(Action::Register) => self.libraries.push(call.clone()),
            Some(Action::Region) if call.end_ns.is_some() && self.first.is_none() && !call.view().fell_back() => {
                self.refusal = None
            }
            Some(_) => self.see_later(call),
            None if call.body.result.is_some_and(|status| !status.is_answer() && !is_probe(call.row, status)) => {
                self.refusal.get_or_insert_with(|| call.clone());
            }
            None => {}
        }
    }

    fn see_later(&mut self, call: &Call) {
        // The number after the last device's is the host's, which a program may ask for.
        let asks_for_host = || call.view().construct().is_some_and(|own| own.devices > 0 && own.device == own.devices);
        if call.view().fell_back() && !asks_for_host() {
            self.first.get_or_insert_with(|| call.clone());
            self.count += 1;
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let is_unexplained = matches!(run.recorded.failure, Some(Failure::Killed) | None);
        let Some(call) = self.first.as_ref().or(run.aborted_in().filter(|_| is_unexplained)) else { return Vec::new() };
        let Some((construct, place)) = call.view().construct().zip(words::construct(call)) else { return Vec::new() };
        let stale = self.stale_build(run, call).filter(|_| !construct.has_device());
        let Some((why, advice)) = self.reason(run, &construct, stale.is_some()) else { return Vec::new() };
        let finding = if self.first.is_some() {
            let runs = text::count(self.count, "run");
            let message = format!("{runs} of target regions fell back to the host, first {place}: {why}");
            Finding::observed("host-fallback", Bearing::Lead, message).harmless().advise(advice)
        } else {
            let advice = if advice == MANDATORY { "Offloading is mandatory, so remove that cause." } else { advice };
            let message = format!("the runtime aborts at {place}: {why}");
            Finding::observed("offload-refused", Bearing::Cause, message).advise(advice)
        };
        let finding = finding.cite("construct", run.trace, [call]).naming(self.refusal.iter().map(|at| at.index));
        stale.into_iter().chain([finding]).collect()
    }
}

impl FallBack {
    /// Why a construct got no device, and what to do about it.
    fn reason(&self, run: &Run, construct: &Construct, is_stale: bool) -> Option<(String, &'static str)> {
        let (machine, refusal) =
            (run.machine(), self.refusal.as_ref().and_then(|call| Some((call, call.body.result?))));
        let defect = machine.defects(0).into_iter().next().or(refusal.and_then(|(_, status)| Machine::meaning(status)));
        Some(match (refusal, defect) {
            _ if machine.get("env.OMP_TARGET_OFFLOAD").is_some_and(|value| value.eq_ignore_ascii_case("disabled")) => {
                ("OMP_TARGET_OFFLOAD disables offloading".into(), "Unset it, unless that is what you want.")
            }
            (Some((at, status)), _) if status.is_fault() => (
                format!("the device is unusable since {} reported {status}", words::call(at)),
                "Those runs used the host's copy of the data, which may be stale, so the results cannot be trusted. \
                 Set OMP_TARGET_OFFLOAD=mandatory.",
            ),
            _ if is_stale => ("the program has no code for the device".into(), MANDATORY),
            (_, Some(defect)) if !construct.has_device() => (defect.what, defect.advice),
            (Some((at, status)), _) => (format!("{} failed with {status}", words::call(at)), MANDATORY),
            _ if construct.devices == 0 => (
                "the runtime found no device that the program has code for".into(),
                "Check that this machine has the device and its driver (`offtrace doctor`), and that the program was \
                 built for it. Set OMP_TARGET_OFFLOAD=mandatory.",
            ),
            _ if !construct.has_device() => (
                format!("it asks for device {}, and there are {}", construct.device, construct.devices),
                "Check OMP_DEFAULT_DEVICE and the `device` clause.",
            ),
            // With a device and no failed call, nothing shows that it was the runtime which aborted.
            _ if self.first.is_none() => return None,
            _ => ("the runtime refused it".into(), "Run with LIBOMPTARGET_INFO=-1 for the runtime's reason."),
        })
    }

    /// The runtime passes over an image that does not fit without showing it to the driver, so no call fails.
    fn stale_build(&self, run: &Run, construct: &Call) -> Option<Finding> {
        let architecture = run.machine().number(0, "architecture")? as u32;
        self.libraries.iter().find_map(|call| {
            let images = call.view().library()?.images.into_iter().map(|image| image_bytes(run, image));
            let targets: BTreeSet<_> =
                images.flat_map(|image| Vec::from_iter(images::code(&image).iter().map(|code| code.target))).collect();
            if targets.is_empty() || targets.iter().any(|target| target.runs_on(architecture)) {
                return None;
            }
            let library = words::code_owner(run.trace, call);
            let message = mismatch(run, library, &targets, 0, architecture);
            let finding = Finding::observed("architecture-mismatch", Bearing::Cause, message).harmless();
            let finding = finding.show("library", [library.to_owned()]).naming([call.index, construct.index]);
            Some(finding.advise(rebuild(architecture)))
        })
    }
}
