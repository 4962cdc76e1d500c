//! Writes a trace as a stream. After each [`commit`](Writer::commit) the file is a trace that can be read.

use crate::container::{
    BatchPlace, CALLS, COMPRESSED, INDEX, Index, NO_CHECKSUM, PROFILE, PiecePlace, data_head, padded_index,
};
use crate::{Batch, Entry, Mark, VERSION};
use calls::content::Digest;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

const LEVEL: i32 = 1;

/// A piece is stored raw unless a sample of this size shrinks by an eighth.
const SAMPLE: usize = 4096;

/// Small pieces are gathered into one record of about this size.
const DATA_RECORD: usize = 128 << 10;

/// The size of a [`Reserve`], and of the longest reason that is sure to fit in it.
const RESERVE: usize = 512;
const MAX_REASON: usize = 256;

pub struct Writer {
    file: File,
    container: mcap::Writer<File>,
    compressor: zstd::bulk::Compressor<'static>,
    index: Index,
    gathered: Vec<Stored<'static>>,
    gathered_bytes: usize,
}

/// A piece as it goes into the file, and its own length.
struct Stored<'a> {
    digest: Digest,
    len: u32,
    bytes: Cow<'a, [u8]>,
}

/// A committed state that a writer can go back to.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    len: u64,
    serial: u64,
}

/// An index with room to grow, so that a trace can say why it stops when its disk has no space left.
pub struct Reserve(Checkpoint);

impl Writer {
    pub fn new(file: File) -> io::Result<Writer> {
        let container = container(&file)?;
        let compressor = zstd::bulk::Compressor::new(LEVEL)?;
        Ok(Writer { file, container, compressor, index: Index::default(), gathered: Vec::new(), gathered_bytes: 0 })
    }

    /// The size of the file so far.
    pub fn size(&self) -> io::Result<u64> {
        Ok((&self.file).stream_position()? + self.gathered_bytes as u64)
    }

    pub fn entry(&mut self, entry: Entry) {
        self.index.entries.push(entry);
    }

    /// Stores a piece of content. `compress` is false when there is no time for it.
    pub fn piece(&mut self, digest: Digest, bytes: &[u8], compress: bool) -> io::Result<()> {
        self.pieces([(digest, bytes)], compress)
    }

    /// Like [`piece`](Self::piece), and faster: the system takes one large write better than many small ones.
    pub fn pieces<'a>(
        &mut self,
        pieces: impl IntoIterator<Item = (Digest, &'a [u8])>,
        compress: bool,
    ) -> io::Result<()> {
        let pack = |(digest, bytes): (Digest, &'a [u8])| {
            let compressed = if compress { self.shrink(bytes) } else { None };
            Stored { digest, len: bytes.len() as u32, bytes: compressed.map_or(Cow::Borrowed(bytes), Cow::Owned) }
        };
        let pieces: Vec<Stored> = pieces.into_iter().map(pack).collect();
        let size: usize = pieces.iter().map(|piece| piece.bytes.len()).sum();
        if self.gathered_bytes + size >= DATA_RECORD {
            return self.write_data(pieces);
        }
        self.gathered_bytes += size;
        self.gathered
            .extend(pieces.into_iter().map(|piece| Stored { bytes: piece.bytes.into_owned().into(), ..piece }));
        Ok(())
    }

    pub fn batch(&mut self, batch: &Batch) -> io::Result<()> {
        if !batch.is_empty() {
            let offset = (&self.file).stream_position()?;
            self.attach_compressed(CALLS, &batch.encode())?;
            self.index.batches.push(BatchPlace {
                offset,
                first: batch.first,
                count: batch.len() as u32,
                start_ns: batch.start_ns,
            });
        }
        Ok(())
    }

    /// Makes all that has been written part of the trace.
    pub fn commit(&mut self) -> io::Result<Checkpoint> {
        self.write_data(Vec::new())?;
        if !(self.index.batches.is_empty() && self.index.pieces.is_empty() && self.index.entries.is_empty()) {
            let next = Index { serial: self.index.serial + 1, ..Index::default() };
            let index = std::mem::replace(&mut self.index, next);
            self.attach_compressed(INDEX, &encode(&index)?)?;
        }
        Ok(Checkpoint { len: self.size()?, serial: self.index.serial })
    }

    /// Commits, and sets aside the room that [`stop`](Self::stop) needs.
    pub fn reserve(&mut self) -> io::Result<Reserve> {
        let reserve = Reserve(self.commit()?);
        self.fill(&reserve, Vec::new())?;
        self.index.serial += 1;
        self.file.seek_relative(RESERVE as i64).map(|()| reserve)
    }

