//! Names and creates the trace file. No file that exists is ever written to.

use crate::settings::Settings;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Output {
    pub file: File,
    pub path: PathBuf,
    /// What the user needs to know if the name is not the one that they asked for.
    pub remark: Option<String>,
}

pub fn create(settings: &Settings, pid: u32) -> Result<Output> {
    let default = format!(
        "run{}{}.trace",
        settings.job.as_ref().map_or("", |_| ".%j"),
        settings.rank.as_ref().map_or("", |_| ".rank%r")
    );
    let mut pattern = settings.output.clone().unwrap_or_default();
    if settings.directory.join(&pattern).is_dir() || pattern.as_os_str().is_empty() {
        pattern.push(default);
    }
    let wanted = expand(&pattern, settings, pid);
    for name in std::iter::once(wanted.clone()).chain((1..).map(|number| numbered(&wanted, number))) {
        let path = settings.directory.join(&name);
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Ok(file) => {
                // Readers wait for this lock. Some network file systems have none, and then they cannot.
                _ = file.lock();
                let remark = (name != wanted)
                    .then(|| format!("{} exists, so this run goes to {}", wanted.display(), name.display()));
                return Ok(Output { file, path, remark });
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error).with_context(|| format!("cannot write {}", path.display())),
        }
    }
    unreachable!("the numbers do not run out")
}

/// Fails if no trace could be created under this pattern, so that a long job is not started in vain.
pub fn check_writable(pattern: &Path) -> Result<()> {
    let is_folder = pattern.is_dir() || pattern.as_os_str().as_bytes().ends_with(b"/");
    let folder = if is_folder { pattern } else { pattern.parent().unwrap_or(pattern) };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    if folder.as_os_str().as_bytes().contains(&b'%') {
        return Ok(());
    }
    if !folder.is_dir() {
        bail!("cannot write {}: the folder {} does not exist", pattern.display(), folder.display());
    }
    let probe = tempfile::tempfile_in(folder).map_err(|error| anyhow::anyhow!("{}", error.kind()));
    probe.map(drop).with_context(|| format!("cannot write a trace in {}", folder.display()))
}

fn expand(pattern: &Path, settings: &Settings, pid: u32) -> PathBuf {
    let mut expanded = Vec::new();
    let mut bytes = pattern.as_os_str().as_bytes().iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let value = match bytes.next_if(|next| byte == b'%' && b"phjr%".contains(next)) {
            Some(b'p') => pid.to_string(),
            Some(b'h') => crate::process::host(),
            Some(b'j') => settings.job.clone().unwrap_or("0".into()),
            Some(b'r') => settings.rank.clone().unwrap_or("0".into()),
            _ => {
                expanded.push(byte);
                continue;
            }
        };
        expanded.extend(value.replace('/', "_").bytes());
    }
    OsString::from_vec(expanded).into()
}

/// `run.trace` becomes `run-1.trace`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
