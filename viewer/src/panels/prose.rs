//! Puts text on the screen. All of it goes through [`span`], so that text from a trace stays text.

use super::theme;
use crate::app::{App, Target};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

/// Text that is safe to show.
#[derive(Clone)]
pub struct Piece(Span<'static>);

/// Paragraphs that are broken to fit when they are drawn.
#[derive(Default)]
pub struct Prose {
    paragraphs: Vec<Paragraph>,
}

#[derive(Clone)]
pub struct Paragraph {
    pub pieces: Vec<Piece>,
    /// How far its later lines are indented.
    hang: usize,
    target: Option<Target>,
}

pub fn span(text: impl AsRef<str>, style: Style) -> Piece {
    Piece(Span::styled(format::text::safe(text.as_ref()).into_owned(), Style::reset().patch(style)))
}

pub fn width<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> usize {
    pieces.into_iter().map(|piece| piece.0.width()).sum()
}

/// Writes on the first row of an area, with an ellipsis if it does not fit. Returns what it covered.
pub fn put(buffer: &mut Buffer, area: Rect, pieces: impl IntoIterator<Item = Piece>) -> Rect {
    let (area, mut x) = (area.intersection(buffer.area), area.x);
    for Piece(span) in pieces.into_iter().take_while(|_| !area.is_empty()) {
        let room = usize::from(area.right() - x);
        if span.width() > room {
            let end = buffer.set_stringn(x, area.y, &span.content, room.saturating_sub(1), span.style).0;
            // With no room left, the ellipsis takes the place of the last letter.
            x = end.min(area.right() - 1) + 1;
            buffer[(x - 1, area.y)].set_symbol("…").set_style(span.style);
            break;
        }
        x = buffer.set_stringn(x, area.y, &span.content, room, span.style).0;
    }
    Rect { width: x - area.x, height: 1, ..area }
}

/// Writes at the right end of the first row of an area. Returns what is left of the area.
pub fn put_right(buffer: &mut Buffer, area: Rect, pieces: Vec<Piece>) -> Rect {
    let width = width(&pieces).min(area.width.into()) as u16;
    put(buffer, Rect { x: area.right() - width, width, ..area }, pieces);
    Rect { width: area.width - width, ..area }
}

/// The line that opens a panel: `─ Title  note ───── right ─`.
pub fn heading(buffer: &mut Buffer, area: Rect, title: &str, note: &str, right: &str) {
    let rule = |text: &str| span(text, theme::RULE);
    put(buffer, area, [rule(&"─".repeat(area.width.into()))]);
    let spaced = |text: &str| if text.is_empty() { String::new() } else { format!("{text} ") };
    let left = [rule("─ "), span(spaced(title), theme::STRONG), span(spaced(note), theme::FAINT)];
    let right = vec![span(format!(" {right} "), theme::FAINT), rule("─")].into_iter().filter(|_| !right.is_empty());
    let right: Vec<Piece> = right.collect();
    let fits = width(left.iter().chain(&right)) <= area.width.into();
    let rest = if fits { put_right(buffer, area, right) } else { area };
    put(buffer, rest, left);
}

impl Paragraph {
    /// Makes a click on it lead somewhere.
    pub fn link(&mut self, target: Option<Target>) {
        self.target = target;
    }

    /// Breaks it between words, or within one that is longer than a line.
    fn lines(&self, most: usize) -> Vec<Vec<Piece>> {
        let hang = self.hang.min(most / 2);
        let (mut lines, mut line, mut used) = (Vec::new(), Vec::new(), 0);
        for Piece(text) in &self.pieces {
            for word in text.content.split_inclusive(' ') {
                let is_long = Span::raw(word).width() > most - hang;
                for part in word.split_inclusive(|_| is_long) {
                    if used > hang && used + Span::raw(part.trim_end()).width() > most {
                        // A name goes down with its value.
                        let name = line.pop_if(|Piece(last): &mut Piece| !is_long && last.content.ends_with('='));
                        let next = [span(" ".repeat(hang), theme::PLAIN)].into_iter().chain(name).collect();
                        lines.push(std::mem::replace(&mut line, next));
                        used = width(&line);
                    }
                    let fits = used + Span::raw(part).width() <= most;
                    used += Span::raw(part).width();
                    line.push(Piece(Span::styled(if fits { part } else { part.trim_end() }.to_owned(), text.style)));
                }
            }
        }
        lines.push(line);
        lines
    }
}

impl Prose {
    pub fn add(&mut self, hang: usize, pieces: impl IntoIterator<Item = Piece>) -> &mut Paragraph {
        self.paragraphs.push_mut(Paragraph { pieces: pieces.into_iter().collect(), hang, target: None })
    }

    pub fn gap(&mut self) {
        self.add(0, []);
    }

    pub fn lines(&self, width: u16) -> Vec<(Vec<Piece>, Option<Target>)> {
        let lines = |paragraph: &Paragraph| {
            let target = paragraph.target.clone();
            paragraph.lines(usize::from(width).max(1)).into_iter().map(move |line| (line, target.clone()))
        };
        self.paragraphs.iter().flat_map(lines).collect()
    }

    /// Draws it as a panel, from where the user has scrolled to. `more` is the key that shows the rest.
    pub fn draw_scrolled(&self, app: &mut App, buffer: &mut Buffer, area: Rect, title: &str, more: &str) {
        let body = Rect::new(area.x + 1, area.y + 1, area.width.saturating_sub(1), area.height.saturating_sub(1));
        let lines = self.lines(body.width);
        let hidden = lines.len().saturating_sub(body.height.into());
        app.scroll = app.scroll.min(hidden);
        let below = Some(hidden - app.scroll).filter(|&below| below > 0);
        heading(buffer, area, title, "", &below.map_or_default(|below| format!("{more}: {below} more")));
        app.screen.targets.push((area, Target::Text));
        for (row, (line, target)) in body.rows().zip(lines.into_iter().skip(app.scroll)) {
            let covered = put(buffer, row, line);
            app.screen.targets.extend(target.map(|target| (covered, target)));
        }
    }
}
