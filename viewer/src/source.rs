//! Lines of the source files that a trace names, if they are at hand.

use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A trace can name any path, so only files that look like source are opened.
const EXTENSIONS: &str = "c cc cpp cxx c++ cu cuh h hh hpp hxx inl inc tcc f for f77 f90 f95 f03 f08 cuf rs py pyx";
const MAX_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Sources {
    /// By the trace's folder too, since two traces can have different files of one name.
    files: RefCell<FxHashMap<(PathBuf, String), Option<Lines>>>,
}

type Lines = Vec<String>;

impl Sources {
    /// Looks where the trace says, and then for ever shorter tails of that path, here and beside the trace.
    pub fn line(&self, trace: &Path, file: &str, number: u64) -> Option<String> {
        let mut files = self.files.borrow_mut();
        let lines = files.entry((trace.with_file_name(""), file.into())).or_insert_with(|| {
            let parts: Vec<_> = Path::new(file).components().collect();
            let tails = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
            tails.flat_map(|tail| [tail.clone(), trace.with_file_name(tail)]).find_map(|path| read(&path))
        });
        Some(lines.as_ref()?.get((number as usize).checked_sub(1)?)?.trim().replace('\t', " "))
    }
}

fn read(path: &Path) -> Option<Lines> {
    let path = path.canonicalize().ok()?;
    let extension = path.extension()?.to_str()?.to_lowercase();
    let about = path.metadata().ok()?;
    if !about.is_file() || about.len() > MAX_BYTES || !EXTENSIONS.split(' ').any(|known| known == extension) {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_regular_source_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let inside = |name| folder.path().join(name);
        std::fs::write(inside("solver.cu"), "one\n\ttwo\n").unwrap();
        std::fs::write(inside("notes"), "private\n").unwrap();
        std::os::unix::fs::symlink(inside("notes"), inside("link.cu")).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(inside("pipe.cu")).status().unwrap().success());

        let line = |file: &str, number| Sources::default().line(&inside("run.trace"), file, number);
        assert_eq!(line("/built/elsewhere/solver.cu", 2).as_deref(), Some("two"));
        assert_eq!([line("solver.cu", 0), line("solver.cu", 3)], [None, None]);
        assert_eq!([line("notes", 1), line("link.cu", 1), line("pipe.cu", 1)], [None, None, None]);
    }

    #[test]
    fn each_trace_has_the_file_beside_it() {
        let sources = Sources::default();
        for (folder, text) in ["good", "bad"].map(|text| (tempfile::tempdir().unwrap(), text)) {
            std::fs::write(folder.path().join("solver.cu"), text).unwrap();
            assert_eq!(sources.line(&folder.path().join("run.trace"), "solver.cu", 1).as_deref(), Some(text));
        }
    }
}
