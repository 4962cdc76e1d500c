//! What the supervisor tells an attempt, and what the attempt says back.

use calls::{CallIndex, Status};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The files in an attempt's folder.
pub mod file {
    pub const NUDGES: &str = "nudges";
    /// What the process printed.
    pub const LOG: &str = "log";
    /// What the stopwatch measured.
    pub const DURATIONS: &str = "durations";
    /// The driver's core dump, and the pipe that asks for one.
    pub const CORE: &str = "core";
    pub const PIPE: &str = "pipe";
    /// The sanitizer's report.
    pub const SANITIZER: &str = "sanitizer";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub trace: OsString,
    /// Where the attempt may leave files.
    pub folder: OsString,
    pub hang_after_ns: u64,
    /// How many times longer than usual a kernel gets to make a write that may have been the host's. With 0, each
    /// write is made at its recorded time.
    pub patience: u32,
    /// Map the recorded pages at their recorded addresses, instead of repeating the allocation calls.
    pub placed: bool,
    /// Leave the recorded time between calls.
    pub paced: bool,
    /// They are too many for a command line, and go in a file of their own.
    #[serde(skip)]
    pub nudges: Vec<crate::Nudge>,
    /// A folder for the bytes of each download.
    pub save: Option<OsString>,
    pub probe: Probe,
    pub allow_mps: bool,
}

/// What an attempt adds in order to find the work at fault, from least to most disturbing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    None,
    /// The driver's core dump names the kernel and the line.
    Dump,
    /// As well, each stream writes a marker before and after each piece of work.
    Markers,
    /// Each piece of work is waited for.
    Serial,
    /// Each piece of work is timed.
    Stopwatch,
    /// Like `Serial`, under compute-sanitizer.
    Sanitizer,
}

/// Why an attempt ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    /// It made every call that it could, and the GPU finished.
    #[default]
    Finished,
    /// Device work failed. `call` reported it, or else the final wait did.
    Fault { call: Option<CallIndex>, status: Status },
    /// The call that failed in the recording failed in the same way.
    Error { call: CallIndex, status: Status },
    /// `overdue` did not return in time; `None` is the final wait. `waiting` are all the calls that were open.
    Hang { overdue: Option<CallIndex>, waiting: Vec<CallIndex> },
    /// The attempt's process died.
    Crash { call: Option<CallIndex>, signal: i32 },
    /// An allocation did not get its recorded address.
    Moved { call: CallIndex, reason: String },
    /// This process has something of its own at a host address that the trace needs. Another one probably will not.
    Collision { call: CallIndex },
    /// The replay cannot be faithful from here on. This is never the program's fault.
    Unable { call: Option<CallIndex>, reason: String },
}

/// A message from an attempt.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// How this machine differs from the one that recorded.
    Remark(String),
    Stop(Stop),
}

impl Plan {
    /// One of the attempt's [`file`](mod@file)s.
    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(&self.folder).join(name)
    }
}

impl Probe {
    /// Whether the driver's core dump is on.
    pub fn dumps(self) -> bool {
        matches!(self, Probe::Dump | Probe::Markers)
    }
}

impl Message {
    pub fn remark(self) -> Option<String> {
        if let Message::Remark(remark) = self { Some(remark) } else { None }
    }

    pub fn stop(self) -> Option<Stop> {
        if let Message::Stop(stop) = self { Some(stop) } else { None }
    }
}

impl Stop {
    pub fn unable(call: CallIndex, reason: impl ToString) -> Stop {
        Stop::Unable { call: Some(call), reason: reason.to_string() }
    }

    /// The machine or the file is at fault, and no call in particular.
    pub fn unfit(reason: impl ToString) -> Stop {
        Stop::Unable { call: None, reason: reason.to_string() }
    }
}

impl From<format::Error> for Stop {
    fn from(error: format::Error) -> Stop {
        Stop::unfit(format!("the trace {error}"))
    }
}
