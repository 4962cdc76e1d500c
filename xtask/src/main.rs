//! The project's chores. Run them as `cargo xtask NAME`.

mod bundle;
mod demo;
mod dist;
mod llvm;
mod signatures;
mod suite;
mod toolkit;
mod tools;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;
use tools::{apt_install, cargo, root, run};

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
    /// Make a tarball in target/dist that runs on glibc 2.17 and later
    Dist,
    /// Rewrite the generated signatures from NVIDIA's headers
    Signatures {
        /// The folder with cuda.h and the headers beside it
        include: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::show(),
        Task::Test { arguments } => test(&arguments),
        Task::GpuSuite { arguments } => suite::check(&arguments),
        Task::Bench { filters } => suite::bench(&filters),
        Task::Dist => dist::pack(),
        Task::Signatures { include } => signatures::regenerate(&include, &root().join("calls/src/cuda")),
    }
}

fn test(arguments: &[String]) -> Result<()> {
    // A test that needs what cannot be installed here says that it is skipped.
    let releases = llvm::TESTED.map(|version| llvm::install(version).map(drop));
    let others = [apt_install(&["openmpi-bin".into()]), toolkit::install_headers()];
    for error in releases.into_iter().chain(others).filter_map(Result::err) {
        println!("warning: {error:#}");
    }
    run(cargo().args(["test", "--workspace"]).args(arguments))
}
