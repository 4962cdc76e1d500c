//! Assembles the rings' records into calls, and puts the calls of all threads in the order of their starts.

use crate::blanks::Blanks;
use crate::clock::Clock;
use crate::process::Process;
use crate::settings::Settings;
use crate::store::Store;
use crate::symbols::Symbols;
use calls::content::Digest;
use calls::notes::Fact;
use calls::{CallId, CallIndex, StackId, Status, ThreadId, View};
use channel::{Header, Kind};
use format::{Batch, Body, Entry, Thread};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A call that is still open after this long is written as open, so that it holds up no others.
const LINGER_NS: u64 = 50_000_000;

/// Batches start small and grow, so that even a short trace survives a cut in part.
const FIRST_BATCH: usize = 16;
const MAX_BATCH: usize = 32 << 10;

/// The memory of a call is used again if it holds no more than so many bytes of arguments.
const MAX_SPARE_BYTES: usize = 256;

/// It is boxed, since it moves several times.
#[derive(Default)]
struct Assembled {
    thread: ThreadId,
    start_ns: u64,
    end_ns: Option<u64>,
    /// Keeps one thread's calls in order when their times are equal.
    serial: u64,
    body: Body,
}

pub struct Open {
    call: Box<Assembled>,
    /// Set once it has been written as open.
    pub index: Option<CallIndex>,
    /// The process's pulse count when the call was first seen.
    pub since_pulse: u64,
}

impl Open {
    pub fn id(&self) -> CallId {
        self.call.body.call
    }

    pub fn start_ns(&self) -> u64 {
        self.call.start_ns
    }
}

pub struct Sequence {
    store: Arc<Store>,
    symbols: Symbols,
    /// Set with `--no-data`. Every body goes through it on its way to the store.
    blanks: Option<Blanks>,
    /// The open calls on each ring, outermost first. Not by thread: one that is ending may go on in a second ring,
    /// which may be drained before its first.
    open: Vec<Vec<Open>>,
    /// Calls that are over and have no index yet.
    #[allow(clippy::vec_box)]
    returned: Vec<Box<Assembled>>,
    #[allow(clippy::vec_box)]
    spare: Vec<Box<Assembled>>,
    serial: u64,
    next: CallIndex,
    last_start_ns: u64,
    batch: Batch,
    batch_limit: usize,
    errors: FxHashSet<Status>,
    new_error: bool,
    core_dump: Option<std::path::PathBuf>,
}

impl Sequence {
    pub fn new(store: Arc<Store>, process: &Process, settings: &Settings) -> Sequence {
        Sequence {
            symbols: Symbols::start(store.clone(), process, &settings.directory),
            blanks: settings.no_data.then(Blanks::default),
            store,
            open: Vec::new(),
            returned: Vec::new(),
            spare: Vec::new(),
            serial: 0,
            next: CallIndex(0),
            last_start_ns: 0,
            batch: Batch::default(),
            batch_limit: FIRST_BATCH,
            errors: FxHashSet::default(),
            new_error: false,
            core_dump: None,
        }
    }

    pub fn take(&mut self, clock: &Clock, pulse: u64, ring: usize, header: Header, bytes: &[u8]) {
        match header.kind {
            Kind::Enter => self.enter(ring, clock.ns(header.ticks), pulse, header, bytes),
            Kind::Exit => self.exit(ring, clock.ns(header.ticks), header, bytes),
            Kind::Abandon => self.abandon(ring),
            Kind::Postpone => self.postpone(ring, clock.ns(header.ticks)),
            Kind::Amend | Kind::Note => {
                let Some(Open { call, .. }) = self.open_on(ring).last_mut() else { return };
                match header.kind {
                    Kind::Amend => call.body.input = bytes.to_vec(),
                    _ => call.body.notes.extend(postcard::from_bytes(bytes).ok()),
                }
            }
            Kind::Fact => match postcard::from_bytes(bytes) {
                Ok(Fact::Context { key, value }) if key == channel::CORE_DUMP => self.core_dump = Some(value.into()),
                fact => fact.into_iter().for_each(|fact| self.store.entry(Entry::Fact(fact))),
            },
            Kind::Piece => bytes
                .split_first_chunk()
                .into_iter()
                .for_each(|(digest, piece)| self.store.piece(Digest(*digest), piece, self.next)),
            Kind::Stack => self.symbols.stack(ring, StackId(header.stack), bytes),
            Kind::Module => postcard::from_bytes(bytes).into_iter().for_each(|module| self.symbols.module(module)),
            Kind::Thread => {
                let name = String::from_utf8_lossy(bytes).into_owned();
                self.store.entry(Entry::Thread(ThreadId(header.thread), Thread { os_id: header.result as u32, name }));
            }
            Kind::Part => {}
        }
    }

