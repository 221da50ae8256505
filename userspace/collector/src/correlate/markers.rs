//! ROCTx: marks, ranges, names and pauses.

use std::{collections::VecDeque, sync::Arc};

use rocprof_bpf_model::{
    Call, Ending, Event, Extent, GapReason, Marker, MarkerKind, Named, Naming, Span, Time,
};
use rocprof_bpf_records::ring::{self, MAX_TEXT_BYTES};
use rocprof_bpf_symbols::catalogue::Role;
use rustc_hash::FxHashMap;

use super::{output::Output, process::ProcessTrace};

/// Past these many open ranges, a new one is written at once, with its end unseen.
const MAX_NESTED: usize = 1024;
const MAX_FREE: usize = 16384;
const MAX_HISTORY: usize = 16384;

pub struct OpenRange {
    marker: Marker,
    is_quiet: bool,
}

impl OpenRange {
    /// As it stands at `time`, if it began before `until`.
    pub fn so_far(&self, until: Time, time: Time) -> Option<Event> {
        let (span, extent) = (Span::between(self.marker.span.start, time), Extent::EndUnseen);
        (!self.is_quiet && span.start < until)
            .then(|| Event::Marker(Marker { span, extent, ..self.marker.clone() }))
    }
    fn close(self, end: Time, extent: Extent, output: &mut Output) {
        if !self.is_quiet {
            let span = Span::between(self.marker.span.start, end.min(output.stop));
            output.push(Event::Marker(Marker { span, extent, ..self.marker }));
        }
    }
}

#[derive(Default)]
pub struct ThreadMarkers {
    /// The text of the call whose record comes next, and whether it was cut.
    text: Option<(Arc<str>, bool)>,
    nested: Vec<OpenRange>,
    too_deep: u64,
    /// The innermost range from each time on, for submissions that are reported later.
    history: VecDeque<(Time, Option<Arc<str>>)>,
}

impl ThreadMarkers {
    fn note_innermost(&mut self, time: Time) {
        if self.history.len() == MAX_HISTORY {
            self.history.pop_front();
        }
        self.history.push_back((time, self.nested.last().map(|open| open.marker.message.clone())));
    }

    pub fn open_ranges(&self) -> impl Iterator<Item = &OpenRange> {
        self.nested.iter()
    }

    pub fn take_text(&mut self) -> Option<Arc<str>> {
        self.text.take().map(|(text, _)| text)
    }

    pub fn range_at(&self, time: Time) -> Option<Arc<str>> {
        let later = self.history.partition_point(|(since, _)| *since <= time);
        self.history.get(later.checked_sub(1)?)?.1.clone()
    }

    pub fn forget_before(&mut self, time: Time) {
        while self.history.get(1).is_some_and(|(since, _)| *since < time) {
            self.history.pop_front();
        }
    }

    /// After a lost record or the thread's end, no pop can be matched with these.
    pub fn abandon_ranges(&mut self, time: Time, output: &mut Output) {
        if !self.nested.is_empty() {
            self.nested
                .drain(..)
                .rev()
                .for_each(|open| open.close(time, Extent::EndUnseen, output));
            self.too_deep = 0;
            self.note_innermost(time);
        }
    }
}

/// Started ranges, by the id that ROCTx gave them.
#[derive(Default)]
pub struct FreeRanges(FxHashMap<u64, OpenRange>);

impl FreeRanges {
    pub fn open_ranges(&self) -> impl Iterator<Item = &OpenRange> {
        self.0.values()
    }
    pub fn abandon(&mut self, time: Time, output: &mut Output) {
        self.0.drain().for_each(|(_, open)| open.close(time, Extent::EndUnseen, output));
    }
}

impl ProcessTrace {
    pub fn text(&mut self, header: &ring::Bytes, bytes: &[u8]) {
        let tid = self.tid_of_serial.get(&header.thread);
        if let Some(thread) = tid.and_then(|tid| self.threads.get_mut(tid)) {
            let kept = String::from_utf8_lossy(bytes.get(..MAX_TEXT_BYTES).unwrap_or(bytes));
            let text = if header.unreadable != 0 { "(unreadable)" } else { &kept };
            thread.markers.text = Some((text.into(), bytes.len() > MAX_TEXT_BYTES));
        }
    }

    pub fn roctx(
        &mut self,
        tid: u32,
        role: Role,
        call: &Call,
        is_quiet: bool,
        output: &mut Output,
    ) -> Option<()> {
        let markers = &mut self.threads.get_mut(&tid)?.markers;
        let (message, is_cut) = markers.text.take_if(|_| role.takes_text()).unwrap_or_default();
        let (time, thread, correlation) = (call.span.start, call.thread, call.correlation);
        let begin = |kind| {
            let (span, extent, message) = (Span::at(time), Extent::Whole, message.clone());
            OpenRange {
                marker: Marker { thread, correlation, span, kind, extent, message, is_cut },
                is_quiet,
            }
        };
        let end = |open: Option<OpenRange>, kind, output: &mut Output| match open {
            Some(open) => open.close(time, Extent::Whole, output),
            None => begin(kind).close(time, Extent::StartUnseen, output),
        };
        match role {
            Role::Mark => begin(MarkerKind::Mark).close(time, Extent::Whole, output),
            Role::Push if markers.nested.len() == MAX_NESTED => {
                markers.too_deep += 1;
                begin(MarkerKind::Nested).close(time, Extent::EndUnseen, output);
            }
            Role::Pop if markers.too_deep > 0 => markers.too_deep -= 1,
            Role::Push => {
                markers.nested.push(begin(MarkerKind::Nested));
                markers.note_innermost(time);
            }
            Role::Pop => {
                end(markers.nested.pop(), MarkerKind::Nested, output);
                markers.note_innermost(time);
            }
            Role::Start => {
                let (ranges, open) = (&mut self.free_ranges.0, begin(MarkerKind::Free));
                let unmatchable = match call.ending {
                    Ending::Returned(id) if ranges.len() < MAX_FREE => ranges.insert(id, open),
                    _ => Some(open),
                };
                unmatchable?.close(time, Extent::EndUnseen, output);
            }
            Role::Stop => {
                end(self.free_ranges.0.remove(call.arguments.first()?), MarkerKind::Free, output)
            }
            Role::Pause | Role::Resume => {
                let paused = self.pauses.set(role == Role::Pause, time)?;
                output.gap(Some(self.definition.id), paused, GapReason::Paused);
            }
            _ => self.name(role, call, message.to_string(), output)?,
        }
        Some(())
    }

    fn name(&mut self, role: Role, call: &Call, name: String, output: &mut Output) -> Option<()> {
        let (thread, subject) = (call.thread, call.arguments.get(1).copied());
        let target = match role {
            Role::NameDevice => Named::Device(subject? as u32),
            Role::NameStream => Named::Stream(self.stream_number(subject?)?),
            Role::NameAgent => return self.shim.name_agent(subject?, thread, name, output),
            _ => Named::Thread(thread),
        };
        output.push(Event::Naming(Naming { thread, target, name }));
        Some(())
    }
}
