//! Keeps the recorded order across threads: calls start in order, each after every call that had returned before it.

use parking_lot::{Condvar, Mutex};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A turn usually comes within a launch's time, which is less than sleeping and waking would take.
const SPINS: u32 = 400;

#[derive(Default)]
pub struct Turns {
    /// How many jobs have started.
    pub started: AtomicU64,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Turns {
    /// Waits until a counter that is changed through [`raise`](Self::raise) has reached `value`.
    pub fn wait(&self, counter: &AtomicU64, value: u64) {
        for _ in 0..SPINS {
            if counter.load(SeqCst) >= value {
                return;
            }
            std::hint::spin_loop();
        }
        let mut lock = self.lock.lock();
        self.sleepers.fetch_add(1, SeqCst);
        self.changed.wait_while(&mut lock, |()| counter.load(SeqCst) < value);
        self.sleepers.fetch_sub(1, SeqCst);
    }

    pub fn raise(&self, counter: &AtomicU64, value: u64) {
        counter.store(value, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }
}
