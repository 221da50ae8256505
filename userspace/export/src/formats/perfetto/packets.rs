//! Writes packets, and interns their strings.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Write},
};

use prost::{Message, encoding};
use rocprof_bpf_model::{Time, arguments::Value};
use rustc_hash::FxHashMap;

use super::proto::{
    self, AnnotationValue, DebugAnnotation, EventType, Interned, InternedData, TracePacket,
    TrackEvent,
};
use crate::formats::BUFFER_BYTES;

/// Past this much remembered text, strings are interned afresh, under new numbers.
const MAX_REMEMBERED_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Interner {
    numbers: FxHashMap<String, u64>,
    remembered_bytes: usize,
    last: u64,
    unwritten: Vec<Interned>,
}

impl Interner {
    fn number(&mut self, text: &str) -> u64 {
        if let Some(number) = self.numbers.get(text) {
            return *number;
        }
        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            (self.numbers, self.remembered_bytes) = Default::default();
        }
        self.remembered_bytes += text.len() + 64;
        self.last += 1;
        self.numbers.insert(text.to_owned(), self.last);
        self.unwritten.push(Interned { iid: self.last, text: text.to_owned() });
        self.last
    }
}

pub struct Packets {
    file: File,
    buffer: Vec<u8>,
    /// Categories, names, argument names and argument values.
    interners: [Interner; 4],
    /// The event being put together. Its lists keep their capacity.
    pub event: TrackEvent,
    scratch: String,
    /// The encoded fields that every event's packet has.
    every_event: Vec<u8>,
    head: Vec<u8>,
    body: Vec<u8>,
}

impl Packets {
    pub fn new(file: File) -> Self {
        let (buffer, interners, event, scratch, head, body) = Default::default();
        let (trusted_packet_sequence_id, sequence_flags) = (1, proto::SEQUENCE_CONTINUES);
        let every_event =
            TracePacket { trusted_packet_sequence_id, sequence_flags, ..TracePacket::default() }
                .encode_to_vec();
        Self { file, buffer, interners, event, scratch, every_event, head, body }
    }

    pub fn write(&mut self, packet: &mut TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        encoding::message::encode(proto::PACKET_FIELD, packet, &mut self.buffer);
        if self.buffer.len() > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    pub fn name(&mut self, category: &str, name: &str) {
        self.event.category_iid = self.interners[0].number(category);
        self.event.name_iid = self.interners[1].number(name);
    }

    pub fn argument(&mut self, name: &str, value: Value<'_>) {
        let value = match value {
            Value::Signed(number) => AnnotationValue::Signed(number),
            Value::Unsigned(number) => AnnotationValue::Unsigned(number),
            Value::Address(address) => AnnotationValue::Pointer(address),
            Value::Text(text) => AnnotationValue::InternedText(self.interners[3].number(text)),
            Value::Dim3(_) => {
                self.scratch.clear();
                let _ = write!(self.scratch, "{value}");
                AnnotationValue::InternedText(self.interners[3].number(&self.scratch))
            }
        };
        let name_iid = self.interners[2].number(name);
        self.event.debug_annotations.push(DebugAnnotation { name_iid, value: Some(value) });
    }

    pub fn number(&mut self, name: &str, number: impl Into<u64>) {
        self.argument(name, Value::Unsigned(number.into()));
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.argument(name, Value::Text(text));
    }

    /// Writes the event that has been put together, and starts an empty one.
    pub fn emit(&mut self, kind: EventType, track: u64, time: Time) -> io::Result<()> {
        (self.event.r#type, self.event.track_uuid) = (kind as i32, track);
        let has_new_strings = self.interners.iter().any(|interner| !interner.unwritten.is_empty());
        let interned_data = has_new_strings.then(|| {
            let [
                event_categories,
                event_names,
                debug_annotation_names,
                debug_annotation_string_values,
            ] = self.interners.each_mut().map(|interner| std::mem::take(&mut interner.unwritten));
            InternedData {
                event_categories,
                event_names,
                debug_annotation_names,
                debug_annotation_string_values,
            }
        });
        // Two encodings of a message, end to end, are one message. Joining them here spares prost
        // from measuring the event again for each message around it.
        self.body.clear();
        self.event.encode_raw(&mut self.body);
        self.event.clear();
        self.head.clear();
        encoding::uint64::encode(proto::TIMESTAMP_FIELD, &time.0, &mut self.head);
        self.head.extend_from_slice(&self.every_event);
        if interned_data.is_some() {
            TracePacket { interned_data, ..TracePacket::default() }.encode_raw(&mut self.head);
        }
        begin_message(proto::TRACK_EVENT_FIELD, self.body.len(), &mut self.head);
        begin_message(proto::PACKET_FIELD, self.head.len() + self.body.len(), &mut self.buffer);
        self.buffer.extend_from_slice(&self.head);
        self.buffer.extend_from_slice(&self.body);
        if self.buffer.len() > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }
}

fn begin_message(field: u32, bytes: usize, output: &mut Vec<u8>) {
    encoding::encode_key(field, encoding::WireType::LengthDelimited, output);
    encoding::encode_varint(bytes as u64, output);
}
