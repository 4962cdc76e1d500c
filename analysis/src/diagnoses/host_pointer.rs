//! A kernel that faults after it was given the host's own memory, on a device that cannot read that.

use super::Diagnosis;
use crate::arguments::{number, params};
use crate::finding::Bearing;
use crate::pending::Queued;
use crate::run::Run;
use crate::touches::HOST_ADDRESSES;
use crate::{Failure, Finding};
use calls::Address;
use calls::omp::{REQUIRES_UNIFIED_MEMORY, map};
use calls::op::Work;
use format::Call;

const ATTRIBUTE: &str = "CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS";

pub(super) struct HostPointer;

impl Diagnosis for HostPointer {
    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        let Some(Failure::Fault(at, _)) = &run.recorded.failure else { return Vec::new() };
        let device = run.device(at);
        if run.machine().device(device, "pageable_memory_access") != Some("false") || run.has_gap {
            return Vec::new();
        }
        let lack = format!("device {device} cannot read pageable host memory ({ATTRIBUTE} is 0)");
        let found = run.in_flight(at).into_iter().find_map(|queued| {
            let construct = queued.construct.and_then(|(index, _)| run.call(index));
            Some((queued, host_pointer(run, queued, construct.as_ref())?, construct))
        });
        let given = found.as_ref().map(|(queued, pointer, _)| format!("{} is given {pointer}", queued.name(run.trace)));
        let finding = match (run.model.requirements & REQUIRES_UNIFIED_MEMORY != 0, given) {
            (true, given) => {
                let and = given.as_ref().map_or_default(|given| format!(", and {given}"));
                let message = format!("the program has `requires unified_shared_memory`, but {lack}{and}");
                Finding::observed("unified-memory", Bearing::Cause, message).doubted(given.is_none()).advise(
                    "That needs HMM (NVIDIA's open kernel module, on a Linux that supports it) or ATS (Grace Hopper); \
                     `nvidia-smi -q` shows which as its Addressing Mode. Here, drop the requirement and map the data, \
                     or allocate it with cudaMallocManaged.",
                )
            }
            (false, Some(given)) => Finding::suspected("host-pointer", format!("{given}, but {lack}"))
                .advise("Give the kernel memory that is on the device, mapped, pinned or managed."),
            (false, None) => return Vec::new(),
        };
        let call = found.as_ref().map(|(queued, _, construct)| construct.as_ref().unwrap_or(&queued.call));
        let finding = finding.cite("given by", run.trace, call).naming(found.as_ref().map(|found| found.0.call.index));
        vec![finding.naming([at.index]).show("afterwards", super::region::aftermath(run))]
    }
}

/// The first argument of a launch that is a host address, in words.
fn host_pointer(run: &Run, queued: &Queued, construct: Option<&Call>) -> Option<String> {
    let op = queued.call.view().op();
    let Work::Kernel(launch) = op.work()? else { return None };
    let construct = construct.and_then(|call| call.view().construct()).unwrap_or_default();
    // Unless the driver's own addresses were steered away, they look like the host's.
    let looks_like_host = |word| HOST_ADDRESSES.contains(&word) && run.machine().get("driver.unsteered").is_none();
    params(run.trace, launch).enumerate().filter(|(_, bytes)| bytes.len() == 8).find_map(|(position, bytes)| {
        let address = Address(number(bytes));
        let variable = construct.parameters().find(|map| map.base == address && !map.has(map::LITERAL));
        let is_host = (variable.is_some() && address.0 != 0) || looks_like_host(address.0);
        let name =
            variable.and_then(|map| map.variable()).map_or(format!("argument {position}"), |name| format!("`{name}`"));
        (is_host && run.model.allocations.find(address).is_none())
            .then(|| format!("the host pointer {address} as {name}"))
    })
}
