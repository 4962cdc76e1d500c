//! Parts of the CUDA toolkit from NVIDIA's own wheels, which need no GPU and no root.

use crate::tools::{pip_install, succeeds, target};
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;

const VERSION: &str = "13.0.*";
const RUNTIME: &str = "nvidia-cuda-runtime";

/// Installs wheels in a folder under `target`, unless `file` is there already. Returns the toolkit's folder.
fn install(wheels: &[&str], folder: &str, file: &str) -> Result<PathBuf> {
    let folder = target().join(folder);
    let toolkit = folder.join("nvidia/cu13");
    if !toolkit.join(file).exists() {
        pip_install(&wheels.iter().map(|wheel| format!("{wheel}=={VERSION}")).collect::<Vec<_>>(), &folder)?;
    }
    Ok(toolkit.canonicalize()?)
}

/// The tests compile exported programs with these.
pub fn install_headers() -> Result<()> {
    install(&[RUNTIME], "cuda-headers", "include/cuda.h").map(drop)
}

/// The machine's `nvcc`, or else one that is installed under `target`.
pub fn nvcc() -> Result<Command> {
    if succeeds(Command::new("nvcc").arg("--version")) {
        return Ok(Command::new("nvcc"));
    }
    let wheels = ["nvidia-cuda-nvcc", RUNTIME, "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-cccl"];
    let toolkit = install(&wheels, "nvcc", "bin/nvcc")?;
    let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
    nvcc.arg("-L").arg(toolkit.join("lib"));
    Ok(nvcc)
}
