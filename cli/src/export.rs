//! `offtrace export`: a trace in another tool's format.

mod cuda;
mod perfetto;

use crate::{describe, say};
use anyhow::{Context, Result, bail};
use format::Timings;
use std::fs::File;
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
        describe::limits(trace).iter().for_each(|limit| say(limit));
        Ok(0)
    })
}

/// An export tells what the trace tells, so it is as private as the trace. It replaces a file only when whole.
fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    let attempt = || {
        // A pipe or a device, such as /dev/stdout, must stay what it is.
        if path.metadata().is_ok_and(|old| !old.is_file()) {
            return fill(&File::options().write(true).open(path)?);
        }
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let create = |name: &Path| File::options().write(true).create_new(true).mode(0o600).open(name);
        let file = tempfile::Builder::new().make_in(target.parent().context("it names no file")?, create)?;
        fill(file.as_file())?;
        Ok(file.persist(target).map(drop).map_err(|failed| failed.error)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
