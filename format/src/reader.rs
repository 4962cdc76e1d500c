//! Reads a trace. Opening reads only its indexes; calls and data are read, and checked, when they are asked for.

use crate::batch::Columns;
use crate::container::{BatchPlace, CALLS, DATA, INDEX, Index, MAX_BLOCK, PROFILE, PiecePlace, RECORD_HEADER};
use crate::{Body, Call, Ending, Entry, Error, Frame, Mark, Thread, VERSION};
use calls::content::{Content, Digest, PIECE};
use calls::notes::{Fact, Kernel};
use calls::{CallId, CallIndex, KernelId, StackId, ThreadId};
use mcap::records::{Record, op};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long to wait for a recorder on this machine whose program has ended, and for one elsewhere.
const FINISHING_HERE: Duration = Duration::from_secs(120);
const FINISHING_ELSEWHERE: Duration = Duration::from_secs(3);

pub struct Trace {
    file: File,
    /// Where the next index would be looked for, and its serial number.
    resume: (u64, u64),
    blocks: Vec<Block>,
    pieces: FxHashMap<Digest, PiecePlace>,
    returned: BTreeMap<CallIndex, (Option<u64>, Arc<Body>)>,
    frames: FxHashMap<u32, Frame>,
    stacks: FxHashMap<StackId, Vec<u32>>,
    pub kernels: FxHashMap<KernelId, Kernel>,
    pub context: BTreeMap<String, String>,
    pub threads: BTreeMap<ThreadId, Thread>,
    /// Calls that were counted and not logged.
    pub counted: BTreeMap<CallId, u64>,
    /// Entry points that the program was given and the shim did not know.
    pub unknown_entry_points: Vec<String>,
    pub marks: Vec<Mark>,
    /// When and how the process ended. `None` if the trace stops before that.
    pub end: Option<(u64, Ending)>,
    /// The file stops short of its footer.
    pub truncated: bool,
    /// A recorder is still writing it.
    pub live: bool,
}

/// Consecutive calls that are stored together.
#[derive(Clone, Copy, Debug)]
pub struct Block(BatchPlace);

impl Block {
    pub fn indices(&self) -> Range<u64> {
        self.0.first.0..self.0.first.0.saturating_add(self.0.count.into())
    }

    pub fn start_ns(&self) -> u64 {
        self.0.start_ns
    }
}

/// Every call of a trace in order, read a block at a time.
pub struct Calls<'a> {
    trace: &'a Trace,
    blocks: std::slice::Iter<'a, Block>,
    current: std::vec::IntoIter<Call>,
}

