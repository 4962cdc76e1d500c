//! Work on another thread, so that keys never wait for it.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

/// Dropping a job makes its next report fail, which is its cue to stop.
pub struct Job<T> {
    reports: Receiver<T>,
    finished: bool,
}

impl<T: Send + 'static> Job<T> {
    pub fn spawn(work: impl FnOnce(&Sender<T>) + Send + 'static) -> Job<T> {
        let (sender, reports) = channel();
        std::thread::spawn(move || work(&sender));
        Job { reports, finished: false }
    }

    /// What it has reported since the last look.
    pub fn take(&mut self) -> Vec<T> {
        let next =
            || self.reports.try_recv().inspect_err(|error| self.finished = *error == TryRecvError::Disconnected).ok();
        std::iter::from_fn(next).collect()
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }
}
