//! A viewer on a screen that tests can type at and read.

use format::Trace;
use offtrace_viewer::{App, Diagnose, Diagnosis, Run};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Viewer {
    pub app: App,
    size: (u16, u16),
}

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../traces").join(name).with_extension("trace")
}

pub fn explain(traces: &[&Trace]) -> Result<Diagnosis, format::Error> {
    Diagnosis::explain(traces, |_, recorded| format!("ended as {}", recorded.outcome()), |_| Vec::new())
}

impl Viewer {
    /// A viewer that has read and diagnosed its traces.
    pub fn open(paths: &[&Path], size: (u16, u16), diagnose: Diagnose) -> Viewer {
        let mut viewer = Viewer::start(paths, size, diagnose);
        viewer.app.settle(PATIENCE);
        viewer
    }

    /// A viewer as it is before any other thread has reported.
    pub fn start(paths: &[&Path], size: (u16, u16), diagnose: Diagnose) -> Viewer {
        let runs = paths.iter().map(|path| Run::open(path, paths.len()).unwrap()).collect();
        Viewer { app: App::new(runs, diagnose), size }
    }

    pub fn resize(&mut self, size: (u16, u16)) -> &mut Viewer {
        self.size = size;
        self
    }

    pub fn buffer(&mut self) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        terminal.draw(|frame| self.app.draw(frame)).unwrap().buffer.clone()
    }

    pub fn screen(&mut self) -> String {
        let buffer = self.buffer();
        let row =
            |y| (0..self.size.0).map(|x| buffer[(x, y)].symbol()).collect::<String>().trim_end().to_owned() + "\n";
        (0..self.size.1).map(row).collect()
    }

    pub fn keys(&mut self, keys: &str) -> &mut Viewer {
        for key in keys.chars() {
            self.send(Event::Key(
                match key {
                    '\n' => KeyCode::Enter,
                    '\x1b' => KeyCode::Esc,
                    '↓' => KeyCode::Down,
                    '↑' => KeyCode::Up,
                    letter => KeyCode::Char(letter),
                }
                .into(),
            ));
        }
        self
    }

    /// Uses the mouse where some text first shows.
    pub fn mouse(&mut self, kind: MouseEventKind, on: &str) -> &mut Viewer {
        let screen = self.screen();
        let place =
            (0..).zip(screen.lines()).find_map(|(row, line)| Some((line[..line.find(on)?].chars().count(), row)));
        let (column, row) = place.unwrap_or_else(|| panic!("no {on:?} in\n{screen}"));
        self.mouse_at(kind, column as u16, row)
    }

    pub fn mouse_at(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Viewer {
        self.send(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    }

    fn send(&mut self, event: Event) -> &mut Viewer {
        self.buffer();
        self.app.handle(&event);
        self.app.settle(PATIENCE);
        self
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Viewer {
        let screen = self.screen();
        assert!(screen.contains(text), "no {text:?} in\n{screen}");
        self
    }

    #[track_caller]
    pub fn lacks(&mut self, text: &str) -> &mut Viewer {
        let screen = self.screen();
        assert!(!screen.contains(text), "{text:?} is in\n{screen}");
        self
    }

    /// Checks which call is selected.
    #[track_caller]
    pub fn is_on(&mut self, call: u64) -> &mut Viewer {
        self.shows(&format!("─ Call {call} "))
    }

    #[track_caller]
    pub fn comes_to_show(&mut self, text: &str) -> &mut Viewer {
        let start = Instant::now();
        while !self.screen().contains(text) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
            self.app.poll();
        }
        self.shows(text)
    }
}
