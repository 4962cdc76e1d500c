//! Writes Perfetto's packets, with each track and each string defined before its first use.

use super::schema::{self, Interned, InternedData, TracePacket, TrackDescriptor, TrackEvent};
use calls::near::NearSet;
use format::text;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// Perfetto keeps each kind of string in a table of its own.
#[derive(Clone, Copy)]
pub enum Table {
    Category,
    Name,
    Key,
    Value,
}

pub struct Stream<'a> {
    out: &'a mut dyn Write,
    started: bool,
    tracks: NearSet<u64>,
    tables: [FxHashMap<String, u64>; 4],
    last_id: u64,
    /// The strings that the next packet must define.
    fresh: Option<InternedData>,
    /// The latest packet and its bytes, kept for their room.
    wrapper: schema::Trace,
    bytes: Vec<u8>,
}

impl<'a> Stream<'a> {
    pub fn new(out: &'a mut dyn Write) -> Stream<'a> {
        let (tracks, tables, wrapper) = Default::default();
        Stream { out, started: false, tracks, tables, last_id: 0, fresh: None, wrapper, bytes: Vec::new() }
    }

    /// Perfetto sorts by time, so an end may be written before the calls that are nested within.
    pub fn slice(&mut self, begin: TrackEvent, start_ns: u64, end_ns: Option<u64>) -> io::Result<()> {
        let end = TrackEvent { r#type: schema::SLICE_END, track_uuid: begin.track_uuid, ..TrackEvent::default() };
        self.event(start_ns, begin)?;
        end_ns.map_or(Ok(()), |end_ns| self.event(end_ns, end))
    }

    pub fn event(&mut self, at_ns: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(TracePacket { timestamp: Some(at_ns), track_event: Some(event), ..TracePacket::default() })
    }

    /// Describes a track, the first time that it is used.
    pub fn track(&mut self, uuid: u64, describe: impl FnOnce() -> TrackDescriptor) -> io::Result<()> {
        if !self.tracks.insert(uuid) {
            return Ok(());
        }
        let track = describe();
        let track = TrackDescriptor { uuid, name: text::safe(&track.name).into_owned(), ..track };
        self.packet(TracePacket { track_descriptor: Some(track), ..TracePacket::default() })
    }

    /// The id of a string that is likely to come again.
    pub fn intern(&mut self, table: Table, string: &str) -> u64 {
        self.tables[table as usize].get(string).copied().unwrap_or_else(|| {
            let id = self.define(table, string);
            self.tables[table as usize].insert(string.to_owned(), id);
            id
        })
    }

    /// A new id for a string, which is not remembered.
    pub fn define(&mut self, table: Table, string: &str) -> u64 {
        self.last_id += 1;
        let fresh = self.fresh.get_or_insert_default();
        let list = match table {
            Table::Category => &mut fresh.event_categories,
            Table::Name => &mut fresh.event_names,
            Table::Key => &mut fresh.debug_annotation_names,
            Table::Value => &mut fresh.debug_annotation_string_values,
        };
        list.push(Interned { iid: self.last_id, text: text::safe(string).into_owned() });
        self.last_id
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let is_first = !std::mem::replace(&mut self.started, true);
        self.wrapper.packet.clear();
        self.wrapper.packet.push(TracePacket {
            trusted_packet_sequence_id: 1,
            sequence_flags: if is_first { schema::STATE_CLEARED } else { schema::NEEDS_STATE },
            interned_data: self.fresh.take(),
            ..packet
        });
        self.bytes.clear();
        self.wrapper.encode_raw(&mut self.bytes);
        self.out.write_all(&self.bytes)
    }
}
