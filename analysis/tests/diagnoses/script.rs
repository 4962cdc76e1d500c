//! Writes the trace that a program would leave, from a list of its calls. The `commands` benchmark uses it too.

use calls::capture::{Memory, Phase, capture};
use calls::content::{Content, Digest};
use calls::notes::{Fact, Kernel, Note};
use calls::{CallIndex, KernelId, StackId, Status, ThreadId};
use format::{Batch, Body, Ending, Entry, Frame, Mark, Trace, Waiting, Writer};
use std::collections::HashMap;
use std::sync::LazyLock;
use tempfile::NamedTempFile;

pub const CONTEXT: u64 = 0xc0;
const STEP_NS: u64 = 1000;
const BATCH: usize = 32 << 10;

pub struct Script {
    file: NamedTempFile,
    writer: Writer,
    batch: Batch,
    /// The latest call, which can still be changed.
    last: Option<(ThreadId, Body)>,
    count: u64,
    heap: Heap,
    next_address: u64,
    next_id: u32,
    open: Vec<Waiting>,
    pub thread: u32,
    /// 1 for the calls that OpenMP's runtime makes.
    pub depth: u8,
    stack: StackId,
}

/// The memory behind a call's pointers.
#[derive(Default)]
struct Heap {
    bytes: Vec<u8>,
    image: Vec<u8>,
    params: Vec<u8>,
}

