//! A trace as Perfetto track events: a track for each thread and stream, and a counter of device memory.

mod schema;
mod stream;

use crate::worded;
use analysis::activity::{self, Activity};
use analysis::{Model, arguments};
use anyhow::Result;
use calls::CallId;
use calls::order::Stamp;
use format::{Call, SharedBody, Timings, Trace, text};
use rustc_hash::FxHashMap;
use schema::{DebugAnnotation, TrackDescriptor, TrackEvent};
use std::io::{self, Write};
use stream::{Stream, Table};

/// Track ids. Their order is the order on the screen.
const PROCESS: u64 = 1;
const THREADS: u64 = 1 << 28;
const STREAMS: u64 = 2 << 28;
const MEMORY: u64 = 3 << 28;

/// The name, category and arguments of a slice, interned.
#[derive(Clone, Copy)]
struct Caption {
    name: u64,
    category: u64,
    annotations: [Option<DebugAnnotation>; 4],
}

struct Exporter<'a> {
    trace: &'a Trace,
    timings: Option<&'a Timings>,
    out: Stream<'a>,
    model: Model,
    bytes_in_use: u64,
    /// Within one block: the captions of each kind of work, and those of each distinct call and its work.
    activities: FxHashMap<(CallId, Activity), Option<Caption>>,
    calls: FxHashMap<SharedBody, (Caption, Option<Caption>)>,
}

pub fn write(trace: &Trace, timings: Option<&Timings>, out: &mut dyn Write) -> Result<()> {
    let (model, activities, calls) = Default::default();
    let mut exporter = Exporter { trace, timings, out: Stream::new(out), model, bytes_in_use: 0, activities, calls };
    exporter.out.track(PROCESS, || {
        let rank = trace.context.get("rank").map_or_default(|rank| format!(", rank {rank}"));
        let name = format!("{}{rank}", activity::program_name(trace));
        TrackDescriptor { name, child_ordering: schema::EXPLICIT_ORDER, ..TrackDescriptor::default() }
    })?;
    let args = |call: &Call, text: &mut String| {
        *text += &serde_json::to_string(&arguments::to_json(trace, call)).unwrap_or_default()
    };
    worded::each_block(
        trace,
        trace.blocks(),
        |_| true,
        args,
        |block| {
            exporter.calls.clear();
            exporter.activities.clear();
            Ok(block.iter().try_for_each(|(call, args)| exporter.call(call, args))?)
        },
    )
}

/// A track of the process.
fn track(uuid: u64, name: String) -> TrackDescriptor {
    TrackDescriptor { name, parent_uuid: PROCESS, sibling_order_rank: uuid as i32, ..TrackDescriptor::default() }
}