impl Trace {
    /// Opens a trace, and waits if its program has ended but its recorder has not finished.
    pub fn open(path: &Path) -> Result<Trace, Error> {
        if !std::fs::metadata(path)?.is_file() {
            return Err(Error::NotAFile);
        }
        let file = File::open(path)?;
        let mut trace = Trace {
            resume: (read_header(&file)?, 0),
            file,
            blocks: Vec::new(),
            pieces: FxHashMap::default(),
            returned: BTreeMap::new(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
            kernels: FxHashMap::default(),
            context: BTreeMap::new(),
            threads: BTreeMap::new(),
            counted: BTreeMap::new(),
            unknown_entry_points: Vec::new(),
            marks: Vec::new(),
            end: None,
            truncated: true,
            live: false,
        };
        trace.refresh()?;
        let (start, patience) = (Instant::now(), trace.patience());
        if trace.live && !patience.is_zero() {
            while trace.is_locked() && start.elapsed() < patience {
                std::thread::sleep(Duration::from_millis(2));
            }
            // A full trace has its tail rewritten, so what was read may be gone.
            if !trace.is_locked() {
                return Trace::open(path);
            }
        }
        Ok(trace)
    }

    /// Reads what a recorder has added since the trace was opened.
    pub fn refresh(&mut self) -> Result<(), Error> {
        self.live = self.is_locked();
        let len = self.file.metadata()?.len();
        let mut offset = self.resume.0;
        while self.truncated {
            let mut head = [0; 40];
            let got = self.file.read_at(&mut head, offset)?;
            let size = u64::from_le_bytes(head[1..9].try_into().unwrap_or_default());
            let end = offset.saturating_add(RECORD_HEADER).saturating_add(size);
            // A machine that crashes can leave zeros where the last writes should be.
            if got < RECORD_HEADER as usize || end > len || head == [0; 40] {
                break;
            }
            // An attachment's name follows two times and its own length.
            let is_named = |name: &str| {
                head[25..29] == (name.len() as u32).to_le_bytes() && head[29..].starts_with(name.as_bytes())
            };
            match head[0] {
                op::ATTACHMENT if is_named(INDEX) => {
                    let index: Index = self.attachment(offset)?;
                    if index.serial != self.resume.1 {
                        return Err(Error::Damaged { offset, what: "an index is missing" });
                    }
                    self.resume = (end, index.serial + 1);
                    self.absorb(index, offset)?;
                }
                op::ATTACHMENT if is_named(CALLS) || is_named(DATA) => {}
                op::DATA_END if size == 4 => self.truncated = false,
                _ => return Err(Error::Damaged { offset, what: "a record is of no known kind" }),
            }
            offset = end;
        }
        let mut tail = [0; 8];
        if self.truncated
            && !self.live
            && len > 16
            && self.file.read_exact_at(&mut tail, len - 8).is_ok()
            && tail == *mcap::MAGIC
        {
            return Err(Error::Damaged { offset, what: "a record has an impossible length" });
        }
        Ok(())
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// When the recording began, by its machine's clock.
    pub fn started_ns(&self) -> Option<u64> {
        self.context.get("started_ns")?.parse().ok()
    }

    /// When the program began to exit, if it did.
    pub fn exit_ns(&self) -> Option<u64> {
        self.marks.iter().find_map(|mark| if let Mark::Exiting { at_ns } = mark { Some(*at_ns) } else { None })
    }

    /// How many calls the trace holds.
    pub fn call_count(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.0.count)).sum()
    }

    pub fn read(&self, block: &Block) -> Result<Vec<Call>, Error> {
        let BatchPlace { offset, first, count, start_ns } = block.0;
        let calls =
            self.attachment::<Columns>(offset)?.calls(first, start_ns).filter(|calls| calls.len() == count as usize);
        let mut calls = calls.ok_or(Error::Unknown(offset))?;
        for (index, (end_ns, body)) in self.returned.range(first..CallIndex(block.indices().end)) {
            let call = &mut calls[(index.0 - first.0) as usize];
            if let Some(row) = body.call.row().filter(|row| [call.row.id, CallId::HELD_UP].contains(&row.id)) {
                call.row = row;
                (call.end_ns, call.body) = (end_ns.map(|end_ns| end_ns.max(call.start_ns)), body.clone());
            }
        }
        Ok(calls)
    }

