//! Writes the trace, within its size limit.
//!
//! Data stops at seven eighths of the limit. The last sixteenth is for the [`Tail`]: whenever that is full, it is cut
//! off and written again with only the latest calls.

use crate::output::Output;
use crate::store::{Item, Store};
use crate::tail::Tail;
use anyhow::{Context, Result};
use calls::CallIndex;
use calls::content::Digest;
use format::{Batch, Checkpoint, Entry, Mark, Reserve, Writer, text};
use rustc_hash::FxHashSet;
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;

const DEFAULT_MAX_SIZE: u64 = 8_000_000_000;

/// Past this many pieces the recorder forgets which it has, and may store one a second time.
const MAX_REMEMBERED: usize = 4 << 20;

pub struct Sink<'a> {
    store: &'a Store,
    writer: Writer,
    file: File,
    reserve: Reserve,
    committed: Checkpoint,
    limit: u64,
    /// The user has set the limit, so the trace may take all the free space and not only half.
    is_entitled: bool,
    /// The size at which to look at the free space again.
    next_look: u64,
    stored: FxHashSet<Digest>,
    /// The index after the last call that has come through.
    next: CallIndex,
    /// With the state of the file where it starts.
    tail: Option<(Checkpoint, Tail)>,
}

impl<'a> Sink<'a> {
    /// Writes the first entries, so that a reader never finds the file without them.
    pub fn start(store: &'a Store, output: &Output, max_size: Option<u64>, first: Vec<Entry>) -> Result<Sink<'a>> {
        let begin = || -> io::Result<Sink> {
            let mut writer = Writer::new(output.file.try_clone()?)?;
            first.into_iter().for_each(|entry| writer.entry(entry));
            let mut sink = Sink {
                store,
                reserve: writer.reserve()?,
                committed: writer.commit()?,
                writer,
                file: output.file.try_clone()?,
                limit: max_size.unwrap_or(DEFAULT_MAX_SIZE).min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)),
                is_entitled: max_size.is_some(),
                next_look: 0,
                stored: FxHashSet::default(),
                next: CallIndex(0),
                tail: None,
            };
            sink.size().map(|_| sink)
        };
        let sink = begin().inspect_err(|_| _ = std::fs::remove_file(&output.path));
        sink.with_context(|| format!("cannot write {}", output.path.display()))
    }

    pub fn run(mut self) -> Result<()> {
        let error = loop {
            let (item, hurry) = self.store.pop();
            let is_last = matches!(item, Item::Finish);
            match self.write(item, hurry) {
                Ok(()) if is_last => return Ok(()),
                Ok(()) => {}
                Err(error) => break anyhow::Error::from(error).context("cannot write the trace"),
            }
        };
        // What was not committed is of no use, and the job may need the space.
        _ = self.writer.rewind(self.committed);
        _ = self.writer.stop(self.reserve, &format!("{error:#}"));
        Err(error)
    }

    /// The file's size. As that grows the limit falls, to keep it within the space that is left: other ranks, and the
    /// job itself, write to the same disk.
    fn size(&mut self) -> io::Result<u64> {
        let size = self.writer.size()?;
        if size >= self.next_look && self.tail.is_none() {
            let space = rustix::fs::fstatvfs(&self.file)?;
            let free = if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) };
            let room = if self.is_entitled { free.saturating_add(size) } else { free.midpoint(size) };
            self.limit = self.limit.min(room.max(size + size / 7));
            self.next_look = size + self.limit / 256;
            self.store.set_limit(self.limit);
        }
        Ok(size)
    }

    fn write(&mut self, item: Item, hurry: bool) -> io::Result<()> {
        match item {
            Item::Pieces(pieces) => {
                self.pieces(&pieces, hurry)?;
                self.store.recycle(pieces.into_iter().map(|(_, buffer)| buffer));
            }
            Item::Batch(batch) => self.batch(batch)?,
            Item::Entry(entry) => self.entry(entry),
            Item::Commit { durable } => {
                self.committed = self.writer.commit()?;
                if durable {
                    self.file.sync_data()?;
                }
            }
            Item::Then(action) => action(),
            Item::Finish => self.writer.finish()?,
        }
        Ok(())
    }

    fn pieces(&mut self, pieces: &[(Digest, Vec<u8>)], hurry: bool) -> io::Result<()> {
        if self.stored.len() >= MAX_REMEMBERED {
            self.stored.clear();
        }
        let (mut size, mut kept) = (self.size()?, Vec::new());
        for (digest, bytes) in pieces {
            if self.stored.contains(digest) {
                continue;
            }
            let fits = |size: u64, limit: u64| size + bytes.len() as u64 <= limit / 8 * 7;
            // The pieces so far may take much less once they are compressed.
            if !fits(size, self.limit) {
                self.writer.pieces(kept.drain(..), !hurry)?;
                size = self.size()?;
            }
            if !fits(size, self.limit) || self.tail.is_some() {
                self.drop_data();
                break;
            }
            size += bytes.len() as u64;
            self.stored.insert(*digest);
            kept.push((*digest, &bytes[..]));
        }
        self.writer.pieces(kept, !hurry)
    }

    fn entry(&mut self, entry: Entry) {
        self.tail.iter_mut().for_each(|(_, tail)| tail.add_entry(entry.clone()));
        self.writer.entry(entry);
    }

    fn batch(&mut self, batch: Batch) -> io::Result<()> {
        self.committed = self.writer.commit()?;
        // A batch is never larger in the file than in memory.
        let end = self.size()? + batch.bytes() as u64;
        match self.tail {
            None if end > self.limit - self.limit / 16 => self.tail = Some((self.committed, Tail::new(batch.first()))),
            Some(_) if end > self.limit - self.limit / 256 => self.rewrite_tail()?,
            _ => {}
        }
        let before = self.writer.size()?;
        self.writer.batch(&batch)?;
        self.next = CallIndex(batch.first().0 + batch.len() as u64);
        if let Some((_, tail)) = &mut self.tail {
            tail.add_batch(batch, self.writer.size()? - before, self.limit / 64);
        }
        Ok(())
    }

    fn rewrite_tail(&mut self) -> io::Result<()> {
        self.drop_data();
        let reason = self.reason();
        let Some((start, tail)) = &self.tail else { return Ok(()) };
        self.committed = *start;
        self.writer.rewind(*start)?;
        self.writer.entry(Entry::Mark(Mark::CallsDropped { from: tail.from, reason }));
        tail.batches().try_for_each(|batch| self.writer.batch(batch))?;
        tail.entries().for_each(|entry| self.writer.entry(entry));
        self.committed = self.writer.commit()?;
        Ok(())
    }

    fn drop_data(&mut self) {
        if let Some(mark) = self.store.drop_data(self.next, self.reason()) {
            self.entry(mark);
        }
    }

    fn reason(&self) -> String {
        format!("the trace has reached its size limit of {}", text::size(self.limit))
    }
}
