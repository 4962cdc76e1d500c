//! What each key does. `panels/help.rs` tells the user.

use super::{App, Page, Prompt};
use crate::index::Direction::{Backward, Forward};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// The vi key that means the same as a special one.
fn as_letter(key: KeyEvent) -> Option<char> {
    let shifted =
        |letter: char| if key.modifiers.contains(KeyModifiers::SHIFT) { letter.to_ascii_uppercase() } else { letter };
    Some(match key.code {
        KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => letter,
        KeyCode::Left => shifted('h'),
        KeyCode::Down => shifted('j'),
        KeyCode::Up => shifted('k'),
        KeyCode::Right => shifted('l'),
        KeyCode::Home => 'g',
        KeyCode::End => 'G',
        KeyCode::Tab => 'J',
        KeyCode::BackTab => 'K',
        KeyCode::Backspace | KeyCode::Char('o' | 'h') => 'b',
        KeyCode::F(1) => '?',
        KeyCode::Enter => '\n',
        KeyCode::Esc => ESCAPE,
        KeyCode::PageDown | KeyCode::Char('d' | 'f') => ' ',
        KeyCode::PageUp | KeyCode::Char('u' | 'b') => PAGE_UP,
        _ => return None,
    })
}

const ESCAPE: char = '\x1b';
const PAGE_UP: char = '\x02';

impl App {
    pub(super) fn press(&mut self, key: KeyEvent) {
        self.message = None;
        if key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL) {
            self.quit = self.prompt.take().is_none();
        } else if self.prompt.is_some() {
            self.type_at_prompt(key);
        } else if let Some(letter) = as_letter(key) {
            self.command(letter);
        }
    }

    pub(super) fn command(&mut self, letter: char) {
        if self.page.is_some() && self.turn_page(letter) {
            return;
        }
        match letter {
            'q' => self.quit = true,
            '?' => self.open(Page::Help),
            'd' => self.open(Page::Diagnosis),
            '\n' => self.open(Page::Detail),
            ESCAPE => _ = self.history.take().is_some() || self.filter.take().is_some() || self.search.take().is_some(),

            'j' => self.step(Forward, 1),
            'k' => self.step(Backward, 1),
            ' ' => self.step(Forward, self.screen.list_height.max(1)),
            PAGE_UP => self.step(Backward, self.screen.list_height.max(1)),
            'g' => self.go_to_end(Forward),
            'G' => self.go_to_end(Backward),
            'h' => _ = self.step_in_lane(Backward),
            'l' => _ = self.step_in_lane(Forward),
            'J' => _ = self.change_lane(Forward),
            'K' => _ = self.change_lane(Backward),
            ']' => self.change_run(Forward),
            '[' => self.change_run(Backward),

            '+' | '=' | 'i' => self.zoom(0.5),
            '-' | '_' | 'o' => self.zoom(2.0),
            '0' => self.set_window(self.whole()),
            'z' => self.zoom_to_selection(),
            'H' => self.pan(self.window.shifted(-0.33)),
            'L' => self.pan(self.window.shifted(0.33)),

            '1'..='9' => match self.cited().get(letter as usize - '1' as usize) {
                Some(&spot) => self.jump(spot),
                None => self.say(format!("the diagnosis names no call [{letter}]")),
            },
            'e' => self.find_trouble(Forward),
            'E' => self.find_trouble(Backward),
            'w' => self.follow_wait(Backward),
            'W' => self.follow_wait(Forward),
            'p' => self.show_next_pointer(),
            'b' => self.go_back(),
            'n' => self.find_match(Forward),
            'N' => self.find_match(Backward),
            '/' => self.prompt = Some((Prompt::Search, String::new())),
            'f' => self.prompt = Some((Prompt::Filter, String::new())),
            ':' => self.prompt = Some((Prompt::GoTo, String::new())),
            'F' if self.is_live() => {
                (self.following, self.has_moved) = (!self.following, true);
                self.select_newest();
            }
            'F' => self.say("nothing is being written"),
            _ => self.say("press ? for the keys"),
        }
    }

    fn open(&mut self, page: Page) {
        (self.page, self.scroll) = (Some(page), 0);
    }

    /// Scrolls or closes the page. Returns false for a key that goes on to do its usual job.
    fn turn_page(&mut self, letter: char) -> bool {
        let rows = usize::from(self.screen.list_height.max(1));
        self.scroll = match letter {
            'j' => self.scroll.saturating_add(1),
            'k' => self.scroll.saturating_sub(1),
            ' ' => self.scroll.saturating_add(rows),
            PAGE_UP => self.scroll.saturating_sub(rows),
            'g' => 0,
            'G' => usize::MAX,
            _ => {
                self.scroll = 0;
                let closed = self.page.take();
                let own_key = matches!((closed, letter), (Some(Page::Help), '?') | (Some(Page::Diagnosis), 'd'));
                return own_key || matches!(letter, 'q' | '\n' | ESCAPE);
            }
        };
        true
    }
}
