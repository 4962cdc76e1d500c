//! Times each piece of work with a pair of events around it.

use super::Shared;
use crate::plan::file::DURATIONS;
use calls::cuda::id;
use calls::{CallIndex, Status};
use std::collections::VecDeque;
use std::io::Write;

/// Events are read back once this many are waiting, if their work has finished.
const BACKLOG: usize = 512;

/// One worker's measurements. Each is written out as the call's index and the nanoseconds, in 8 bytes each.
#[derive(Default)]
pub struct Stopwatch {
    running: VecDeque<(CallIndex, [u64; 2])>,
    measured: Vec<u8>,
}

impl Stopwatch {
    pub(super) fn start(&mut self, shared: &Shared, call: CallIndex, stream: u64) {
        if self.running.len() >= BACKLOG {
            self.collect(shared, false);
        }
        let event = || driver::arena::outside(|| shared.driver.ask(id::cuEventCreate, &[0]));
        if let (Ok(before), Ok(after)) = (event(), event()) {
            shared.driver.tell(id::cuEventRecord, &[before, stream]);
            self.running.push_back((call, [before, after]));
        }
    }

    pub(super) fn stop(&mut self, shared: &Shared, call: CallIndex, stream: u64) {
        if let Some(&(_, [_, after])) = self.running.back().filter(|(latest, _)| *latest == call) {
            shared.driver.tell(id::cuEventRecord, &[after, stream]);
        }
    }

    /// Saves the times of the work that has finished or, with `wait`, of all.
    pub(super) fn collect(&mut self, shared: &Shared, wait: bool) {
        let driver = &shared.driver;
        while let Some(&(call, events)) = self.running.front() {
            if wait {
                driver.tell(id::cuEventSynchronize, &[events[1]]);
            }
            match driver.ask::<f32>(id::cuEventElapsedTime, &events) {
                Err(Status::CUDA_ERROR_NOT_READY) => break,
                Ok(ms) => self.measured.extend([call.0, (f64::from(ms) * 1e6) as u64].map(u64::to_le_bytes).concat()),
                Err(_) => {}
            }
            events.into_iter().for_each(|event| _ = driver.tell(id::cuEventDestroy_v2, &[event]));
            self.running.pop_front();
        }
        if !self.measured.is_empty() {
            let file = std::fs::File::options().append(true).create(true).open(shared.plan.file(DURATIONS));
            _ = file.and_then(|mut file| file.write_all(&std::mem::take(&mut self.measured)));
        }
    }
}
