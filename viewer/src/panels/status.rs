//! The last line: the prompt, the answer to a key, or the keys that matter now.
//!
//! ```text
//!  ? help  q quit  ↑↓ calls  +- zoom  p pointer  w waits for  e error  / search
//! ```

use super::prose::{put, put_right, span, width};
use super::theme;
use crate::app::{App, Prompt, Target};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

const MAIN: &[(&str, &str)] = &[
    ("?", "help"),
    ("q", "quit"),
    ("↑↓", "calls"),
    ("+-", "zoom"),
    ("p", "pointer"),
    ("w", "waits for"),
    ("e", "error"),
    ("/", "search"),
    ("f", "filter"),
    (":", "go to"),
    ("←→", "along the lane"),
    ("Tab", "lane"),
    ("0", "whole run"),
    ("d", "diagnosis"),
    ("b", "back"),
];
const HISTORY: &[(&str, &str)] = &[("↑↓", "its history"), ("p", "next pointer"), ("Esc", "all calls"), ("?", "help")];
const FILTERED: &[(&str, &str)] = &[("↑↓", "matches"), ("f", "new filter"), ("Esc", "all calls"), ("?", "help")];
const PAGE: &[(&str, &str)] = &[("Esc", "close"), ("↑↓", "scroll")];

pub fn draw(app: &mut App, buffer: &mut Buffer, mut area: Rect) {
    if let Some((prompt, text)) = &app.prompt {
        let (name, example) = match prompt {
            Prompt::Search => (" search: ", "a call, a kernel, an error or an address"),
            Prompt::Filter => (" filter: ", "words, -word, thread:2, stream:1, error"),
            Prompt::GoTo => (" go to: ", "a call (1234), a time (1.5s) or an address (0x7f00)"),
        };
        let hidden = (text.chars().count() + name.len() + 2).saturating_sub(area.width.into());
        let typed = span(text.chars().skip(hidden).collect::<String>(), theme::PLAIN);
        let example = text.is_empty().then(|| span(format!(" {example}"), theme::FAINT));
        put(buffer, area, [span(name, theme::KEY), typed, span(" ", theme::SELECTED)].into_iter().chain(example));
        return;
    }
    let keys = match () {
        () if app.page.is_some() => PAGE,
        () if app.history.is_some() => HISTORY,
        () if app.filter.is_some() => FILTERED,
        () => MAIN,
    };
    if let Some(message) = &app.message {
        area = put_right(buffer, area, vec![span(format!(" {message} "), theme::WARNING.bold())]);
    }
    for &(key, meaning) in keys {
        let pieces = [span(format!(" {key}"), theme::KEY), span(format!(" {meaning} "), theme::FAINT)];
        if width(&pieces) > area.width.into() {
            break;
        }
        let covered = put(buffer, area, pieces);
        (area.x, area.width) = (covered.right(), area.width - covered.width);
        app.screen.targets.extend(key.parse().ok().map(|letter| (covered, Target::Key(letter))));
    }
}