    fn open_on(&mut self, ring: usize) -> &mut Vec<Open> {
        if self.open.len() <= ring {
            self.open.resize_with(ring + 1, Vec::new);
        }
        &mut self.open[ring]
    }

    fn enter(&mut self, ring: usize, start_ns: u64, since_pulse: u64, header: Header, arguments: &[u8]) {
        let mut call = self.spare.pop().unwrap_or_default();
        self.serial += 1;
        (call.thread, call.start_ns, call.end_ns, call.serial) = (ThreadId(header.thread), start_ns, None, self.serial);
        let (depth, stack) = (self.open_on(ring).len() as u8, self.symbols.canonical(ring, StackId(header.stack)));
        let input = std::mem::take(&mut call.body.input);
        call.body = Body { call: CallId(header.call), depth, stack, input, ..Body::default() };
        arguments.clone_into(&mut call.body.input);
        self.open[ring].push(Open { call, index: None, since_pulse });
    }

    /// A call that has been written as open gives up its place, and gets a new one.
    fn postpone(&mut self, ring: usize, start_ns: u64) {
        let Some(Open { call, index, .. }) = self.open_on(ring).last_mut() else { return };
        let (depth, stack, result) = (call.body.depth, call.body.stack, Some(Status::CUDA_SUCCESS));
        call.start_ns = start_ns;
        if let Some(index) = index.take() {
            let body = Body { call: CallId::HELD_UP, depth, stack, result, ..Body::default() };
            self.store.entry(Entry::Returned { index, end_ns: start_ns, body: body.into() });
        }
    }

    fn exit(&mut self, ring: usize, end_ns: u64, header: Header, output: &[u8]) {
        let Some(Open { mut call, index, .. }) = self.open_on(ring).pop() else { return };
        let result = Status(header.result as i32);
        (call.end_ns, call.body.result, call.body.output) = (Some(end_ns), Some(result), output.to_vec());
        if call.body.stack == StackId(0) {
            call.body.stack = self.symbols.canonical(ring, StackId(header.stack));
        }
        self.new_error |= !result.is_answer() && self.errors.insert(result);
        if let Some((blanks, row)) = self.blanks.as_mut().zip(call.body.call.row()).filter(|_| result.is_ok()) {
            blanks.observe(View { row, input: &call.body.input, output: &call.body.output });
        }
        match index {
            Some(index) => self.store.entry(Entry::Returned { index, end_ns, body: self.kept(call.body) }),
            None => self.returned.push(call),
        }
    }

    /// Gives up on a ring's open calls. Those that have been written are written again, since their notes may have grown.
    fn abandon(&mut self, ring: usize) {
        for Open { call, index, .. } in std::mem::take(self.open_on(ring)) {
            match index {
                Some(index) => self.store.entry(Entry::Amended { index, body: self.kept(call.body) }),
                None => self.returned.push(call),
            }
        }
    }

    fn kept(&self, body: Body) -> Arc<Body> {
        Arc::new(self.blanks.as_ref().map(|blanks| blanks.apply(&body)).unwrap_or(body))
    }