    /// Forgets all that was written after a checkpoint.
    pub fn rewind(&mut self, to: Checkpoint) -> io::Result<()> {
        self.index = Index { serial: to.serial, ..Index::default() };
        self.gathered_bytes = 0;
        self.gathered.clear();
        // After a failed write the container refuses all others. A new one writes the same header again.
        self.file.rewind()?;
        std::mem::replace(&mut self.container, container(&self.file)?).into_inner();
        self.file.set_len(to.len)?;
        self.file.seek(SeekFrom::Start(to.len)).map(drop)
    }

    /// Closes the trace. One that is not closed reads as truncated.
    pub fn finish(&mut self) -> io::Result<()> {
        self.commit()?;
        self.container.finish().map(drop).map_err(unwrap_io)
    }

    /// Leaves the file as it is, where dropping the writer would close it as if it were whole.
    pub fn abandon(self) {
        self.container.into_inner();
    }

    /// Abandons the trace, and says why.
    pub fn stop(mut self, reserve: Reserve, reason: &str) -> io::Result<()> {
        let reason = reason[..reason.floor_char_boundary(MAX_REASON)].into();
        let filled = self.fill(&reserve, vec![Entry::Mark(Mark::Stopped { reason })]);
        self.abandon();
        filled
    }

    /// It takes one write, so that the file is whole before and after.
    fn fill(&mut self, Reserve(at): &Reserve, entries: Vec<Entry>) -> io::Result<()> {
        let index = self.compressor.compress(&encode(&Index { serial: at.serial, entries, ..Index::default() })?)?;
        self.file.write_all_at(&padded_index(&index, RESERVE).ok_or(io::ErrorKind::InvalidInput)?, at.len)
    }

    fn shrink(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut shrink =
            |bytes: &[u8]| self.compressor.compress(bytes).ok().filter(|small| small.len() < bytes.len() / 8 * 7);
        let sample = bytes.get(bytes.len() / 2..bytes.len() / 2 + SAMPLE);
        if sample.is_none_or(|sample| shrink(sample).is_some()) { shrink(bytes) } else { None }
    }

    /// Writes the gathered pieces and these as one record. The container would checksum them, as their digests do
    /// already, and write them one by one, which together take a third of the time.
    fn write_data(&mut self, more: Vec<Stored>) -> io::Result<()> {
        let pieces: Vec<Stored> = std::mem::take(&mut self.gathered).into_iter().chain(more).collect();
        self.gathered_bytes = 0;
        if pieces.is_empty() {
            return Ok(());
        }
        let head = data_head(pieces.iter().map(|piece| piece.bytes.len()).sum());
        let mut offset = (&self.file).stream_position()? + head.len() as u64;
        for &Stored { digest, len, ref bytes } in &pieces {
            self.index.pieces.push(PiecePlace { digest, offset, stored: bytes.len() as u32, len });
            offset += bytes.len() as u64;
        }
        let parts = [&head[..]].into_iter().chain(pieces.iter().map(|piece| &*piece.bytes)).chain([&NO_CHECKSUM[..]]);
        let mut parts: Vec<IoSlice> = parts.map(IoSlice::new).collect();
        let mut parts = &mut parts[..];
        while !parts.is_empty() {
            match self.file.write_vectored(parts) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                written => IoSlice::advance_slices(&mut parts, written?),
            }
        }
        Ok(())
    }

    fn attach_compressed(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let (name, media_type, data) = (name.into(), COMPRESSED.into(), self.compressor.compress(bytes)?.into());
        self.container
            .attach(&mcap::Attachment { log_time: 0, create_time: 0, name, media_type, data })
            .map_err(unwrap_io)
    }
}

fn encode(index: &Index) -> io::Result<Vec<u8>> {
    postcard::to_vec(index).map_err(io::Error::other)
}

fn unwrap_io(error: mcap::McapError) -> io::Error {
    match error {
        mcap::McapError::Io(error) => error,
        other => io::Error::other(other),
    }
}

/// Writes the header at the file's position.
fn container(file: &File) -> io::Result<mcap::Writer<File>> {
    let options = mcap::WriteOptions::new()
        .profile(format!("{PROFILE}{VERSION}"))
        .library(concat!("offtrace ", env!("CARGO_PKG_VERSION")))
        .use_chunks(false)
        .emit_summary_records(false)
        .emit_summary_offsets(false)
        .emit_attachment_indexes(false)
        .calculate_data_section_crc(false)
        .calculate_summary_section_crc(false);
    options.create(file.try_clone()?).map_err(unwrap_io)
}
