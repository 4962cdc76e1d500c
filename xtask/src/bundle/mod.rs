//! Packs the GPU suite: one folder that runs on a machine with nothing but a driver and Python.

mod cuda;
mod openmp;

use crate::tools::{cargo, copy_shim, root, run, target};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn folder() -> PathBuf {
    target().join("gpu-suite")
}

pub fn pack() -> Result<()> {
    let (folder, release) = (folder(), target().join("release"));
    run(cargo().args("build --release --package offtrace --package offtrace-tests --bins --examples".split(' ')))?;
    fs::create_dir_all(&folder)?;
    fs::copy(release.join("offtrace"), folder.join("offtrace"))?;
    fs::copy(release.join("examples/suite"), folder.join("suite"))?;
    copy_shim(&release.join("offtrace"), &folder)?;
    // Device code holds the paths of its sources, and sample traces must say nothing of the machine that built them.
    let sources = std::env::temp_dir().join("offtrace-gpu-suite");
    _ = fs::remove_dir_all(&sources);
    run(Command::new("cp").arg("-rp").arg(root().join("tests/gpu")).arg(&sources))?;
    for group in fs::read_dir(&sources)? {
        let group = group?;
        cuda::pack(&group.path(), &folder.join(group.file_name()))?;
    }
    run(Command::new("cp").arg("-rp").arg(root().join("tests/openmp")).arg(&sources))?;
    openmp::pack(&sources.join("openmp"), &folder.join("openmp"))
}

fn modified(path: &Path) -> Option<std::time::SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}
