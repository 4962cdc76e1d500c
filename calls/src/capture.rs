//! Turns a call's arguments into bytes that stand on their own.
//!
//! The result is a deep copy. It starts with the argument words, and what a pointer led to is appended, with a
//! [`Link`] to it in the pointer's place. The same [`Shape`] walks it again to decode, print or replay the call.

use crate::Row;
use crate::shape::{Count, Flow, Place, Role, Shape};

/// Past this many bytes behind one pointer, the count is taken for garbage and the pointer is not followed.
pub const MAX_POINTEE: usize = 64 << 20;

/// Stands in a deep copy for a pointer that was followed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub offset: usize,
    pub len: usize,
}

impl Link {
    /// No pointer of a user's process has its top bit set.
    const TAG: u64 = 1 << 63;

    pub fn encode(self) -> u64 {
        Link::TAG | (self.offset as u64) << 32 | self.len as u64
    }

    pub fn decode(word: u64) -> Option<Link> {
        (word & Link::TAG != 0)
            .then_some(Link { offset: ((word ^ Link::TAG) >> 32) as usize, len: word as u32 as usize })
    }
}

/// The memory of the process that makes the call. Each method appends to `out`.
pub trait Memory {
    fn number(&mut self, address: u64, size: usize) -> u64;
    fn bytes(&mut self, address: u64, len: usize, out: &mut Vec<u8>);
    /// A C string, with its terminator.
    fn text(&mut self, address: u64, out: &mut Vec<u8>);
    /// The [`Content`](crate::content::Content) of an image, or of the file whose name is at `address`.
    fn code(&mut self, address: u64, is_file: bool, out: &mut Vec<u8>);
    /// A [`KernelId`](crate::KernelId) in 8 bytes, then the parameters as the kernel sees them.
    fn params(&mut self, function: u64, params: u64, extra: u64, out: &mut Vec<u8>);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Before the call: what the driver will read.
    Entry,
    /// After it has succeeded: what the driver wrote.
    Exit,
}

/// Appends to `out` the deep copy of the argument words at `words`.
pub fn capture(row: &Row, words: u64, phase: Phase, memory: &mut impl Memory, out: &mut Vec<u8>) {
    let base = out.len();
    memory.bytes(words, row.args.size, out);
    Copier { memory, out, base, phase }.fields(&row.args, base, words, true);
}

struct Copier<'a, M> {
    memory: &'a mut M,
    out: &'a mut Vec<u8>,
    base: usize,
    phase: Phase,
}

impl<M: Memory> Copier<'_, M> {
    /// Follows the pointers of the struct at `live`, which has been copied to `at`.
    fn fields(&mut self, shape: &Shape, at: usize, live: u64, top: bool) {
        let Role::Struct { fields, deep, .. } = &shape.role else { return };
        for field in deep.iter().map(|&position| &fields[position]) {
            let wanted = match (self.phase, &field.shape.role) {
                (Phase::Entry, Role::Pointer { flow, .. }) => matches!(flow, Flow::In | Flow::InOut),
                (Phase::Entry, _) => true,
                (Phase::Exit, Role::Pointer { flow, .. }) => matches!(flow, Flow::Out | Flow::InOut),
                (Phase::Exit, role) => !top && matches!(role, Role::Struct { .. }),
            };
            if wanted && field.when.as_ref().is_none_or(|when| when.accepts(self.read(live, when.place))) {
                self.value(&field.shape, at + field.offset, live + field.offset as u64, (at, live));
            }
        }
    }

    /// `parent` is the enclosing struct, in the copy and live.
    fn value(&mut self, shape: &Shape, at: usize, live: u64, parent: (usize, u64)) {
        if let Role::Struct { .. } = shape.role {
            return self.fields(shape, at, live, false);
        }
        let (pointer, start) = (self.memory.number(live, 8), self.out.len());
        match shape.role {
            Role::Params { function, kernel, extra } => {
                let mut word =
                    |offset: Option<usize>| offset.map_or(0, |offset| self.read(parent.1, Place { offset, size: 8 }));
                let function =
                    Some(word(Some(function))).filter(|&function| function != 0).unwrap_or_else(|| word(kernel));
                let buffer = word(extra);
                self.memory.params(function, pointer, buffer, self.out);
                // The link goes where the program put its parameters, so that a replay passes them the same way.
                let slot = extra.filter(|_| pointer == 0 && buffer != 0).map_or(at, |extra| parent.0 + extra);
                return self.link(slot, start);
            }
            _ if pointer == 0 => return,
            Role::Text => self.memory.text(pointer, self.out),
            Role::Image => self.memory.code(pointer, false, self.out),
            Role::File => self.memory.code(pointer, true, self.out),
            Role::Options { count, .. } => {
                let count = self.read(parent.1, count) as usize;
                if count > MAX_POINTEE / 8 {
                    return;
                }
                self.memory.bytes(pointer, count * 8, self.out);
            }
            Role::Pointer { count, ref to, .. } => {
                let count = self.count(count, parent.1);
                let Some(len) = count.checked_mul(to.size).filter(|&len| len <= MAX_POINTEE) else { return };
                self.memory.bytes(pointer, len, self.out);
                self.link(at, start);
                if !to.is_flat() {
                    for offset in (0..len).step_by(to.size) {
                        self.value(to, start + offset, pointer + offset as u64, parent);
                    }
                }
                return;
            }
            _ => return,
        }
        self.link(at, start);
    }

    /// Links the word at `at` to all that was appended since `start`, and pads that to whole words.
    fn link(&mut self, at: usize, start: usize) {
        let link = Link { offset: start - self.base, len: self.out.len() - start };
        self.out[at..at + 8].copy_from_slice(&link.encode().to_le_bytes());
        self.out.resize(start + link.len.next_multiple_of(8), 0);
    }

    fn count(&mut self, count: Count, parent: u64) -> usize {
        match count {
            Count::Fixed(count) => count,
            Count::Field(place) => self.read(parent, place) as usize,
            Count::Behind(place) => match self.read(parent, Place { size: 8, ..place }) {
                0 => 0,
                pointer => self.memory.number(pointer, place.size) as usize,
            },
        }
    }

    fn read(&mut self, parent: u64, place: Place) -> u64 {
        self.memory.number(parent + place.offset as u64, place.size)
    }
}
