//! Finds, installs and runs the programs that the tasks need.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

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

/// Makes a folder with nothing in it.
pub fn empty_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}

/// What a built `offtrace` prints. Whatever it unpacks stays under `target`.
pub fn ask(offtrace: &Path, words: &[&str]) -> Result<String> {
    let output = Command::new(offtrace).args(words).env("XDG_CACHE_HOME", target()).output()?;
    ensure!(output.status.success(), "offtrace {words:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Writes the shim that a built `offtrace` carries into a folder.
pub fn copy_shim(offtrace: &Path, folder: &Path) -> Result<()> {
    Ok(fs::write(folder.join("libofftrace.so"), fs::read(ask(offtrace, &["shim"])?.trim_end())?)?)
}

/// Unpacks Python wheels into a folder, having said so.
pub fn pip_install(packages: &[String], folder: &Path) -> Result<()> {
    println!("Installing {} with pip into {}", packages.join(", "), folder.display());
    run(Command::new("python3").args(["-m", "pip", "install", "--quiet", "--target"]).arg(folder).args(packages))
}

/// Installs system packages, having said so.
pub fn apt_install(packages: &[String]) -> Result<()> {
    if succeeds(Command::new("dpkg").arg("--status").args(packages)) {
        return Ok(());
    }
    ensure!(
        succeeds(Command::new("apt-get").arg("--version")),
        "please install what Debian calls {}",
        packages.join(", ")
    );
    println!("Installing {} with apt-get", packages.join(", "));
    let is_root = Command::new("id").arg("-u").output()?.stdout == b"0\n";
    let apt = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command
    };
    run(apt().arg("update"))?;
    run(apt().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}
