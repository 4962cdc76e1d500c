//! `--no-data`: takes the program's data out of a call, and leaves what a diagnosis needs.
//!
//! Arguments are copied field by field onto zeros, so that padding and unused members of unions, which hold whatever
//! was on the program's stack, stay behind too.

use calls::content::{Content, Digest};
use calls::notes::Note;
use calls::omp::{Map, map};
use calls::op::{Op, Work};
use calls::shape::Role;
use calls::{Address, Row, Value, View};
use format::Body;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Blanks {
    /// The end of each stretch of addresses that has ever been allocated, by its start. They do not touch.
    allocated: BTreeMap<u64, u64>,
}

impl Blanks {
    /// Learns from a call that has succeeded.
    pub fn observe(&mut self, view: View) {
        let op = view.op();
        if let (&Op::Alloc { region, .. }, _) | (_, Some(&Work::Alloc(region))) = (&op, op.work()) {
            self.allocate(region.span());
        }
    }

    fn allocate(&mut self, mut range: Range<u64>) {
        while let Some((&start, &end)) = self.allocated.range(..=range.end).next_back()
            && end >= range.start
        {
            self.allocated.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.allocated.insert(range.start, range.end);
    }

    /// The word if it points into an allocation or to its end, and otherwise 0.
    fn pointer(&self, word: u64) -> u64 {
        self.allocated.range(..=word).next_back().filter(|&(_, &end)| word <= end).map_or(0, |_| word)
    }

    pub fn apply(&self, whole: &Body) -> Body {
        let Some(row) = whole.call.row() else { return Body::default() };
        let view = View { row, input: &whole.input, output: &whole.output };
        let blanked = |arguments, bytes: &[u8]| {
            let mut kept = vec![0; bytes.len()];
            self.keep(arguments, row, &mut kept);
            kept
        };
        let input = match view.construct() {
            Some(mut construct) => {
                self.blank_maps(&mut construct.maps);
                postcard::to_vec(&construct).unwrap_or_default()
            }
            None if view.library().is_some() => whole.input.clone(),
            None => blanked(view.inputs(), view.input),
        };
        let output = if view.action().is_some() { whole.output.clone() } else { blanked(view.outputs(), view.output) };
        let mut notes = whole.notes.clone();
        notes.iter_mut().for_each(blank_note);
        Body { input, output, notes, ..*whole }
    }

    /// Copies what may be kept of a value to its place in `kept`.
    fn keep(&self, value: Value, row: &Row, kept: &mut [u8]) {
        let mut put = |at: usize, bytes: &[u8]| {
            kept.get_mut(at..at + bytes.len()).into_iter().for_each(|place| place.copy_from_slice(bytes))
        };
        if !matches!(value.shape.role, Role::Struct { .. } | Role::Bytes) {
            put(value.at, value.bytes());
        }
        match (&value.shape.role, value.link()) {
            (Role::Struct { .. }, _) => {
                let fields = value.fields().filter(|(field, _)| !row.holds_data(field.name));
                fields.for_each(|(_, field)| self.keep(field, row, kept));
            }
            (Role::Pointer { .. }, _) => value.items().for_each(|item| self.keep(item, row, kept)),
            (Role::Text | Role::Image | Role::File | Role::Options { .. }, Some(link)) => {
                put(link.offset, value.pointee())
            }
            (Role::Params { .. } | Role::Extra, Some(link)) => {
                // The first word is the kernel's id.
                for (position, word) in
                    value.pointee().as_chunks().0.iter().copied().map(u64::from_le_bytes).enumerate()
                {
                    put(
                        link.offset + 8 * position,
                        &if position == 0 { word } else { self.pointer(word) }.to_le_bytes(),
                    );
                }
            }
            _ => {}
        }
    }

    fn blank_maps(&self, maps: &mut [Map]) {
        for own in maps {
            if own.has(map::LITERAL) {
                (own.base, own.begin) = (Address(self.pointer(own.base.0)), Address(self.pointer(own.begin.0)));
            }
            self.blank_maps(own.components.as_deref_mut().unwrap_or_default());
        }
    }
}

/// A hash goes too, since a short or guessable value can be found from it.
fn blank_note(note: &mut Note) {
    let blank = |content: &mut Content| *content = Content::absent(content.len());
    match note {
        Note::Upload { content, .. } => blank(content),
        Note::LateWrite(write) => write.before.iter_mut().chain([&mut write.content]).for_each(blank),
        Note::Download { digest, .. } => *digest = Digest([0; 16]),
        Note::Issued(_)
        | Note::PrimaryContext { .. }
        | Note::Function { .. }
        | Note::KernelFunction { .. }
        | Note::Unwatched(_)
        | Note::Callback(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_point_into_an_allocation_are_kept() {
        let mut blanks = Blanks::default();
        [100..200, 500..600, 900..950, 150..550].into_iter().for_each(|range| blanks.allocate(range));
        assert_eq!(blanks.allocated, [(100, 600), (900, 950)].into());
        assert_eq!([99, 100, 300, 600, 601, 949].map(|word| blanks.pointer(word)), [0, 100, 300, 600, 0, 949]);
    }
}
