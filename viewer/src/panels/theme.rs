//! The colours are mid-tones on the terminal's own background, so they read on dark and on light.
//! Nothing is told by colour alone.

use crate::index::Kind;
use ratatui::style::{Color, Modifier, Style};

const fn colour(index: u8) -> Style {
    Style::new().fg(Color::Indexed(index))
}

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const FAINT: Style = colour(244);
pub const RULE: Style = colour(242);
pub const KEY: Style = colour(32).add_modifier(Modifier::BOLD);
pub const GOOD: Style = colour(35);
pub const WARNING: Style = colour(172);
pub const BAD: Style = colour(197).add_modifier(Modifier::BOLD);
pub const POINTER: Style = colour(135);
pub const MEMORY: Style = colour(97);
pub const SELECTED: Style = Style::new().fg(Color::Reset).add_modifier(Modifier::BOLD).add_modifier(Modifier::REVERSED);

pub fn of(kind: Kind) -> Style {
    match kind {
        Kind::Kernel => GOOD,
        Kind::Transfer => colour(32),
        Kind::Memory => POINTER,
        Kind::Wait => WARNING,
        Kind::Construct => colour(30),
        Kind::Other => FAINT,
    }
}
