//! CUDA's ordering rules: which queued work comes before which, and what a wait covers.
//!
//! The sources are the driver API's pages on stream and API synchronization behaviour. The shim, the analysis and the
//! replayer all use this one model. Each stream is a [`Lane`], and what precedes a point is a vector [`Clock`].

mod blocking;
mod clock;

pub use blocking::{Blocking, Residence, blocking};
pub use clock::{Clock, Lane, Stamp};

use crate::near::NearMap;
use crate::op::{GraphOp, Op, Scope, Stream};
use crate::{Handle, ThreadId, View};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// One run of stream capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Capture(pub u64);

/// Where a call's effect went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Nowhere,
    Queued(Stamp),
    /// Into a graph under construction. It runs at each launch of that graph, not now.
    Captured(Capture),
}

#[derive(Debug)]
pub struct LaneInfo {
    pub stream: Stream,
    pub context: Handle,
    /// The owner of a per-thread stream.
    pub thread: Option<ThreadId>,
    /// It orders itself with the legacy stream.
    pub blocking: bool,
    /// Its work still runs, but no call can name it any more.
    pub is_destroyed: bool,
    /// How many pieces of work have been queued, and how many of those the host knows to have finished.
    pub queued: u64,
    pub finished: u64,
    /// The other lanes' work that the next piece must wait for.
    after: Clock,
    capture: Option<Capture>,
    /// It is in [`Order::busy`].
    is_busy: bool,
}

#[derive(Clone)]
enum Event {
    After(Clock),
    Captured(Capture),
}

#[derive(Default)]
pub struct Order {
    lanes: Vec<LaneInfo>,
    by_stream: FxHashMap<(Stream, Handle, Option<ThreadId>), Lane>,
    /// The lanes that have work, or have been told to wait for work, which is not known to have finished.
    /// They are in order, so that a clock which gathers them grows at its end.
    busy: BTreeSet<Lane>,
    /// How much has finished since `busy` was last pruned.
    finishes: usize,
    contexts: FxHashMap<ThreadId, Vec<Handle>>,
    events: NearMap<Handle, Event>,
    captures_begun: u64,
    captures_open: usize,
}

impl Order {
    pub fn lanes(&self) -> &[LaneInfo] {
        &self.lanes
    }

    pub fn info(&self, lane: Lane) -> &LaneInfo {
        &self.lanes[lane.0 as usize]
    }

    /// The thread's current context, or 0.
    pub fn context(&self, thread: ThreadId) -> Handle {
        self.contexts.get(&thread).and_then(|stack| stack.last().copied()).unwrap_or_default()
    }

    pub fn is_capturing(&self) -> bool {
        self.captures_open > 0
    }

    /// The capture that work on this stream would go to.
    pub fn capture(&mut self, thread: ThreadId, stream: Stream) -> Option<Capture> {
        let lane = self.lane(thread, stream);
        self.info(lane).capture
    }

    /// Whether the host has learnt that this work has finished.
    pub fn is_finished(&self, stamp: Stamp) -> bool {
        self.info(stamp.lane).finished >= stamp.position
    }

    /// Whether `earlier` is sure to finish before the latest work of `lane` starts.
    pub fn precedes(&self, earlier: Stamp, lane: Lane) -> bool {
        earlier.lane == lane || self.is_finished(earlier) || self.info(lane).after.covers(earlier)
    }

    /// Whether no other lane has unfinished work. It may say no for a while after the last of that has finished.
    pub fn is_alone(&self, lane: Lane) -> bool {
        self.busy.len() == usize::from(self.info(lane).is_busy)
    }

    /// The other lanes' work that a lane's latest work follows. Work that has finished may be left out.
    pub fn follows(&self, lane: Lane) -> &Clock {
        &self.info(lane).after
    }

    /// The lane of a stream, as this thread means it.
    pub fn lane(&mut self, thread: ThreadId, stream: Stream) -> Lane {
        match self.by_stream.get(&self.key(thread, stream)) {
            Some(&lane) => lane,
            None => self.create_lane(thread, stream, true),
        }
    }

    /// All the work that is not known to have finished, in one context or in all.
    pub fn unfinished(&self, context: Option<Handle>) -> Clock {
        let mut clock = Clock::default();
        let is_wanted = |&&lane: &&Lane| context.is_none_or(|context| self.info(lane).context == context);
        self.busy.iter().filter(is_wanted).for_each(|&lane| self.gather(lane, &mut clock));
        clock
    }

    /// The unfinished work that a wait covers. Ask when the call starts: later work is not covered.
    pub fn awaited(&mut self, thread: ThreadId, stream: Stream, scope: Scope) -> Clock {
        match scope {
            Scope::Context(context) => self.unfinished(Some(context.unwrap_or(self.context(thread)))),
            Scope::Event(event) => match self.events.get(&event) {
                Some(Event::After(clock)) => clock.clone(),
                _ => Clock::default(),
            },
            Scope::Stream => {
                let lane = self.lane(thread, stream);
                let mut clock = Clock::default();
                self.gather(lane, &mut clock);
                // Waiting for a blocking stream is not an operation in it, so it does not cover the legacy stream.
                if stream == Stream::Legacy {
                    self.gather_implied(lane, &mut clock);
                }
                clock
            }
        }
    }

