//! Gets the driver's core dump from an attempt that has stopped.

use super::Watched;
use crate::plan::file;
use images::coredump::{self, Running};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// How long the driver may take to start writing a dump, and to finish.
const START: Duration = Duration::from_secs(3);
pub const LONGEST: Duration = Duration::from_secs(120);
/// A dump that can be read and has not grown for this long is whole.
const SETTLED: Duration = Duration::from_secs(1);
/// One that cannot be read and has not grown for this long is given up.
const STALLED: Duration = Duration::from_secs(10);

/// The kernels in the dump. For a hang, it has to be asked for first.
pub fn read(attempt: &mut Watched, is_hang: bool) -> Vec<Running> {
    let mut core = Growing::new(attempt.plan.file(file::CORE));
    let parse = |bytes: &[u8]| coredump::running(bytes).unwrap_or_default();
    if is_hang && ask(&attempt.plan.file(file::PIPE)).is_ok() {
        attempt.wait_until(START, || core.path.exists());
    }
    if core.path.exists() {
        // The driver ends the process once the dump is whole, except after a failed assertion.
        attempt.wait_until(LONGEST, || {
            core.is_still_for(STALLED) || (core.is_still_for(SETTLED) && !core.parsed(parse).is_empty())
        });
    }
    std::mem::take(core.parsed(parse))
}

fn ask(pipe: &Path) -> std::io::Result<()> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe)?.write_all(b"1\n")
}

/// A large file that another process is writing, and what was last made of it.
struct Growing<T> {
    path: PathBuf,
    version: Option<(u64, SystemTime)>,
    parsed: T,
}

impl<T: Default> Growing<T> {
    fn new(path: PathBuf) -> Growing<T> {
        Growing { path, version: None, parsed: T::default() }
    }

    fn version(&self) -> Option<(u64, SystemTime)> {
        let file = self.path.metadata().ok()?;
        Some((file.len(), file.modified().ok()?))
    }

    fn is_still_for(&self, time: Duration) -> bool {
        self.version().and_then(|(_, modified)| modified.elapsed().ok()).is_some_and(|age| age > time)
    }

    /// Reads the file again only if it has changed.
    fn parsed(&mut self, parse: impl FnOnce(&[u8]) -> T) -> &mut T {
        let version = self.version();
        if std::mem::replace(&mut self.version, version) != version {
            self.parsed = parse(&std::fs::read(&self.path).unwrap_or_default());
        }
        &mut self.parsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_once_for_each_change() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let (mut growing, mut seen) = (Growing::new(file.path().into()), Vec::new());
        for (part, len) in [("head", 4), ("", 4), ("tail", 8), ("", 8)] {
            file.write_all(part.as_bytes()).unwrap();
            let parse = |bytes: &[u8]| {
                seen.push(bytes.len());
                bytes.len()
            };
            assert_eq!(*growing.parsed(parse), len);
        }
        assert_eq!(seen, [4, 8]);
    }
}
