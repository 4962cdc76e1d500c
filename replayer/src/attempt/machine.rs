//! Whether this machine can run the trace, and how it differs from the one that recorded it.

use super::{Shared, say};
use crate::plan::Message;
use calls::Status;
use format::text;

/// Checks the machine after the trace's first `cuInit`.
pub(super) fn check(shared: &Shared, status: Status) -> Result<(), String> {
    if !status.is_ok() {
        return Err(driver::Error::NoDevice(status).to_string());
    }
    let mut result = Ok(());
    shared.machine_checked.call_once(|| result = compare(shared));
    result
}

fn compare(shared: &Shared) -> Result<(), String> {
    let (devices, context) = (shared.driver.devices(), &shared.trace.context);
    let remark = |remark: String| say(shared.board, Message::Remark(remark));
    if !shared.plan.allow_mps && devices.iter().any(|device| device.mps) {
        return Err("this GPU is shared through MPS, where a fault kills its other clients too; pass --allow-mps to replay anyway".into());
    }
    for &ordinal in &shared.survey.devices {
        let Some(device) = devices.get(ordinal as usize) else {
            return Err(format!(
                "the trace uses device {ordinal}, and this machine shows {}",
                text::count(devices.len() as u64, "device")
            ));
        };
        if let Some(name) = context.get(&format!("device.{ordinal}.name")).filter(|&name| *name != device.name) {
            remark(format!("it was recorded on {name:.80}, and replayed on {}", device.name));
        }
    }
    let memory: u64 = shared
        .survey
        .devices
        .iter()
        .filter_map(|&ordinal| devices.get(ordinal as usize))
        .map(|device| device.memory)
        .sum();
    // A graph's allocations and repeated mappings are counted in full, so the recording's own GPU vouches for any as large.
    let had = shared
        .survey
        .devices
        .iter()
        .filter_map(|ordinal| context.get(&format!("device.{ordinal}.memory"))?.parse::<u64>().ok());
    if memory > 0 && shared.survey.peak_bytes > memory && had.fold(0, u64::saturating_add) > memory {
        return Err(format!(
            "the trace needs {} of GPU memory, and this machine has too little: {}",
            text::size(shared.survey.peak_bytes),
            text::size(memory)
        ));
    }
    if let Some((then, now)) =
        context.get("driver.cuda").zip(shared.driver.version()).filter(|(then, now)| *then != now)
    {
        remark(format!("it was recorded with a driver for CUDA {then:.20}, and replayed with one for CUDA {now}"));
    }
    Ok(())
}

/// Why a call that succeeded in the recording fails here.
pub(super) fn explain(shared: &Shared, status: Status) -> String {
    let device = shared.driver.devices().into_iter().next();
    let why = match (status, device) {
        (Status::CUDA_ERROR_OUT_OF_MEMORY, Some(device)) => {
            format!("this GPU has too little free memory for it ({} in all)", text::size(device.memory))
        }
        (Status::CUDA_ERROR_NO_BINARY_FOR_GPU, Some(device)) => {
            format!("the trace holds no code that this GPU (sm_{}) can run", device.architecture)
        }
        (Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, _) => "this driver is too old to compile the trace's PTX".into(),
        _ => "it succeeded in the recording and fails here".into(),
    };
    format!("{why}: {status}")
}
