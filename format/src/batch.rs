//! Consecutive calls, stored by column, with one body for calls that repeat.

use crate::{Body, Call};
use calls::{CallIndex, Status, ThreadId};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;
use std::sync::Arc;

const RECENT: usize = 8192;

/// Calls on their way to a [`Writer`](crate::Writer). They are encoded as they come, so that none takes an allocation.
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) first: CallIndex,
    pub(crate) start_ns: u64,
    /// The fields of [`Columns`].
    bodies: Column,
    body: Column,
    thread: Column,
    gap_ns: Column,
    duration_ns: Column,
    /// The latest body for each remainder of its hash. A table of all of them would not stay in the processor's cache.
    recent: Vec<Known>,
    last_start_ns: u64,
    bytes: usize,
    open_calls: usize,
    has_fault: bool,
}

#[derive(Clone, Copy, Default)]
struct Known {
    hash: u32,
    position: u32,
    /// Where its bytes start.
    start: u32,
}

/// The encoded items of a `Vec`.
#[derive(Clone, Default)]
struct Column {
    len: u32,
    bytes: Vec<u8>,
}

#[derive(Deserialize)]
pub(crate) struct Columns {
    bodies: Vec<Arc<Body>>,
    body: Vec<u32>,
    thread: Vec<u32>,
    /// The time since the previous call's start.
    gap_ns: Vec<u64>,
    /// One more than the duration, or 0 if the call has not returned.
    duration_ns: Vec<u64>,
}

impl Column {
    fn push(&mut self, item: &impl Serialize) {
        postcard::to_extend(item, &mut self.bytes).expect("a Vec takes all that is written");
        self.len += 1;
    }
}

impl Batch {
    /// Adds the call that comes next. Starts must not go backwards.
    pub fn push(&mut self, index: CallIndex, thread: ThreadId, start_ns: u64, end_ns: Option<u64>, body: &Body) {
        if self.is_empty() {
            (self.first, self.start_ns, self.last_start_ns) = (index, start_ns, start_ns);
            self.recent = vec![Known::default(); RECENT];
        }
        let position = self.intern(body);
        self.body.push(&position);
        self.thread.push(&thread.0);
        self.gap_ns.push(&start_ns.saturating_sub(self.last_start_ns));
        self.duration_ns.push(&end_ns.map_or(0, |end_ns| end_ns.saturating_sub(start_ns) + 1));
        self.last_start_ns = self.last_start_ns.max(start_ns);
        self.bytes += 24;
        self.open_calls += usize::from(body.result.is_none());
        self.has_fault |= body.result.is_some_and(Status::is_fault);
    }

    fn intern(&mut self, body: &Body) -> u32 {
        let (position, start) = (self.bodies.len, self.bodies.bytes.len());
        self.bodies.push(body);
        let (earlier, new) = self.bodies.bytes.split_at(start);
        let hash = FxBuildHasher.hash_one(new) as u32;
        let known = &mut self.recent[hash as usize % RECENT];
        // No body's encoding is the start of another's.
        if known.hash == hash && earlier[known.start as usize..].starts_with(new) {
            self.bodies.bytes.truncate(start);
            self.bodies.len = position;
            return known.position;
        }
        *known = Known { hash, position, start: start as u32 };
        self.bytes += new.len() + 128;
        position
    }

    /// Hands over the calls so far, and makes room for as many again.
    pub fn take(&mut self) -> Batch {
        self.recent = Vec::new();
        let room = |column: &Column| Column { len: 0, bytes: Vec::with_capacity(column.bytes.len()) };
        let [bodies, body, thread, gap_ns, duration_ns] = self.columns().map(room);
        std::mem::replace(self, Batch { bodies, body, thread, gap_ns, duration_ns, ..Batch::default() })
    }

    fn columns(&self) -> [&Column; 5] {
        [&self.bodies, &self.body, &self.thread, &self.gap_ns, &self.duration_ns]
    }

    pub fn first(&self) -> CallIndex {
        self.first
    }

    pub fn len(&self) -> usize {
        self.body.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many of its calls have not returned.
    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    pub fn has_fault(&self) -> bool {
        self.has_fault
    }

    /// Its [`Columns`], encoded.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let len = self.columns().iter().map(|column| 8 + column.bytes.len()).sum();
        let mut whole = Column { len: 0, bytes: Vec::with_capacity(len) };
        for column in self.columns() {
            whole.push(&column.len);
            whole.bytes.extend_from_slice(&column.bytes);
        }
        whole.bytes
    }
}

impl Columns {
    /// `None` if the columns do not fit each other, or name a call that this build does not know.
    pub fn calls(&self, first: CallIndex, mut start_ns: u64) -> Option<Vec<Call>> {
        let mut calls = Vec::with_capacity(self.body.len());
        for (position, &body) in self.body.iter().enumerate() {
            let body = self.bodies.get(body as usize)?.clone();
            start_ns = start_ns.checked_add(*self.gap_ns.get(position)?)?;
            calls.push(Call {
                index: CallIndex(first.0.checked_add(position as u64)?),
                thread: ThreadId(*self.thread.get(position)?),
                start_ns,
                end_ns: self
                    .duration_ns
                    .get(position)?
                    .checked_sub(1)
                    .map(|duration| start_ns.saturating_add(duration)),
                row: body.call.row()?,
                body,
            });
        }
        Some(calls)
    }
}
