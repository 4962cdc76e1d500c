//! Finds, installs and runs the programs that the tasks need.

use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// NVIDIA's own wheels, which need no GPU and no root.
const NVCC_WHEELS: [&str; 5] =
    ["nvidia-cuda-nvcc", "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-cccl"];
const NVCC_VERSION: &str = "13.0.*";

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    // `cargo run` sets these for us, and build scripts that watch them would rerun at every switch.
    let own = std::env::vars()
        .map(|(name, _)| name)
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    own.for_each(|name| _ = cargo.env_remove(name));
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

pub fn succeeds(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

pub fn has_gpu() -> bool {
    driver::Driver::load().is_ok_and(|driver| driver.tell(calls::cuda::id::cuInit, &[0]).is_ok())
}

/// The machine's `nvcc`, or else one that is installed under `target`.
pub fn nvcc() -> Result<Command> {
    if succeeds(Command::new("nvcc").arg("--version")) {
        return Ok(Command::new("nvcc"));
    }
    let (wheels, toolkit) = (target().join("nvcc"), target().join("nvcc/nvidia/cu13"));
    if !toolkit.join("bin/nvcc").exists() {
        println!("Installing nvcc from NVIDIA's Python wheels into {}", wheels.display());
        let packages = NVCC_WHEELS.map(|wheel| format!("{wheel}=={NVCC_VERSION}"));
        run(Command::new("python3").args(["-m", "pip", "install", "--quiet", "--target"]).arg(&wheels).args(packages))?;
    }
    let toolkit = toolkit.canonicalize()?;
    let mut nvcc = Command::new(toolkit.join("bin/nvcc"));
    nvcc.arg("-L").arg(toolkit.join("lib"));
    Ok(nvcc)
}

/// A C compiler whose target regions run on the host device. It is installed if it is missing.
/// Its runtime is in the folder that is returned with it, which a replay needs on `LD_LIBRARY_PATH`.
pub fn clang() -> Result<(Command, PathBuf)> {
    let folder = crate::llvm::install(crate::llvm::USUAL)?;
    Ok((Command::new(folder.join("cc")), folder.join("lib")))
}
