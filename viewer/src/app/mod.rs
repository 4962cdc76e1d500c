//! What the user has chosen to see, kept in step with traces that are still being read or written.

mod framing;
mod keys;
mod leads;
mod mouse;
mod moves;
mod prompt;

pub(crate) use mouse::Target;
pub(crate) use prompt::Prompt;

use crate::history::History;
use crate::index::{Index, Slot};
use crate::job::Job;
use crate::query::Query;
use crate::run::{Change, Run};
use crate::source::Sources;
use crate::window::Window;
use crate::{Diagnose, Diagnosis, Spot, panels};
use ratatui::Frame;
use ratatui::crossterm::event::{Event, KeyEventKind};
use ratatui::layout::Rect;
use std::time::{Duration, Instant};

/// A frame looks at the lanes of all runs, so while runs are being read, their progress is shown only this often.
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// A page that takes the whole screen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Page {
    Help,
    Diagnosis,
    Detail,
}

/// What the last frame looked like, which gives pages, columns and clicks their meaning.
#[derive(Default)]
pub(crate) struct Screen {
    /// Later targets lie on top of earlier ones.
    pub targets: Vec<(Rect, Target)>,
    /// The columns of the time axis.
    pub plot: Rect,
    pub list_height: u16,
    /// The selected call's row in the list, and the first lane in sight.
    pub list_row: u16,
    pub first_lane: usize,
}

pub struct App {
    pub(crate) runs: Vec<Run>,
    /// `None` until the first one is ready.
    pub(crate) diagnosis: Option<Result<Diagnosis, String>>,
    pub(crate) selected: Spot,
    /// The selection moves along its stream's lane, not its thread's.
    pub(crate) on_stream: bool,
    pub(crate) window: Window,
    pub(crate) filter: Option<Query>,
    pub(crate) search: Option<Query>,
    pub(crate) history: Option<History>,
    pub(crate) prompt: Option<(Prompt, String)>,
    pub(crate) page: Option<Page>,
    /// How far the page, or else the detail pane, has been scrolled.
    pub(crate) scroll: usize,
    /// The answer to the last key, if it needs one.
    pub(crate) message: Option<String>,
    /// The selection stays on the newest call.
    pub(crate) following: bool,
    pub(crate) sources: Sources,
    pub(crate) screen: Screen,
    pub colours: bool,
    diagnose: Diagnose,
    diagnosing: Option<Job<Result<Diagnosis, String>>>,
    wants_diagnosis: bool,
    /// Where jumps came from.
    trail: Vec<(Spot, Window)>,
    /// The user has gone somewhere, so a late diagnosis must not move them.
    has_moved: bool,
    drag: Option<mouse::Drag>,
    drawn: Instant,
    quit: bool,
}

impl App {
    /// Puts the runs on one time axis, by their machines' clocks. There must be at least one.
    pub fn new(mut runs: Vec<Run>, diagnose: Diagnose) -> App {
        let origin_ns = runs.iter().filter_map(|run| run.trace.started_ns()).min();
        for run in &mut runs {
            run.offset_ns = run.trace.started_ns().zip(origin_ns).map_or(0, |(own_ns, origin_ns)| own_ns - origin_ns);
        }
        let mut app = App {
            following: runs.iter().any(|run| run.trace.live),
            runs,
            diagnosis: None,
            selected: Spot::default(),
            on_stream: false,
            window: Window::around(0..0),
            filter: None,
            search: None,
            history: None,
            prompt: None,
            page: None,
            scroll: 0,
            message: None,
            sources: Sources::default(),
            screen: Screen { list_row: u16::MAX, ..Screen::default() },
            colours: true,
            diagnose,
            diagnosing: None,
            wants_diagnosis: true,
            trail: Vec::new(),
            has_moved: false,
            drag: None,
            drawn: Instant::now(),
            quit: false,
        };
        app.open_on_what_matters();
        app
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        panels::draw(self, frame.buffer_mut());
        self.drawn = Instant::now();
    }

