//! The memory that a copy or fill touches.

use crate::Address;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// `layers` times `rows` runs of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    pub start: Address,
    pub width: u64,
    pub rows: u64,
    pub row_pitch: u64,
    pub layers: u64,
    pub layer_pitch: u64,
}

impl Region {
    pub fn linear(start: Address, bytes: u64) -> Region {
        Region { start, width: bytes, rows: 1, row_pitch: 0, layers: 1, layer_pitch: 0 }
    }

    pub fn of(range: Range<u64>) -> Region {
        Region::linear(Address(range.start), range.end - range.start)
    }

    /// How many bytes the runs hold together.
    pub fn bytes(&self) -> u64 {
        self.width.saturating_mul(self.rows).saturating_mul(self.layers)
    }

    /// From the first byte to the last, gaps included.
    pub fn span(&self) -> Range<u64> {
        if self.bytes() == 0 {
            return self.start.0..self.start.0;
        }
        let last_layer = (self.layers - 1).saturating_mul(self.layer_pitch);
        let last_row = (self.rows - 1).saturating_mul(self.row_pitch);
        self.start.0..self.start.offset(last_layer).offset(last_row).offset(self.width).0
    }

    pub fn overlaps(&self, other: &Range<u64>) -> bool {
        let span = self.span();
        span.start.max(other.start) < span.end.min(other.end)
    }

    /// The runs in order. A region without gaps is one run.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let span = self.span();
        let region = if span.end - span.start == self.bytes() { Region::of(span) } else { *self };
        (0..region.layers).flat_map(move |layer| {
            (0..region.rows).map(move |row| {
                let start = region.start.offset(layer.saturating_mul(region.layer_pitch));
                let start = start.offset(row.saturating_mul(region.row_pitch));
                start.0..start.offset(region.width).0
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_skip_the_padding_and_merge_without_it() {
        let padded = Region { start: Address(100), width: 4, rows: 2, row_pitch: 8, layers: 2, layer_pitch: 32 };
        assert_eq!(padded.runs().collect::<Vec<_>>(), [100..104, 108..112, 132..136, 140..144]);
        assert_eq!((padded.bytes(), padded.span()), (16, 100..144));
        let dense = Region { row_pitch: 4, layer_pitch: 8, ..padded };
        assert_eq!((dense.runs().count(), dense.runs().next()), (1, Some(100..116)));
    }
}