    /// Adds a call that a thread was in when its process ended, and that only its board showed.
    pub fn leave_open(&mut self, thread: ThreadId, call: CallId, words: &[u64], at_ns: u64) {
        let mut input: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        input.resize(call.row().map_or(0, |row| row.args.size), 0);
        let ring = self.open.iter().position(|open| open.last().is_some_and(|open| open.call.thread == thread));
        let header = Header { thread: thread.0, call: call.0, ..Header::default() };
        self.enter(ring.unwrap_or(self.open.len()), at_ns, 0, header, &input);
    }

    /// How many calls are over and wait for an index.
    pub fn backlog(&self) -> usize {
        self.returned.len()
    }

    /// Gives an index to the calls that started before `horizon`, and shows each to `observe`.
    /// With `flush`, none is held back and the batch goes to the store.
    pub fn emit(&mut self, mut horizon: u64, flush: bool, mut observe: impl FnMut(ThreadId, View, Option<Status>)) {
        let now = horizon;
        let mut unwritten: Vec<&mut Open> =
            self.open.iter_mut().flatten().filter(|open| open.index.is_none()).collect();
        if !flush {
            let young = unwritten.iter().map(|open| open.call.start_ns).filter(|start_ns| start_ns + LINGER_NS > now);
            horizon = young.fold(horizon, u64::min);
        }
        let key = |call: &Assembled| (call.start_ns, call.serial);
        unwritten.retain(|open| open.call.start_ns < horizon);
        unwritten.sort_by_key(|open| key(&open.call));
        self.returned.sort_by_key(|call| key(call));
        let ready = self.returned.partition_point(|call| call.start_ns < horizon);

        let batch_bytes = self.store.batch_bytes();
        let (mut returned, mut unwritten) =
            (self.returned[..ready].iter().peekable(), unwritten.into_iter().peekable());
        loop {
            let mut open = unwritten.next_if(|open| returned.peek().is_none_or(|call| key(&open.call) < key(call)));
            open.iter_mut().for_each(|open| open.index = Some(self.next));
            let is_over = open.is_none();
            let Some(call) = open.map(|open| &open.call).or_else(|| returned.next()) else { break };
            let Some(row) = call.body.call.row() else { continue };
            observe(call.thread, View { row, input: &call.body.input, output: &call.body.output }, call.body.result);
            // A thread can be preempted between reading the clock and publishing. Its call then starts late in truth, too.
            self.last_start_ns = self.last_start_ns.max(call.start_ns);
            let blanked = self.blanks.as_ref().map(|blanks| blanks.apply(&call.body));
            let body = blanked.as_ref().unwrap_or(&call.body);
            self.batch.push(self.next, call.thread, self.last_start_ns, call.end_ns, body);
            // A full trace would otherwise keep the batch for good, as that of a call which hangs.
            if is_over && call.end_ns.is_none() {
                self.store.entry(Entry::Amended { index: self.next, body: body.clone().into() });
            }
            self.next.0 += 1;
            if self.batch.len() >= self.batch_limit || self.batch.bytes() >= batch_bytes {
                self.store.batch(self.batch.take());
                self.store.commit(false);
                self.batch_limit = MAX_BATCH.min(self.batch_limit * 2);
            }
        }
        let is_small =
            |body: &Body| body.input.capacity() <= MAX_SPARE_BYTES && body.output.is_empty() && body.notes.is_empty();
        self.spare.extend(self.returned.drain(..ready).filter(|call| is_small(&call.body)));
        self.spare.truncate(MAX_BATCH);
        if flush && !self.batch.is_empty() {
            self.store.batch(self.batch.take());
        }
    }

    /// Whether a call has failed in a new way since this was last asked.
    pub fn take_new_error(&mut self) -> bool {
        std::mem::take(&mut self.new_error)
    }

    /// Each thread's innermost open call.
    pub fn open_calls(&self) -> impl Iterator<Item = (ThreadId, &Open)> {
        self.open.iter().filter_map(|open| open.last()).map(|open| (open.call.thread, open))
    }

    pub fn finish(mut self) {
        (0..self.open.len()).for_each(|ring| self.abandon(ring));
        self.core_dump.iter().flat_map(|core| crate::located::take(core)).for_each(|entry| self.store.entry(entry));
        self.symbols.finish();
    }
}