    /// Returns whether the screen may have changed.
    pub fn handle(&mut self, event: &Event) -> bool {
        match *event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key),
            Event::Mouse(mouse) => return self.point(mouse),
            _ => {}
        }
        true
    }

    pub fn has_quit(&self) -> bool {
        self.quit
    }

    /// Whether something is being read or worked out.
    pub fn is_busy(&self) -> bool {
        self.wants_diagnosis
            || self.diagnosing.is_some()
            || self.is_reading()
            || self.runs.iter().any(Run::is_behind)
            || self.is_searching()
    }

    fn is_reading(&self) -> bool {
        self.runs.iter().any(|run| run.progress().is_some())
    }

    fn is_searching(&self) -> bool {
        self.history.as_ref().is_some_and(History::is_searching)
    }

    /// How long to wait for a key before the next [`poll`](Self::poll).
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_millis(match () {
            () if self.runs.iter().any(Run::is_behind) => 0,
            // Each look at a search brings a frame.
            () if self.is_searching() => 40,
            () if self.is_busy() => 5,
            () => 250,
        })
    }

    /// Waits until nothing is left to do, or for this long.
    pub fn settle(&mut self, longest: Duration) {
        let start = Instant::now();
        self.poll();
        while self.is_busy() && start.elapsed() < longest {
            std::thread::sleep(Duration::from_millis(1));
            self.poll();
        }
    }

    /// Takes in what other threads and recorders have done. Returns whether it is time for a new frame.
    pub fn poll(&mut self) -> bool {
        let generations = |app: &App| app.runs.iter().map(|run| run.generation).sum::<u32>();
        let (before, shown, was_live) = (generations(self), (self.selected, self.run().generation), self.is_live());
        let change = self.runs.iter_mut().map(Run::poll).max().unwrap_or(Change::None);
        let is_replaced = generations(self) != before;
        self.following |= self.is_live() && !was_live && !self.has_moved;
        self.wants_diagnosis |= change == Change::News;
        self.filter.iter_mut().chain(&mut self.search).for_each(|query| query.update(&self.runs));
        self.history.take_if(|_| is_replaced);
        let searched = self.history.as_mut().filter(|history| history.is_searching()).map(History::poll).is_some();
        let diagnosed = self.poll_diagnosis();
        if !self.has_moved && (diagnosed || is_replaced) {
            self.open_on_what_matters();
        }
        if self.following && change != Change::None {
            self.select_newest();
        }
        self.following &= self.is_live();
        let may_wait = self.is_reading() && shown == (self.selected, self.run().generation);
        let is_due = if may_wait { self.drawn.elapsed() >= PROGRESS_EVERY } else { change != Change::None };
        is_due || searched || diagnosed
    }

    fn poll_diagnosis(&mut self) -> bool {
        let Some(job) = &mut self.diagnosing else {
            if std::mem::take(&mut self.wants_diagnosis) {
                let (traces, diagnose): (Vec<_>, _) =
                    (self.runs.iter().map(|run| run.trace.clone()).collect(), self.diagnose);
                self.diagnosing = Some(Job::spawn(move |done| {
                    let diagnosis = diagnose(&traces.iter().map(|trace| &**trace).collect::<Vec<_>>());
                    _ = done.send(diagnosis.map_err(|error| format!("a trace {error}")));
                }));
            }
            return false;
        };
        let Some(diagnosis) = job.take().pop() else { return false };
        (self.diagnosis, self.diagnosing) = (Some(diagnosis), None);
        true
    }

    pub(crate) fn is_live(&self) -> bool {
        self.runs.iter().any(|run| run.trace.live)
    }

    pub(crate) fn diagnosed(&self) -> Option<&Diagnosis> {
        self.diagnosis.as_ref()?.as_ref().ok()
    }

    pub(crate) fn cited(&self) -> Vec<Spot> {
        self.diagnosed().map_or_default(Diagnosis::cited)
    }

    /// The run of the selected call.
    pub(crate) fn run(&self) -> &Run {
        &self.runs[self.selected.run]
    }

    pub(crate) fn index(&self) -> &Index {
        self.run().index()
    }

    /// The selected call, or the closest that has been read. `None` if there are no calls.
    pub(crate) fn slot(&self) -> Option<Slot> {
        self.index().nearest(self.selected.call)
    }

    /// A call of the selected run.
    pub(crate) fn spot(&self, slot: Slot) -> Spot {
        Spot { run: self.selected.run, call: self.index().call_index(slot) }
    }

    /// Whether a call is in the history, or else passes the filter. The others are drawn faint.
    pub(crate) fn is_listed(&self, run: usize, slot: Slot) -> bool {
        match (&self.history, &self.filter) {
            (Some(history), _) => history.run == run && history.touch(slot).is_some(),
            (None, filter) => filter.as_ref().is_none_or(|filter| filter.matches(run, self.runs[run].index(), slot)),
        }
    }

    /// All the runs, from first to last.
    pub(crate) fn whole(&self) -> Window {
        Window::around(0..self.runs.iter().map(Run::end_ns).max().unwrap_or(0))
    }
}
