//! Runs each stream's work on a thread, in the order that CUDA promises and in no other.

use crate::contexts::Context;
use crate::entry::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// With this much work waiting in a stream, its caller waits too.
const DEPTH: usize = 1024;
/// A stream's thread ends when it has been idle for this long, and is started again when needed.
const LINGER: Duration = Duration::from_millis(200);

/// An error is a fault, which ruins the context.
pub type Work = Arc<dyn Fn(&Context) -> Result + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Queue {
    kind: Kind,
    state: Mutex<State>,
    changed: Condvar,
    /// While the stream is being captured, its work goes here.
    pub capture: Mutex<Option<Vec<Work>>>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Point, Work)>,
    issued: u64,
    done: u64,
    has_thread: bool,
}

/// Some work: so many pieces of each of these queues.
#[derive(Clone, Default)]
pub struct Point(Vec<(Arc<Queue>, u64)>);

/// The queues of one context.
#[derive(Default)]
pub struct Queues {
    /// The legacy stream under 0, and each thread's own under its id.
    defaults: Mutex<BTreeMap<i32, Arc<Queue>>>,
    /// Those that may have unfinished work, even if their stream has been destroyed.
    busy: Mutex<Vec<Arc<Queue>>>,
}

impl Point {
    fn after<'a>(queues: impl Iterator<Item = &'a Arc<Queue>>) -> Point {
        Point(queues.map(|queue| (queue.clone(), queue.state.lock().issued)).collect())
    }

    pub fn is_reached(&self) -> bool {
        self.0.iter().all(|(queue, count)| queue.state.lock().done >= *count)
    }

    pub fn wait(&self) {
        for (queue, count) in &self.0 {
            queue.changed.wait_while(&mut queue.state.lock(), |state| state.done < *count);
        }
    }
}

impl Queue {
    pub fn new(kind: Kind) -> Arc<Queue> {
        Arc::new(Queue { kind, state: Mutex::default(), changed: Condvar::new(), capture: Mutex::default() })
    }

    fn is_joined_to(&self, other: &Queue) -> bool {
        matches!((self.kind, other.kind), (Kind::Legacy, Kind::Blocking) | (Kind::Blocking, Kind::Legacy))
    }

    /// Queues work behind `after`, and returns the point at which it has finished.
    pub fn push(self: &Arc<Self>, context: &Arc<Context>, mut after: Point, work: Work) -> Point {
        self.changed.wait_while(&mut self.state.lock(), |state| state.waiting.len() >= DEPTH);
        let mut busy = context.queues.busy.lock();
        busy.retain(|queue| !Arc::ptr_eq(queue, self) && !Point::after([queue].into_iter()).is_reached());
        after.0.extend(Point::after(busy.iter().filter(|other| self.is_joined_to(other))).0);
        busy.push(self.clone());
        let mut state = self.state.lock();
        state.waiting.push_back((after, work));
        state.issued += 1;
        if !std::mem::replace(&mut state.has_thread, true) {
            let (queue, context) = (self.clone(), context.clone());
            std::thread::spawn(move || queue.run(&context));
        }
        self.changed.notify_all();
        Point(vec![(self.clone(), state.issued)])
    }

    /// What a wait for this stream covers.
    pub fn end(self: &Arc<Self>, context: &Context) -> Point {
        let busy = context.queues.busy.lock();
        let implied = busy.iter().filter(|other| self.kind == Kind::Legacy && self.is_joined_to(other));
        Point::after(implied.chain([self]))
    }

    fn run(&self, context: &Context) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while_for(&mut state, |state| state.waiting.is_empty(), LINGER);
            let Some((after, work)) = state.waiting.pop_front() else { break };
            MutexGuard::unlocked(&mut state, || {
                after.wait();
                // Nothing runs after a fault.
                context.health().and_then(|()| work(context)).unwrap_or_else(|fault| context.ruin(fault));
            });
            state.done += 1;
            self.changed.notify_all();
        }
        state.has_thread = false;
    }
}

impl Queues {
    pub fn legacy(&self) -> Arc<Queue> {
        self.defaults.lock().entry(0).or_insert_with(|| Queue::new(Kind::Legacy)).clone()
    }

    pub fn per_thread(&self) -> Arc<Queue> {
        // SAFETY: it takes no arguments.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as i32;
        self.defaults.lock().entry(thread).or_insert_with(|| Queue::new(Kind::Blocking)).clone()
    }

    pub fn all(&self) -> Point {
        Point::after(self.busy.lock().iter())
    }
}
