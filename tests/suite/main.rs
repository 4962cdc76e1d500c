//! The checks and benchmarks that need a GPU. `cargo xtask gpu-suite` packs this with all that it runs.

mod bench;
mod bugs;
mod cases;
mod chaos;
mod errors;
mod foreign;
mod launchers;
mod openmp;
mod shrink;
mod workloads;

use anyhow::Result;
use clap::Parser;
use offtrace_tests::{Ran, Sandbox};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

#[derive(Parser)]
struct Arguments {
    /// Run only the checks whose names contain one of these
    filters: Vec<String>,
    /// Run the benchmarks instead
    #[arg(long)]
    bench: bool,
    /// How many checks run at once
    #[arg(long, default_value_t = 6)]
    jobs: usize,
    /// Copy each check's traces into this folder, as samples that say nothing of this machine
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
}

/// Returns what it saw, for the table.
type Body = Box<dyn Fn(&Sandbox) -> Result<String> + Send + Sync>;

/// The error of a check that cannot run here, with the reason.
#[derive(Debug)]
struct Skipped(&'static str);

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Skipped,
    Failed,
}

pub struct Check {
    name: String,
    /// It measures time, or spins, so nothing else may be on the GPU.
    alone: bool,
    body: Body,
}

impl Check {
    fn new(name: impl Into<String>, body: impl Fn(&Sandbox) -> Result<String> + Send + Sync + 'static) -> Check {
        Check { name: name.into(), alone: false, body: Box::new(body) }
    }

    fn alone(self) -> Check {
        Check { alone: true, ..self }
    }

    fn run(&self, keep: Option<&Path>) -> Verdict {
        let start = Instant::now();
        let result = sandbox().and_then(|sandbox| {
            let result = (self.body)(&sandbox);
            for (folder, trace) in
                keep.iter().flat_map(|folder| sandbox.traces().into_iter().map(move |trace| (folder, trace)))
            {
                std::fs::create_dir_all(folder)?;
                offtrace_tests::make_sample(
                    &sandbox.path(&trace),
                    &folder.join(format!("{}.{trace}", self.name.replace(' ', "-"))),
                )?;
            }
            result
        });
        let (verdict, word, detail) = match result {
            Ok(detail) => (Verdict::Passed, "ok", detail),
            Err(error) if error.is::<Skipped>() => (Verdict::Skipped, "skipped", error.to_string()),
            Err(error) => (Verdict::Failed, "FAILED", format!("{:.1500}", format!("{error:#}"))),
        };
        println!("{:<34} {word:<7} {:5.1} s  {detail}", self.name, start.elapsed().as_secs_f64());
        verdict
    }
}

/// A file that was packed with this program.
fn packed(name: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(name)
}

/// The names, without extensions, of the files in a packed folder.
fn packed_names(folder: &str) -> Vec<String> {
    let files = std::fs::read_dir(packed(folder)).into_iter().flatten().flatten();
    let mut names: Vec<String> = files.filter_map(|file| Some(file.path().file_stem()?.to_str()?.to_owned())).collect();
    names.sort();
    names.dedup();
    names
}

fn sandbox() -> Result<Sandbox> {
    Sandbox::new(&packed("offtrace"))
}

/// Records a packed script.
fn python(sandbox: &Sandbox, script: &str) -> Result<Ran> {
    offtrace_tests::run(sandbox.recording("", "python3").arg(packed(script)))
}

/// The library path with a packed folder in front.
fn library_path(folder: &str) -> String {
    format!("{}:{}", packed(folder).display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default())
}

fn is_wanted(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if arguments.bench {
        return bench::run(&arguments.filters).map(|()| ExitCode::SUCCESS);
    }
    let checks = workloads::checks()
        .into_iter()
        .chain(foreign::checks())
        .chain(launchers::checks())
        .chain(openmp::checks())
        .chain(chaos::checks())
        .chain(bugs::checks())
        .chain(shrink::checks())
        .chain(cases::checks())
        .chain(errors::checks())
        .filter(|check| is_wanted(&arguments.filters, &check.name));
    let (alone, together): (Vec<Check>, Vec<Check>) = checks.partition(|check| check.alone);
    let (queue, results) = (Mutex::new(together.iter()), Mutex::new(Vec::new()));
    let run = |check: &Check| {
        let verdict = check.run(arguments.keep.as_deref());
        results.lock().unwrap().push(verdict);
    };
    std::thread::scope(|scope| {
        for _ in 0..arguments.jobs.max(1) {
            scope.spawn(|| std::iter::from_fn(|| queue.lock().unwrap().next()).for_each(run));
        }
    });
    alone.iter().for_each(run);
    let results = results.into_inner()?;
    let [passed, skipped, failed] = [Verdict::Passed, Verdict::Skipped, Verdict::Failed]
        .map(|verdict| results.iter().filter(|&&own| own == verdict).count());
    println!("{passed} passed, {skipped} skipped, {failed} failed");
    Ok(ExitCode::from(u8::from(failed > 0 || results.is_empty())))
}
