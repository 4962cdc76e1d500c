//! Packs the GPU suite: one folder that runs on a machine with nothing but a driver and Python.

use crate::llvm;
use crate::tools::{cargo, nvcc, root, run, succeeds, target};
use anyhow::Result;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A test program's source can ask for more options on a line that starts with this.
const OPTIONS: &str = "// nvcc:";

pub fn pack() -> Result<PathBuf> {
    let (folder, release) = (target().join("gpu-suite"), target().join("release"));
    run(cargo().args([
        "build",
        "--release",
        "--package",
        "offtrace",
        "--package",
        "offtrace-tests",
        "--bins",
        "--examples",
    ]))?;
    fs::create_dir_all(&folder)?;
    fs::copy(release.join("offtrace"), folder.join("offtrace"))?;
    fs::copy(release.join("examples/suite"), folder.join("suite"))?;
    let shim = Command::new(release.join("offtrace")).arg("shim").env("XDG_CACHE_HOME", target()).output()?.stdout;
    fs::write(folder.join("libofftrace.so"), fs::read(String::from_utf8(shim)?.trim_end())?)?;
    // Device code holds the paths of its sources, and sample traces must say nothing of the machine that built them.
    let sources = std::env::temp_dir().join("offtrace-gpu-suite");
    _ = fs::remove_dir_all(&sources);
    run(Command::new("cp").arg("-rp").arg(root().join("tests/gpu")).arg(&sources))?;
    for group in fs::read_dir(&sources)? {
        let group = group?;
        pack_group(&group.path(), &folder.join(group.file_name()))?;
    }
    run(Command::new("cp").arg("-rp").arg(root().join("tests/openmp")).arg(&sources))?;
    pack_openmp(&sources.join("openmp"), &folder.join("openmp"))?;
    Ok(folder)
}

/// Copies a folder's files, and builds each CUDA program whose source or headers have changed.
fn pack_group(from: &Path, to: &Path) -> Result<()> {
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
            println!("Building {}", source.display());
            let text = fs::read_to_string(source)?;
            let options: Vec<&str> =
                text.lines().filter_map(|line| line.strip_prefix(OPTIONS)).flat_map(str::split_whitespace).collect();
            let default =
                ["-arch=sm_90"].into_iter().filter(|_| !options.iter().any(|option| option.starts_with("-gencode")));

            let mut nvcc = nvcc()?;
            nvcc.current_dir(from)
                .args(default)
                .args(["-O2", "-lineinfo", "-std=c++17", "-Xcompiler", "-g1"])
                .args(&options);
            run(nvcc
                .arg("-Xcompiler")
                .arg(format!("-ffile-prefix-map={}=.", from.display()))
                .arg(copy.file_name().unwrap_or_default())
                .arg("-o")
                .arg(&program))?;
        }
    }
    Ok(())
}

/// Builds the OpenMP programs for the GPU with clang and with GCC, and packs the runtimes that they need there.
fn pack_openmp(sources: &Path, to: &Path) -> Result<()> {
    let toolkit = target().join("cuda-12.6");
    if !toolkit.join("include").exists() {
        if !succeeds(Command::new("micromamba").arg("--version")) {
            println!("skipped: the OpenMP programs, whose CUDA 12.6 tools are installed with micromamba");
            return Ok(());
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
    let llvm = llvm::install(llvm::USUAL)?;
    llvm::apt_install(&["gcc-12-offload-nvptx".into()])?;
    fs::create_dir_all(to.join("lib"))?;
    let system = Path::new("/usr/lib/x86_64-linux-gnu");
    let ours = ["libomp.so.5", "libomptarget.so.19.1"].map(|name| llvm.join("lib").join(name));
    let others = ["libLLVM.so.19.1", "libgomp.so.1", "libgomp-plugin-nvptx.so.1"].map(|name| system.join(name));
    ours.iter().chain(&others).try_for_each(|library| {
        fs::copy(library, to.join("lib").join(library.file_name().unwrap_or_default())).map(drop)
    })?;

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

fn modified(path: &Path) -> Option<std::time::SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}
