//! Builds the suite's CUDA programs.

use super::modified;
use crate::tools::{pip_install, run, succeeds, target};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A test program's source can ask for more options on a line that starts with this.
const OPTIONS: &str = "// nvcc:";

/// NVIDIA's own wheels, which need no GPU and no root.
const NVCC_WHEELS: [&str; 5] =
    ["nvidia-cuda-nvcc", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-cccl"];
const NVCC_VERSION: &str = "13.0.*";

/// Copies a folder's files, and builds each CUDA program whose source or headers have changed.
pub fn pack(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let sources: Vec<PathBuf> =
        fs::read_dir(from)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    let is = |path: &Path, extension: &str| path.extension().is_some_and(|own| own == extension);

    let headers = sources.iter().filter(|path| is(path, "cuh")).filter_map(|path| modified(path)).max();
    let copies: Vec<PathBuf> = sources.iter().map(|source| to.join(source.file_name().unwrap_or_default())).collect();
    sources.iter().zip(&copies).try_for_each(|(source, copy)| fs::copy(source, copy).map(drop))?;
    for (source, copy) in sources.iter().zip(&copies) {
        let program = copy.with_extension("");
        if is(source, "cu") && modified(&program) < modified(source).max(headers) {
            build(source, from, &program)?;
        }
    }
    Ok(())
}

fn build(source: &Path, folder: &Path, program: &Path) -> Result<()> {
    println!("Building {}", source.display());
    let text = fs::read_to_string(source)?;
    let options: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix(OPTIONS)).flat_map(str::split_whitespace).collect();
    let mut nvcc = nvcc()?;
    if !options.iter().any(|option| option.starts_with("-gencode")) {
        nvcc.arg("-arch=sm_90");
    }
    nvcc.args(["-O2", "-lineinfo", "-std=c++17", "-Xcompiler", "-g1"]).args(&options);
    nvcc.arg("-Xcompiler").arg(format!("-ffile-prefix-map={}=.", folder.display()));
    run(nvcc.current_dir(folder).arg(source.file_name().unwrap_or_default()).arg("-o").arg(program))
}

/// The machine's `nvcc`, or else one that is installed under `target`.
fn nvcc() -> Result<Command> {
    if succeeds(Command::new("nvcc").arg("--version")) {
        return Ok(Command::new("nvcc"));
    }
    let (wheels, toolkit) = (target().join("nvcc"), target().join("nvcc/nvidia/cu13"));
    if !toolkit.join("bin/nvcc").exists() {
        pip_install(&NVCC_WHEELS.map(|wheel| format!("{wheel}=={NVCC_VERSION}")), &wheels)?;
    }
    let toolkit = toolkit.canonicalize()?;
    let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
    nvcc.arg("-L").arg(toolkit.join("lib"));
    Ok(nvcc)
}
