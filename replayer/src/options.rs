//! What the user asks of a replay.

use format::Trace;
use std::time::Duration;

/// For a trace that does not say what its recording was given.
const HANG_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Make one more run, which measures how long the GPU takes over each piece of work.
    pub timings: bool,
    /// `None` makes one run, and more if a recorded failure does not come back.
    pub runs: Option<u32>,
    /// `None` takes the recording's.
    pub hang_after: Option<Duration>,
    pub placed: bool,
    /// Perturb each run by another seed.
    pub chaos: bool,
    /// Perturb each run by this seed.
    pub seed: Option<u64>,
    /// Ranks of a parallel job take different seeds.
    pub rank: u64,
    pub sanitize: bool,
    pub allow_mps: bool,
}

impl Options {
    pub(crate) fn hang_after_ns(&self, trace: &Trace) -> u64 {
        let recorded = || trace.context.get("hang_after_ns")?.parse().ok().map(Duration::from_nanos);
        let limit = self.hang_after.or_else(recorded).unwrap_or(HANG_AFTER).as_nanos() as u64;
        limit.saturating_mul(if self.sanitize { crate::sanitizer::SLOWDOWN } else { 1 })
    }
}