    pub fn calls(&self) -> Calls<'_> {
        Calls { trace: self, blocks: self.blocks.iter(), current: Vec::new().into_iter() }
    }

    /// The block that holds a call.
    pub fn block(&self, index: CallIndex) -> Option<&Block> {
        let position = self.blocks.partition_point(|block| block.indices().end <= index.0);
        self.blocks.get(position).filter(|block| block.indices().contains(&index.0))
    }

    pub fn call(&self, index: CallIndex) -> Result<Option<Call>, Error> {
        let Some(block) = self.block(index) else { return Ok(None) };
        Ok(self.read(block)?.into_iter().find(|call| call.index == index))
    }

    /// Where each of a kernel's parameters lies among their bytes, if that is known.
    pub fn layout(&self, kernel: KernelId) -> Option<impl Iterator<Item = Range<usize>> + Clone> {
        let params = self.kernels.get(&kernel)?.params.as_ref()?;
        Some(params.iter().map(|&(offset, size)| offset as usize..offset as usize + size as usize))
    }

    /// The frames of a stack, innermost first.
    pub fn stack(&self, id: StackId) -> impl Iterator<Item = &Frame> {
        self.stacks.get(&id).into_iter().flatten().filter_map(|frame| self.frames.get(frame))
    }

    /// Whether all of this content is in the trace.
    pub fn holds(&self, content: &Content) -> bool {
        let len = |digest| self.pieces.get(digest).map(|place| u64::from(place.len));
        matches!(content, Content::Inline(_))
            || content.digests().iter().map(len).sum::<Option<u64>>() == Some(content.len())
    }

    /// One piece of content, or `None` if it was not kept.
    pub fn piece(&self, digest: Digest) -> Result<Option<Vec<u8>>, Error> {
        let Some(&PiecePlace { offset, stored, len, .. }) = self.pieces.get(&digest) else { return Ok(None) };
        let mut bytes = vec![0; stored as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        let bytes = if stored < len { zstd::bulk::decompress(&bytes, len as usize).ok() } else { Some(bytes) };
        let intact = bytes.filter(|bytes| Digest::of(bytes) == digest);
        intact.map(Some).ok_or(Error::Damaged { offset, what: "its data does not match its checksum" })
    }

    /// Passes on content a piece at a time. Returns false, having passed on nothing, if some of it was not kept.
    pub fn stream(&self, content: &Content, mut take: impl FnMut(&[u8])) -> Result<bool, Error> {
        if !self.holds(content) {
            return Ok(false);
        }
        if let Content::Inline(bytes) = content {
            take(bytes);
        }
        for &digest in content.digests() {
            take(&self.piece(digest)?.unwrap_or_default());
        }
        Ok(true)
    }

    /// All of some content, or `None` if some of it was not kept.
    pub fn content(&self, content: &Content) -> Result<Option<Vec<u8>>, Error> {
        let mut bytes = Vec::new();
        Ok(self.stream(content, |piece| bytes.extend_from_slice(piece))?.then_some(bytes))
    }

    /// An image by its form in a call's arguments, or `None` if it was not kept.
    pub fn image(&self, encoded: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Content::decode_image(encoded).map_or(Ok(None), |content| self.content(&content))
    }

    /// All that a copy of the trace needs besides its calls and data.
    pub fn entries(&self) -> Vec<Entry> {
        let context = self.context.iter().map(|(key, value)| Fact::Context { key: key.clone(), value: value.clone() });
        let kernels = self.kernels.iter().map(|(&id, kernel)| Fact::Kernel(id, kernel.clone()));
        let unknown = self.unknown_entry_points.iter().cloned().map(Fact::UnknownEntryPoint);
        let mut entries: Vec<Entry> = context.chain(kernels).chain(unknown).map(Entry::Fact).collect();
        entries.extend(self.threads.iter().map(|(&id, thread)| Entry::Thread(id, thread.clone())));
        entries.extend(self.frames.iter().map(|(&id, frame)| Entry::Frame(id, frame.clone())));
        entries.extend(self.stacks.iter().map(|(&id, frames)| Entry::Stack(id, frames.clone())));
        entries.push(Entry::Counted(self.counted.iter().map(|(&call, &count)| (call, count)).collect()));
        entries.extend(self.marks.iter().cloned().map(Entry::Mark));
        entries.extend(self.end.map(|(at_ns, ending)| Entry::End { at_ns, ending }));
        entries
    }

    /// The digest of every piece, in no order.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.pieces.keys().copied()
    }

    /// How much of the file is uploads and images.
    pub fn stored_data_bytes(&self) -> u64 {
        self.pieces.values().map(|place| u64::from(place.stored)).sum()
    }

    /// A recorder holds an exclusive lock until it has finished.
    fn is_locked(&self) -> bool {
        let attempt = self.file.try_lock_shared();
        _ = self.file.unlock();
        matches!(attempt, Err(TryLockError::WouldBlock))
    }

    /// How long the recorder is worth waiting for: not at all while its program runs.
    fn patience(&self) -> Duration {
        if self.context.get("host").map(String::as_bytes) != Some(rustix::system::uname().nodename().to_bytes()) {
            return FINISHING_ELSEWHERE;
        }
        let pid = self.context.get("pid").and_then(|pid| pid.parse::<u32>().ok());
        // A process that has exited has no program, even before its parent has waited for it.
        let runs = pid.is_some_and(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).is_ok());
        if runs { Duration::ZERO } else { FINISHING_HERE }
    }

    fn attachment<T: DeserializeOwned>(&self, offset: u64) -> Result<T, Error> {
        let damaged = |what| Error::Damaged { offset, what };
        let body = record(&self.file, offset, op::ATTACHMENT, MAX_BLOCK)
            .ok_or(damaged("a record has an impossible length"))?;
        let Ok(Record::Attachment { data, .. }) = mcap::parse_record(op::ATTACHMENT, &body) else {
            return Err(damaged("a record does not match its checksum"));
        };
        let len = zstd::zstd_safe::get_frame_content_size(&data).ok().flatten().filter(|&len| len <= MAX_BLOCK as u64);
        let bytes = len
            .and_then(|len| zstd::bulk::decompress(&data, len as usize).ok())
            .ok_or(damaged("a record does not decompress"))?;
        postcard::from_bytes(&bytes).map_err(|_| Error::Unknown(offset))
    }

    fn absorb(&mut self, index: Index, offset: u64) -> Result<(), Error> {
        for place in index.batches {
            if self.blocks.last().is_some_and(|last| place.first.0 < last.indices().end) {
                return Err(Error::Damaged { offset, what: "its calls are out of order" });
            }
            self.blocks.push(Block(place));
        }
        let plausible =
            index.pieces.into_iter().filter(|place| place.stored <= place.len && place.len as usize <= PIECE);
        self.pieces.extend(plausible.map(|place| (place.digest, place)));
        for entry in index.entries {
            match entry {
                Entry::Fact(Fact::Kernel(id, kernel)) => _ = self.kernels.insert(id, kernel),
                Entry::Fact(Fact::Context { key, value }) => _ = self.context.insert(key, value),
                Entry::Fact(Fact::UnknownEntryPoint(name)) => self.unknown_entry_points.push(name),
                Entry::Thread(id, thread) => _ = self.threads.insert(id, thread),
                Entry::Frame(id, frame) => _ = self.frames.insert(id, frame),
                Entry::Stack(id, frames) => _ = self.stacks.insert(id, frames),
                Entry::Returned { index, end_ns, body } => _ = self.returned.insert(index, (Some(end_ns), body)),
                Entry::Amended { index, body } => _ = self.returned.insert(index, (None, body)),
                Entry::Counted(counts) => {
                    for (call, count) in counts {
                        let total = self.counted.entry(call).or_default();
                        *total = total.saturating_add(count);
                    }
                }
                Entry::Mark(mark) => self.marks.push(mark),
                Entry::End { at_ns, ending } => self.end = Some((at_ns, ending)),
            }
        }
        Ok(())
    }
}

