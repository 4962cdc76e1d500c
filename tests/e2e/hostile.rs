//! Traces whose checksums are right and whose calls are nonsense. Every command that only reads has to bear them.

use crate::prelude::*;
use format::{Batch, Trace, Writer};
use std::path::Path;
use std::sync::Arc;

/// Copies a trace with about one call in eight changed.
fn mangle(from: &Path, to: &Path, mut seed: u64) -> Result<()> {
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 24) as usize % bound.max(1)
    };
    let (trace, mut writer, mut batch) = (Trace::open(from)?, Writer::new(fs::File::create(to)?)?, Batch::default());
    for call in trace.calls() {
        let mut call = call?;
        let body = Arc::make_mut(&mut call.body);
        match below(48) {
            kind @ 0..3 => {
                let copy = if kind == 0 { &mut body.output } else { &mut body.input };
                let (at, word) = (below(copy.len() / 8) * 8, [0, 1, 1 << 31, u64::MAX >> 1, u64::MAX][below(5)]);
                copy.iter_mut().skip(at).zip(word.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            }
            3 => body.call = calls::CallId(below(calls::cuda::COUNT) as u16),
            4 => (call.end_ns, body.result) = (None, None),
            5 => (call.thread.0, body.depth) = (below(4) as u32, below(256) as u8),
            _ => {}
        }
        batch.push(call.index, call.thread, call.start_ns, call.end_ns, &call.body);
    }
    writer.batch(&batch)?;
    for digest in trace.digests() {
        writer.piece(digest, &trace.piece(digest)?.unwrap_or_default(), false)?;
    }
    trace.entries().into_iter().for_each(|entry| writer.entry(entry));
    Ok(writer.finish()?)
}

#[test]
fn no_command_panics_hangs_or_takes_all_memory() -> Result<()> {
    let gpu = gpu()?;
    let names = ["wild_write", "stale_graph", "pinned_reuse", "missing_event", "lost_signal-hang", "free_deadlock"];
    for seed in 0..std::env::var("HOSTILE_TRACES").map_or(Ok(60), |count| count.parse())? {
        let original = built::repository().join(format!("traces/{}.trace", names[seed as usize % names.len()]));
        mangle(&original, &gpu.path("run.trace"), seed)?;
        let export = format!("export run.trace --format perfetto -o {seed}.out");
        let diff = "diff original.trace run.trace";
        fs::copy(original, gpu.path("original.trace"))?;
        for words in ["dump run.trace --stacks", "explain run.trace", "stats run.trace", &export, diff] {
            let mut capped = gpu.command("sh");
            capped.args(["-c", &format!(r#"ulimit -d 1000000; ulimit -t 20; exec "$0" {words}"#)]);
            let ran = run(capped.arg(built::offtrace()))?;
            assert!(matches!(ran.code(), Some(0 | 1)), "seed {seed}, {words}: {}, {}", ran.status, ran.err);
        }
    }
    Ok(())
}