impl Exporter<'_> {
    fn call(&mut self, call: &Call, args: &str) -> io::Result<()> {
        let (body, step) = (call.shared_body(), self.model.skim(call));
        let (of_call, of_work) = body.and_then(|body| self.calls.get(&body).copied()).unwrap_or_else(|| {
            let captions = self.captions(call, args, Activity::of(call, &step.op, &self.model));
            self.calls.extend(body.map(|body| (body, captions)));
            captions
        });
        let thread = THREADS + u64::from(call.thread.0) % THREADS;
        self.out.track(thread, || track(thread, activity::thread_name(self.trace, call.thread)))?;
        let stamp = step.stamp();
        let flow_id = stamp.map(|_| call.index.0.wrapping_add(1));
        let on_host = TrackEvent { flow_id, ..self.begin(thread, of_call, call) };
        self.out.slice(on_host, call.start_ns, call.end_ns)?;
        if let Some(stamp) = stamp {
            let category = self.out.intern(Table::Category, "work");
            let unnamed = Caption { category, annotations: [None; 4], ..of_call };
            self.work(call, stamp, of_work.unwrap_or(unnamed), flow_id)?;
        }
        self.memory(call.start_ns)
    }

    fn work(&mut self, call: &Call, stamp: Stamp, caption: Caption, flow_id: Option<u64>) -> io::Result<()> {
        let stream = STREAMS + u64::from(stamp.lane.0);
        let note = if self.timings.is_some() { "" } else { " (submission)" };
        self.out.track(stream, || track(stream, activity::stream_name(&self.model.order, stamp.lane) + note))?;
        let work = TrackEvent { terminating_flow_id: flow_id, ..self.begin(stream, caption, call) };
        match self.timings.and_then(|timings| timings.get(call.index)) {
            Some(ran) => self.out.slice(work, ran.start, Some(ran.end)),
            None => self.out.event(call.start_ns, TrackEvent { r#type: schema::INSTANT, ..work }),
        }
    }

    fn memory(&mut self, at_ns: u64) -> io::Result<()> {
        let (bytes, _) = self.model.allocations.device_bytes();
        if std::mem::replace(&mut self.bytes_in_use, bytes) == bytes {
            return Ok(());
        }
        let counter = Some(schema::CounterDescriptor { unit: schema::UNIT_BYTES });
        self.out.track(MEMORY, || TrackDescriptor { counter, ..track(MEMORY, "device memory".into()) })?;
        let counter_value = Some(bytes.try_into().unwrap_or(i64::MAX));
        self.out
            .event(at_ns, TrackEvent { r#type: schema::COUNTER, track_uuid: MEMORY, counter_value, ..<_>::default() })
    }

    /// The captions of a call, and of its work if that has a name or a size.
    fn captions(&mut self, call: &Call, args: &str, activity: Activity) -> (Caption, Option<Caption>) {
        let is_construct = matches!(activity, Activity::Construct { .. });
        let key = (call.row.id, activity);
        let of_work = self.activities.get(&key).copied().unwrap_or_else(|| {
            let caption = self.work_caption(call, &key.1);
            self.activities.insert(key, caption);
            caption
        });
        let result = self.out.intern(Table::Value, &call.result_name().unwrap_or("never returned".into()));
        let args = self.out.define(Table::Value, args);
        let [work, size, ..] = of_work.map_or([None; 4], |caption| caption.annotations);
        let category = if activity::is_trouble(call.row, call.body.result) { "failed call" } else { "call" };
        let of_call = Caption {
            name: of_work
                .filter(|_| is_construct)
                .map_or_else(|| self.out.intern(Table::Name, call.row.short_name()), |work| work.name),
            category: self.out.intern(Table::Category, category),
            annotations: [Some(self.annotation("result", result)), Some(self.annotation("args", args)), work, size],
        };
        (of_call, of_work)
    }

    fn work_caption(&mut self, call: &Call, activity: &Activity) -> Option<Caption> {
        let (work, size) = (activity.name(self.trace), activity.size());
        let name = match activity {
            Activity::Other => return None,
            Activity::Kernel { .. } => work.as_deref().map(text::brief),
            _ => work.clone(),
        };
        let [work, size] = [("work", work), ("size", size)].map(|(key, value)| {
            let value = self.out.intern(Table::Value, &value?);
            Some(self.annotation(key, value))
        });
        Some(Caption {
            name: self.out.intern(Table::Name, name.as_deref().unwrap_or(call.row.short_name())),
            category: self.out.intern(Table::Category, "work"),
            annotations: [work, size, None, None],
        })
    }

    fn annotation(&mut self, key: &str, value: u64) -> DebugAnnotation {
        DebugAnnotation { name_iid: self.out.intern(Table::Key, key), string_value_iid: Some(value), uint_value: None }
    }

    fn begin(&mut self, track_uuid: u64, caption: Caption, call: &Call) -> TrackEvent {
        let name_iid = self.out.intern(Table::Key, "call");
        let mut debug_annotations = Vec::with_capacity(1 + caption.annotations.len());
        debug_annotations.push(DebugAnnotation { name_iid, uint_value: Some(call.index.0), string_value_iid: None });
        debug_annotations.extend(caption.annotations.into_iter().flatten());
        TrackEvent {
            r#type: schema::SLICE_BEGIN,
            track_uuid,
            name_iid: caption.name,
            category_iid: Some(caption.category),
            debug_annotations,
            ..TrackEvent::default()
        }
    }
}
