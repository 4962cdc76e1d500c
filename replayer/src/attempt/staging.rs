//! Buffers that stand in for the pageable memory of a copy, for as long as its call lasts.

use super::Shared;
use super::host::Buffer;
use super::job::Job;
use crate::plan::Stop;
use calls::notes::Note;
use calls::op::{Declared, Op, Side, Verb};
use calls::order::Residence;
use calls::{Address, Region};
use format::{Call, text};

/// One worker's buffers.
#[derive(Default)]
pub struct Staging {
    sides: Vec<(Side, Buffer)>,
    spare: Vec<Buffer>,
}

impl Staging {
    /// Finds memory for each pageable side of the call's copy.
    pub(super) fn prepare(&mut self, shared: &Shared, job: &Job, op: &Op) -> Result<(), Stop> {
        if !self.sides.is_empty() {
            self.spare.extend(self.sides.drain(..).map(|(_, buffer)| buffer));
            self.spare.truncate(2);
        }
        let call = &job.call;
        for side in op.sides().filter(|side| is_pageable(shared, side)) {
            if job.is_captured || matches!(op, Op::Graph(_)) || call.row.verb == Verb::CopyBatch {
                // These are read and written after the call has returned.
                shared.host.map_as_recorded(call, side.region.span())?;
            } else if side.declared == Declared::Unified && call.succeeded() && !was_on_host(call, &side) {
                let reason = format!("it copies memory at {} that no recorded call allocated", side.pointer);
                return Err(Stop::unable(call.index, reason));
            } else {
                self.stage(call, side)?;
            }
        }
        Ok(())
    }

    fn stage(&mut self, call: &Call, side: Side) -> Result<(), Stop> {
        let len = side.region.span().end - side.pointer.0;
        let spare = self.spare.extract_if(.., |buffer| buffer.holds(len)).next();
        let buffer = spare
            .or_else(|| Buffer::new(len))
            .ok_or_else(|| Stop::unable(call.index, format!("this machine cannot map {} for it", text::size(len))))?;
        self.sides.push((side, buffer));
        Ok(())
    }

    /// Where a recorded region starts, if it is staged.
    pub fn find(&self, region: Region) -> Option<Address> {
        let (side, buffer) = self.sides.iter().find(|(side, _)| side.region == region)?;
        Some(buffer.start().offset(region.start.0 - side.pointer.0))
    }

    /// Where in the call's arguments each staged pointer lies, and its new value.
    pub fn pointers(&self) -> impl Iterator<Item = (usize, u64)> {
        self.sides.iter().map(|(side, buffer)| (side.slot, buffer.start().0))
    }
}

fn is_pageable(shared: &Shared, side: &Side) -> bool {
    let start = side.region.start;
    side.declared != Declared::Device
        && side.region.bytes() > 0
        && !shared.host.is_shared(start)
        && shared.driver.residence(shared.host.live_address(start)) == Residence::Pageable
}

fn was_on_host(call: &Call, side: &Side) -> bool {
    call.body.notes.iter().any(|note| match note {
        Note::Upload { region, .. } | Note::Download { region, .. } => *region == side.region,
        _ => false,
    })
}
