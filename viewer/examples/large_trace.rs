//! Measures the viewer on a trace of ten million calls. `docs/viewer.md` has the figures.
//!
//!     cargo run --release --example large_trace -- write big.trace [killed] [timings]
//!     cargo run --release --example large_trace -- measure big.trace

#[path = "../tests/viewer/synthetic.rs"]
mod synthetic;

use calls::Status;
use calls::cuda::id;
use format::{Ending, Timings, Trace};
use offtrace_viewer::{App, Diagnosis, Run};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode};
use std::path::Path;
use std::time::{Duration, Instant};

const CALLS: u64 = 10_000_000;

/// Moves of every kind, searches and filters that match little or nothing, and the history of a busy allocation.
const KEYS: &str = "kkkk  gjjG0hhll++++HL--JJJKz0eEwWb:5000000\n\n\nd\n/layer499\nnN/nothing\nnfnothing\njkfsynchronize\n jk\
                    \x1bfthread:2 -layer1\n g\x1b:4000001\npjjpGk0\x1b";

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", path, options @ ..] => {
            write(Path::new(path), options.contains(&"killed"), options.contains(&"timings"))
        }
        ["measure", path] => measure(Path::new(path)),
        _ => Err("usage: large_trace write FILE [killed] [timings] | measure FILE".into()),
    }
}

fn write(path: &Path, is_killed: bool, is_timed: bool) -> Outcome {
    let (mut recording, mut timings) = (synthetic::Recording::new(path), Timings::default());
    recording.train(CALLS - 1, |call, start_ns| timings.spans.push((call, start_ns + 6_000, start_ns + 8_500)));
    recording.result = (!is_killed).then_some(Status::CUDA_ERROR_ILLEGAL_ADDRESS);
    recording.call(id::cuCtxSynchronize, &[]);
    if is_killed {
        recording.abandon()
    } else {
        recording.end(Ending::Exited(1))
    }
    if is_timed {
        timings.write(&Trace::open(path)?, std::fs::File::create(Timings::path(path))?)?;
    }
    Ok(())
}

fn measure(path: &Path) -> Outcome {
    let start = Instant::now();
    let diagnose = |traces: &[&Trace]| Diagnosis::explain(traces, |_, _| "ended".into(), |_| Vec::new());
    let mut app = App::new(vec![Run::open(path, 1)?], diagnose);
    let mut terminal = Terminal::new(TestBackend::new(200, 50))?;
    app.settle(offtrace_viewer::FIRST_FRAME_WAIT);
    terminal.draw(|frame| app.draw(frame))?;
    println!("first frame           {:.0?}", start.elapsed());

    let mut type_keys = |app: &mut App, when: &str| -> Outcome {
        let mut times = Vec::new();
        for key in KEYS.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                letter => KeyCode::Char(letter),
            };
            // A key that comes just after a poll has begun waits for it.
            let pressed = Instant::now();
            app.poll();
            app.handle(&Event::Key(code.into()));
            terminal.draw(|frame| app.draw(frame))?;
            times.push((pressed.elapsed(), key));
            std::thread::sleep(Duration::from_millis(5));
        }
        times.sort();
        let (median, (slowest, key)) = (times[times.len() / 2].0, times[times.len() - 1]);
        println!("keys {when:16} median {median:.1?}, slowest {slowest:.1?} ({key:?})");
        Ok(())
    };
    type_keys(&mut app, "while reading")?;
    app.settle(Duration::MAX);
    println!("read and diagnosed    {:.1?}", start.elapsed());
    type_keys(&mut app, "afterwards")?;

    let start = Instant::now();
    for key in ":0x200000000000".chars().map(KeyCode::Char).chain([KeyCode::Enter]) {
        app.handle(&Event::Key(key.into()));
    }
    app.settle(Duration::MAX);
    println!("longest history       {:.1?}", start.elapsed());
    let status = std::fs::read_to_string("/proc/self/status")?;
    println!(
        "peak resident memory  {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim()
    );
    Ok(())
}
