//! Events. Each stands for the work before its latest record.

use crate::contexts::{self, Context};
use crate::entry::*;
use crate::handles::Handles;
use crate::queue::Point;
use crate::streams::Stream;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

struct Event {
    context: Arc<Context>,
    /// The latest record, and when its stream got there.
    latest: Mutex<(Point, Arc<OnceLock<Instant>>)>,
}

static EVENTS: Handles<Event> = Handles::new();

impl Event {
    fn point(&self) -> Point {
        self.latest.lock().0.clone()
    }

    fn query(&self) -> Result {
        let is_reached = self.point().is_reached();
        self.context.health().and(require(is_reached, NOT_READY))
    }

    fn time(&self) -> Result<Instant> {
        self.query().and_then(|()| self.latest.lock().1.get().copied().ok_or(INVALID_HANDLE))
    }
}

entry_points! {
    fn cuEventCreate(out: Pointer<u64>, _flags: u32) {
        out.set(EVENTS.add(Event { context: contexts::current()?, latest: Mutex::default() }))
    }

    fn cuEventDestroy | cuEventDestroy_v2(event: u64) {
        EVENTS.remove(event).map(drop)
    }

    fn cuEventRecord | cuEventRecord_ptsz(event: u64, stream: u64) {
        let (event, stream, time) = (EVENTS.get(event)?, Stream::of(stream)?, Arc::new(OnceLock::new()));
        require(Arc::ptr_eq(&event.context, &stream.context), INVALID_HANDLE)?;
        let own = time.clone();
        stream.enqueue(move |_| {
            own.get_or_init(Instant::now);
            Ok(())
        })?;
        *event.latest.lock() = (stream.hold(Point::default())?, time);
        Ok(())
    }

    fn cuStreamWaitEvent | cuStreamWaitEvent_ptsz(stream: u64, event: u64, _flags: u32) {
        Stream::of(stream)?.hold(EVENTS.get(event)?.point()).map(drop)
    }

    fn cuEventSynchronize(event: u64) {
        let event = EVENTS.get(event)?;
        event.point().wait();
        event.context.health()
    }

    fn cuEventQuery(event: u64) {
        EVENTS.get(event)?.query()
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(out: Pointer<f32>, start: u64, end: u64) {
        out.set((EVENTS.get(end)?.time()? - EVENTS.get(start)?.time()?).as_secs_f32() * 1000.0)
    }
}
