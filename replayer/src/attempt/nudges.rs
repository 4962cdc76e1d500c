//! Carries out an attempt's nudges. Each is bounded in time, and none goes into a capture.

use super::Shared;
use super::job::Job;
use crate::Nudge;
use crate::plan::Stop;
use calls::cuda::id;
use calls::op::{Op, Verb};
use calls::{CallIndex, Handle, Status};
use driver::attribute;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::time::{Duration, Instant};

const SPIN: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry offtrace_spin(.param .u64 duration) {
.reg .u64 %now, %end, %ns;
.reg .pred %more;
ld.param.u64 %ns, [duration];
mov.u64 %now, %globaltimer;
add.u64 %end, %now, %ns;
again:
mov.u64 %now, %globaltimer;
setp.lt.u64 %more, %now, %end;
@%more bra again;
ret;
}
";

/// A fill needs a multiprocessor, which the program's own kernels may be keeping until its next call.
const FILL_DEADLINE: Duration = Duration::from_secs(2);

/// What nudging needs in one context.
#[derive(Clone, Copy)]
struct Tools {
    spin: Handle,
    stream: u64,
    multiprocessors: u64,
}

pub struct Nudges {
    by_call: FxHashMap<CallIndex, Nudge>,
    /// All the delays together.
    pub delay_ns: u64,
    tools: Mutex<FxHashMap<u64, Option<Tools>>>,
}

impl Nudges {
    pub fn new(nudges: &[Nudge]) -> Nudges {
        let by_call = nudges.iter().map(|&nudge| (nudge.call(), nudge)).collect();
        Nudges { by_call, delay_ns: nudges.iter().map(|nudge| nudge.delay_ns()).sum(), tools: Mutex::default() }
    }

    /// Just before a call is made.
    pub(super) fn before(&self, shared: &Shared, job: &Job, op: &Op) {
        let call = &job.call;
        if self.by_call.is_empty() || job.capturing {
            return;
        }
        if matches!(op, Op::DestroyContext(_) | Op::ReleasePrimary { .. }) {
            self.tools.lock().clear();
        }
        // Loading waits for running kernels, so it is done before a context has any.
        let tools =
            (call.row.verb.is_work() || matches!(call.row.verb, Verb::Alloc(_))).then(|| self.tools(shared)).flatten();
        match (self.by_call.get(&call.index), tools) {
            (Some(nudge @ Nudge::Starve { .. }), _) => std::thread::sleep(Duration::from_nanos(nudge.delay_ns())),
            (Some(nudge @ Nudge::Hold { .. }), Some(tools)) if job.lane.is_some() => {
                let stream = shared.stream(call);
                shared.driver.launch(tools.spin, [1, 1], stream, nudge.delay_ns());
            }
            (Some(nudge @ Nudge::Contend { .. }), Some(tools)) => {
                shared.driver.launch(
                    tools.spin,
                    [(2 * tools.multiprocessors).saturating_sub(3).max(1), 1024],
                    tools.stream,
                    nudge.delay_ns(),
                );
            }
            _ => {}
        }
    }

    /// Just after a call has succeeded. A fill is complete before its allocation returns.
    pub(super) fn after(&self, shared: &Shared, job: &Job, op: &Op) -> Result<(), Stop> {
        let (Op::Alloc { region, .. }, Some(&Nudge::Fill { byte, .. }), false) =
            (op, self.by_call.get(&job.call.index), job.capturing)
        else {
            return Ok(());
        };
        let fill =
            |stream| shared.driver.tell(id::cuMemsetD8Async, &[region.start.0, byte.into(), region.bytes(), stream]);
        if job.lane.is_some() {
            fill(shared.stream(&job.call));
        } else if let Some(tools) = self.tools(shared).filter(|tools| fill(tools.stream).is_ok()) {
            let deadline = Instant::now() + FILL_DEADLINE + Duration::from_nanos(self.delay_ns);
            while shared.driver.tell(id::cuStreamQuery, &[tools.stream]) == Status::CUDA_ERROR_NOT_READY {
                if Instant::now() > deadline {
                    shared.remark("a run was cut short, because the GPU had no room to fill fresh memory");
                    return Err(Stop::Finished);
                }
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    fn tools(&self, shared: &Shared) -> Option<Tools> {
        const NON_BLOCKING: u64 = 1;
        let driver = &shared.driver;
        let context = driver.ask::<u64>(id::cuCtxGetCurrent, &[]).ok().filter(|&context| context != 0)?;
        let load = || {
            let spin = driver.module_function(driver.load_text(SPIN).ok()?, c"offtrace_spin").ok()?;
            let device = driver.ask::<i32>(id::cuCtxGetDevice, &[]).ok()? as u64;
            let multiprocessors =
                driver.ask::<i32>(id::cuDeviceGetAttribute, &[attribute::MULTIPROCESSORS, device]).ok()? as u64;
            let stream = driver.ask(id::cuStreamCreate, &[NON_BLOCKING]).ok()?;
            driver.launch(spin, [1, 1], stream, 0).is_ok().then_some(Tools { spin, stream, multiprocessors })
        };
        *self.tools.lock().entry(context).or_insert_with(|| {
            driver::arena::outside(load).or_else(|| {
                shared.remark("streams could not be held back, because the driver did not load the kernel for it");
                None
            })
        })
    }
}
