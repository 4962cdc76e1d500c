//! Consecutive calls, stored by column, with each distinct body once.

use crate::{Body, Call};
use calls::{CallIndex, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Calls on their way to a [`Writer`](crate::Writer).
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) first: CallIndex,
    pub(crate) start_ns: u64,
    pub(crate) columns: Columns,
    known: FxHashMap<Arc<Body>, u32>,
    last_start_ns: u64,
    bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Columns {
    bodies: Vec<Arc<Body>>,
    body: Vec<u32>,
    thread: Vec<u32>,
    /// The time since the previous call's start.
    gap_ns: Vec<u64>,
    /// One more than the duration, or 0 if the call has not returned.
    duration_ns: Vec<u64>,
}

impl Batch {
    /// Adds the call that comes next. Starts must not go backwards.
    pub fn push(&mut self, index: CallIndex, thread: ThreadId, start_ns: u64, end_ns: Option<u64>, body: &Body) {
        if self.is_empty() {
            (self.first, self.start_ns, self.last_start_ns) = (index, start_ns, start_ns);
        }
        let columns = &mut self.columns;
        let position = self.known.get(body).copied().unwrap_or_else(|| {
            self.bytes += body.input.len() + body.output.len() + 128 * (1 + body.notes.len());
            let (body, position) = (Arc::new(body.clone()), columns.bodies.len() as u32);
            columns.bodies.push(body.clone());
            self.known.insert(body, position);
            position
        });
        columns.body.push(position);
        columns.thread.push(thread.0);
        columns.gap_ns.push(start_ns.saturating_sub(self.last_start_ns));
        columns.duration_ns.push(end_ns.map_or(0, |end_ns| end_ns.saturating_sub(start_ns) + 1));
        self.last_start_ns = self.last_start_ns.max(start_ns);
        self.bytes += 24;
    }

    pub fn first(&self) -> CallIndex {
        self.first
    }

    pub fn len(&self) -> usize {
        self.columns.body.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.columns.bodies.iter().map(|body| &**body)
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
