//! A trace as Perfetto track events: a track for each thread and stream, and a counter of device memory.

mod schema;

use analysis::Model;
use analysis::activity::{self, Activity};
use anyhow::Result;
use calls::order::Placement;
use format::{Body, Call, Timings, Trace, text};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use schema::{DebugAnnotation, Interned, InternedData, TracePacket, TrackDescriptor, TrackEvent};
use std::io::{self, Write};
use std::sync::Arc;

/// Track ids. Their order is the order on the screen.
const PROCESS: u64 = 1;
const THREADS: u64 = 1 << 28;
const STREAMS: u64 = 2 << 28;
const MEMORY: u64 = 3 << 28;

/// Perfetto keeps each kind of string in a table of its own.
#[derive(Clone, Copy)]
enum Table {
    Category,
    Name,
    Key,
    Value,
}

/// The name, category and arguments of a slice, interned.
#[derive(Clone)]
struct Caption {
    name: u64,
    category: u64,
    annotations: Vec<DebugAnnotation>,
}

struct Exporter<'a> {
    trace: &'a Trace,
    out: &'a mut dyn Write,
    started: bool,
    tracks: FxHashSet<u64>,
    tables: [FxHashMap<String, u64>; 4],
    interned: u64,
    /// The strings that the next packet must define.
    fresh: Option<InternedData>,
}

