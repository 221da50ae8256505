//! What ROCTx calls mean: marks, ranges, names and pauses.

use std::sync::Arc;

use rocprof_bpf_model::{
    Call, Ending, Event, Extent, Marker, MarkerKind, Named, Naming, Span, StreamName, Time,
};
use rocprof_bpf_records::ring::MAX_TEXT_BYTES;
use rocprof_bpf_symbols::catalogue::Role;
use rustc_hash::FxHashMap;

use super::{
    streams::Streams,
    timeline::{MAX_NESTED, OpenRange, Timeline},
};
use crate::output::Output;

/// A range that is started beyond this many is counted as lost.
const MAX_STARTED: usize = 16384;
/// Each function that names something takes the name first, and then that thing.
const SUBJECT_WORD: usize = 1;

/// The string argument of a call.
#[derive(Default)]
pub struct Text {
    pub text: Arc<str>,
    is_cut: bool,
}

impl Text {
    /// `None` is a string that could not be read.
    pub fn new(bytes: Option<&[u8]>) -> Self {
        let Some(bytes) = bytes else { return Self { text: "(unreadable)".into(), is_cut: false } };
        let kept = bytes.get(..MAX_TEXT_BYTES).unwrap_or(bytes);
        Self { text: String::from_utf8_lossy(kept).into(), is_cut: kept.len() < bytes.len() }
    }
}

pub struct RoctxCall<'a> {
    pub tid: u32,
    pub role: Role,
    pub call: &'a Call,
    pub text: Text,
    pub is_quiet: bool,
}

impl RoctxCall<'_> {
    fn range(&self, kind: MarkerKind) -> OpenRange {
        let marker = Marker {
            thread: self.call.thread,
            correlation: self.call.correlation,
            span: Span::at(self.call.span.start),
            kind,
            extent: Extent::Whole,
            message: self.text.text.clone(),
            is_cut: self.text.is_cut,
        };
        OpenRange { marker, is_quiet: self.is_quiet }
    }

    fn name(&self, target: Option<Named>, output: &mut Output) {
        if let Some(target) = target {
            let name = self.text.text.to_string();
            output.push(Event::Naming(Naming { thread: self.call.thread, target, name }));
        }
    }
}

#[derive(Default)]
pub struct Markers {
    /// The ranges that were started and not yet stopped, by the id that ROCTx gave them. Each has the
    /// thread that started it.
    started: FxHashMap<u64, (u32, OpenRange)>,
    /// Before this, a call that opens or closes a range may be without its partner.
    paired_from: Time,
}

impl Markers {
    fn start(&mut self, roctx: &RoctxCall<'_>, timeline: &mut Timeline, output: &mut Output) {
        let time = roctx.call.span.start;
        let range = roctx.range(MarkerKind::Free);
        let unmatchable = match roctx.call.ending {
            _ if self.started.len() >= MAX_STARTED => {
                return timeline.shortfalls.lose_range(MAX_STARTED, time);
            }
            Ending::Returned(id) => {
                if let Some(thread) = timeline.thread_mut(roctx.tid) {
                    thread.ranges.note_stop(id, time);
                    thread.ranges.note_start(id, &range.marker);
                }
                self.started.insert(id, (roctx.tid, range)).map(|(_, replaced)| replaced)
            }
            _ => Some(range),
        };
        if let Some(range) = unmatchable {
            range.close(time, Extent::EndUnseen, output);
        }
    }

    fn stop(&mut self, roctx: &RoctxCall<'_>, timeline: &mut Timeline, output: &mut Output) {
        let time = roctx.call.span.start;
        match roctx.call.word(0).and_then(|id| self.started.remove_entry(&id)) {
            Some((id, (starter, range))) => {
                if let Some(thread) = timeline.thread_mut(starter) {
                    thread.ranges.note_stop(id, time);
                }
                range.close(time, Extent::Whole, output);
            }
            None => roctx.range(MarkerKind::Free).close(time, Extent::StartUnseen, output),
        }
    }

    pub fn observe(
        &mut self,
        roctx: &RoctxCall<'_>,
        timeline: &mut Timeline,
        streams: &mut Streams,
        output: &mut Output,
    ) {
        let time = roctx.call.span.start;
        if time < self.paired_from && roctx.role.bounds_range() {
            return;
        }
        let subject = roctx.call.word(SUBJECT_WORD);
        let Some(thread) = timeline.thread_mut(roctx.tid) else { return };
        match roctx.role {
            Role::Mark => roctx.range(MarkerKind::Mark).close(time, Extent::Whole, output),
            Role::Push => {
                if !thread.ranges.push(roctx.range(MarkerKind::Nested)) {
                    timeline.shortfalls.lose_range(MAX_NESTED, time);
                }
            }
            Role::Pop => thread.ranges.pop(roctx.range(MarkerKind::Nested), output),
            Role::Start => self.start(roctx, timeline, output),
            Role::Stop => self.stop(roctx, timeline, output),
            Role::Pause => timeline.switch(true, time, output),
            Role::Resume => timeline.switch(false, time, output),
            Role::NameThread => roctx.name(Some(Named::Thread(roctx.call.thread)), output),
            Role::NameDevice => {
                roctx.name(subject.map(|device| Named::Device(device as u32)), output)
            }
            Role::NameStream => {
                let stream = subject.map(|handle| StreamName::of(handle, roctx.call.thread));
                let stream = stream.and_then(|name| streams.number(name, roctx.call, output));
                roctx.name(stream.map(Named::Stream), output)
            }
            Role::NameAgent => {
                if let Some(handle) = subject {
                    timeline.names.name_agent(
                        handle,
                        roctx.call.thread,
                        roctx.text.text.to_string(),
                        output,
                    );
                }
            }
        }
    }

    /// The budget has taken a probe of ranges away at `time`, or given one back.
    pub fn break_off(&mut self, time: Time, timeline: &mut Timeline, output: &mut Output) {
        self.paired_from = self.paired_from.max(time);
        timeline.threads_mut().for_each(|thread| thread.ranges.abandon(time, output));
        self.abandon(time, output);
    }

    pub fn open_ranges(&self) -> impl Iterator<Item = &OpenRange> {
        self.started.values().map(|(_, range)| range)
    }

    pub fn abandon(&mut self, time: Time, output: &mut Output) {
        for (_, (_, range)) in self.started.drain() {
            range.close(time, Extent::EndUnseen, output);
        }
    }
}
