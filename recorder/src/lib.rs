//! The daemon behind one recorded process: it drains the rings, orders the calls, writes the trace and watches for hangs.

mod blanks;
mod clock;
mod located;
mod output;
mod process;
mod sequence;
mod settings;
mod sink;
mod stalls;
mod store;
mod symbols;
mod tail;

pub use output::{check_writable, set_aside};
pub use settings::{DEFAULT_HANG_AFTER, parse_seconds, parse_size};

use anyhow::Result;
use calls::notes::Fact;
use calls::{CallId, CallIndex};
use channel::{Kind, Payload, Receiver, Shared, Side, handshake};
use clock::Clock;
use format::{Entry, Mark};
use process::Process;
use sequence::Sequence;
use settings::Settings;
use stalls::Stalls;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use store::Store;

const FLUSH_EVERY: Duration = Duration::from_secs(1);

/// The recorder sleeps long between polls. Each time that it wakes it may take the core of a thread of the program's
/// that is waiting for a moment, and that thread then goes on elsewhere with cold caches.
const SLEEP: Duration = Duration::from_millis(100);

/// After draining this much in one round there is likely more, so the recorder goes straight on.
const FLOOD: usize = 1 << 20;

/// About so many calls are passed on at a time.
const BACKLOG: usize = 256;

/// A process that has not shown itself this long after the handshake has died on the way.
const START_DEADLINE: Duration = Duration::from_secs(30);

/// Records the process at the other end of `socket` until it ends. `started` is told the trace's path.
pub fn serve(socket: UnixStream, started: impl FnOnce(&Path) + Send + 'static) -> Result<()> {
    let set_up = || -> Result<_> {
        let (pid, hello) = handshake::accept(&socket, &calls::fingerprint().to_string())?;
        let settings = Settings::read(&hello)?;
        let (shared, memory) = Shared::create()?;
        let process = Process::new(pid);
        let fact = |(key, value): (&str, String)| Entry::Fact(Fact::Context { key: key.into(), value });
        let mut first: Vec<Entry> = process.context(&settings).into_iter().map(fact).collect();
        if settings.no_data {
            shared.drop_up_to(Payload::Data);
            let reason = "it was recorded with --no-data".into();
            first.push(Entry::Mark(Mark::DataDropped { from: CallIndex(0), reason }));
        }
        let own = settings.clone();
        let store = Store::start(move || output::create(&own, pid), started, settings.max_size, first)?;
        Ok((Clock::new(hello.ticks), settings, shared, memory, process, store))
    };
    let (clock, settings, shared, memory, process, store) = set_up().inspect_err(|error| {
        _ = handshake::refuse(&socket, format!("{error:#}"));
    })?;
    shared.stand_for(Side::Recorder);
    // If the process has gone already, the loop below finds that out and closes the trace.
    _ = handshake::welcome(&socket, memory.as_fd(), store.status().warning);
    drop(socket);

    let mut recorder = Recorder {
        sequence: Sequence::new(store.clone(), &process, &settings),
        stalls: Stalls::new(settings.hang_after),
        shared,
        clock,
        store,
        receivers: Vec::new(),
        counted: Vec::new(),
        messages: VecDeque::new(),
        is_exit_marked: false,
    };
    recorder.run(&process, &settings);
    recorder.finish(&process)
}

struct Recorder {
    shared: Shared,
    clock: Clock,
    store: Arc<Store>,
    sequence: Sequence,
    stalls: Stalls,
    receivers: Vec<Receiver>,
    /// The counts that are already in the trace.
    counted: Vec<u64>,
    /// What the process has yet to be asked to print.
    messages: VecDeque<String>,
    is_exit_marked: bool,
}

impl Recorder {
    fn run(&mut self, process: &Process, settings: &Settings) {
        let (started, mut flushed) = (Instant::now(), Instant::now());
        while self.shared.lives(Side::Program).unwrap_or_else(|| started.elapsed() < START_DEADLINE && process.exists())
        {
            let is_leaving = self.shared.take_leaving();
            let drained = self.round();
            if self.shared.has_ended() {
                break;
            }
            if is_leaving {
                let shared = self.shared;
                self.flush();
                self.store.then(move || shared.let_leave());
            }
            self.look_for_hang(process, settings.kill_on_hang);
            if flushed.elapsed() >= FLUSH_EVERY || self.sequence.take_new_error() {
                self.flush();
                flushed = Instant::now();
            }
            self.relay_troubles();
            self.pass_on_message();
            if drained < FLOOD {
                self.shared.sleep(SLEEP);
            }
        }
    }

    fn look_for_hang(&mut self, process: &Process, kills: bool) {
        let waiting = self.stalls.check(&self.sequence, &self.receivers, self.shared.pulses(), self.clock.now());
        let Some(waiting) = waiting else { return };
        self.flush();
        self.messages.push_back(stalls::announcement(&waiting, process.pid, self.store.path(), kills));
        self.store.entry(Entry::Mark(Mark::Stall { at_ns: self.clock.now(), waiting }));
        self.store.commit(true);
        if kills {
            self.deliver_messages();
            self.store.entry(Entry::Mark(Mark::KilledOnHang));
            process.kill();
        }
    }

