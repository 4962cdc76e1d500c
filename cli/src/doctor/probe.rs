//! A small GPU program that announces each driver call before it makes it. `doctor` runs it as a child.

use calls::cuda::id;
use calls::{CallId, Status};
use driver::Driver;
use serde::{Deserialize, Serialize};

const PTX: &std::ffi::CStr = c".version 6.0\n.target sm_50\n.address_size 64
.visible .entry increment(.param .u64 word) {
    .reg .u64 %d<2>;
    ld.param.u64 %d0, [word]; ld.global.u64 %d1, [%d0]; add.u64 %d1, %d1, 1; st.global.u64 [%d0], %d1; ret;
}";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extent {
    /// Only start the driver.
    Start,
    /// Run a kernel on every device too.
    All,
}

/// A line of the probe's output.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// It is about to do this.
    Begin(String),
    NoDriver,
    /// What it had begun returned this error.
    Failed(Status),
    WrongResult,
    Done,
}

pub fn run(extent: Extent) {
    tell(&probe(extent).err().unwrap_or(Event::Done));
}

fn tell(event: &Event) {
    println!("{}", serde_json::json!(event));
}

#[allow(unsafe_code)]
fn probe(extent: Extent) -> Result<(), Event> {
    tell(&Event::Begin(format!("loading {}", driver::LIBRARY)));
    let driver = Driver::load().map_err(|_| Event::NoDriver)?;
    let call = |place: &str, id: CallId, words: &[u64]| {
        tell(&Event::Begin(format!("{}{place}", id.row().map_or("", |row| row.short_name()))));
        // SAFETY: every pointer below is to a live local of the type that the call takes.
        let status = unsafe { driver.call(id, words) };
        if status.is_ok() { Ok(()) } else { Err(Event::Failed(status)) }
    };
    call("", id::cuInit, &[0])?;
    if extent == Extent::Start {
        return Ok(());
    }
    tell(&Event::Begin("asking about the devices".into()));
    let count = driver.devices().len() as u64;
    if count == 0 {
        return Err(Event::Failed(Status::CUDA_ERROR_NO_DEVICE));
    }
    for device in 0..count {
        let place = format!(" on device {device}");
        let call = |id, words: &[u64]| call(&place, id, words);
        let (mut context, mut module, mut function, mut memory, mut word) = (0u64, 0u64, 0u64, 0u64, 41u64);
        call(id::cuDevicePrimaryCtxRetain, &[&raw mut context as u64, device])?;
        call(id::cuCtxSetCurrent, &[context])?;
        call(id::cuMemAlloc_v2, &[&raw mut memory as u64, 8])?;
        call(id::cuMemcpyHtoD_v2, &[memory, &raw const word as u64, 8])?;
        call(id::cuModuleLoadData, &[&raw mut module as u64, PTX.as_ptr() as u64])?;
        call(id::cuModuleGetFunction, &[&raw mut function as u64, module, c"increment".as_ptr() as u64])?;
        let params = [&raw const memory];
        call(id::cuLaunchKernel, &[function, 1, 1, 1, 1, 1, 1, 0, 0, params.as_ptr() as u64, 0])?;
        call(id::cuCtxSynchronize, &[])?;
        call(id::cuMemcpyDtoH_v2, &[&raw mut word as u64, memory, 8])?;
        if word != 42 {
            return Err(Event::WrongResult);
        }
        call(id::cuMemFree_v2, &[memory])?;
        call(id::cuDevicePrimaryCtxRelease_v2, &[device])?;
    }
    Ok(())
}
