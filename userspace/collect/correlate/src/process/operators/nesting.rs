//! The operators and the `record_function` scopes that are open on one thread.

use std::{rc::Rc, sync::Arc};

use rocprof_bpf_model::{
    Correlation, Event, Extent, Marker, MarkerKind, OperatorEnding, Phase, Span, ThreadId, Time,
};

use super::{Called, descriptions::Description};
use crate::{history::History, output::Output};

/// Of operators, and of scopes.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub struct Open {
    pub handle: u64,
    pub thread: ThreadId,
    pub start: Time,
    pub is_shown: bool,
}

pub struct OpenOperator {
    pub open: Open,
    pub description: Option<Rc<Description>>,
    /// `None` if it has been counted as lost.
    pub called: Option<Rc<Called>>,
}

struct OpenScope {
    open: Open,
    message: Arc<str>,
    correlation: Correlation,
    phase: Phase,
    encloses: bool,
}

impl OpenOperator {
    /// One that was under way as the trace began is shown from then.
    fn event(&self, end: Time, ending: OperatorEnding, output: &Output) -> Option<Event> {
        let span = Span::between(self.open.start.max(output.start), end.min(output.stop));
        let ending = if end > output.stop { OperatorEnding::Unfinished } else { ending };
        let called = self.called.as_ref().filter(|_| self.open.is_shown && end > output.start)?;
        Some(called.event(self.open.thread, span, ending))
    }
}

impl OpenScope {
    /// One that was under way as the trace began is left out, since a step's would be too short.
    fn event(
        &self,
        end: Time,
        extent: Extent,
        is_innermost: bool,
        output: &Output,
    ) -> Option<Event> {
        let kind = if is_innermost && self.encloses {
            MarkerKind::of_scope(&self.message)
        } else {
            MarkerKind::Free
        };
        let marker = Marker {
            thread: self.open.thread,
            correlation: self.correlation,
            span: Span::between(self.open.start, end.min(output.stop)),
            kind,
            extent: if end > output.stop { Extent::EndUnseen } else { extent },
            message: self.message.clone(),
            is_cut: false,
        };
        (self.open.is_shown && self.open.start >= output.start).then_some(Event::Marker(marker))
    }
}

#[derive(Default)]
pub struct Nesting {
    operators: Vec<OpenOperator>,
    scopes: Vec<OpenScope>,
    /// The innermost of each from each time on, for submissions that are reported later.
    operator_history: History<Rc<Called>>,
    scope_history: History<Arc<str>>,
}

impl Nesting {
    pub fn is_empty(&self) -> bool {
        self.operators.is_empty() && self.scopes.is_empty()
    }

    pub(super) fn innermost_mut(&mut self) -> Option<&mut OpenOperator> {
        self.operators.last_mut()
    }

    fn innermost_scope(&self) -> Option<&OpenScope> {
        self.scopes.iter().rfind(|scope| scope.encloses)
    }

    pub(super) fn phase(&self) -> Phase {
        let of_operator =
            self.operators.last().and_then(|open| Some(open.called.as_ref()?.operator.phase));
        of_operator.or_else(|| Some(self.innermost_scope()?.phase)).unwrap_or_default()
    }

    pub fn operator_at(&self, time: Time) -> Option<Rc<Called>> {
        self.operator_history.at(time)
    }

    pub fn scope_at(&self, time: Time) -> Option<Arc<str>> {
        self.scope_history.at(time)
    }

    fn note_operator(&mut self, time: Time) {
        self.operator_history
            .note(time, self.operators.last().and_then(|open| open.called.clone()));
    }

    fn note_scope(&mut self, time: Time) {
        self.scope_history.note(time, self.innermost_scope().map(|scope| scope.message.clone()));
    }

    /// Says whether there was room.
    pub(super) fn begin_operator(&mut self, operator: OpenOperator) -> bool {
        let has_room = self.operators.len() < MAX_DEPTH;
        if has_room {
            let start = operator.open.start;
            self.operators.push(operator);
            self.note_operator(start);
        }
        has_room
    }

    /// Says whether there was room.
    pub(super) fn begin_scope(
        &mut self,
        open: Open,
        description: &Description,
        correlation: Correlation,
    ) -> bool {
        let has_room = self.scopes.len() < MAX_DEPTH;
        if has_room {
            let message = description.name.clone();
            let outer_phase = self.innermost_scope().map(|scope| scope.phase).unwrap_or_default();
            let phase = outer_phase.within_scope(&message);
            self.scopes.push(OpenScope {
                open,
                message,
                correlation,
                phase,
                encloses: !description.is_asynchronous,
            });
            self.note_scope(open.start);
        }
        has_room
    }

    /// Says whether it had such an operator. Any within that has ended unseen.
    pub fn end_operator(&mut self, handle: u64, time: Time, output: &mut Output) -> bool {
        let Some(place) =
            self.operators.iter().rposition(|operator| operator.open.handle == handle)
        else {
            return false;
        };
        for operator in self.operators.drain(place..).rev() {
            let ending = if operator.open.handle == handle {
                OperatorEnding::Returned
            } else {
                OperatorEnding::Unfinished
            };
            let event = operator.event(time, ending, output);
            output.events.extend(event);
        }
        self.note_operator(time);
        true
    }

    pub fn end_scope(&mut self, handle: u64, time: Time, output: &mut Output) {
        let Some(place) = self.scopes.iter().rposition(|scope| scope.open.handle == handle) else {
            return;
        };
        let is_innermost = !self.scopes[place + 1..].iter().any(|inner| inner.encloses);
        let event = self.scopes.remove(place).event(time, Extent::Whole, is_innermost, output);
        output.events.extend(event);
        self.note_scope(time);
    }

    /// Those that began before `until`, as they stand at `time`. The innermost come first.
    pub fn so_far(&self, until: Time, time: Time, output: &Output) -> Vec<Event> {
        let operators = self.operators.iter().rev().filter(|operator| operator.open.start < until);
        let scopes = self.scopes.iter().rev().filter(|scope| scope.open.start < until);
        let operators = operators
            .filter_map(|operator| operator.event(time, OperatorEnding::Unfinished, output));
        operators
            .chain(scopes.filter_map(|scope| scope.event(time, Extent::EndUnseen, true, output)))
            .collect()
    }

    /// After a lost record, or the end of the thread or of the recording, no end can be matched with these.
    pub fn abandon(&mut self, time: Time, output: &mut Output) {
        if !self.is_empty() {
            let events = self.so_far(Time(u64::MAX), time, output);
            output.events.extend(events);
            self.operators.clear();
            self.scopes.clear();
            self.note_operator(time);
            self.note_scope(time);
        }
    }

    pub fn forget_before(&mut self, time: Time) {
        self.operator_history.forget_before(time);
        self.scope_history.forget_before(time);
    }
}