pub fn write(trace: &Trace, timings: Option<&Timings>, out: &mut dyn Write) -> Result<()> {
    let (tracks, tables) = Default::default();
    let mut exporter = Exporter { trace, out, started: false, tracks, tables, interned: 0, fresh: None };
    exporter.track(PROCESS, || {
        let rank = trace.context.get("rank").map(|rank| format!(", rank {rank}")).unwrap_or_default();
        format!("{}{rank}", activity::program_name(trace))
    })?;
    let (mut model, mut in_use) = (Model::default(), 0);
    for block in trace.blocks() {
        // Arguments seldom repeat for long, so remembering them all would cost memory for nothing.
        exporter.tables[Table::Value as usize].clear();
        let mut captions: FxHashMap<*const Body, [Caption; 2]> = FxHashMap::default();
        for call in &trace.read(block)? {
            let step = model.step(call);
            let [of_call, of_work] = &*captions
                .entry(Arc::as_ptr(&call.body))
                .or_insert_with(|| exporter.captions(call, &Activity::of(call, &step.op, &model)));
            let thread = THREADS + u64::from(call.thread.0) % THREADS;
            exporter.track(thread, || activity::thread_name(trace, call.thread))?;
            let mut on_host = exporter.begin(thread, of_call, call);
            if let Placement::Queued(stamp) = step.placement {
                let stream = STREAMS + u64::from(stamp.lane.0);
                let note = if timings.is_some() { "" } else { " (submission)" };
                exporter.track(stream, || activity::stream_name(&model.order, stamp.lane) + note)?;
                let flow = vec![call.index.0.wrapping_add(1)];
                let mut work =
                    TrackEvent { terminating_flow_ids: flow.clone(), ..exporter.begin(stream, of_work, call) };
                on_host.flow_ids = flow;
                exporter.slice(on_host, call.start_ns, call.end_ns)?;
                if let Some(ran) = timings.and_then(|timings| timings.get(call.index)) {
                    exporter.slice(work, ran.start, Some(ran.end))?;
                } else {
                    work.r#type = schema::INSTANT;
                    exporter.event(call.start_ns, work)?;
                }
            } else {
                exporter.slice(on_host, call.start_ns, call.end_ns)?;
            }
            let (bytes, _) = model.allocations.device_bytes();
            if std::mem::replace(&mut in_use, bytes) != bytes {
                exporter.track(MEMORY, || "device memory".into())?;
                let counter_value = Some(bytes.try_into().unwrap_or(i64::MAX));
                let event = TrackEvent { r#type: schema::COUNTER, track_uuid: MEMORY, counter_value, ..<_>::default() };
                exporter.event(call.start_ns, event)?;
            }
        }
    }
    Ok(())
}

impl Exporter<'_> {
    /// The captions of a call, and of the work that it queues.
    fn captions(&mut self, call: &Call, activity: &Activity) -> [Caption; 2] {
        let work = activity.name(self.trace);
        let result = call.result_name().unwrap_or("never returned".into());
        let args = serde_json::Value::from(call.view().to_json()).to_string();
        let about_work = [("work", work.clone()), ("size", activity.size())];
        let about_call = [("result", Some(result)), ("args", Some(args))];
        let mut caption = |category, name: &str, facts: &[&[(&str, Option<String>)]]| {
            let known = facts.iter().copied().flatten().filter_map(|(key, value)| Some((key, value.as_ref()?)));
            let annotations = known.map(|(key, value)| DebugAnnotation {
                name_iid: self.intern(Table::Key, key),
                string_value_iid: Some(self.intern(Table::Value, value)),
                uint_value: None,
            });
            let annotations = annotations.collect();
            Caption {
                name: self.intern(Table::Name, name),
                category: self.intern(Table::Category, category),
                annotations,
            }
        };
        let category = if activity::is_trouble(call.row, call.body.result) { "failed call" } else { "call" };
        let is_construct = matches!(activity, Activity::Construct { .. });
        let name = work.as_deref().filter(|_| is_construct).unwrap_or(call.row.short_name());
        [
            caption(category, name, &[&about_call, &about_work]),
            caption("work", work.as_deref().map(text::brief).as_deref().unwrap_or(name), &[&about_work]),
        ]
    }

    fn begin(&mut self, track_uuid: u64, caption: &Caption, call: &Call) -> TrackEvent {
        let name_iid = self.intern(Table::Key, "call");
        let index = DebugAnnotation { name_iid, uint_value: Some(call.index.0), string_value_iid: None };
        TrackEvent {
            r#type: schema::SLICE_BEGIN,
            track_uuid,
            name_iid: caption.name,
            category_iids: vec![caption.category],
            debug_annotations: [index].into_iter().chain(caption.annotations.iter().cloned()).collect(),
            ..TrackEvent::default()
        }
    }

    /// Perfetto sorts by time, so an end may be written before the calls that are nested within.
    fn slice(&mut self, begin: TrackEvent, start_ns: u64, end_ns: Option<u64>) -> io::Result<()> {
        let end = TrackEvent { r#type: schema::SLICE_END, track_uuid: begin.track_uuid, ..TrackEvent::default() };
        self.event(start_ns, begin)?;
        end_ns.map_or(Ok(()), |end_ns| self.event(end_ns, end))
    }

    fn event(&mut self, at_ns: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(TracePacket { timestamp: Some(at_ns), track_event: Some(event), ..TracePacket::default() })
    }

    /// Describes a track, the first time that it is used.
    fn track(&mut self, uuid: u64, name: impl FnOnce() -> String) -> io::Result<()> {
        if !self.tracks.insert(uuid) {
            return Ok(());
        }
        let mut track = TrackDescriptor { uuid, name: text::safe(&name()).into_owned(), ..TrackDescriptor::default() };
        if uuid == PROCESS {
            track.child_ordering = schema::EXPLICIT_ORDER;
        } else {
            (track.parent_uuid, track.sibling_order_rank) = (PROCESS, uuid as i32);
            track.counter = (uuid == MEMORY).then_some(schema::CounterDescriptor { unit: schema::UNIT_BYTES });
        }
        self.packet(TracePacket { track_descriptor: Some(track), ..TracePacket::default() })
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.started, true);
        let packet = TracePacket {
            trusted_packet_sequence_id: 1,
            sequence_flags: if is_first { schema::STATE_CLEARED } else { schema::NEEDS_STATE },
            interned_data: self.fresh.take(),
            ..packet
        };
        self.out.write_all(&schema::Trace { packet: vec![packet] }.encode_to_vec())
    }

    fn intern(&mut self, table: Table, string: &str) -> u64 {
        if let Some(&iid) = self.tables[table as usize].get(string) {
            return iid;
        }
        self.interned += 1;
        self.tables[table as usize].insert(string.to_owned(), self.interned);
        let fresh = self.fresh.get_or_insert_default();
        let list = match table {
            Table::Category => &mut fresh.event_categories,
            Table::Name => &mut fresh.event_names,
            Table::Key => &mut fresh.debug_annotation_names,
            Table::Value => &mut fresh.debug_annotation_string_values,
        };
        list.push(Interned { iid: self.interned, text: text::safe(string).into_owned() });
        self.interned
    }
}