    /// The unfinished work that the next operation in this stream would follow.
    pub fn ahead(&mut self, thread: ThreadId, stream: Stream) -> Clock {
        let lane = self.lane(thread, stream);
        let mut clock = Clock::default();
        self.gather(lane, &mut clock);
        self.gather_implied(lane, &mut clock);
        clock
    }

    /// The host has learnt that this work has finished.
    pub fn finish(&mut self, clock: &Clock) {
        for stamp in &clock.0 {
            let lane = &mut self.lanes[stamp.lane.0 as usize];
            lane.finished = lane.finished.max(stamp.position);
        }
        // A finished lane in `busy` does no harm, and looking at all of them at each wait would be quadratic.
        self.finishes += 1 + clock.0.len();
        if 2 * self.finishes + 16 < self.busy.len() {
            return;
        }
        self.finishes = 0;
        let lanes = &mut self.lanes;
        self.busy.retain(|lane| {
            let finished = |stamp: &Stamp| lanes[stamp.lane.0 as usize].finished >= stamp.position;
            let info = &lanes[lane.0 as usize];
            let is_busy = info.finished < info.queued || !info.after.0.iter().all(finished);
            lanes[lane.0 as usize].is_busy = is_busy;
            is_busy
        });
    }

    /// Applies a call that has succeeded. A wait changes nothing here: see [`awaited`](Self::awaited).
    pub fn apply(&mut self, thread: ThreadId, view: View, op: &Op) -> Placement {
        self.apply_behind(thread, view, op, None)
    }

    /// For a call that others have been applied during. `ahead` is the work that it followed when it started, which is
    /// all that it is sure to follow: the driver may have taken it before the others.
    pub fn apply_behind(&mut self, thread: ThreadId, view: View, op: &Op, ahead: Option<&Clock>) -> Placement {
        match *op {
            Op::CreateContext { context, .. } | Op::PushContext(context) => self.stack(thread).push(context),
            Op::PopContext => drop(self.stack(thread).pop()),
            Op::SetContext(context) => {
                self.stack(thread).pop();
                self.stack(thread).extend(Some(context).filter(|context| context.0 != 0));
            }
            Op::DestroyContext(context) => {
                self.stack(thread).pop_if(|current| *current == context);
                self.finish(&self.unfinished(Some(context)));
            }
            Op::CreateStream { stream, blocking } => drop(self.create_lane(thread, Stream::Created(stream), blocking)),
            Op::DestroyStream => {
                if let Some(lane) = self.by_stream.remove(&self.key(thread, view.stream())) {
                    self.lanes[lane.0 as usize].is_destroyed = true;
                }
            }
            Op::DestroyEvent(event) => drop(self.events.remove(&event)),
            Op::Record { event, context: Some(context) } => {
                let clock = ahead.cloned().unwrap_or_else(|| self.unfinished(Some(context)));
                self.events.insert(event, Event::After(clock));
            }
            Op::Record { event, context: None } => {
                let lane = self.lane(thread, view.stream());
                let state = self.info(lane).capture.map(Event::Captured).unwrap_or_else(|| {
                    self.join_implied(lane, ahead);
                    Event::After(ahead.cloned().unwrap_or_else(|| {
                        let mut clock = Clock::default();
                        self.gather(lane, &mut clock);
                        clock
                    }))
                });
                self.events.insert(event, state);
            }
            Op::Hold { event, context: Some(context) } => {
                let lanes: Vec<Lane> =
                    self.by_stream.values().copied().filter(|&lane| self.info(lane).context == context).collect();
                lanes.into_iter().for_each(|lane| self.hold(lane, event));
            }
            Op::Hold { event, context: None } => {
                let lane = self.lane(thread, view.stream());
                // As an action in the legacy stream it follows the blocking streams, and so orders them with each other.
                if view.stream() == Stream::Legacy && matches!(self.events.get(&event), Some(Event::After(_))) {
                    self.join_implied(lane, ahead);
                }
                self.hold(lane, event);
            }
            Op::Enqueue(_) => return self.enqueue(thread, view.stream(), ahead),
            Op::Alloc { .. } | Op::Free(_) if view.row.takes_stream() => {
                return self.enqueue(thread, view.stream(), ahead);
            }
            Op::Graph(GraphOp::BeginCapture { .. }) => {
                let (lane, capture) = (self.lane(thread, view.stream()), Capture(self.captures_begun));
                self.captures_begun += 1;
                self.captures_open += 1;
                self.lanes[lane.0 as usize].capture = Some(capture);
                return Placement::Captured(capture);
            }
            Op::Graph(GraphOp::CaptureInfo { .. }) => {
                return self.capture(thread, view.stream()).map_or(Placement::Nowhere, Placement::Captured);
            }
            Op::Graph(GraphOp::EndCapture { .. }) => return self.end_capture(thread, view.stream()),
            _ => {}
        }
        Placement::Nowhere
    }

