//! The stretch of time that the timeline shows.

use std::ops::Range;

const MIN_SPAN_NS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub start_ns: u64,
    pub span_ns: u64,
}

impl Window {
    /// Shows these times, with a little room on both sides.
    pub fn around(times: Range<u64>) -> Window {
        let span_ns = times.end.saturating_sub(times.start).max(MIN_SPAN_NS);
        let start_ns = times.start.saturating_sub(span_ns / 40);
        Window { start_ns, span_ns: span_ns.saturating_add(span_ns / 20).min(u64::MAX - start_ns).max(1) }
    }

    pub fn end_ns(self) -> u64 {
        self.start_ns.saturating_add(self.span_ns)
    }

    pub fn shows(self, times: &Range<u64>) -> bool {
        times.start < self.end_ns() && times.end >= self.start_ns
    }

    /// When a column begins, if the window is drawn `width` wide.
    pub fn time(self, column: u16, width: u16) -> u64 {
        let into = (u128::from(self.span_ns) * u128::from(column)).div_ceil(width.max(1).into());
        self.start_ns.saturating_add(into as u64)
    }

    /// The column of a moment, or the nearest edge.
    pub fn column(self, ns: u64, width: u16) -> u16 {
        let column = u128::from(ns.saturating_sub(self.start_ns)) * u128::from(width) / u128::from(self.span_ns);
        column.min(width.saturating_sub(1).into()) as u16
    }

    /// Scales the window and keeps `anchor_ns` where it is on the screen.
    pub fn zoomed(self, factor: f64, anchor_ns: u64) -> Window {
        let span_ns = ((self.span_ns as f64 * factor) as u64).max(MIN_SPAN_NS);
        let anchor_ns = anchor_ns.clamp(self.start_ns, self.end_ns());
        let lead_ns = (anchor_ns - self.start_ns) as f64 * span_ns as f64 / self.span_ns as f64;
        Window { start_ns: anchor_ns.saturating_sub(lead_ns as u64), span_ns }
    }

    pub fn shifted(self, widths: f64) -> Window {
        Window { start_ns: self.start_ns.saturating_add_signed((self.span_ns as f64 * widths) as i64), ..self }
    }

    pub fn centred(self, ns: u64) -> Window {
        Window { start_ns: ns.saturating_sub(self.span_ns / 2), ..self }
    }

    /// The closest window that is no wider than `whole` and keeps some of it in sight.
    pub fn within(self, whole: Window) -> Window {
        if self.span_ns >= whole.span_ns {
            return whole;
        }
        Window { start_ns: self.start_ns.min(whole.end_ns() - self.span_ns), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_holds_the_moment_that_it_begins_with() {
        let window = Window { start_ns: 1_000, span_ns: 777 };
        assert!((0..60).all(|column| window.column(window.time(column, 60), 60) == column));
        assert_eq!((window.column(0, 60), window.column(u64::MAX, 60)), (0, 59));
    }

    #[test]
    fn zooming_keeps_the_anchor_in_place() {
        let window = Window { start_ns: 1_000, span_ns: 8_000 };
        assert_eq!(window.zoomed(0.5, 3_000), Window { start_ns: 2_000, span_ns: 4_000 });
        assert_eq!(window.zoomed(1e-9, 1_000).span_ns, MIN_SPAN_NS);
    }
}
