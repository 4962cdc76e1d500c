//! What a replay found.

use crate::{Located, Stop};
use analysis::{Outcome, Recorded};
use calls::CallIndex;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Readbacks {
    pub same: u64,
    pub different: u64,
}

/// The failure that the report is about.
#[derive(Clone, Debug)]
pub enum Finding {
    None,
    /// A fault, hang, error or crash.
    Failed(Stop),
    /// Plain replays agree with each other on this call's download, and not with the recording.
    Mismatch(CallIndex),
}

#[derive(Debug)]
pub struct Report {
    pub recorded: Recorded,
    pub outcome: Outcome,
    pub finding: Finding,
    pub runs: u32,
    pub failed: u32,
    /// How many runs ended in each way.
    pub outcomes: Vec<(Outcome, u32)>,
    /// Of the run that the report describes.
    pub readbacks: Readbacks,
    pub first_difference: Option<CallIndex>,
    pub located: Option<Located>,
    /// Some runs were made under chaos.
    pub is_perturbed: bool,
    /// The seed of the run that failed.
    pub seed: Option<u64>,
    /// The least perturbation that brings the failure about.
    pub nudges: Vec<crate::Nudge>,
    /// The call that is held back, and the unordered one that then runs before it.
    pub race: Option<(CallIndex, CallIndex)>,
    /// Why the failure is only suspected of being the program's.
    pub suspicion: Option<String>,
    /// Why the replay proves nothing: it could not go on, or it failed in a way that may be its own doing.
    pub unable: Option<(Option<CallIndex>, String)>,
    /// False if this machine, or the file, is unfit for any replay.
    pub has_started: bool,
    pub timings: Option<format::Timings>,
    pub placed: bool,
    pub remarks: Vec<String>,
}

impl Report {
    /// 0 if clean, 1 if it shows a failure, 2 if it could not do the job.
    pub fn exit_code(&self) -> u8 {
        match self.outcome {
            _ if self.unable.is_some() => 2,
            Outcome::NotReproduced => 2,
            Outcome::Clean | Outcome::Killed => 0,
            Outcome::Fault | Outcome::Hang | Outcome::Error | Outcome::Mismatch => 1,
        }
    }
}
