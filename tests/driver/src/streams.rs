//! Streams, and the work that is neither a kernel nor a copy.

use crate::contexts::{self, Context};
use crate::entry::*;
use crate::handles::Handles;
use crate::queue::{Kind, Point, Queue};
use crate::space;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Stream {
    pub context: Arc<Context>,
    pub queue: Arc<Queue>,
}

static STREAMS: Handles<Stream> = Handles::new();

impl Stream {
    pub fn of(handle: u64) -> Result<Stream> {
        const PER_THREAD: u64 = 2;
        if handle > PER_THREAD {
            let stream = STREAMS.get(handle)?;
            return stream.context.health().map(|()| (*stream).clone());
        }
        let context = contexts::current()?;
        let is_own = handle == PER_THREAD || (handle == 0 && in_per_thread_call());
        Ok(Stream { queue: if is_own { context.queues.per_thread() } else { context.queues.legacy() }, context })
    }

    /// Queues work, or adds it to the graph that the stream is being captured into.
    pub fn enqueue(&self, work: impl Fn(&Context) -> Result + Send + Sync + 'static) -> Result {
        if let Some(graph) = &mut *self.queue.capture.lock() {
            graph.push(Arc::new(work));
            return Ok(());
        }
        self.queue.push(&self.context, Point::default(), Arc::new(work));
        Ok(())
    }

    /// Makes later work wait for `after`, and returns the point that the stream has then reached.
    pub fn hold(&self, after: Point) -> Result<Point> {
        self.refuse_capture().map(|()| self.queue.push(&self.context, after, Arc::new(|_| Ok(()))))
    }

    pub fn synchronize(&self) -> Result {
        self.refuse_capture()?;
        self.queue.end(&self.context).wait();
        self.context.health()
    }

    fn refuse_capture(&self) -> Result {
        require(self.queue.capture.lock().is_none(), STREAM_CAPTURE_UNSUPPORTED)
    }
}

entry_points! {
    fn cuStreamCreate | cuStreamCreateWithPriority(out: Pointer<u64>, flags: u32) {
        let queue = Queue::new(if flags & 1 == 0 { Kind::Blocking } else { Kind::NonBlocking });
        out.set(STREAMS.add(Stream { context: contexts::current()?, queue }))
    }

    fn cuStreamDestroy | cuStreamDestroy_v2(stream: u64) {
        STREAMS.remove(stream).map(drop)
    }

    fn cuStreamSynchronize | cuStreamSynchronize_ptsz(stream: u64) {
        Stream::of(stream)?.synchronize()
    }

    fn cuStreamQuery | cuStreamQuery_ptsz(stream: u64) {
        let stream = Stream::of(stream)?;
        stream.refuse_capture()?;
        require(stream.queue.end(&stream.context).is_reached(), NOT_READY).and_then(|()| stream.context.health())
    }

    fn cuLaunchHostFunc | cuLaunchHostFunc_ptsz(stream: u64, function: Option<extern "C" fn(u64)>, data: u64) {
        let function = function.ok_or(INVALID_VALUE)?;
        Stream::of(stream)?.enqueue(move |_| {
            function(data);
            Ok(())
        })
    }

    fn cuStreamWriteValue32_v2 | cuStreamWriteValue32_v2_ptsz(stream: u64, address: u64, value: u32, _flags: u32) {
        require(space::holds(address, 4), INVALID_VALUE)?;
        Stream::of(stream)?.enqueue(move |_| space::write(address, &value.to_le_bytes()))
    }

    fn cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz(stream: u64, address: u64, value: u32, flags: u32) {
        let is_met: fn(u32, u32) -> bool = match flags {
            0 => |found, wanted| found.wrapping_sub(wanted) as i32 >= 0,
            1 => |found, wanted| found == wanted,
            _ => return Err(NOT_SUPPORTED),
        };
        require(space::holds(address, 4), INVALID_VALUE)?;
        Stream::of(stream)?.enqueue(move |context| {
            while !is_met(space::load(address, 4)? as u32, value) {
                context.health()?;
                std::thread::sleep(Duration::from_micros(200));
            }
            Ok(())
        })
    }
}
