//! The queue to the thread that writes the trace, so that slow storage never holds up the rings.
//! When storage cannot keep up, data goes first, and then the oldest waiting calls.

use crate::output::Output;
use crate::sink::Sink;
use anyhow::{Result, anyhow, bail};
use calls::CallIndex;
use calls::content::{Digest, PIECE};
use format::{Batch, Entry, Mark};
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// The program waits this long for its file to be made, and then goes ahead.
const OPENING: Duration = Duration::from_secs(2);

/// How much may wait for storage before uploads have to, and before the oldest waiting calls are dropped.
const DATA_BACKLOG: usize = 512 << 20;
const CALL_BACKLOG: usize = 768 << 20;
/// With this much waiting there is no time to compress data.
const HURRY: usize = 128 << 20;
/// Storage keeps up if it takes this much within this time.
const KEEPING_UP: (usize, Duration) = (32 << 20, Duration::from_millis(400));

/// How many pieces are written at once, and how many of their buffers are kept.
const MAX_TOGETHER: usize = 32;
const MAX_SPARE: usize = 128;

pub enum Item {
    Pieces(Vec<(Digest, Vec<u8>)>),
    Batch(Batch),
    Entry(Entry),
    Commit { durable: bool },
    Then(Box<dyn FnOnce() + Send>),
    Finish,
}

#[derive(Clone, Default)]
pub struct Status {
    /// Set once the file has been made.
    pub path: Option<PathBuf>,
    pub data_dropped: bool,
    /// Given once.
    pub warning: Option<String>,
    /// Why nothing more can be written.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    status: Status,
    /// The buffers of pieces that have been written. Fresh memory costs more than the copy into it.
    spare: Vec<Vec<u8>>,
    calls_dropped: bool,
    /// The trace's size limit, or 0 until it is known.
    limit: u64,
}

#[derive(Default)]
pub struct Store {
    queue: Mutex<Queue>,
    changed: Condvar,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Item::Pieces(pieces) => pieces.iter().map(|(_, bytes)| bytes.len()).sum(),
            Item::Batch(batch) => batch.bytes(),
            _ => 0,
        }
    }
}

impl Queue {
    fn drop_data(&mut self, from: CallIndex, reason: String) -> Option<Entry> {
        if std::mem::replace(&mut self.status.data_dropped, true) {
            return None;
        }
        self.status.warning =
            Some(format!("{reason}, so the trace gets no more data; it will be readable, but replay only up to here"));
        Some(Entry::Mark(Mark::DataDropped { from, reason }))
    }
}

impl Store {
    /// Fails if the file cannot be made, provided that storage says so in time. `opened` is told its path.
    pub fn start(
        create: impl FnOnce() -> Result<Output> + Send + 'static,
        opened: impl FnOnce(&Path) + Send + 'static,
        max_size: Option<u64>,
        first: Vec<Entry>,
    ) -> Result<Arc<Store>> {
        let store = Arc::new(Store::default());
        let own = store.clone();
        let write = move || {
            let output = create()?;
            let sink = Sink::start(&own, &output, max_size, first)?;
            opened(&output.path);
            own.update(|status| {
                (status.path, status.warning) = (Some(output.path), status.warning.take().or(output.remark))
            });
            sink.run()
        };
        let own = store.clone();
        *store.thread.lock() = Some(std::thread::spawn(move || {
            write().unwrap_or_else(|error| own.fail(format!("{error:#}")));
        }));
        let mut queue = store.queue.lock();
        let is_opening = |queue: &mut Queue| queue.status.path.is_none() && queue.status.failure.is_none();
        store.changed.wait_while_for(&mut queue, is_opening, OPENING);
        if let Some(failure) = queue.status.failure.take() {
            bail!(failure);
        }
        drop(queue);
        Ok(store)
    }

    /// How large a batch may be, so that several fit into the part of a full trace that holds the latest calls.
    pub fn batch_bytes(&self) -> usize {
        (self.queue.lock().limit / 32).clamp(16 << 10, 16 << 20) as usize
    }

    pub fn set_limit(&self, limit: u64) {
        self.queue.lock().limit = limit;
    }

    /// Gives up keeping data. The first caller gets the mark that says so.
    pub fn drop_data(&self, from: CallIndex, reason: String) -> Option<Entry> {
        self.queue.lock().drop_data(from, reason)
    }

