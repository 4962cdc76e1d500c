//! `offtrace view`: the timeline, in a terminal.

use crate::describe;
use anyhow::Result;
use format::Trace;
use std::path::PathBuf;
use viewer::{App, Diagnosis, Run};

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace, or the traces of a job's ranks
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let open = |path: &PathBuf| Run::open(path, arguments.files.len()).map_err(|error| crate::unreadable(path, &error));
    let runs = arguments.files.iter().map(open).collect::<Result<_>>()?;
    viewer::show(App::new(runs, diagnose))?;
    Ok(0)
}

fn diagnose(traces: &[&Trace]) -> Result<Diagnosis, format::Error> {
    Diagnosis::explain(traces, describe::recorded, describe::limits)
}
