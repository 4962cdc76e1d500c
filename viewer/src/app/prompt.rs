//! The line that the user types a search, a filter or a destination on.

use super::App;
use crate::Spot;
use crate::index::Direction;
use crate::query::Query;
use calls::{Address, CallIndex};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Prompt {
    Search,
    Filter,
    GoTo,
}

impl App {
    pub(super) fn type_at_prompt(&mut self, key: KeyEvent) {
        let Some((prompt, mut text)) = self.prompt.take() else { return };
        match key.code {
            KeyCode::Esc => return,
            KeyCode::Enter => return self.submit(prompt, text.trim()),
            KeyCode::Backspace if text.is_empty() => return,
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => text.push(letter),
            KeyCode::Char('h') => _ = text.pop(),
            KeyCode::Char('u') => text.clear(),
            _ => {}
        }
        self.prompt = Some((prompt, text));
    }

    fn submit(&mut self, prompt: Prompt, text: &str) {
        let query = || (!text.is_empty()).then(|| Query::new(text, &self.runs));
        match prompt {
            Prompt::GoTo if text == "q" => self.quit = true,
            _ if text.starts_with("0x") => self.go_to(text),
            Prompt::GoTo => self.go_to(text),
            Prompt::Search => {
                self.search = query().or(self.search.take());
                self.find_match(Direction::Forward);
            }
            Prompt::Filter => {
                (self.filter, self.history, self.screen.list_row) = (query(), None, u16::MAX);
                let (Some(filter), Some(slot)) = (&self.filter, self.slot()) else { return };
                let find = |among, direction| self.index().find(among, direction, filter.wanted(self.selected.run));
                match find(slot.0..self.index().len(), Direction::Forward)
                    .or_else(|| find(0..slot.0, Direction::Backward))
                {
                    Some(slot) => self.jump(self.spot(slot)),
                    None => self.say_found(format!("no call matches “{text}”")),
                }
            }
        }
    }

    pub(super) fn find_match(&mut self, direction: Direction) {
        let Some(search) = self.search.take() else { return self.say("press / to search") };
        let count: u64 = self.runs.iter().enumerate().map(|(number, run)| search.count(number, run)).sum();
        self.say_found(format!("{} for “{}”", format::text::count(count, "match"), search.text));
        self.find(direction, |_, run| search.wanted(run).to_vec());
        self.search = Some(search);
    }

    /// Goes to a call's number, to a time, or to the history of an address.
    fn go_to(&mut self, text: &str) {
        let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
        let time = |&(unit, ns): &(&str, f64)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * ns);
        if let Ok(call) = text.parse().map(CallIndex) {
            let is_held = self.run().trace.block(call).is_some();
            let closest = self.index().nearest(call).map(|slot| self.spot(slot));
            self.jump(closest.filter(|_| !is_held).unwrap_or(Spot { call, ..self.selected }));
            if !is_held {
                self.say(format!("the trace has no call {call}; this is the closest"));
            }
        } else if let Some(address) = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            let find = |at| self.index().memory.find(Address(address), at);
            match self.slot().and_then(find).or_else(|| self.index().last().and_then(find)) {
                Some(lifetime) => self.show_history(lifetime),
                None => self.say_found(format!("no allocation ever held {text}")),
            }
        } else if let Some(at_ns) = units.iter().find_map(time) {
            self.go_to_time(self.selected.run, at_ns as u64);
        } else if !text.is_empty() {
            self.say(format!("“{text}” is not a call (1234), a time (1.5s) or an address (0x7f00)"));
        }
    }
}
