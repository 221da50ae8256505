//! The ROCTx ranges that are open on one thread.

use std::sync::Arc;

use rocprof_bpf_model::{Event, Extent, Marker, Span, Time};

use crate::{history::History, output::Output};

/// A range that is pushed beyond this depth is counted as lost.
pub const MAX_NESTED: usize = 1024;

pub struct OpenRange {
    pub marker: Marker,
    pub is_quiet: bool,
}

impl OpenRange {
    /// As it stands at `time`, if it began before `until`.
    pub fn so_far(&self, until: Time, time: Time) -> Option<Event> {
        let span = Span::between(self.marker.span.start, time);
        let is_shown = !self.is_quiet && span.start < until;
        is_shown.then(|| {
            Event::Marker(Marker { span, extent: Extent::EndUnseen, ..self.marker.clone() })
        })
    }

    pub fn close(self, end: Time, extent: Extent, output: &mut Output) {
        if !self.is_quiet {
            let span = Span::between(self.marker.span.start, end.min(output.stop));
            output.push(Event::Marker(Marker { span, extent, ..self.marker }));
        }
    }
}

#[derive(Default)]
pub struct NestedRanges {
    open: Vec<OpenRange>,
    /// The ranges that this thread started and nobody has stopped: each one's id, start and message.
    started: Vec<(u64, Time, Arc<str>)>,
    /// Pushes that found no room, and have not been popped.
    too_deep: u64,
    /// The innermost range from each time on, for submissions that are reported later.
    history: History<Arc<str>>,
}

impl NestedRanges {
    fn note_innermost(&mut self, time: Time) {
        let pushed = self.open.last().map(|open| (open.marker.span.start, &open.marker.message));
        let started = self.started.last().map(|(_, start, message)| (*start, message));
        let innermost = pushed.into_iter().chain(started).max_by_key(|(start, _)| *start);
        self.history.note(time, innermost.map(|(_, message)| message.clone()));
    }

    /// As in rocprofv3, it encloses what the thread that started it submits.
    pub fn note_start(&mut self, id: u64, marker: &Marker) {
        self.started.push((id, marker.span.start, marker.message.clone()));
        self.note_innermost(marker.span.start);
    }

    pub fn note_stop(&mut self, id: u64, time: Time) {
        if let Some(place) = self.started.iter().rposition(|(known, ..)| *known == id) {
            self.started.remove(place);
            self.note_innermost(time);
        }
    }

    /// Says whether there was room.
    pub fn push(&mut self, range: OpenRange) -> bool {
        if self.open.len() == MAX_NESTED {
            self.too_deep += 1;
            return false;
        }
        let time = range.marker.span.start;
        self.open.push(range);
        self.note_innermost(time);
        true
    }

    /// `unmatched` stands for the pop, in case its push was not seen.
    pub fn pop(&mut self, unmatched: OpenRange, output: &mut Output) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return;
        }
        let time = unmatched.marker.span.start;
        match self.open.pop() {
            Some(open) => open.close(time, Extent::Whole, output),
            None => unmatched.close(time, Extent::StartUnseen, output),
        }
        self.note_innermost(time);
    }

    pub fn open(&self) -> &[OpenRange] {
        &self.open
    }

    pub fn innermost_at(&self, time: Time) -> Option<Arc<str>> {
        self.history.at(time)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.history.forget_before(time);
    }

    /// After a lost record or the thread's end, no pop can be matched with these.
    pub fn abandon(&mut self, time: Time, output: &mut Output) {
        if self.open.is_empty() && self.started.is_empty() {
            return;
        }
        self.started.clear();
        for open in self.open.drain(..).rev() {
            open.close(time, Extent::EndUnseen, output);
        }
        self.too_deep = 0;
        self.note_innermost(time);
    }
}