    /// Drains every ring once, and returns how many bytes that was.
    fn round(&mut self) -> usize {
        self.shared.beat();
        // A call that is not in a ring after this moment reaches the driver after it, too.
        self.clock.advance();
        self.receivers.extend(self.shared.new_receivers(self.receivers.len()));
        let waiting = self.receivers.iter().map(Receiver::waiting).enumerate().filter(|&(_, left)| left > 0);
        // The ring that is furthest behind goes next, so calls can be passed on while they are still in the cache.
        let mut rings: BinaryHeap<_> = waiting.map(|(ring, left)| (Reverse(0), ring, left)).collect();
        let (mut total, mut backlog) = (0, BACKLOG);
        while let Some((Reverse(mut reached_ns), ring, left)) = rings.pop() {
            if self.sequence.backlog() > backlog {
                self.emit(reached_ns, false);
                backlog = BACKLOG + 2 * self.sequence.backlog();
            }
            let take = |header: channel::Header, bytes: &[u8]| {
                match header.kind {
                    Kind::Enter => reached_ns = self.clock.ns(header.ticks),
                    // A piece may have to wait for storage.
                    Kind::Piece => self.shared.beat(),
                    _ => {}
                }
                self.sequence.take(&self.clock, self.shared.pulses(), ring, header, bytes);
            };
            self.shared.beat();
            let Some(taken @ 1..) = self.receivers[ring].step(take) else {
                self.store.fail("the program overwrote the recorder's memory".into());
                continue;
            };
            total += taken;
            rings.extend((taken < left).then(|| (Reverse(reached_ns), ring, left - taken)));
        }
        self.emit(u64::MAX, false);
        total
    }

    /// Passes on the calls that started before `reached_ns`, up to which every ring has been drained.
    /// Short paths go on for a while after recording has ended. Their calls are left out: they may rest on unrecorded ones.
    fn emit(&mut self, reached_ns: u64, flush: bool) {
        let end_ns = self.shared.end_ticks().map_or(u64::MAX, |ticks| self.clock.ns(ticks));
        let horizon = self.clock.horizon().min(reached_ns).min(end_ns);
        self.sequence.emit(horizon, flush, |thread, view, result| self.stalls.observe(thread, view, result));
    }

    fn flush(&mut self) {
        self.emit(u64::MAX, true);
        self.counted.resize(calls::cuda::COUNT, 0);
        let mut more = Vec::new();
        for (id, known) in self.counted.iter_mut().enumerate() {
            let total = self
                .receivers
                .iter()
                .fold(0u64, |total, receiver| total.wrapping_add(receiver.board.tallies[id].count.load(Relaxed)));
            more.extend((total > *known).then(|| (CallId(id as u16), total - std::mem::replace(known, total))));
        }
        if !more.is_empty() {
            self.store.entry(Entry::Counted(more));
        }
        if let Some((_, ticks)) = self.shared.exit().filter(|_| !self.is_exit_marked) {
            self.is_exit_marked = true;
            self.store.entry(Entry::Mark(Mark::Exiting { at_ns: self.clock.ns(ticks) }));
        }
        self.store.commit(false);
    }

    fn relay_troubles(&mut self) {
        let status = self.store.status();
        self.messages.extend(status.warning.map(|warning| format!("offtrace: {warning}\n")));
        if status.data_dropped {
            self.shared.drop_up_to(Payload::Code);
        }
        if let Some(failure) = status.failure.filter(|_| self.shared.end()) {
            self.messages
                .push_back(format!("offtrace: recording has stopped, and the trace is incomplete: {failure}\n"));
            self.deliver_messages();
        }
    }

    fn pass_on_message(&mut self) {
        self.messages.pop_front_if(|message| self.shared.print(message));
    }

    /// Gives the process a moment to print what is waiting.
    fn deliver_messages(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while !(self.messages.is_empty() && self.shared.has_printed()) && Instant::now() < deadline {
            self.pass_on_message();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn finish(mut self, process: &Process) -> Result<()> {
        let (stopped, exit) = (self.shared.has_ended(), self.shared.exit());
        let ending = (!stopped).then(|| process.ending(exit.and_then(|(status, _)| status)));
        self.round();
        let end_ns = self.clock.advance();
        if ending.is_some() {
            for (thread, call, words) in self.stalls.left_open(&self.receivers, self.shared.pulses(), exit.is_some()) {
                self.sequence.leave_open(thread, call, &words, end_ns);
            }
        }
        self.clock.advance();
        self.flush();
        self.store.entry(match ending {
            Some(ending) => Entry::End { at_ns: end_ns, ending },
            None => Entry::Mark(Mark::Stopped {
                reason: self.store.status().failure.unwrap_or("the program gave up on its recorder".into()),
            }),
        });
        self.store.commit(false);
        self.sequence.finish();
        self.store.finish()
    }
}
