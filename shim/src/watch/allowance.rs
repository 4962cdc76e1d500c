//! The time that may be spent on comparing large blocks, whose cost has nothing to do with the work at hand.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// This much, and one part in so many of the run.
const GRANT: Duration = Duration::from_secs(2);
const SHARE: u32 = 50;

pub struct Allowance {
    since: Instant,
    spent_ns: AtomicU64,
}

impl Default for Allowance {
    fn default() -> Allowance {
        Allowance { since: Instant::now(), spent_ns: AtomicU64::new(0) }
    }
}

impl Allowance {
    /// Does the work, unless the time has been used up.
    pub fn spend(&self, work: impl FnOnce()) -> bool {
        let start = Instant::now();
        let is_left = Duration::from_nanos(self.spent_ns.load(Relaxed)) < GRANT + (start - self.since) / SHARE;
        if is_left {
            work();
            self.spent_ns.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        }
        is_left
    }
}
