//! Releases of LLVM that can offload to the host device, side by side in `target/llvm`.
//!
//! The compilers are the system's packages. The runtimes' packages conflict with each other, so those are only unpacked.

use crate::tools::{apt_install, empty_folder, run, target};
use anyhow::Result;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

/// The releases whose interfaces differ.
pub const TESTED: [u32; 6] = [13, 14, 15, 16, 19, 22];

/// The one for the demo and the GPU suite.
pub const USUAL: u32 = 19;

/// Returns a folder with `cc`, which compiles for the host device, and `lib`, which holds the runtime.
pub fn install(version: u32) -> Result<PathBuf> {
    let folder = target().join(format!("llvm/{version}"));
    let tools = ["clang", "clang-tools", "llvm"].map(|tool| format!("{tool}-{version}"));
    apt_install(&[&tools[..], &["libelf1".into(), "libhwloc15".into()]].concat())?;
    if folder.join("cc").exists() {
        return Ok(folder);
    }
    println!("Unpacking the OpenMP runtime of LLVM {version} into {}", folder.display());
    empty_folder(&folder)?;
    let runtime = match version {
        ..=19 => vec![format!("libomp5-{version}")],
        _ => vec!["libomp5-19".into(), format!("liboffload-{version}"), format!("liboffload-{version}-dev")],
    };
    run(Command::new("apt-get")
        .args(["-qq", "download", &format!("libomp-{version}-dev")])
        .args(runtime)
        .current_dir(&folder))?;
    for package in fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()? {
        run(Command::new("dpkg").arg("-x").arg(&package).arg(&folder))?;
        fs::remove_file(package)?;
    }
    symlink(format!("usr/lib/llvm-{version}/lib"), folder.join("lib"))?;
    let script = format!(
        "#!/bin/sh\nlib=$(cd \"$(dirname \"$0\")/lib\" && pwd)\nexport LIBRARY_PATH=\"$lib\"\n\
         exec clang-{version} -O2 -g -fopenmp ${{OFFLOAD:--fopenmp-targets=x86_64-pc-linux-gnu}} \
         -isystem \"$lib\"/clang/*/include -L\"$lib\" -Wl,--disable-new-dtags,-rpath,\"$lib\" \"$@\"\n"
    );
    fs::write(folder.join("cc.new"), script)?;
    fs::set_permissions(folder.join("cc.new"), fs::Permissions::from_mode(0o755))?;
    fs::rename(folder.join("cc.new"), folder.join("cc"))?;
    Ok(folder)
}

/// A C compiler whose target regions run on the host device. It is installed if it is missing.
/// Its runtime is in the folder that is returned with it, which a replay needs on `LD_LIBRARY_PATH`.
pub fn clang() -> Result<(Command, PathBuf)> {
    let folder = install(USUAL)?;
    Ok((Command::new(folder.join("cc")), folder.join("lib")))
}
