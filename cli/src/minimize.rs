//! `offtrace minimize`.

use anyhow::{Context, Result, bail};
use format::text::{brief, count, safe, shell_word, size};
use replayer::minimize::{Minimized, minimize};
use replayer::{Options, Progress, Stop};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Each new stage is named once the work has taken this long.
const QUIET_FOR: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// Where to write the smaller trace
    #[arg(short, long, value_name = "SMALL")]
    output: PathBuf,
    /// A call hangs once it has waited this much longer than its work took when recorded [default: as recorded]
    #[arg(long, value_name = "SECS", value_parser = recorder::parse_seconds)]
    hang_after: Option<Duration>,
    /// Replay even under MPS, where a fault kills the GPU's other clients
    #[arg(long)]
    allow_mps: bool,
}

pub fn run(Arguments { file, output, hang_after, allow_mps }: Arguments) -> Result<u8> {
    let options = Options { hang_after, allow_mps, ..Options::default() };
    crate::with_trace(&file, |trace| {
        if output.symlink_metadata().is_ok() {
            bail!("{} exists already, so choose another name for the smaller trace", output.display());
        }
        let unwritable = || format!("cannot write {}", output.display());
        let small =
            tempfile::NamedTempFile::new_in(output.parent().unwrap_or(Path::new(""))).with_context(unwritable)?;
        let result = minimize(&file, trace, &options, small.as_file().try_clone()?, &mut progress())
            .with_context(|| format!("cannot minimize {}", file.display()))?;
        let bytes = small.persist_noclobber(&output).with_context(unwritable)?.metadata()?.len();
        let before = format!("{} and {}", count(trace.call_count(), "call"), size(std::fs::metadata(&file)?.len()));
        let after = format!("{} and {}", count(result.calls, "call"), size(bytes));
        let sizes =
            format!("wrote {}: {after}, from {before}, in {}", output.display(), count(result.trials.into(), "trial"));
        for line in [sizes].into_iter().chain(describe(&result, &output)) {
            _ = writeln!(std::io::stdout(), "{}", safe(&line));
        }
        Ok(0)
    })
}

fn describe(result: &Minimized, output: &Path) -> Vec<String> {
    let failure = match &result.stop {
        Stop::Fault { status, .. } | Stop::Error { status, .. } => format!("fails with {status}"),
        _ => "hangs".into(),
    };
    let place = result.kernel.as_ref().map_or(String::new(), |kernel| format!(" in {}", brief(kernel)));
    let how = if result.is_perturbed { ", under the perturbation that it carries" } else { "" };
    let mut lines = vec![format!("  it {failure}{place}{how}")];
    lines.extend(result.race.map(|(held, other, is_cured)| match is_cured {
        true => format!("  it passes once call {other} waits for call {held}"),
        false => {
            format!("  it still fails when call {other} waits for call {held}, so more than that order is missing")
        }
    }));
    let (holdings, name) = (result.holdings, shell_word(output));
    lines.extend([
        format!("  it holds {}, with the program's path and call stacks", holdings.describe()),
        format!("next: offtrace replay {name}"),
        format!("      offtrace export {name} --format cuda -o FOLDER"),
    ]);
    lines
}

fn progress() -> impl FnMut(Progress) {
    let (start, mut shown) = (Instant::now(), String::new());
    move |progress| {
        if start.elapsed() >= QUIET_FOR && shown != progress.doing {
            shown = progress.doing.to_owned();
            crate::say(&shown);
        }
    }
}
