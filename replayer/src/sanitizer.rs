//! Runs an attempt under compute-sanitizer, and reads its report.

use images::SourceLine;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = "compute-sanitizer";

/// Kernels run at least this much slower under it.
pub const SLOWDOWN: u64 = 100;

/// The first error that it found.
#[derive(Clone, Debug)]
pub struct Complaint {
    pub what: String,
    pub source: Option<SourceLine>,
}

/// The command, to which the program's arguments are still to be added.
pub fn command(log: &Path, program: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["--tool", "memcheck", "--report-api-errors", "no", "--show-backtrace", "device"]);
    command.arg("--log-file").arg(log).arg(program);
    command
}

pub fn first_complaint(log: &str) -> Option<Complaint> {
    let lines: Vec<&str> = log.lines().map(|line| line.trim_start_matches('=').trim()).collect();
    let at = lines.iter().position(|line| line.starts_with("at "))?;
    let source = lines[at].rsplit_once(" in ").and_then(|(_, place)| place.rsplit_once(':'));
    let source = source.and_then(|(file, line)| Some(SourceLine { file: file.into(), line: line.parse().ok()? }));
    let detail = lines[at..]
        .iter()
        .take_while(|line| !line.is_empty())
        .filter(|line| line.starts_with("Access") || line.starts_with("Address"));
    Some(Complaint {
        what: [lines.get(at.checked_sub(1)?)?].into_iter().chain(detail).copied().collect::<Vec<_>>().join("; "),
        source,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_error_gives_its_kind_and_line() {
        let log = "========= COMPUTE-SANITIZER\n========= Invalid __global__ write of size 4 bytes\n\
            =========     at scatter(float *, long)+0x80 in wild_write.cu:7\n=========     by thread (0,0,0) in block (0,0,0)\n\
            =========     Access to 0x1000 is out of bounds\n========= \n";
        let complaint = super::first_complaint(log).unwrap();
        assert_eq!(complaint.what, "Invalid __global__ write of size 4 bytes; Access to 0x1000 is out of bounds");
        assert_eq!(complaint.source.map(|source| (source.file, source.line)), Some(("wild_write.cu".into(), 7)));
        assert!(super::first_complaint("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n").is_none());
    }
}
