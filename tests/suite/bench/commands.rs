//! What the commands that read traces cost, on a trace and on one with ten times the calls. It needs no GPU.
//!
//! `./suite --bench commands [SHAPE]...`

#[allow(dead_code, reason = "the diagnoses' tests use the rest")]
#[path = "../../../analysis/tests/diagnoses/script.rs"]
mod script;
mod shapes;

use crate::{packed, sandbox};
use anyhow::{Context, Result, ensure};
use format::text;
use offtrace_tests::Sandbox;
use shapes::{SHAPES, Shape};
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

const CALLS: [u64; 2] = [300_000, 3_000_000];
const CALLS_A_RANK: u64 = 10_000;
const SAMPLE: &[u8] = include_bytes!("../../../traces/stale_graph.trace");

const COMMANDS: [(&str, &str); 6] = [
    ("explain", "explain bad.trace"),
    ("dump", "dump bad.trace"),
    ("dump --json", "dump --json bad.trace"),
    ("stats", "stats bad.trace"),
    ("diff", "diff good.trace bad.trace"),
    ("export", "export bad.trace --format perfetto -o /dev/null"),
];

/// The median of this many runs counts. The fastest would favour short runs, which more often escape all noise.
const RUNS: usize = 5;

/// The viewer draws at least this often while it reads.
const QUIET: Duration = Duration::from_millis(500);

/// Moves of every kind, and a search and a filter that match nothing.
const KEYS: &str = "kk gjG0hl++HLJKzeEwWb/nothing\rnfnothing\rjk";

