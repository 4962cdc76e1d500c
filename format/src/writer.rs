//! Writes a trace as a stream. After each [`commit`](Writer::commit) the file is a trace that can be read.

use crate::container::{BatchPlace, CALLS, DATA, INDEX, Index, PROFILE, PiecePlace};
use crate::{Batch, Entry, VERSION};
use calls::content::Digest;
use serde::Serialize;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};

const LEVEL: i32 = 1;

/// A piece is stored raw unless a sample of this size shrinks by an eighth.
const SAMPLE: usize = 4096;

/// Small pieces are gathered into one record of about this size.
const DATA_RECORD: usize = 128 << 10;

pub struct Writer {
    file: File,
    container: mcap::Writer<File>,
    compressor: zstd::bulk::Compressor<'static>,
    index: Index,
    data: Vec<u8>,
    /// The pieces in `data`, with offsets from its start.
    gathered: Vec<PiecePlace>,
}

/// A committed state that a writer can go back to.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    len: u64,
    serial: u64,
}

impl Writer {
    pub fn new(file: File) -> io::Result<Writer> {
        let container = container(&file)?;
        let compressor = zstd::bulk::Compressor::new(LEVEL)?;
        Ok(Writer { file, container, compressor, index: Index::default(), data: Vec::new(), gathered: Vec::new() })
    }

    /// The size of the file so far.
    pub fn size(&self) -> io::Result<u64> {
        Ok((&self.file).stream_position()? + self.data.len() as u64)
    }

    pub fn entry(&mut self, entry: Entry) {
        self.index.entries.push(entry);
    }

    /// Stores a piece of content. `compress` is false when there is no time for it.
    pub fn piece(&mut self, digest: Digest, bytes: &[u8], compress: bool) -> io::Result<()> {
        let mut shrink =
            |bytes: &[u8]| self.compressor.compress(bytes).ok().filter(|small| small.len() < bytes.len() / 8 * 7);
        let worth_trying = compress
            && bytes.get(bytes.len() / 2..bytes.len() / 2 + SAMPLE).is_none_or(|sample| shrink(sample).is_some());
        let compressed = if worth_trying { shrink(bytes) } else { None };
        let stored = compressed.as_deref().unwrap_or(bytes);
        let place = PiecePlace { digest, offset: 0, stored: stored.len() as u32, len: bytes.len() as u32 };
        if stored.len() >= DATA_RECORD {
            let offset = self.attach(DATA, "application/octet-stream", stored)?;
            self.index.pieces.push(PiecePlace { offset, ..place });
            return Ok(());
        }
        self.gathered.push(PiecePlace { offset: self.data.len() as u64, ..place });
        self.data.extend_from_slice(stored);
        if self.data.len() >= DATA_RECORD { self.write_gathered() } else { Ok(()) }
    }

    pub fn batch(&mut self, batch: &Batch) -> io::Result<()> {
        if !batch.is_empty() {
            let offset = (&self.file).stream_position()?;
            self.attach_compressed(CALLS, &batch.columns)?;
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
        self.write_gathered()?;
        if !(self.index.batches.is_empty() && self.index.pieces.is_empty() && self.index.entries.is_empty()) {
            let next = Index { serial: self.index.serial + 1, ..Index::default() };
            let index = std::mem::replace(&mut self.index, next);
            self.attach_compressed(INDEX, &index)?;
        }
        Ok(Checkpoint { len: self.size()?, serial: self.index.serial })
    }

    /// Forgets all that was written after a checkpoint.
    pub fn rewind(&mut self, to: Checkpoint) -> io::Result<()> {
        self.index = Index { serial: to.serial, ..Index::default() };
        self.data.clear();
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

    fn write_gathered(&mut self) -> io::Result<()> {
        if !self.gathered.is_empty() {
            let data = std::mem::take(&mut self.data);
            let start = self.attach(DATA, "application/octet-stream", &data)?;
            self.index
                .pieces
                .extend(self.gathered.drain(..).map(|piece| PiecePlace { offset: start + piece.offset, ..piece }));
        }
        Ok(())
    }

    fn attach_compressed(&mut self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let bytes = self.compressor.compress(&postcard::to_stdvec(value).map_err(io::Error::other)?)?;
        self.attach(name, "application/zstd", &bytes).map(drop)
    }

    /// Returns where the bytes lie in the file. Only their checksum follows them.
    fn attach(&mut self, name: &str, media_type: &str, bytes: &[u8]) -> io::Result<u64> {
        let attachment = mcap::Attachment {
            log_time: 0,
            create_time: 0,
            name: name.into(),
            media_type: media_type.into(),
            data: bytes.into(),
        };
        self.container.attach(&attachment).map_err(unwrap_io)?;
        Ok((&self.file).stream_position()? - 4 - bytes.len() as u64)
    }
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
