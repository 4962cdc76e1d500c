//! Keeps the recorded order across threads: calls start in order, each after every call that had returned before it.

use parking_lot::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::thread::Thread;
use std::time::{Duration, Instant};

/// Waking a thread takes as long as many launches, so it is woken this many turns before its own.
const NEAR: u64 = 32;
/// A short wait spins this often, then offers its core to other threads for this long, and only then sleeps.
const SPINS: u32 = 100;
const YIELDING: Duration = Duration::from_micros(300);

/// A number of jobs that only grows, and that threads wait for. It has its cache lines to itself.
#[repr(align(128))]
pub struct Counter {
    value: AtomicU64,
    /// The least value that a sleeper waits for.
    wanted: AtomicU64,
    sleepers: Mutex<Vec<(u64, Thread)>>,
}

impl Default for Counter {
    fn default() -> Counter {
        Counter { value: AtomicU64::new(0), wanted: AtomicU64::new(u64::MAX), sleepers: Mutex::default() }
    }
}

impl Counter {
    /// Wakes only the threads that wait for no more than `value`. It has no fence, which after a launch would wait for
    /// the write to the GPU, so it can miss a thread that is just falling asleep.
    pub fn raise(&self, value: u64) {
        self.value.store(value, Release);
        if self.wanted.load(Relaxed) <= value {
            let mut sleepers = self.sleepers.lock();
            sleepers.extract_if(.., |(wanted, _)| *wanted <= value).for_each(|(_, thread)| thread.unpark());
            self.wanted.store(sleepers.iter().map(|&(wanted, _)| wanted).min().unwrap_or(u64::MAX), SeqCst);
        }
    }

    pub fn has_reached(&self, value: u64) -> bool {
        self.value.load(Acquire) >= value
    }

    /// Waits on a counter that goes up by one at a time.
    pub fn wait_turn(&self, value: u64) {
        self.sleep_until(value.saturating_sub(NEAR));
        self.wait(value);
    }

    /// Waits for a value that will probably come soon.
    pub fn wait(&self, value: u64) {
        for _ in 0..SPINS {
            if self.has_reached(value) {
                return;
            }
            std::hint::spin_loop();
        }
        let start = Instant::now();
        while !self.has_reached(value) && start.elapsed() < YIELDING {
            std::thread::yield_now();
        }
        self.sleep_until(value);
    }

    pub fn sleep_until(&self, value: u64) {
        if self.has_reached(value) {
            return;
        }
        let mut sleepers = self.sleepers.lock();
        sleepers.push((value, std::thread::current()));
        self.wanted.fetch_min(value, SeqCst);
        drop(sleepers);
        // A sleeper that has been missed finds out by itself.
        let mut nap = YIELDING;
        while !self.has_reached(value) {
            std::thread::park_timeout(nap);
            nap = nap.saturating_mul(8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_short_and_long_turns_in_order() {
        let owner = |turn: u64| (turn / [1, 3 * NEAR][turn as usize / 1000 % 2]) % 6;
        let (counter, taken) = (&Counter::default(), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            for thread in 0..6 {
                scope.spawn(move || {
                    for turn in (0..3000).filter(|&turn| owner(turn) == thread) {
                        counter.wait_turn(turn);
                        taken.lock().push(turn);
                        counter.raise(turn + 1);
                    }
                });
            }
            counter.sleep_until(3000);
        });
        assert_eq!(*taken.lock(), Vec::from_iter(0..3000));
    }
}