/// A name, a time, and the peak memory where that has a meaning.
type Row = (&'static str, Duration, Option<u64>);

pub fn run(is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let [few, many] = CALLS.map(|calls| format!("{calls} calls"));
    println!("{:<12} {:<18} {few:>20} {many:>20} {:>6}", "trace", "command", "ratio");
    for shape in SHAPES.iter().filter(|shape| is_wanted(shape.name)) {
        let [few, many] = CALLS.map(|calls| one_process(shape, calls));
        all_commands(shape.name, &[few?, many?])?;
    }
    if is_wanted("ranks") {
        let [few, many] = CALLS.map(|calls| ranks(calls / CALLS_A_RANK));
        let (sizes, files) = ([few?, many?], |folder: &Sandbox| folder.traces().join(" "));
        measure("ranks", &sizes, |folder| command(folder, "explain", &format!("explain {}", files(folder))))?;
        measure("ranks", &sizes, |folder| view(folder, &files(folder)))?;
    }
    if is_wanted("sample") {
        let sizes = [sandbox()?];
        ["good.trace", "bad.trace"].iter().try_for_each(|name| std::fs::write(sizes[0].path(name), SAMPLE))?;
        all_commands("sample", &sizes)?;
        for name in ["doctor", "shim"] {
            measure("sample", &sizes, |folder| command(folder, name, name))?;
        }
    }
    Ok(())
}

/// Prints the median of each row. The sizes take turns, so that a slow spell of the machine falls on all of them.
fn measure(trace: &str, sizes: &[Sandbox], once: impl Fn(&Sandbox) -> Result<Vec<Row>>) -> Result<()> {
    let rounds: Vec<Vec<Vec<Row>>> = (0..RUNS).map(|_| sizes.iter().map(&once).collect()).collect::<Result<_>>()?;
    for (position, (name, ..)) in rounds[0][0].iter().enumerate() {
        let median = |size: usize| {
            let mut runs: Vec<Row> = rounds.iter().map(|round| round[size][position]).collect();
            *runs.select_nth_unstable(RUNS / 2).1
        };
        let medians: Vec<Row> = (0..sizes.len()).map(median).collect();
        print!("{trace:<12} {name:<18}");
        for (_, time, bytes) in &medians {
            print!(" {:>10} {:>9}", text::duration(time.as_nanos() as u64), bytes.map_or_default(text::size));
        }
        let ratio = medians.get(1).map(|many| format!(" {:>6.1}", many.1.div_duration_f64(medians[0].1)));
        println!("{}", ratio.unwrap_or_default());
    }
    Ok(())
}

fn one_process(shape: &Shape, calls: u64) -> Result<Sandbox> {
    let folder = sandbox()?;
    shape.write(calls, 0, false).persist(folder.path("good.trace"))?;
    shape.write(calls, 0, true).persist(folder.path("bad.trace"))?;
    Ok(folder)
}

/// A job whose last rank faults.
fn ranks(count: u64) -> Result<Sandbox> {
    let folder = sandbox()?;
    for rank in 0..count {
        SHAPES[0].write(CALLS_A_RANK, rank, rank + 1 == count).persist(folder.path(&format!("{rank}.trace")))?;
    }
    Ok(folder)
}

fn all_commands(trace: &str, sizes: &[Sandbox]) -> Result<()> {
    for (name, words) in COMMANDS {
        measure(trace, sizes, |folder| command(folder, name, words))?;
    }
    measure(trace, sizes, |folder| view(folder, "bad.trace"))
}

fn command(folder: &Sandbox, name: &'static str, words: &str) -> Result<Vec<Row>> {
    forget_own_peak()?;
    let start = Instant::now();
    let bytes = peak_bytes(folder.tool(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    Ok(vec![(name, start.elapsed(), Some(bytes.with_context(|| format!("offtrace {name}"))?))])
}

/// Runs the viewer in a terminal of 200 by 50, which `script` provides.
fn view(folder: &Sandbox, files: &str) -> Result<Vec<Row>> {
    let mut terminal = folder.command("script");
    terminal.args(["-qefc", &format!(r#"stty cols 200 rows 50; exec "$OFFTRACE" view {files}"#), "/dev/null"]);
    terminal.env("OFFTRACE", packed("offtrace")).env("SHELL", "/bin/sh").stdin(Stdio::piped()).stdout(Stdio::piped());
    forget_own_peak()?;
    let (start, mut child) = (Instant::now(), terminal.spawn().context("cannot run `script`")?);
    let (mut keys, screen) = child.stdin.take().zip(child.stdout.take().map(listen)).context("it has no pipes")?;

    let mut seen = String::new();
    let mut until = |phrase: &str| {
        while !seen.contains(phrase) {
            seen =
                seen.split_off(seen.floor_char_boundary(seen.len().saturating_sub(phrase.len()))) + &screen.recv()?;
        }
        anyhow::Ok(start.elapsed())
    };
    let (first_frame, mut all_read) = (until(" offtrace ")?, until(" fault ")?);
    while screen.recv_timeout(QUIET).is_ok() {
        all_read = start.elapsed();
    }
    let mut slowest = Duration::ZERO;
    for key in KEYS.bytes() {
        let pressed = Instant::now();
        keys.write_all(&[key])?;
        screen.recv()?;
        slowest = slowest.max(pressed.elapsed());
        while screen.recv_timeout(Duration::from_millis(10)).is_ok() {}
    }
    keys.write_all(b"q")?;
    Ok(vec![
        ("view, first frame", first_frame, None),
        ("view, all read", all_read, Some(peak_bytes(child)?)),
        ("view, slowest key", slowest, None),
    ])
}

fn listen(mut output: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = [0; 1 << 16];
        while let Ok(len @ 1..) = output.read(&mut bytes) {
            _ = sender.send(String::from_utf8_lossy(&bytes[..len]).into_owned());
        }
    });
    receiver
}

/// Linux starts a child's peak memory at its parent's, which writing the traces has raised.
#[allow(unsafe_code)]
fn forget_own_peak() -> Result<()> {
    // SAFETY: it only gives free memory back to the system.
    unsafe { libc::malloc_trim(0) };
    Ok(std::fs::write("/proc/self/clear_refs", "5")?)
}

/// Waits for a command, which must have done its job, and returns the most memory that it or a child of it held.
#[allow(unsafe_code)]
fn peak_bytes(child: Child) -> Result<u64> {
    // SAFETY: `rusage` is plain numbers, and both pointers are to live locals.
    let (waited, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(child.id() as i32, &mut status, 0, &mut usage), status, usage)
    };
    ensure!(
        waited > 0 && libc::WIFEXITED(status) && libc::WEXITSTATUS(status) < 2,
        "it failed with status {status:#x}"
    );
    Ok(usage.ru_maxrss as u64 * 1024)
}
