//! Names and creates the trace file. No file that exists is ever written to.

use crate::settings::Settings;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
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
    if is_folder(&settings.directory.join(expand(&pattern, settings, pid))) {
        pattern.push(default);
    }
    let wanted = expand(&pattern, settings, pid);
    let unwritable = || format!("cannot write {}", settings.directory.join(&wanted).display());
    // The user cannot make a folder whose name is known only now.
    if let Some(folder) = wanted.parent().filter(|&folder| Some(folder) != pattern.parent()) {
        std::fs::create_dir_all(settings.directory.join(folder)).with_context(unwritable)?;
    }
    let (name, file) = create_new(&settings.directory, &wanted).with_context(unwritable)?;
    // Readers wait for this lock. Some network file systems have none, and then they cannot.
    _ = file.lock();
    let remark =
        (name != wanted).then(|| format!("{} exists, so this run goes to {}", wanted.display(), name.display()));
    Ok(Output { file, path: settings.directory.join(name), remark })
}

/// Renames `run.trace` to `run.TAG.trace`, and returns the new name.
pub fn set_aside(path: &Path, tag: &str) -> io::Result<PathBuf> {
    let (name, _) = create_new(Path::new(""), &with_suffix(path, &format!(".{tag}")))?;
    std::fs::rename(path, &name).map(|()| name)
}

/// Makes the first of `run.trace`, `run-1.trace` and so on that does not exist.
fn create_new(folder: &Path, wanted: &Path) -> io::Result<(PathBuf, File)> {
    for name in std::iter::once(wanted.into()).chain((1u64..).map(|number| with_suffix(wanted, &format!("-{number}"))))
    {
        match File::options().write(true).create_new(true).mode(0o600).open(folder.join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|file| (name, file)),
        }
    }
    unreachable!("the numbers do not run out")
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/")
}

/// Fails if no trace could be created under this pattern, so that a long job is not started in vain.
pub fn check_writable(pattern: &Path) -> Result<()> {
    let folder = if is_folder(pattern) { pattern } else { pattern.parent().unwrap_or(pattern) };
    let folder = if folder.is_empty() { Path::new(".") } else { folder };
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

/// Puts the suffix before the extension.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
