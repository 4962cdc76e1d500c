//! Turns the processor's ticks into nanoseconds since the recording began.

use std::time::{Duration, Instant};

/// A line through the latest anchor. Its slope is refined as time passes, and it never jumps.
pub struct Clock {
    origin: (u64, Instant),
    anchor: (u64, u64),
    ns_per_tick: f64,
}

impl Clock {
    /// `zero` is the tick at which the recording began.
    pub fn new(zero: u64) -> Clock {
        let mut clock = Clock { origin: sample(), anchor: (zero, 0), ns_per_tick: 0.0 };
        std::thread::sleep(Duration::from_micros(500));
        clock.calibrate();
        clock
    }

    fn calibrate(&mut self) -> u64 {
        let (ticks, now) = sample();
        self.ns_per_tick = (now - self.origin.1).as_nanos() as f64 / ticks.saturating_sub(self.origin.0).max(1) as f64;
        ticks
    }

    /// Moves the anchor to the present, and returns that time.
    pub fn advance(&mut self) -> u64 {
        let ticks = self.calibrate();
        self.anchor = (ticks, self.ns(ticks));
        self.anchor.1
    }

    /// The time of the latest [`advance`](Self::advance).
    pub fn horizon(&self) -> u64 {
        self.anchor.1
    }

    pub fn now(&self) -> u64 {
        self.ns(arch::ticks())
    }

    pub fn ns(&self, ticks: u64) -> u64 {
        self.anchor.1.saturating_add_signed((ticks.wrapping_sub(self.anchor.0) as i64 as f64 * self.ns_per_tick) as i64)
    }
}

/// Both clocks at one moment: the closest of a few tries, since the thread can be preempted between them.
fn sample() -> (u64, Instant) {
    let once = |_| {
        let (before, now) = (arch::ticks(), Instant::now());
        (arch::ticks().wrapping_sub(before), before, now)
    };
    let (_, ticks, now) = [0; 3].map(once).into_iter().min().unwrap_or_else(|| once(0));
    (ticks, now)
}
