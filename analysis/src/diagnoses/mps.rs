//! Under MPS, one client's fault is reported to every client of the GPU.

use super::Diagnosis;
use crate::run::Run;
use crate::{Failure, Finding, words};

pub(super) struct Mps;

impl Diagnosis for Mps {
    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let Some(Failure::Fault(call, _)) = &run.recorded.failure else { return Vec::new() };
        let device = run.device(call);
        let idle =
            if run.in_flight(call).is_empty() { ", all the more as this process had no work in flight" } else { "" };
        let message = format!(
            "device {device} is shared through MPS, so the fault that {} reports may be another client's{idle}",
            words::call(call)
        );
        let finding = Finding::suspected("mps", message)
            .naming([call.index])
            .advise("The MPS server's log may name the client that faulted. Run without MPS, or record every client.");
        run.machine().uses_mps(device).then_some(finding).into_iter().collect()
    }
}
