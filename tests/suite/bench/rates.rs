//! How fast uploads are recorded and launches are replayed, each beside what bounds it.

use super::quartiles;
use crate::{packed, sandbox};
use anyhow::{Context, Result, ensure};
use offtrace_tests::{Ran, Sandbox, check};
use serde_json::json;
use std::io::Write;
use std::process::Command;
use std::time::{Instant, SystemTime};

const UPLOAD_TRIALS: usize = 3;
/// A launch takes several percent more in one process than in another.
const REPLAY_TRIALS: usize = 7;
/// Several times what may wait for storage.
const UPLOADED: u64 = 4 << 30;
/// The size of the buffer in `uploads.cu`.
const BUFFER: u64 = 256 << 20;
/// How many rounds of `launches.cu` a replay is timed on, and how many launches each has.
const ROUNDS: usize = 20;
const LAUNCHES: usize = 30_000;

pub fn run(is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    if is_wanted("uploads") {
        uploads()?;
    }
    if is_wanted("replay") { replay() } else { Ok(()) }
}

/// Runs trials that each give the same figures, and prints the median and the quartiles of each.
fn table<const N: usize>(
    title: &str,
    trials: usize,
    names: [&str; N],
    trial: impl Fn(&Sandbox) -> Result<[f64; N]>,
) -> Result<()> {
    let trials: Vec<[f64; N]> = (0..trials).map(|_| trial(&sandbox()?)).collect::<Result<_>>()?;
    println!("{title}");
    for (position, name) in names.iter().enumerate() {
        let [low, median, high] = quartiles(trials.iter().map(|figures| figures[position]));
        println!("  {name:<34} {median:>8.2}  ({low:.2} to {high:.2})");
    }
    Ok(())
}

/// The numbers on the lines that start with a word.
fn numbers(ran: &Ran, word: &str) -> Vec<f64> {
    ran.out.lines().filter_map(|line| line.strip_prefix(word)?.trim().parse().ok()).collect()
}

fn uploads() -> Result<()> {
    let rate = |seconds: f64| UPLOADED as f64 / seconds / 1e9;
    table("plain writes to a file, GB/s", UPLOAD_TRIALS, ["without a sync"], |sandbox| {
        let (mut file, piece, start) =
            (std::fs::File::create(sandbox.path("plain"))?, vec![1; 256 << 10], Instant::now());
        (0..UPLOADED as usize / piece.len()).try_for_each(|_| file.write_all(&piece))?;
        Ok([rate(start.elapsed().as_secs_f64())])
    })?;
    for (content, memory) in [("new", "pinned"), ("repeated", "pinned"), ("repeated", "pageable")] {
        let names = ["untraced", "recorded", "what recording adds", "until the trace is closed"];
        table(&format!("{content} uploads from {memory} memory, GB/s"), UPLOAD_TRIALS, names, |sandbox| {
            let time = |mut command: Command| -> Result<(f64, f64)> {
                let ran = offtrace_tests::run(command.args([content, memory]).arg((UPLOADED / BUFFER).to_string()))?
                    .succeeded()?;
                let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
                let [start, end] = numbers(&ran, "at")[..] else { anyhow::bail!("no times came: {ran:?}") };
                Ok((end - start, now - start))
            };
            let (untraced, _) = time(sandbox.command(packed("bench/uploads")))?;
            let (recorded, closed) = time(sandbox.recording("", packed("bench/uploads")))?;
            let stored = format::Trace::open(&sandbox.path("run.trace"))?.stored_data_bytes();
            let expected = BUFFER + if content == "new" { UPLOADED } else { 0 };
            ensure!((expected..expected + (1 << 20)).contains(&stored), "the trace stores {stored} bytes");
            Ok([untraced, recorded, recorded - untraced, closed].map(rate))
        })?;
    }
    Ok(())
}

/// A replay's start-up is taken out by timing one of a trace without the rounds.
fn replay() -> Result<()> {
    let names = ["a loop of cuLaunchKernel, us", "replay, us", "replay's rate over the loop's"];
    table("launches that all differ", REPLAY_TRIALS, names, |sandbox| {
        let rounds = |mut command: Command, rounds: usize| {
            std::fs::write(sandbox.path("input"), "\n".repeat(rounds))?;
            offtrace_tests::run(command.args(["1", "driver"]).stdin(std::fs::File::open(sandbox.path("input"))?))?
                .succeeded()
        };
        let replay = |name: &str, count: usize| -> Result<f64> {
            rounds(sandbox.recording(&format!("-o {name}"), packed("bench/launches")), count)?;
            let ran = sandbox.offtrace(&format!("replay --json {name}"))?;
            check(&ran.json()?, json!({"outcome": "clean"})).context("the replay failed")?;
            Ok(ran.time.as_secs_f64())
        };
        let times = numbers(&rounds(sandbox.command(packed("bench/launches")), ROUNDS)?, "ns");
        let own = times.iter().sum::<f64>() / ROUNDS as f64 / 1e3;
        let replayed = (replay("long.trace", ROUNDS)? - replay("short.trace", 0)?) * 1e6 / (ROUNDS * LAUNCHES) as f64;
        Ok([own, replayed, own / replayed])
    })
}