    pub fn entry(&self, entry: Entry) {
        self.push(Item::Entry(entry));
    }

    /// Makes all that came before readable. `durable` also makes it survive a reboot, which a hang may end in.
    pub fn commit(&self, durable: bool) {
        self.push(Item::Commit { durable });
    }

    /// Does something once all that came before has been written.
    pub fn then(&self, action: impl FnOnce() + Send + 'static) {
        self.push(Item::Then(Box::new(action)));
    }

    /// Waits while storage is behind but making good progress. `now` is the next call's index.
    pub fn piece(&self, digest: Digest, bytes: &[u8], now: CallIndex) {
        let mut queue = self.queue.lock();
        if queue.bytes > DATA_BACKLOG && !queue.status.data_dropped {
            let is_behind = |queue: &mut Queue| queue.bytes > DATA_BACKLOG - KEEPING_UP.0;
            if self.changed.wait_while_for(&mut queue, is_behind, KEEPING_UP.1).timed_out() {
                let mark = queue.drop_data(now, "storage cannot keep up".into());
                queue.items.extend(mark.map(Item::Entry));
            }
        }
        if queue.status.data_dropped {
            return;
        }
        let mut buffer = queue.spare.pop_if(|spare| spare.len() == bytes.len()).unwrap_or_default();
        drop(queue);
        bytes.clone_into(&mut buffer);
        let mut queue = self.queue.lock();
        queue.bytes += buffer.len();
        match queue.items.back_mut() {
            Some(Item::Pieces(pieces)) if pieces.len() < MAX_TOGETHER => pieces.push((digest, buffer)),
            _ => queue.items.push_back(Item::Pieces(vec![(digest, buffer)])),
        }
        self.changed.notify_all();
    }

    pub fn recycle(&self, buffers: impl Iterator<Item = Vec<u8>>) {
        let whole: Vec<Vec<u8>> = buffers.filter(|buffer| buffer.len() == PIECE).collect();
        let mut queue = self.queue.lock();
        if queue.spare.len() < MAX_SPARE {
            queue.spare.extend(whole);
        }
    }

    pub fn batch(&self, batch: Batch) {
        self.push(Item::Batch(batch));
        let mut queue = self.queue.lock();
        while queue.bytes > CALL_BACKLOG {
            let oldest = queue.items.iter().position(|item| matches!(item, Item::Batch(_)));
            let Some(Item::Batch(dropped)) = oldest.and_then(|position| queue.items.remove(position)) else { break };
            queue.bytes -= dropped.bytes();
            if !std::mem::replace(&mut queue.calls_dropped, true) {
                let reason = "storage cannot keep up".to_owned();
                let data = queue.drop_data(dropped.first(), reason.clone());
                queue.items.extend(
                    data.into_iter()
                        .chain([Entry::Mark(Mark::CallsDropped { from: dropped.first(), reason })])
                        .map(Item::Entry),
                );
            }
        }
    }

    pub fn fail(&self, reason: String) {
        self.update(|status| _ = status.failure.get_or_insert(reason));
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.queue.lock().status);
        self.changed.notify_all();
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.queue.lock().status.path.clone()
    }

    pub fn status(&self) -> Status {
        let mut queue = self.queue.lock();
        let warning = queue.status.warning.take();
        Status { warning, ..queue.status.clone() }
    }

    pub fn finish(&self) -> Result<()> {
        self.push(Item::Finish);
        let thread = self.thread.lock().take();
        thread.map(JoinHandle::join).transpose().map_err(|_| anyhow!("the writer crashed"))?;
        self.status().failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }

    fn push(&self, item: Item) {
        let mut queue = self.queue.lock();
        queue.bytes += item.bytes();
        queue.items.push_back(item);
        self.changed.notify_all();
    }

    /// The next item, and whether the writer has fallen behind.
    pub fn pop(&self) -> (Item, bool) {
        let mut queue = self.queue.lock();
        loop {
            if let Some(item) = queue.items.pop_front() {
                queue.bytes -= item.bytes();
                self.changed.notify_all();
                return (item, queue.bytes > HURRY);
            }
            self.changed.wait(&mut queue);
        }
    }
}
