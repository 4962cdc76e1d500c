//! Makes a trace that differs from a real one in one upload, and is otherwise sound.

use anyhow::{Context, Result};
use calls::content::{Content, Digest};
use calls::notes::{Fact, Note};
use format::{Batch, Entry, Trace, Writer};
use std::collections::HashSet;
use std::path::Path;

/// Copies a trace, with the sign of every float flipped in its largest upload.
pub fn alter_upload(from: &Path, to: &Path) -> Result<()> {
    let trace = Trace::open(from)?;
    let mut calls = trace.calls().collect::<Result<Vec<_>, _>>()?;
    let mut writer = Writer::new(std::fs::File::create(to)?)?;

    let notes = calls.iter_mut().flat_map(|call| &mut std::sync::Arc::make_mut(&mut call.body).notes);
    let uploads = notes.filter_map(|note| if let Note::Upload { content, .. } = note { Some(content) } else { None });
    let content = uploads.max_by_key(|content| content.len()).context("the trace has no upload")?;
    let mut bytes = trace.content(content)?.context("the upload is missing")?;
    bytes.iter_mut().skip(3).step_by(4).for_each(|byte| *byte ^= 0x80);
    let mut stored = HashSet::new();
    let mut store = |piece: &[u8]| {
        let digest = Digest::of(piece);
        if stored.insert(digest) {
            writer.piece(digest, piece, false).expect("the copy can be written");
        }
        digest
    };
    *content = Content::build(bytes.len() as u64, std::iter::once(&bytes[..]), &mut store);
    for digest in trace.digests() {
        store(&trace.piece(digest)?.unwrap_or_default());
    }

    let mut batch = Batch::default();
    calls.iter().for_each(|call| batch.push(call.index, call.thread, call.start_ns, call.end_ns, &call.body));
    writer.batch(&batch)?;
    trace.kernels.iter().for_each(|(&id, kernel)| writer.entry(Entry::Fact(Fact::Kernel(id, kernel.clone()))));
    trace.end.into_iter().for_each(|(at_ns, ending)| writer.entry(Entry::End { at_ns, ending }));
    Ok(writer.finish()?)
}
