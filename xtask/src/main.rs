//! The project's chores. Run them as `cargo xtask NAME`.

mod bundle;
mod demo;
mod dist;
mod llvm;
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
        Task::GpuSuite { arguments } => suite(&arguments),
        Task::Bench { filters } => suite(&[vec!["--bench".into()], filters].concat()),
        Task::Dist => dist::pack(),
        Task::Signatures { include } => signatures::regenerate(&include, &root().join("calls/src/cuda")),
    }
}

fn test(arguments: &[String]) -> Result<()> {
    // A test that needs what cannot be installed here says that it is skipped.
    let releases = llvm::TESTED.map(|version| llvm::install(version).map(drop));
    for error in releases.into_iter().chain([llvm::apt_install(&["openmpi-bin".into()])]).filter_map(Result::err) {
        println!("warning: {error:#}");
    }
    run(cargo().args(["test", "--workspace"]).args(arguments))
}

fn suite(arguments: &[String]) -> Result<()> {
    if arguments.first().is_some_and(|first| first == "--bench") {
        let (mut clang, _) = tools::clang()?;
        std::fs::create_dir_all(tools::target().join("gpu-suite/bench"))?;
        run(clang
            .arg(root().join("tests/openmp/regions.c"))
            .arg("-o")
            .arg(tools::target().join("gpu-suite/bench/regions")))?;
    }
    let folder = bundle::pack()?;
    if tools::has_gpu() {
        return run(Command::new(folder.join("suite")).args(arguments));
    }
    if arguments.first().is_some_and(|first| first == "--bench") {
        let filters = if arguments.get(1).is_some_and(|first| first == "commands") {
            &arguments[1..]
        } else {
            &["region".into()]
        };
        run(Command::new(folder.join("suite")).arg("--bench").args(filters))?;
    }
    println!(
        "skipped: this machine has no GPU. Copy {} to one that has, and there run: ./suite {}",
        folder.display(),
        arguments.join(" ")
    );
    Ok(())
}
