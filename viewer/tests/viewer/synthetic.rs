//! Writes traces of programs that never ran.

use calls::capture::Link;
use calls::cuda::id;
use calls::notes::{Fact, Kernel, Note};
use calls::{CallId, CallIndex, KernelId, Status, ThreadId};
use format::{Batch, Body, Ending, Entry, Writer};
use std::fs::File;
use std::path::Path;

/// As many calls as the recorder puts in a batch.
const BATCH: usize = 32 << 10;

pub struct Recording {
    pub writer: Writer,
    batch: Batch,
    pub next: CallIndex,
    pub now_ns: u64,
    /// These apply to the calls that follow. A result of `None` leaves them open.
    pub thread: u32,
    pub depth: u8,
    pub duration_ns: u64,
    pub result: Option<Status>,
    pub notes: Vec<Note>,
}

/// Argument words, of which the `slot`th leads to `pointee`.
fn deep_copy(words: &[u64], linked: Option<(usize, &[u64])>) -> Vec<u8> {
    let mut words = words.to_vec();
    if let Some((slot, pointee)) = linked {
        words[slot] = Link { offset: 8 * words.len(), len: 8 * pointee.len() }.encode();
        words.extend(pointee);
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl Recording {
    /// The file is locked until the recording is dropped, as a recorder's is.
    pub fn new(path: &Path) -> Recording {
        let file = File::create(path).unwrap();
        file.lock().unwrap();
        let (writer, batch, result) = (Writer::new(file).unwrap(), Batch::default(), Some(Status::CUDA_SUCCESS));
        let mut recording = Recording {
            writer,
            batch,
            next: CallIndex(0),
            now_ns: 0,
            thread: 1,
            depth: 0,
            duration_ns: 4_000,
            result,
            notes: Vec::new(),
        };
        recording.context("program", "/opt/solver");
        recording
    }

    pub fn context(&mut self, key: &str, value: &str) {
        self.writer.entry(Entry::Fact(Fact::Context { key: key.into(), value: value.into() }));
    }

    /// Declares a kernel whose parameters are `words` words.
    pub fn kernel(&mut self, number: u32, name: &str, words: u32) {
        let kernel = Kernel { name: name.into(), params: Some((0..words).map(|word| (8 * word, 8)).collect()) };
        self.writer.entry(Entry::Fact(Fact::Kernel(KernelId(number), kernel)));
    }

    pub fn push(&mut self, call: CallId, input: Vec<u8>, output: Vec<u8>) -> Body {
        let body = Body {
            call,
            depth: self.depth,
            result: self.result,
            input,
            output,
            notes: self.notes.clone(),
            ..Body::default()
        };
        let end_ns = self.result.map(|_| self.now_ns + self.duration_ns);
        self.batch.push(self.next, ThreadId(self.thread), self.now_ns, end_ns, &body);
        (self.next.0, self.now_ns) = (self.next.0 + 1, self.now_ns + self.duration_ns + 1_000);
        if self.batch.len() == BATCH {
            self.flush();
        }
        body
    }

    pub fn call(&mut self, call: CallId, words: &[u64]) -> Body {
        self.push(call, deep_copy(words, None), Vec::new())
    }

    pub fn alloc(&mut self, address: u64, bytes: u64) {
        self.push(id::cuMemAlloc_v2, deep_copy(&[0, bytes], None), deep_copy(&[0, bytes], Some((0, &[address]))));
    }

    pub fn launch(&mut self, kernel: u32, stream: u64, params: &[u64]) {
        let (words, params) = ([1, 128, 1, 1, 256, 1, 1, 0, stream, 0, 0], [&[kernel.into()], params].concat());
        self.push(id::cuLaunchKernel, deep_copy(&words, Some((9, &params))), Vec::new());
    }

    /// Lets readers see all the calls so far.
    pub fn flush(&mut self) {
        self.writer.batch(&std::mem::take(&mut self.batch)).unwrap();
        self.writer.commit().unwrap();
    }

    pub fn end(mut self, ending: Ending) {
        self.writer.entry(Entry::End { at_ns: self.now_ns, ending });
        self.flush();
        self.writer.finish().unwrap();
    }

    /// Leaves the trace as a recorder that was killed would.
    pub fn abandon(mut self) {
        self.flush();
        self.writer.abandon();
    }

    /// Something like a training loop on two threads and eight streams, until the trace has `calls` calls.
    /// Every fourth launch has a parameter that never repeats.
    pub fn train(&mut self, calls: u64) {
        const HEAP: u64 = 0x2000_0000_0000;
        for kernel in 1..=500 {
            let name =
                format!("void net::layer{kernel}<{}>(float*, float*, long)", "Tile<128, 64>, ".repeat(30) + "float");
            self.kernel(kernel, &name, 3);
        }
        (0..64).for_each(|buffer| self.alloc(HEAP + (buffer << 24), 16 << 20));
        let mut step = 0u64;
        while self.next.0 < calls {
            step += 1;
            let (stream, buffer) = (0x100 + step / 50 % 8, HEAP + ((step * 7 % 64) << 24));
            (self.thread, self.duration_ns) = (1 + (step / 500 % 2) as u32, 2_000 + step * 7919 % 3_000);
            match step % 50 {
                0 => _ = self.call(id::cuStreamWaitEvent, &[stream, 0x900, 0]),
                10 => self.alloc(HEAP + (1 << 32), (1 + step / 50 % 512) << 20),
                20 => _ = self.call(id::cuMemcpyHtoDAsync_v2, &[buffer, 0x7000_0000, 4096, stream]),
                30 => _ = self.call(id::cuMemFree_v2, &[HEAP + (1 << 32)]),
                40 if step % 1000 == 40 => _ = self.call(id::cuCtxSynchronize, &[]),
                49 => _ = self.call(id::cuEventRecord, &[0x900, stream]),
                _ => {
                    let scalar = if step.is_multiple_of(4) { step } else { 1024 };
                    self.launch(1 + (step % 500) as u32, stream, &[buffer, HEAP, scalar]);
                }
            }
        }
    }
}

/// Six calls: an allocation, `produce` in one stream, an event that a second stream waits for, `consume`, and a wait.
pub fn two_streams(path: &Path, context: &[(&str, &str)]) -> Recording {
    let mut recording = Recording::new(path);
    context.iter().for_each(|(key, value)| recording.context(key, value));
    recording.kernel(1, "produce(float*, long)", 2);
    recording.kernel(2, "consume(float const*, long)", 2);
    recording.alloc(0x10_0000, 4096);
    recording.launch(1, 0x100, &[0x10_0000, 1024]);
    recording.call(id::cuEventRecord, &[0x900, 0x100]);
    recording.call(id::cuStreamWaitEvent, &[0x200, 0x900, 0]);
    recording.launch(2, 0x200, &[0x10_0040, 1008]);
    recording.duration_ns = 60_000;
    recording.call(id::cuStreamSynchronize, &[0x200]);
    recording
}
