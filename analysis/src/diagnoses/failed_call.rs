//! A run that ended in a failed call, a crash inside the driver, or a kill.

use super::Diagnosis;
use crate::finding::Bearing;
use crate::flight::Flight;
use crate::recorded::died_by_itself;
use crate::run::Run;
use crate::walk::{Moment, Walk};
use crate::{Failure, Finding, words};
use calls::{CallIndex, Status};
use format::{Call, Ending, text};
use std::collections::BTreeMap;

/// The kinds that only say how the run ended.
pub(crate) const BARE_KINDS: [&str; 3] = ["error", "crash", "killed"];

/// How many calls that ran out of memory are remembered.
const MAX_SHORTAGES: usize = 1024;

#[derive(Default)]
pub(super) struct FailedCall {
    /// How much device memory the program held at each.
    shortages: BTreeMap<CallIndex, u64>,
}

impl Diagnosis for FailedCall {
    fn see(&mut self, run: &Walk, now: &Moment) {
        if now.call.body.result == Some(Status::CUDA_ERROR_OUT_OF_MEMORY) {
            self.shortages.insert(now.call.index, run.model.allocations.device_bytes().0);
            if self.shortages.len() > MAX_SHORTAGES {
                self.shortages.pop_first();
            }
        }
    }

    fn conclude(&mut self, run: &Run) -> Vec<Finding> {
        match &run.recorded.failure {
            Some(Failure::Error(call, status)) => vec![error(run, call, *status, self.shortages.get(&call.index))],
            Some(Failure::Crash(call, signal)) => {
                let message = format!("the program died of {} inside {}", words::signal(*signal), words::call(call));
                let finding = Finding::observed("crash", Bearing::Failure, message)
                    .cite("died in", run.trace, [call])
                    .show("arguments", words::arguments(run.trace, call));
                vec![
                    finding
                        .advise("The driver follows the call's host pointers and handles: check each, and its length."),
                ]
            }
            Some(Failure::Killed) => vec![killed(run)],
            _ => Vec::new(),
        }
    }
}

fn error(run: &Run, call: &Call, status: Status, held: Option<&u64>) -> Finding {
    let message = format!("{} fails with {status}, and the program gives the GPU no more work", words::call(call));
    let finding = Finding::observed("error", Bearing::Failure, message)
        .cite("failed call", run.trace, [call])
        .show("arguments", words::arguments(run.trace, call));
    let Some(held) = held.map(|&bytes| text::size(bytes)) else {
        return finding
            .advise("With CUDA_LOG_FILE=stderr, drivers since CUDA 12.9 print their reason for refusing a call.");
    };
    let total = run.machine().number(run.device(call), "memory").map_or("an unknown size".into(), text::size);
    finding
        .show("memory", [format!("the program holds {held}, and device {} has {total}", run.device(call))])
        .advise("Allocate less. If the program holds much less than the device has, see who else does (`nvidia-smi`).")
}

fn killed(run: &Run) -> Finding {
    let open = &run.recorded.open;
    let within = open.last().map_or_default(|call| format!(" in {}", words::call(call)));
    let (message, advice) = match run.trace.end {
        _ if let Some(signal) = died_by_itself(run.trace) => (
            format!("the program died of {}{within}, and no GPU call had failed", words::signal(signal)),
            "Look in the program's own code: run it under a debugger.",
        ),
        Some((_, ending)) => {
            let by = if let Ending::Signalled(signal) = ending {
                format!(" by {}", words::signal(signal))
            } else {
                String::new()
            };
            (
                format!("the program was killed{by}{within}; no GPU call had failed, or waited for --hang-after"),
                "Look for a time or memory limit. If it seemed to hang, record it with a shorter --hang-after.",
            )
        }
        None => (
            format!("the trace stops while the program is still running{within}; no GPU call had failed"),
            "Explain it again once the program has ended. If its machine or its recorder died, this is all there is.",
        ),
    };
    let finding = Finding::observed("killed", Bearing::Failure, message).harmless();
    let finding = finding.cite("open call", run.trace, open.iter().take(super::MAX_OF_A_KIND));
    Flight::new(run, run.unfinished.iter().collect()).add_to(finding).advise(advice)
}
