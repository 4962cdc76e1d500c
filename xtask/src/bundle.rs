//! Packs the GPU suite: one folder that runs on a machine with nothing but a driver and Python.

use crate::tools::{cargo, nvcc, root, run, target};
use anyhow::Result;
use std::fs;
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
    Ok(folder)
}

/// Copies a folder's files, and builds each CUDA program whose source or headers have changed.
fn pack_group(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    let sources: Vec<PathBuf> =
        fs::read_dir(from)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    let is = |path: &Path, extension: &str| path.extension().is_some_and(|own| own == extension);
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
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
