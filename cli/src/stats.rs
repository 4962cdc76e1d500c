//! `offtrace stats`: counts and times for each kernel, transfer, region and call.

mod tally;

use crate::{describe, say};
use analysis::words;
use anyhow::Result;
use format::{Timings, text};
use std::io::Write;
use std::path::PathBuf;
use tally::{Row, Stats};

/// Longer names are cut in the text form. JSON has them whole.
const MAX_NAME: usize = 120;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { file, json }: Arguments) -> Result<u8> {
    crate::with_trace(&file, |trace| {
        let stats = Stats::read(trace, Timings::load(&file, trace).as_ref())?;
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        if json {
            writeln!(out, "{}", text::safe_json(serde_json::to_string(&stats)?))?;
        } else {
            writeln!(out, "{}", text::safe(&describe::origin(trace)))?;
            let time = if stats.device_times { "time on the device, in a replay" } else { "time to submit" };
            table(&mut out, &format!("Kernels ({time})"), &stats.kernels)?;
            table(&mut out, &format!("Transfers ({time})"), &stats.transfers)?;
            table(&mut out, "OpenMP regions (time on the host)", &stats.regions)?;
            table(&mut out, "Calls (time on the host)", &stats.calls)?;
            if [&stats.kernels, &stats.transfers, &stats.regions, &stats.calls].into_iter().flatten().any(is_partial) {
                writeln!(out, "\n* Not all have a time: some ran in a graph, never ended, or were only counted.")?;
            }
        }
        out.flush()?;
        describe::limits(trace).iter().for_each(|limit| say(limit));
        let has_work = !stats.kernels.is_empty() || !stats.transfers.is_empty();
        if has_work && !json && !stats.device_times {
            say(&format!("for times on the device: offtrace replay --timings {}", text::shell_word(&file)));
        }
        Ok(0)
    })
}

fn is_partial(row: &Row) -> bool {
    row.timed < row.count
}

fn table(out: &mut impl Write, title: &str, rows: &[Row]) -> std::io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let mut line = |[share, total, count, mean, min, max]: [&str; 6], bytes: Option<&str>, name: &str| {
        let bytes = bytes.map_or_default(|bytes| format!(" {bytes:>9}"));
        writeln!(out, "{share:>8} {total:>9} {count:>10} {mean:>8} {min:>9} {max:>9}{bytes}  {name}")
    };
    line(["Time(%)", "Total", "Count ", "Mean", "Min", "Max"], rows[0].bytes.map(|_| "Bytes"), "Name")?;
    let whole: f64 = rows.iter().map(|row| row.total_ns as f64).sum();
    for row in rows {
        let time = |ns: Option<u64>| ns.map_or("-".into(), text::duration);
        let share =
            if row.timed > 0 { format!("{:.2}%", 100.0 * row.total_ns as f64 / whole.max(1.0)) } else { "-".into() };
        let count = format!("{}{}", row.count, if is_partial(row) { '*' } else { ' ' });
        let total = time(row.mean_ns.map(|_| row.total_ns));
        let name = words::cut(row.name.trim_prefix("void "), MAX_NAME);
        line(
            [&share, &total, &count, &time(row.mean_ns), &time(row.min_ns), &time(row.max_ns)],
            row.bytes.map(text::size).as_deref(),
            &text::safe(&name),
        )?;
    }
    Ok(())
}
