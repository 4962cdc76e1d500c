//! Takes over the terminal, and gives it back however the viewer ends.

use crate::App;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::low_level;
use std::io::{self, BufWriter, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A small trace is diagnosed within this time, and then opens on its failure without a flicker.
const FIRST_FRAME_WAIT: Duration = Duration::from_millis(150);

/// Runs the viewer until the user quits.
pub fn show(mut app: App) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return Err(io::Error::other("the viewer needs a terminal; `offtrace dump` prints a trace as text"));
    }
    app.colours = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    app.settle(FIRST_FRAME_WAIT);
    let resumed = guard_against_sudden_ends()?;
    let result = enter().and_then(|()| interact(&mut app, &resumed));
    leave();
    // The process is about to end, and freeing a large index takes half a second.
    std::mem::forget(app);
    result
}

fn interact(app: &mut App, resumed: &AtomicBool) -> io::Result<()> {
    let open = || Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())));
    let (mut terminal, mut is_stale) = (open()?, true);
    while !app.has_quit() {
        if resumed.swap(false, Ordering::Relaxed) {
            enter()?;
            (terminal, is_stale) = (open()?, true);
        }
        if is_stale {
            terminal.draw(|frame| app.draw(frame))?;
        }
        // Keys that have piled up, as on a slow link, are all taken before the next frame.
        let (mut patience, start) = (app.patience(), Instant::now());
        is_stale = false;
        while !app.has_quit() && event::poll(patience)? {
            match event::read()? {
                Event::Key(key) if key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('z') => {
                    low_level::raise(SIGTSTP)?
                }
                Event::Key(key) if key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('l') => {
                    resumed.store(true, Ordering::Relaxed)
                }
                event => is_stale |= app.handle(&event),
            }
            if start.elapsed() > app.patience() + Duration::from_millis(30) {
                break;
            }
            patience = Duration::ZERO;
        }
        // A key's answer is drawn before any other work is done.
        is_stale = is_stale || app.poll();
    }
    Ok(())
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All), EnableMouseCapture)
}

fn leave() {
    _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
    _ = terminal::disable_raw_mode();
}

/// Restores the terminal after a panic on any thread, or a signal. The flag is set when a stopped viewer goes on.
fn guard_against_sudden_ends() -> io::Result<Arc<AtomicBool>> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let _no_more_frames = io::stdout().lock();
        leave();
        report(panic);
        std::process::exit(101);
    }));
    // A thread of its own, because the event loop may be stuck on a terminal that has gone.
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            let _no_more_frames = io::stdout().lock();
            leave();
            _ = low_level::emulate_default_handler(signal);
        }
    });
    let resumed = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGCONT, resumed.clone())?;
    Ok(resumed)
}