    /// Ends the stream's capture. A `cuStreamEndCapture` that fails does this too.
    pub fn end_capture(&mut self, thread: ThreadId, stream: Stream) -> Placement {
        let Some(capture) = self.capture(thread, stream) else { return Placement::Nowhere };
        self.captures_open -= 1;
        for lane in self.by_stream.values() {
            self.lanes[lane.0 as usize].capture.take_if(|own| *own == capture);
        }
        self.events.retain(|_, event| !matches!(event, Event::Captured(own) if *own == capture));
        Placement::Captured(capture)
    }

    fn enqueue(&mut self, thread: ThreadId, stream: Stream, ahead: Option<&Clock>) -> Placement {
        let lane = self.lane(thread, stream);
        if let Some(capture) = self.info(lane).capture {
            return Placement::Captured(capture);
        }
        self.join_implied(lane, ahead);
        Placement::Queued(self.append(lane))
    }

    /// Adds a piece of work to a lane, which follows nothing that the lane did not already.
    pub fn append(&mut self, lane: Lane) -> Stamp {
        let info = self.make_busy(lane);
        info.queued += 1;
        Stamp { lane, position: info.queued }
    }

    fn hold(&mut self, lane: Lane, event: Handle) {
        match self.events.get(&event).cloned() {
            Some(Event::Captured(capture)) => self.lanes[lane.0 as usize].capture = Some(capture),
            Some(Event::After(clock)) if self.info(lane).capture.is_none() => self.join(lane, &clock),
            _ => {}
        }
    }

    fn join_implied(&mut self, lane: Lane, ahead: Option<&Clock>) {
        if let Some(ahead) = ahead {
            return self.join(lane, ahead);
        }
        let mut implied = Clock::default();
        self.gather_implied(lane, &mut implied);
        self.join(lane, &implied);
    }

    fn join(&mut self, lane: Lane, clock: &Clock) {
        if clock.0.is_empty() {
            return;
        }
        let mut after = std::mem::take(&mut self.lanes[lane.0 as usize].after);
        clock.0.iter().for_each(|&stamp| after.add(stamp));
        after.0.retain(|&stamp| stamp.lane != lane && !self.is_finished(stamp));
        self.make_busy(lane).after = after;
    }

    fn make_busy(&mut self, lane: Lane) -> &mut LaneInfo {
        let info = &mut self.lanes[lane.0 as usize];
        if !std::mem::replace(&mut info.is_busy, true) {
            self.busy.insert(lane);
        }
        info
    }

    /// Adds a lane's own unfinished work, and what that follows.
    fn gather(&self, lane: Lane, clock: &mut Clock) {
        let info = self.info(lane);
        let own = Stamp { lane, position: info.queued };
        let stamps = info.after.0.iter().copied().chain([own]);
        stamps.filter(|&stamp| !self.is_finished(stamp)).for_each(|stamp| clock.add(stamp));
    }

    /// The legacy stream follows every blocking stream of its context, and each of those follows it.
    fn gather_implied(&self, lane: Lane, clock: &mut Clock) {
        let own = self.info(lane);
        if own.stream == Stream::Legacy {
            let is_joined = |other: &LaneInfo| other.blocking && other.context == own.context;
            self.busy
                .iter()
                .filter(|&&other| other != lane && is_joined(self.info(other)))
                .for_each(|&other| self.gather(other, clock));
        } else if own.blocking
            && let Some(&legacy) = self.by_stream.get(&(Stream::Legacy, own.context, None))
        {
            self.gather(legacy, clock);
        }
    }

    fn stack(&mut self, thread: ThreadId) -> &mut Vec<Handle> {
        self.contexts.entry(thread).or_default()
    }

    fn key(&self, thread: ThreadId, stream: Stream) -> (Stream, Handle, Option<ThreadId>) {
        match stream {
            Stream::Created(_) => (stream, Handle(0), None),
            Stream::Legacy => (stream, self.context(thread), None),
            Stream::PerThread => (stream, self.context(thread), Some(thread)),
        }
    }

    fn create_lane(&mut self, thread: ThreadId, stream: Stream, blocking: bool) -> Lane {
        let (key, lane) = (self.key(thread, stream), Lane(self.lanes.len() as u32));
        let context = self.context(thread);
        let after = Clock::default();
        self.lanes.push(LaneInfo {
            stream,
            context,
            thread: key.2,
            blocking,
            queued: 0,
            finished: 0,
            after,
            capture: None,
            is_busy: false,
            is_destroyed: false,
        });
        self.by_stream.insert(key, lane);
        lane
    }
}
