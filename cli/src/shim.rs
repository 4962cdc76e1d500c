//! Finds `libofftrace.so`, or unpacks the copy that this binary carries.

use anyhow::{Context, Result, bail};
use calls::content::Digest;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const NAME: &str = "libofftrace.so";
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libofftrace.so"));

pub fn print() -> Result<()> {
    Ok(std::io::stdout().write_all(&[path()?.as_os_str().as_bytes(), b"\n"].concat())?)
}

/// A path for `LD_PRELOAD`, from which the shim can find this program again.
pub fn path() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let installed =
        [program.with_file_name(NAME), program.ancestors().nth(2).unwrap_or(&program).join("lib").join(NAME)];
    if let Some(found) = installed.into_iter().find(|path| can_preload(path) && is_current(path)) {
        return Ok(found);
    }
    // The home folder comes first, because a cluster's other nodes see it.
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME")
        .or(absolute("HOME").map(|home| home.join(".cache")))
        .map(|cache| cache.join("offtrace"));
    let private = format!("offtrace-{}", rustix::process::geteuid().as_raw());
    let roots = cache.into_iter().chain([std::env::temp_dir().join(&private), Path::new("/tmp").join(&private)]);
    let version = Digest::of_runs([SHIM, program.as_os_str().as_bytes()].into_iter()).to_string();
    let mut result = Err(anyhow::anyhow!("no folder has a path without spaces or colons"));
    for root in roots.filter(|root| can_preload(root)) {
        result = result.or_else(|_| unpack(&root, &version[..12], &program));
    }
    result.context("cannot unpack libofftrace.so")
}

/// The loader splits `LD_PRELOAD` at spaces and colons, and has no way to quote them.
fn can_preload(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte))
}

fn is_current(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|bytes| bytes == SHIM)
}

fn unpack(root: &Path, version: &str, program: &Path) -> Result<PathBuf> {
    let folder = root.join(version);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| folder.display().to_string())?;
    // Whoever can write there can put code into the user's programs.
    let owner = std::fs::symlink_metadata(root)?;
    if owner.uid() != rustix::process::geteuid().as_raw() || (owner.is_dir() && owner.mode() & 0o022 != 0) {
        bail!("{} can be written by other users", root.display());
    }
    if rustix::fs::statvfs(&folder)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        bail!("{} is on a file system that is mounted noexec", root.display());
    }
    match std::os::unix::fs::symlink(program, folder.join("offtrace")) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let path = folder.join(NAME);
    if !is_current(&path) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(SHIM)?;
        file.persist(&path)?;
    }
    Ok(path)
}
