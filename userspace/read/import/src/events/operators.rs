//! Gives each call of an operator its phase, its module and its source.

use std::{io, rc::Rc};

use rocprof_bpf_model::{
    Correlation, Event, Operator, OperatorCall, OperatorEnding, OperatorId, OperatorRef, Phase,
    Span, is_backward_node,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{process::ProcessWriter, python::frame_of};
use crate::trace::{Arguments, Slice, Text};

/// Those that lie deeper are taken to be called by the one at this depth.
pub const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub phase: Phase,
    pub module: Option<Text>,
    pub source: Option<Text>,
}

/// A call that has begun.
pub struct Called {
    pub reference: OperatorRef,
    pub parent: Option<Rc<Self>>,
    /// In the trace's own time, and within its parent's.
    pub span: Span,
    place: Place,
    forward: Option<Correlation>,
}

/// What its thread was in when an operator was called.
pub struct Around {
    pub parent: Option<Rc<Called>>,
    pub place: Place,
    /// A module was called from within the parent.
    pub is_in_inner_module: bool,
}

#[derive(Default)]
pub struct Operators {
    ids: FxHashMap<(Text, Option<u32>, Place, Option<OperatorId>), OperatorId>,
    /// By the ids of their arrows.
    forward_calls: FxHashMap<u64, (Correlation, Place)>,
    /// The names and arguments that were called in a forward pass.
    seen_forward: FxHashSet<(Text, Option<u32>)>,
}

impl Operators {
    fn place_of_node(
        &mut self,
        slice: &Slice,
        process: &ProcessWriter<'_, '_>,
    ) -> (Place, Option<Correlation>) {
        let within = (slice.thread, slice.span.start.0)..=(slice.thread, slice.span.end().0);
        let arrow = process.trace.arrow_ends.range(within).next();
        let (forward, place) = arrow.and_then(|(_, id)| self.forward_calls.remove(id)).unzip();
        (Place { phase: Phase::Backward, ..place.unwrap_or_default() }, forward)
    }

    fn place_of(&mut self, slice: &Slice, around: &Around) -> (Place, Option<Correlation>) {
        let key = (slice.name, slice.arguments);
        let outer = around.parent.as_ref().map(|parent| (parent.place, parent.forward));
        let (outer_place, forward) = outer.unwrap_or((around.place, None));
        let is_repeated = || slice.is_differentiated && self.seen_forward.contains(&key);
        let phase = outer_place.phase.of_inner_call(|| around.is_in_inner_module || is_repeated());
        if phase == Phase::Backward {
            return (outer_place, forward);
        }
        if phase == Phase::Forward && slice.is_differentiated {
            self.seen_forward.insert(key);
        }
        let module = around.place.module.or(outer_place.module);
        (Place { phase, module, source: around.place.source.or(outer_place.source) }, None)
    }

    fn define(
        &mut self,
        slice: &Slice,
        place: Place,
        parent: Option<OperatorId>,
        process: &mut ProcessWriter<'_, '_>,
    ) -> io::Result<OperatorId> {
        let key = (slice.name, slice.arguments, place, parent);
        if let Some(id) = self.ids.get(&key) {
            return Ok(*id);
        }
        let id = OperatorId(process.output.fresh_id());
        self.ids.insert(key, id);
        let texts = &process.trace.texts;
        let none = Arguments::default();
        let given = slice.arguments.map_or(&none, |place| &process.trace.arguments[place as usize]);
        let operator = Operator {
            id,
            name: texts[slice.name].to_string(),
            inputs: given.inputs.clone(),
            parent,
            phase: given.phase.unwrap_or(place.phase),
            module: given.module.or(place.module).map(|path| texts[path].to_string()),
            source: given.source.clone().or(place.source.map(|frame| frame_of(&texts[frame]))),
            collective: given.collective.clone(),
        };
        process.output.emit(Event::Operator(operator))?;
        Ok(id)
    }

    pub fn call(
        &mut self,
        slice: &Slice,
        around: Around,
        process: &mut ProcessWriter<'_, '_>,
    ) -> io::Result<Called> {
        let (place, forward) = match is_backward_node(&process.trace.texts[slice.name]) {
            true => self.place_of_node(slice, process),
            false => self.place_of(slice, &around),
        };
        let parent = around.parent.as_ref().map(|parent| parent.reference);
        let operator = self.define(slice, place, parent.map(|parent| parent.operator), process)?;
        let correlation = process.fresh_correlation();
        if let Some(arrow) = process.trace.arrow_starts.remove(&(slice.thread, slice.span.start.0))
        {
            self.forward_calls.insert(arrow, (correlation, place));
        }
        let latest_end =
            around.parent.as_ref().map_or(slice.span.end(), |parent| parent.span.end());
        let span = Span::between(slice.span.start, slice.span.end().min(latest_end));
        let call = OperatorCall {
            thread: process.thread(slice.thread)?,
            operator,
            correlation,
            span: process.span(span),
            ending: if slice.is_unfinished {
                OperatorEnding::Unfinished
            } else {
                OperatorEnding::Returned
            },
            parent: parent.map(|parent| parent.correlation),
            forward,
        };
        process.emit(Event::OperatorCall(call))?;
        Ok(Called {
            reference: OperatorRef { operator, correlation },
            parent: around.parent,
            span,
            place,
            forward,
        })
    }
}
