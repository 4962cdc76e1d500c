//! ```text
//! ─ Keys ──────────────────────────────────────────────────────────
//!  Move                                Find
//!  ↑ ↓  k j    previous, next call     1-9   a call of the diagnosis
//! ```

use super::prose::{Piece, Prose, span};
use super::theme;

/// A row without a key is a heading.
type Column = &'static [(&'static str, &'static str)];

const LEFT: Column = &[
    ("", "Move"),
    ("↑ ↓  k j", "previous, next call"),
    ("PgUp PgDn", "a page of calls"),
    ("g G", "first, last call"),
    ("← →  h l", "along the lane"),
    ("K J  Tab", "lane above, below"),
    ("[ ]", "previous, next trace"),
    ("b  Bksp", "back from a jump"),
    ("F", "follow a live trace"),
    ("", ""),
    ("", "Timeline"),
    ("+ -", "zoom in, out"),
    ("z 0", "this call, whole run"),
    ("H L", "pan; also Shift ← →"),
    ("mouse", "click, drag, wheel"),
    ("", ""),
    ("", "Read"),
    ("d", "the whole diagnosis"),
    ("Enter", "all about this call"),
    ("Esc  q", "close or clear, quit"),
];

const RIGHT: Column = &[
    ("", "Find"),
    ("1-9", "calls the diagnosis names"),
    ("e E", "next, previous error"),
    ("p", "a pointer's history"),
    ("w", "the work it waits for"),
    ("W", "what waits for its work"),
    ("/  n N", "search; next, previous"),
    ("f", "filter: words, -word,"),
    (" ", "thread:2, stream:1, error"),
    (":", "go to 1234, 1.5s, 0x7f00"),
    ("", ""),
    ("", "Marks"),
    ("✗", "a call that failed"),
    ("»»»", "one that never returned"),
    ("▲ ◆", "the selected call"),
    ("◇┄┄", "work that it waits for"),
    ("▎", "a call within one column"),
    ("▂▄▆█", "many calls in a column"),
];

const KEY_WIDTH: usize = 11;
const COLUMN_WIDTH: usize = 38;

pub fn text(width: u16) -> Prose {
    let mut prose = Prose::default();
    if usize::from(width) > 2 * COLUMN_WIDTH {
        for (position, left) in LEFT.iter().enumerate() {
            prose.add(
                0,
                row(left, COLUMN_WIDTH)
                    .into_iter()
                    .chain(RIGHT.get(position).into_iter().flat_map(|right| row(right, 0))),
            );
        }
    } else {
        LEFT.iter().chain(&[("", "")]).chain(RIGHT).for_each(|entry| _ = prose.add(KEY_WIDTH, row(entry, 0)));
    }
    prose
}

fn row(&(key, meaning): &(&str, &str), width: usize) -> Vec<Piece> {
    if key.is_empty() {
        return vec![span(format!("{meaning:width$}"), theme::STRONG)];
    }
    let rest = width.saturating_sub(KEY_WIDTH);
    vec![span(format!("{key:KEY_WIDTH$}"), theme::KEY), span(format!("{meaning:rest$}"), theme::PLAIN)]
}
