//! The project's chores. Run them as `cargo xtask NAME`.

mod bundle;
mod demo;
mod signatures;
mod tools;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;
use std::process::Command;
use tools::{cargo, root, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Record a buggy program, replay it, and show the verdict
    Demo,
    /// Run all the tests that need no GPU
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Pack the GPU suite into target/gpu-suite, and run it if this machine has a GPU
    GpuSuite {
        /// Passed on to the suite
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measure what recording costs, beside Nsight Systems
    Bench {
        /// Run only the workloads whose names contain one of these
        filters: Vec<String>,
    },
    /// Rewrite the generated signatures from NVIDIA's headers
    Signatures {
        /// The folder with cuda.h and the headers beside it
        include: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::show(),
        Task::Test { arguments } => run(cargo().args(["test", "--workspace"]).args(arguments)),
        Task::GpuSuite { arguments } => suite(&arguments),
        Task::Bench { filters } => suite(&[vec!["--bench".into()], filters].concat()),
        Task::Signatures { include } => signatures::regenerate(&include, &root().join("calls/src/cuda")),
    }
}

fn suite(arguments: &[String]) -> Result<()> {
    let folder = bundle::pack()?;
    if tools::has_gpu() {
        return run(Command::new(folder.join("suite")).args(arguments));
    }
    println!(
        "skipped: this machine has no GPU. Copy {} to one that has, and there run: ./suite {}",
        folder.display(),
        arguments.join(" ")
    );
    Ok(())
}