impl Memory for Heap {
    fn number(&mut self, address: u64, size: usize) -> u64 {
        self.bytes[address as usize..][..size].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn bytes(&mut self, address: u64, len: usize, out: &mut Vec<u8>) {
        out.extend(&self.bytes[address as usize..][..len]);
    }

    fn text(&mut self, address: u64, out: &mut Vec<u8>) {
        out.extend(self.bytes[address as usize..].split_inclusive(|&byte| byte == 0).next().unwrap());
    }

    fn code(&mut self, _: u64, _: bool, out: &mut Vec<u8>) {
        out.extend(&self.image);
    }

    fn params(&mut self, function: u64, _: u64, _: u64, out: &mut Vec<u8>) {
        out.extend(function.to_le_bytes());
        out.extend(&self.params);
    }
}

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Script {
    /// A process on one H100 that has made no call yet.
    pub fn empty() -> Script {
        let file = NamedTempFile::new().unwrap();
        let mut script = Script {
            writer: Writer::new(file.reopen().unwrap()).unwrap(),
            file,
            batch: Batch::default(),
            last: None,
            count: 0,
            heap: Heap { bytes: vec![0; 8], ..Heap::default() },
            next_address: 0x2000_0000_0000,
            next_id: 0x100,
            open: Vec::new(),
            thread: 1,
            depth: 0,
            stack: StackId(0),
        };
        let device = [("name", "H100"), ("architecture", "90"), ("multiprocessors", "132"), ("compute_mode", "0")];
        device.iter().for_each(|(key, value)| script.set(&format!("device.0.{key}"), value));
        script.set("devices", "1");
        script
    }

    /// One that has a context.
    pub fn started() -> Script {
        let mut script = Script::empty();
        script.call("cuInit", &[0]);
        script.make("cuDevicePrimaryCtxRetain", CONTEXT, &[0]);
        script.call("cuCtxSetCurrent", &[CONTEXT]);
        script
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.writer.entry(Entry::Fact(Fact::Context { key: key.into(), value: value.into() }));
    }

    /// Later calls come from a new place in this library.
    pub fn within(&mut self, library: &str) {
        let id = self.id();
        self.writer.entry(Entry::Frame(id, Frame { module: library.into(), offset: id.into(), symbols: Vec::new() }));
        self.stack = StackId(id);
        self.writer.entry(Entry::Stack(self.stack, vec![id]));
    }

    /// A pointer to these bytes, for the next call.
    pub fn point(&mut self, bytes: &[u8]) -> u64 {
        self.heap.bytes.extend(bytes);
        (self.heap.bytes.len() - bytes.len()) as u64
    }

    /// Adds a call that succeeds, and returns its index.
    pub fn call(&mut self, name: &str, words: &[u64]) -> u64 {
        static ROWS: LazyLock<HashMap<&str, &calls::Row>> =
            LazyLock::new(|| calls::rows().map(|row| (row.name, row)).collect());
        let row = ROWS[name];
        self.flush();
        let mut body = Body { call: row.id, stack: self.stack, result: Some(Status::CUDA_SUCCESS), ..Body::default() };
        body.depth = self.depth;
        assert_eq!(words.len() * 8, row.args.size, "{}", row.name);
        let at = self.point(&bytes(words));
        capture(row, at, Phase::Entry, &mut self.heap, &mut body.input);
        if row.has_outputs {
            capture(row, at, Phase::Exit, &mut self.heap, &mut body.output);
        }
        self.heap.bytes.truncate(8);
        self.last = Some((ThreadId(self.thread), body));
        self.count
    }

    /// Adds an OpenMP call, under which the calls that follow are nested.
    pub fn offload(&mut self, call: calls::CallId, input: Vec<u8>, output: Vec<u8>) {
        self.flush();
        let body = Body { call, result: Some(Status::CUDA_SUCCESS), input, output, ..Body::default() };
        (self.last, self.depth) = (Some((ThreadId(self.thread), body)), 1);
    }

    /// A call whose first argument receives `made`, which is returned.
    pub fn make(&mut self, name: &str, made: u64, rest: &[u64]) -> u64 {
        let out = self.point(&made.to_le_bytes());
        self.call(name, &[&[out], rest].concat());
        made
    }

    /// The index of the latest call.
    pub fn last(&self) -> u64 {
        self.count
    }

    /// Allocations follow each other without gaps.
    pub fn allocate(&mut self, name: &str, rest: &[u64]) -> u64 {
        self.next_address += rest[0];
        self.make(name, self.next_address - rest[0], rest)
    }

    pub fn device_memory(&mut self, bytes: u64) -> u64 {
        self.allocate("cuMemAlloc_v2", &[bytes])
    }

    /// A non-blocking stream.
    pub fn stream(&mut self) -> u64 {
        let handle = self.id().into();
        self.make("cuStreamCreate", handle, &[1])
    }

    /// Makes `second` wait for what `first` has been given so far.
    pub fn order(&mut self, first: u64, second: u64) {
        self.call("cuEventRecord", &[0xe0, first]);
        self.call("cuStreamWaitEvent", &[second, 0xe0, 0]);
    }

    /// Declares a kernel whose parameters have these sizes, and returns its handle.
    pub fn kernel(&mut self, name: &str, sizes: &[u32]) -> u64 {
        let params = sizes.iter().scan(0, |end, &size| Some((std::mem::replace(end, *end + size), size))).collect();
        let id = self.id();
        self.writer.entry(Entry::Fact(Fact::Kernel(KernelId(id), Kernel { name: name.into(), params: Some(params) })));
        id.into()
    }

    pub fn launch(&mut self, kernel: u64, stream: u64, params: &[u64]) -> u64 {
        self.launch_grid(kernel, 1, stream, params)
    }

    pub fn launch_grid(&mut self, kernel: u64, blocks: u64, stream: u64, params: &[u64]) -> u64 {
        self.heap.params = bytes(params);
        self.call("cuLaunchKernel", &[kernel, blocks, 1, 1, 64, 1, 1, 0, stream, 1, 0])
    }

    /// Stores an image, and returns the form that it has in a call's arguments.
    pub fn store(&mut self, image: &[u8]) -> Vec<u8> {
        self.writer.piece(Digest::of(image), image, false).unwrap();
        let mut encoded = Vec::new();
        Content::encode_image(image, Digest::of, &mut encoded);
        encoded
    }

    /// Loads an image, and returns the module.
    pub fn load(&mut self, image: &[u8]) -> u64 {
        self.heap.image = self.store(image);
        let module = self.id().into();
        self.make("cuModuleLoadData", module, &[1])
    }

    pub fn function(&mut self, module: u64, name: &str, handle: u64) {
        let name = self.point(format!("{name}\0").as_bytes());
        self.make("cuModuleGetFunction", handle, &[module, name]);
    }

    pub fn sync(&mut self) -> u64 {
        self.call("cuCtxSynchronize", &[])
    }

    /// The latest call fails.
    pub fn fails(&mut self, status: Status) {
        let body = &mut self.last.as_mut().unwrap().1;
        (body.result, body.output) = (Some(status), Vec::new());
    }

    /// The latest call never returns.
    pub fn hangs(&mut self) {
        let (thread, body) = self.last.as_mut().unwrap();
        (body.result, body.output) = (None, Vec::new());
        let index = Some(CallIndex(self.count));
        self.open.push(Waiting { thread: *thread, call: body.call, index, waited_ns: 60_000_000_000, overdue: true });
    }

    pub fn note(&mut self, note: Note) {
        self.last.as_mut().unwrap().1.notes.push(note);
    }

    /// Later calls come from exit handlers.
    pub fn exits(&mut self) {
        self.writer.entry(Entry::Mark(Mark::Exiting { at_ns: (self.count + 1) * STEP_NS }));
    }

    /// A wait reports a fault, and the program gives up.
    pub fn fault(mut self) -> Trace {
        self.sync();
        self.fails(Status::CUDA_ERROR_ILLEGAL_ADDRESS);
        self.end(Ending::Exited(1))
    }

    /// The calls that never return are noticed, and the program is killed.
    pub fn hang(mut self) -> Trace {
        let waiting = std::mem::take(&mut self.open);
        self.writer.entry(Entry::Mark(Mark::Stall { at_ns: (self.count + 1) * STEP_NS, waiting }));
        self.end(Ending::Signalled(9))
    }

    pub fn pass(self) -> Trace {
        self.end(Ending::Exited(0))
    }

    pub fn end(self, ending: Ending) -> Trace {
        Trace::open(self.into_file(ending).path()).unwrap()
    }

    pub fn into_file(mut self, ending: Ending) -> NamedTempFile {
        self.flush();
        self.writer.batch(&self.batch).unwrap();
        self.writer.entry(Entry::End { at_ns: self.count * STEP_NS, ending });
        self.writer.finish().unwrap();
        self.file
    }

    fn id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id
    }

    fn flush(&mut self) {
        let Some((thread, body)) = self.last.take() else { return };
        let start_ns = self.count * STEP_NS;
        self.batch.push(CallIndex(self.count), thread, start_ns, body.result.map(|_| start_ns + STEP_NS / 2), &body);
        self.count += 1;
        if self.batch.len() == BATCH {
            self.writer.batch(&std::mem::take(&mut self.batch)).unwrap();
            self.writer.commit().unwrap();
        }
    }
}
