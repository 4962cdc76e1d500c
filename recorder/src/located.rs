//! `--locate`: what the driver's core dump says of a fault in the recorded run itself.

use calls::notes::Fact;
use format::Entry;
use std::path::Path;

/// The context that describes the fault in the dump at `core`, if there is one. The dump and its folder are removed.
pub fn take(core: &Path) -> Vec<Entry> {
    let running = std::fs::read(core).ok().and_then(|bytes| images::coredump::running(&bytes)).unwrap_or_default();
    _ = std::fs::remove_file(core);
    _ = core.parent().map(std::fs::remove_dir);
    let Some(fault) = running.into_iter().find(|kernel| kernel.exception.is_some()) else { return Vec::new() };
    let (file, line) = fault.source.map(|source| (source.file, source.line.to_string())).unzip();
    let keys = [
        ("fault.kernel", Some(fault.kernel)),
        ("fault.exception", fault.exception),
        ("fault.file", file),
        ("fault.line", line),
    ];
    keys.into_iter()
        .filter_map(|(key, value)| Some(Entry::Fact(Fact::Context { key: key.into(), value: value? })))
        .collect()
}
