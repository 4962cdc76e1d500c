//! Builds the suite's OpenMP programs for the GPU, with clang and with GCC.

use super::modified;
use crate::llvm;
use crate::tools::{apt_install, run, succeeds, target};
use anyhow::Result;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn pack(sources: &Path, to: &Path) -> Result<()> {
    let Some(toolkit) = toolkit()? else {
        println!("skipped: the OpenMP programs, whose CUDA 12.6 tools are installed with micromamba");
        return Ok(());
    };
    let llvm = llvm::install(llvm::USUAL)?;
    apt_install(&["gcc-12-offload-nvptx".into()])?;
    copy_runtimes(&llvm, &to.join("lib"))?;

    let build = |mut compiler: Command, source: &str, name: &str| {
        let inputs = [source, "programs/input.h"].map(|input| modified(&sources.join(input)));
        if inputs.iter().all(|&input| modified(&to.join(name)) > input) {
            return Ok(());
        }
        println!("Building {name}");
        run(compiler.current_dir(sources).arg(source).arg("-o").arg(to.join(name)))
    };
    let clang = || {
        let mut clang = Command::new(llvm.join("cc"));
        clang
            .env("OFFLOAD", "--offload-arch=sm_90")
            .arg(format!("--cuda-path={}", toolkit.display()))
            .arg("-Wl,--enable-new-dtags");
        // Full debug information would turn off optimisation on the device.
        clang.args(["-gline-tables-only", "-Wno-unknown-cuda-version"]);
        clang
    };
    for source in
        fs::read_dir(sources.join("programs"))?.flatten().filter_map(|entry| entry.file_name().into_string().ok())
    {
        source.strip_suffix(".c").map(|name| build(clang(), &format!("programs/{source}"), name)).transpose()?;
    }
    let mut mixed = clang();
    mixed
        .arg("-I")
        .arg(toolkit.join("include"))
        .arg("-Wl,--whole-archive")
        .arg(toolkit.join("lib64/libcudart_static.a"))
        .arg("-Wl,--no-whole-archive");
    build(mixed, "with_cuda.c", "with_cuda")?;
    let mut gcc = Command::new("gcc-12");
    gcc.args("-O2 -fopenmp -foffload=nvptx-none -foffload-options=nvptx-none=-misa=sm_80 -fcf-protection=none -fno-stack-protector -no-pie".split(' '));
    build(gcc, "programs/data_regions.c", "gcc")
}

/// The CUDA tools that clang needs. `None` if they cannot be installed.
fn toolkit() -> Result<Option<PathBuf>> {
    let toolkit = target().join("cuda-12.6");
    if !toolkit.join("include").exists() {
        if !succeeds(Command::new("micromamba").arg("--version")) {
            return Ok(None);
        }
        println!("Installing the CUDA 12.6 tools that clang needs into {}", toolkit.display());
        let packages = ["nvcc-tools", "nvvm-tools", "nvvm-impl", "cudart-dev_linux-64", "crt-dev_linux-64"]
            .map(|name| format!("cuda-{name}=12.6"));
        run(Command::new("micromamba")
            .args(["create", "-y", "-q", "-c", "conda-forge", "-p"])
            .arg(&toolkit)
            .args(packages))?;
        symlink("targets/x86_64-linux/lib", toolkit.join("lib64"))?;
        symlink("targets/x86_64-linux/include", toolkit.join("include"))?;
    }
    Ok(Some(toolkit))
}

/// The machine with the GPU need not have these.
fn copy_runtimes(llvm: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let system = Path::new("/usr/lib/x86_64-linux-gnu");
    let ours = ["libomp.so.5", "libomptarget.so.19.1"].map(|name| llvm.join("lib").join(name));
    let others = ["libLLVM.so.19.1", "libgomp.so.1", "libgomp-plugin-nvptx.so.1"].map(|name| system.join(name));
    // libLLVM needs libraries such as Z3, which a machine without LLVM lacks. Those of the C and C++ runtimes stay its own.
    let listing = String::from_utf8(Command::new("ldd").arg(&others[0]).output()?.stdout)?;
    let is_basic =
        |line: &&str| ["libc.", "libm.", "libstdc++.", "libgcc_s."].iter().any(|name| line.trim().starts_with(name));
    let needed =
        listing.lines().filter(|line| !is_basic(line)).filter_map(|line| line.split_once(" => ")?.1.split(' ').next());
    for library in ours.into_iter().chain(others).chain(needed.map(PathBuf::from)) {
        fs::copy(&library, to.join(library.file_name().unwrap_or_default()))?;
    }
    Ok(())
}
