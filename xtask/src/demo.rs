//! Records a buggy program, deletes it, and lets the replay name the bug.

use crate::llvm::clang;
use crate::tools::{cargo, empty_folder, has_gpu, root, run, target};
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

pub fn show() -> Result<()> {
    run(cargo().args(["build", "--package", "offtrace"]))?;
    let (folder, offtrace) = (target().join("demo"), target().join("debug/offtrace"));
    empty_folder(&folder)?;
    let (program, variables) = build(&folder)?;
    let step = |words: &str| {
        println!("\n$ offtrace {words}");
        Command::new(&offtrace).args(words.split(' ')).envs(variables.clone()).current_dir(&folder).status()
    };
    step(&format!("record -- ./{program}"))?;
    println!("\n$ rm {program}");
    fs::remove_file(folder.join(program))?;
    ensure!(step("replay run.trace")?.code() == Some(1), "the replay did not show the bug");
    println!("\nTo look around in the trace: {} view {}", offtrace.display(), folder.join("run.trace").display());
    Ok(())
}

/// Builds the program that suits this machine. Returns its name, and the variables that it and its replay need.
fn build(folder: &Path) -> Result<(&'static str, Vec<(&'static str, OsString)>)> {
    let (mut compiler, sources, program, variables) = if has_gpu() {
        println!("This machine has a GPU, so the program is CUDA: the 7th of its 10 launches writes out of bounds.");
        (Command::new("cc"), "tests/programs", "wild_write", Vec::new())
    } else {
        println!("This machine has no GPU, so the program is OpenMP, on LLVM's host device.");
        println!("The 7th of the 10 runs of its target region writes out of bounds.");
        let (clang, runtime) = clang()?;
        let variables = vec![("LD_LIBRARY_PATH", runtime.into()), ("OMP_TARGET_OFFLOAD", "mandatory".into())];
        (clang, "tests/openmp/programs", "region_overrun", variables)
    };
    compiler.current_dir(root()).arg(format!("{sources}/{program}.c")).args(["-g", "-ldl", "-pthread", "-o"]);
    run(compiler.arg(folder.join(program))).map(|()| (program, variables))
}