impl Iterator for Calls<'_> {
    type Item = Result<Call, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(call) = self.current.next() {
                return Some(Ok(call));
            }
            match self.trace.read(self.blocks.next()?) {
                Ok(calls) => self.current = calls.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

/// Checks the file's start, and returns where its first attachment is.
fn read_header(file: &File) -> Result<u64, Error> {
    let mut magic = [0; 8];
    match file.read_at(&mut magic, 0)? {
        0 => return Err(Error::Empty),
        got if magic[..got] != mcap::MAGIC[..got] => return Err(Error::Foreign),
        _ => {}
    }
    let unreadable = || Error::Damaged { offset: 8, what: "its header is cut short or unreadable" };
    let body = record(file, 8, op::HEADER, 64 << 10).ok_or_else(unreadable)?;
    let Ok(Record::Header(header)) = mcap::parse_record(op::HEADER, &body) else { return Err(unreadable()) };
    match header.profile.strip_prefix(PROFILE).and_then(|version| version.parse().ok()) {
        None | Some(0) => Err(Error::Foreign),
        Some(version) if version > VERSION => Err(Error::Newer(version)),
        Some(_) => Ok(8 + RECORD_HEADER + body.len() as u64),
    }
}

fn record(file: &File, offset: u64, opcode: u8, limit: usize) -> Option<Vec<u8>> {
    let mut head = [0; RECORD_HEADER as usize];
    file.read_exact_at(&mut head, offset).ok()?;
    let [found, size @ ..] = head;
    let size = usize::try_from(u64::from_le_bytes(size)).ok().filter(|&size| size <= limit && found == opcode)?;
    let mut body = vec![0; size];
    file.read_exact_at(&mut body, offset + RECORD_HEADER).ok()?;
    Some(body)
}
