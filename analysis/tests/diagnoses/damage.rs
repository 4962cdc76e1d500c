//! Traces whose checksums hold and whose calls make no sense.

use crate::prelude::*;
use format::{Batch, Writer};
use std::sync::Arc;

/// A copy in which some of the words of the calls are extreme, and some calls have swapped their arguments.
fn garble(trace: &Trace, mut seed: u64) -> Trace {
    let mut random = move |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % below.max(1)
    };
    let (mut batch, mut previous) = (Batch::default(), Vec::new());
    for mut call in trace.calls().map(Result::unwrap) {
        let body = Arc::make_mut(&mut call.body);
        match random(12) {
            0 => std::mem::swap(&mut body.input, &mut previous),
            side @ 1..4 => {
                let words = if side == 1 { &mut body.output } else { &mut body.input }.as_chunks_mut().0;
                if let Some(word) = words.get_mut(random(words.len())) {
                    *word = [0, 1, u64::MAX, u64::MAX / 2, u64::MAX - 4096][random(5)].to_le_bytes();
                }
            }
            _ => {}
        }
        batch.push(call.index, call.thread, call.start_ns, call.end_ns, &call.body);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.reopen().unwrap()).unwrap();
    trace.entries().into_iter().for_each(|entry| writer.entry(entry));
    writer.batch(&batch).and_then(|()| writer.finish()).unwrap();
    Trace::open(file.path()).unwrap()
}

#[test]
fn nonsense_changes_the_findings_and_not_the_outcome() {
    for name in ["stale_graph", "pinned_reuse", "lost_signal-hang", "wrong_architecture", "cupy"] {
        let original = sample(name);
        let outcome = explain(&[&original]).unwrap().outcome;
        for seed in 0..60 {
            let garbled = garble(&original, seed);
            assert_eq!(explain(&[&garbled]).unwrap().outcome, outcome, "{name} with seed {seed}");
            assert!(seed > 5 || offtrace_analysis::diff(&original, &garbled).is_ok());
        }
    }
}
