//! `offtrace export`: a trace in another tool's format.

mod cuda;
mod perfetto;
mod schema;

use crate::{describe, say};
use anyhow::{Context, Result, bail};
use format::Timings;
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace
    file: PathBuf,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// Where to write it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// A folder with a C program that makes the same calls, for a bug report
    Cuda,
}

pub fn run(Arguments { file, format, output }: Arguments) -> Result<u8> {
    crate::with_trace(&file, |trace| {
        let identity = |path: &Path| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if identity(&output) == identity(&file) {
            bail!("{} is the trace itself, so choose another name for the export", output.display());
        }
        describe::limits(trace).iter().for_each(|limit| say(limit));
        match format {
            Format::Perfetto => {
                let timings = Timings::load(&file, trace);
                write_file(&output, |out| perfetto::write(trace, timings.as_ref(), out))?;
                say(&format!("wrote {}; open it at https://ui.perfetto.dev", output.display()));
            }
            Format::Cuda => {
                let holdings = cuda::write(trace, &output)?;
                say(&format!("wrote {}, which holds {}", output.display(), holdings.describe()));
                say(&format!("next: cd {} && {}", format::text::shell_word(&output), cuda::BUILD));
            }
        }
        Ok(0)
    })
}

/// An export tells what the trace tells, so it is as private as the trace.
fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || {
        let file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
