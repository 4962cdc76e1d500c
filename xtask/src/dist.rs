//! Makes a tarball that runs on old clusters too. zig links it against glibc 2.17, whatever this machine has.

use crate::tools::{ask, cargo, copy_shim, empty_folder, pip_install, root, run, succeeds, target};
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::process::Command;

const TRIPLE: &str = "x86_64-unknown-linux-gnu";
const GLIBC: &str = "2.17";

/// Each shell, and where under a prefix it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/offtrace"),
    ("zsh", "share/zsh/site-functions/_offtrace"),
    ("fish", "share/fish/vendor_completions.d/offtrace.fish"),
];

/// The last line that it prints is the tarball's path.
pub fn pack() -> Result<()> {
    let (dist, name) = (target().join("dist"), format!("offtrace-{}-x86_64-linux", env!("CARGO_PKG_VERSION")));
    let mut build = zigbuild()?;
    build.args(["--release", "--locked", "--package", "offtrace", "--target", &format!("{TRIPLE}.{GLIBC}")]);
    run(build.arg("--target-dir").arg(&dist))?;

    let (prefix, built) = (dist.join(&name), dist.join(TRIPLE).join("release/offtrace"));
    empty_folder(&prefix)?;
    ["bin", "lib", "share/doc/offtrace"].iter().try_for_each(|folder| fs::create_dir_all(prefix.join(folder)))?;
    fs::copy(&built, prefix.join("bin/offtrace"))?;
    copy_shim(&built, &prefix.join("lib"))?;
    for (shell, path) in COMPLETIONS {
        put(&prefix.join(path), ask(&built, &["completions", shell])?)?;
    }
    let is_for_users = |name: &str| name == "docs" || name == "README.md" || name.starts_with("LICENSE");
    for entry in fs::read_dir(root())?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_for_users)) {
        run(Command::new("cp").arg("-r").arg(entry.path()).arg(prefix.join("share/doc/offtrace")))?;
    }

    let tarball = dist.join(format!("{name}.tar.gz"));
    run(Command::new("tar").current_dir(&dist).args(["--owner=0", "--group=0", "-czf"]).arg(&tarball).arg(name))?;
    println!("{}", tarball.display());
    Ok(())
}

fn put(path: &Path, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, bytes)
}

/// `cargo zigbuild`: the machine's, or else one that is installed under `target`.
fn zigbuild() -> Result<Command> {
    let (mut command, wheels) = (cargo(), target().join("zig"));
    if !succeeds(Command::new("cargo-zigbuild").arg("--version")) {
        if !wheels.join("bin/cargo-zigbuild").exists() {
            pip_install(&["cargo-zigbuild".into(), "ziglang".into()], &wheels)?;
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = [wheels.join("bin"), wheels.join("ziglang")].into_iter().chain(std::env::split_paths(&path));
        command.env("PATH", std::env::join_paths(folders)?);
    }
    command.arg("zigbuild");
    Ok(command)
}
