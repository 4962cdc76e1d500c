//! Writes the trace on a thread of its own, so that slow storage never holds up the rings.
//!
//! When storage cannot keep up or the size limit is near, data goes first. After that the trace keeps its start and
//! its latest calls, which are written over each other at the end of the file.

use crate::output::Output;
use anyhow::{Context, Result, anyhow};
use calls::CallIndex;
use calls::content::Digest;
use format::{Batch, Checkpoint, Entry, Mark, Writer, text};
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const DEFAULT_MAX_SIZE: u64 = 8_000_000_000;

/// How much may wait for storage before uploads have to, and before the oldest waiting calls are dropped.
const DATA_BACKLOG: usize = 512 << 20;
const CALL_BACKLOG: usize = 768 << 20;
/// With this much waiting there is no time to compress data.
const HURRY: usize = 128 << 20;
/// Storage keeps up if it takes this much within this time.
const KEEPING_UP: (usize, Duration) = (32 << 20, Duration::from_millis(400));
/// The latest calls of a full trace take at most this much memory.
const TAIL: usize = 32 << 20;

enum Item {
    Piece(Digest, Vec<u8>),
    Batch(Batch),
    Entry(Entry),
    Commit { durable: bool },
    Finish,
}

#[derive(Clone, Default)]
pub struct Status {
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
    calls_dropped: bool,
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
            Item::Piece(_, bytes) => bytes.len(),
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
    /// Writes the first entries before it returns, so that a reader never finds the file without them.
    pub fn start(output: &Output, max_size: Option<u64>, first: Vec<Entry>) -> Result<Arc<Store>> {
        let begin = || -> io::Result<Sink> {
            let space = rustix::fs::fstatvfs(&output.file)?;
            let free = if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) };
            let mut writer = Writer::new(output.file.try_clone()?)?;
            first.into_iter().for_each(|entry| writer.entry(entry));
            Ok(Sink {
                committed: writer.commit()?,
                writer,
                file: output.file.try_clone()?,
                limit: max_size.unwrap_or(DEFAULT_MAX_SIZE.min(free / 2)),
                stored: FxHashSet::default(),
                next: CallIndex(0),
                tail: None,
            })
        };
        let sink = begin().inspect_err(|_| _ = std::fs::remove_file(&output.path));
        let sink = sink.with_context(|| format!("cannot write {}", output.path.display()))?;
        let store = Arc::new(Store::default());
        let own = store.clone();
        *store.thread.lock() = Some(std::thread::spawn(move || sink.run(&own)));
        Ok(store)
    }

    pub fn entry(&self, entry: Entry) {
        self.push(Item::Entry(entry));
    }

    /// Makes all that came before readable. `durable` also makes it survive a reboot, which a hang may end in.
    pub fn commit(&self, durable: bool) {
        self.push(Item::Commit { durable });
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
        let is_wanted = !queue.status.data_dropped;
        drop(queue);
        if is_wanted {
            self.push(Item::Piece(digest, bytes.to_vec()));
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
        self.queue.lock().status.failure.get_or_insert(reason);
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
    fn pop(&self) -> (Item, bool) {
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

/// The writing thread's side.
struct Sink {
    writer: Writer,
    file: File,
    committed: Checkpoint,
    limit: u64,
    stored: FxHashSet<Digest>,
    /// The index after the last call that has come through.
    next: CallIndex,
    tail: Option<Tail>,
}

/// All that comes after the last commit of a full trace.
struct Tail {
    batches: VecDeque<Batch>,
    entries: Vec<Entry>,
    written: Instant,
}

impl Sink {
    fn run(mut self, store: &Store) {
        let error = loop {
            let (item, hurry) = store.pop();
            let is_last = matches!(item, Item::Finish);
            match self.write(store, item, hurry) {
                Ok(()) if is_last => return,
                Ok(()) => {}
                Err(error) => break (error, is_last),
            }
        };
        let reason = format!("cannot write the trace: {}", error.0);
        store.fail(reason.clone());
        // Giving up what was not committed often makes room to say why the trace stops.
        if self.writer.rewind(self.committed).is_ok() {
            self.writer.entry(Entry::Mark(Mark::Stopped { reason }));
            _ = self.writer.commit();
        }
        self.writer.abandon();
        while !error.1 && !matches!(store.pop().0, Item::Finish) {}
    }

    fn write(&mut self, store: &Store, item: Item, hurry: bool) -> io::Result<()> {
        let full = || format!("the trace has reached its size limit of {}", text::size(self.limit));
        match item {
            Item::Piece(digest, _) if self.tail.is_some() || self.stored.contains(&digest) => {}
            Item::Piece(_, bytes) if self.writer.size()? + bytes.len() as u64 > self.limit / 8 * 7 => {
                let mark = store.queue.lock().drop_data(self.next, full());
                mark.into_iter().for_each(|mark| self.writer.entry(mark));
            }
            Item::Piece(digest, bytes) => {
                self.stored.insert(digest);
                self.writer.piece(digest, &bytes, !hurry)?;
            }
            Item::Batch(batch) => {
                self.next = CallIndex(batch.first().0 + batch.len() as u64);
                if self.tail.is_none() {
                    self.committed = self.writer.commit()?;
                    self.writer.batch(&batch)?;
                    if self.writer.size()? <= self.limit - self.limit / 16 {
                        return Ok(());
                    }
                    let data = store.queue.lock().drop_data(batch.first(), full());
                    let entries = data
                        .into_iter()
                        .chain([Entry::Mark(Mark::CallsDropped { from: batch.first(), reason: full() })])
                        .collect();
                    self.tail = Some(Tail { batches: VecDeque::new(), entries, written: Instant::now() });
                }
                self.tail.iter_mut().for_each(|tail| tail.push(batch.clone()));
            }
            Item::Entry(entry) => match &mut self.tail {
                Some(tail) => tail.push_entry(entry),
                None => self.writer.entry(entry),
            },
            Item::Commit { durable } => {
                match &self.tail {
                    None => self.committed = self.writer.commit()?,
                    Some(tail) if durable || tail.written.elapsed() >= Duration::from_millis(500) => {
                        self.rewrite_tail()?
                    }
                    Some(_) => {}
                }
                if durable {
                    self.file.sync_data()?;
                }
            }
            Item::Finish => {
                self.rewrite_tail()?;
                self.writer.finish()?;
            }
        }
        Ok(())
    }

    fn rewrite_tail(&mut self) -> io::Result<()> {
        let Some(tail) = &mut self.tail else { return Ok(()) };
        tail.written = Instant::now();
        loop {
            self.writer.rewind(self.committed)?;
            tail.batches.iter().try_for_each(|batch| self.writer.batch(batch))?;
            tail.entries.iter().for_each(|entry| self.writer.entry(entry.clone()));
            self.writer.commit()?;
            if self.writer.size()? <= self.limit || !tail.shed() {
                return Ok(());
            }
        }
    }
}

impl Tail {
    fn push(&mut self, batch: Batch) {
        self.batches.push_back(batch);
        while self.batches.iter().map(Batch::bytes).sum::<usize>() > TAIL && self.shed() {}
    }

    fn push_entry(&mut self, entry: Entry) {
        let totals = self
            .entries
            .iter_mut()
            .find_map(|known| if let Entry::Counted(totals) = known { Some(totals) } else { None });
        match (entry, totals) {
            (Entry::Counted(more), Some(totals)) => {
                for (call, count) in more {
                    match totals.iter_mut().find(|(known, _)| *known == call) {
                        Some((_, total)) => *total += count,
                        None => totals.push((call, count)),
                    }
                }
            }
            (entry, _) => self.entries.push(entry),
        }
    }

    /// Drops the batch that matters least. The latest stays, and so do the first fault and the calls that led to it.
    fn shed(&mut self) -> bool {
        let has_fault = |batch: &Batch| batch.bodies().any(|body| body.result.is_some_and(calls::Status::is_fault));
        let victim = match self.batches.iter().position(has_fault) {
            Some(fault) if fault + 2 < self.batches.len() => fault + 1,
            Some(0) => return false,
            _ if self.batches.len() > 1 => 0,
            _ => return false,
        };
        let Some(dropped) = self.batches.remove(victim) else { return false };
        let gone = dropped.first().0..dropped.first().0 + dropped.len() as u64;
        self.entries.retain(|entry| !matches!(entry, Entry::Returned { index, .. } if gone.contains(&index.0)));
        true
    }
}
