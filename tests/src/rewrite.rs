//! Makes sound traces that differ from a real one in a chosen way.

use anyhow::{Context, Result};
use calls::content::{Content, Digest};
use calls::notes::{Fact, Note};
use format::{Batch, Call, Entry, Mark, Trace, Writer};
use std::path::Path;

/// A sample keeps its data only if there is at most this much.
const SAMPLE_DATA: u64 = 2 << 20;

/// The context that says which machine made a recording, and nothing about the program.
const PRIVATE: [&str; 4] = ["linux", "driver.copies", "env.LD_LIBRARY_PATH", "env.NVIDIA_VISIBLE_DEVICES"];

/// Copies a trace, with the sign of every float flipped in its largest upload.
pub fn alter_upload(from: &Path, to: &Path) -> Result<()> {
    let trace = Trace::open(from)?;
    let mut calls = trace.calls().collect::<Result<Vec<_>, _>>()?;
    let notes = calls.iter_mut().flat_map(|call| &mut std::sync::Arc::make_mut(&mut call.body).notes);
    let uploads = notes.filter_map(|note| if let Note::Upload { content, .. } = note { Some(content) } else { None });
    let content = uploads.max_by_key(|content| content.len()).context("the trace has no upload")?;
    let mut bytes = trace.content(content)?.context("the upload is missing")?;
    bytes.iter_mut().skip(3).step_by(4).for_each(|byte| *byte ^= 0x80);
    let mut pieces = all_pieces(&trace)?;
    *content = Content::build(bytes.len() as u64, std::iter::once(&bytes[..]), |piece| {
        pieces.push(piece.to_vec());
        Digest::of(piece)
    });
    write(to, &calls, &pieces, trace.entries())
}

/// Copies a trace without what identifies its machine: the host's name, and the folders in all paths.
pub fn make_sample(from: &Path, to: &Path) -> Result<()> {
    let trace = Trace::open(from)?;
    let shorten = |path: &mut String| *path = format!("./{}", path.rsplit('/').next().unwrap_or_default());
    let mut entries = trace.entries();
    entries.retain(|entry| !matches!(entry, Entry::Fact(Fact::Context { key, .. }) if PRIVATE.contains(&key.as_str())));
    for entry in &mut entries {
        match entry {
            Entry::Fact(Fact::Context { key, value }) if key == "host" => *value = "node1".into(),
            Entry::Fact(Fact::Context { value, .. }) if value.starts_with('/') => shorten(value),
            Entry::Frame(_, frame) => {
                shorten(&mut frame.module);
                frame.symbols.iter_mut().flat_map(|symbol| &mut symbol.source).for_each(|(file, _)| shorten(file));
            }
            _ => {}
        }
    }
    let is_small = trace.stored_data_bytes() <= SAMPLE_DATA;
    let dropped = Mark::DataDropped { from: calls::CallIndex(0), reason: "this sample is kept small".into() };
    entries.extend((!is_small).then_some(Entry::Mark(dropped)));
    let pieces = if is_small { all_pieces(&trace)? } else { Vec::new() };
    write(to, &trace.calls().collect::<Result<Vec<_>, _>>()?, &pieces, entries)
}

fn all_pieces(trace: &Trace) -> Result<Vec<Vec<u8>>> {
    trace.digests().map(|digest| Ok(trace.piece(digest)?.unwrap_or_default())).collect()
}

fn write(to: &Path, calls: &[Call], pieces: &[Vec<u8>], entries: Vec<Entry>) -> Result<()> {
    let mut writer = Writer::new(std::fs::File::create(to)?)?;
    pieces.iter().try_for_each(|piece| writer.piece(Digest::of(piece), piece, true))?;
    let (last, first): (Vec<Entry>, Vec<Entry>) =
        entries.into_iter().partition(|entry| matches!(entry, Entry::End { .. }));
    first.into_iter().for_each(|entry| writer.entry(entry));
    for calls in calls.chunks(16 << 10) {
        let mut batch = Batch::default();
        calls.iter().for_each(|call| batch.push(call.index, call.thread, call.start_ns, call.end_ns, &call.body));
        writer.batch(&batch)?;
        writer.commit()?;
    }
    last.into_iter().for_each(|entry| writer.entry(entry));
    Ok(writer.finish()?)
}
