//! Packs the GPU suite, and runs as much of it as this machine can.

use crate::tools::{has_gpu, root, run};
use crate::{bundle, llvm};
use anyhow::Result;
use std::process::Command;

const BENCH: &str = "--bench";

fn suite() -> Command {
    Command::new(bundle::folder().join("suite"))
}

pub fn check(arguments: &[String]) -> Result<()> {
    if arguments.first().is_some_and(|first| first == BENCH) {
        return bench(&arguments[1..]);
    }
    bundle::pack()?;
    if has_gpu() {
        return run(suite().args(arguments));
    }
    say_skipped(&arguments.join(" "));
    Ok(())
}

pub fn bench(filters: &[String]) -> Result<()> {
    bundle::pack()?;
    let (mut clang, _) = llvm::clang()?;
    run(clang.arg(root().join("tests/openmp/regions.c")).arg("-o").arg(bundle::folder().join("regions")))?;
    if has_gpu() || filters.first().is_some_and(|first| first == "commands") {
        return run(suite().arg(BENCH).args(filters));
    }
    if filters.is_empty() || filters.iter().any(|filter| "region".contains(filter)) {
        run(suite().args([BENCH, "region"]))?;
    }
    say_skipped(&format!("{BENCH} {}", filters.join(" ")));
    Ok(())
}

fn say_skipped(arguments: &str) {
    println!(
        "skipped: this machine has no GPU. Copy {} to one that has, and there run: ./suite {arguments}",
        bundle::folder().display()
    );
}
