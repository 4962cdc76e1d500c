//! When each call's work ran on the GPU. `offtrace replay --timings` measures it, and saves it beside the trace.

use crate::Trace;
use crate::container::MAX_BLOCK;
use calls::CallIndex;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

const MAGIC: &str = "offtrace timings 1";

/// Each duration is a replay's. Each start is the earliest that the recorded calls and their ordering allow,
/// on the trace's own time axis.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    /// A call, and the start and end of its work in nanoseconds, in the order of the calls.
    pub spans: Vec<(CallIndex, u64, u64)>,
}

/// Tells the timings of one recording from those of another that had the same name.
fn identity(trace: &Trace) -> String {
    let value = |key| trace.context.get(key).map_or("", String::as_str);
    format!("{MAGIC} {} {} {}", value("started_ns"), value("pid"), trace.call_count())
}

impl Timings {
    /// `run.trace` has its timings in `run.trace.timings`.
    pub fn path(trace: &Path) -> PathBuf {
        trace.with_added_extension("timings")
    }

    /// `None` if the trace at `path` has no timings that are whole and its own.
    pub fn load(path: &Path, trace: &Trace) -> Option<Timings> {
        let file = std::fs::File::open(Some(Timings::path(path)).filter(|path| path.is_file())?).ok()?;
        let mut bytes = Vec::new();
        zstd::Decoder::new(file).ok()?.take(4 * MAX_BLOCK as u64).read_to_end(&mut bytes).ok()?;
        let (found, timings): (String, Timings) = postcard::from_bytes(&bytes).ok()?;
        (found == identity(trace)).then_some(timings)
    }

    pub fn write(&self, trace: &Trace, out: impl Write) -> io::Result<()> {
        let mut encoder = zstd::Encoder::new(out, 1)?;
        encoder.include_checksum(true)?;
        encoder.write_all(&postcard::to_vec(&(identity(trace), self)).map_err(io::Error::other)?)?;
        encoder.finish().map(drop)
    }

    pub fn get(&self, call: CallIndex) -> Option<Range<u64>> {
        let position = self.spans.binary_search_by_key(&call, |&(call, ..)| call).ok()?;
        Some(self.spans[position].1..self.spans[position].2)
    }
}
