//! Places in streams, and sets of them.

/// A stream, numbered from 0 in order of appearance. Unlike a handle, a number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub u32);

/// The `position`th piece of work in a lane, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub lane: Lane,
    pub position: u64,
}

/// A set of work: for each lane, everything up to a position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clock(pub(super) Vec<Stamp>);

impl Clock {
    pub fn stamps(&self) -> &[Stamp] {
        &self.0
    }

    pub fn covers(&self, stamp: Stamp) -> bool {
        self.0.binary_search_by_key(&stamp.lane, |own| own.lane).is_ok_and(|at| self.0[at].position >= stamp.position)
    }

    pub fn add(&mut self, stamp: Stamp) {
        match self.0.binary_search_by_key(&stamp.lane, |own| own.lane) {
            Ok(at) => self.0[at].position = self.0[at].position.max(stamp.position),
            Err(at) => self.0.insert(at, stamp),
        }
    }
}
