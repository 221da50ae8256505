//! Goes through what a process's threads did, in order of time, and keeps what each is inside.

use std::{cmp::Reverse, io, rc::Rc};

use rocprof_bpf_model::{
    CallRef, Correlation, Domain, Event, Extent, Marker, MarkerKind, Phase, Purpose, Span, Time,
};
use rocprof_bpf_tape::{Sorted, Tape};
use rustc_hash::FxHashMap;

use super::{
    graphs::{Graphs, Node},
    launches::Launch,
    operators::{self, Around, Called, Operators, Place},
    process::ProcessWriter,
    python::{Callers, Python},
};
use crate::trace::{Slice, Sort, Text, begins_capture, ends_capture};

/// What is open on a thread, the innermost last.
struct Nest<T>(Vec<(Span, T)>);

impl<T> Default for Nest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Nest<T> {
    /// The innermost that has not ended by then.
    fn at(&mut self, time: Time) -> Option<(Span, T)> {
        while self.0.pop_if(|(span, _)| span.end() <= time).is_some() {}
        self.0.last().cloned()
    }

    fn value_at(&mut self, time: Time) -> Option<T> {
        self.at(time).map(|(_, value)| value)
    }
}

#[derive(Default)]
struct Thread {
    /// With each, the phase that it or one around it stands for.
    ranges: Nest<(Text, Phase)>,
    operators: Nest<Rc<Called>>,
    frames: Nest<Callers>,
    modules: Nest<Text>,
    outermost_call: Nest<CallRef>,
}

#[derive(Default)]
struct Sweep {
    python: Python,
    operators: Operators,
    launches: Tape<Launch>,
    /// The launches of the graph that is being captured.
    capture: Option<Vec<Node>>,
}

fn correlation_of(slice: &Slice, process: &mut ProcessWriter<'_, '_>) -> Correlation {
    if slice.correlation == 0 {
        process.fresh_correlation()
    } else {
        Correlation(slice.correlation)
    }
}

fn add_marker(
    slice: &Slice,
    thread: &mut Thread,
    process: &mut ProcessWriter<'_, '_>,
) -> io::Result<()> {
    let message = process.trace.texts[slice.name].clone();
    let outer = thread.ranges.at(slice.span.start);
    let kind = match outer {
        _ if slice.span.nanoseconds == 0 => MarkerKind::Mark,
        Some((span, _)) if span.end() < slice.span.end() => MarkerKind::Free,
        _ => MarkerKind::Nested,
    };
    if kind == MarkerKind::Nested {
        let outer_phase = outer.map_or(Phase::Forward, |(_, (_, phase))| phase);
        let phase = outer_phase.within_scope(&message);
        thread.ranges.0.push((slice.span, (slice.name, phase)));
    }
    let kind = if kind == MarkerKind::Nested { MarkerKind::of_scope(&message) } else { kind };
    let marker = Marker {
        thread: process.thread(slice.thread)?,
        correlation: correlation_of(slice, process),
        span: process.span(slice.span),
        kind,
        extent: if slice.is_unfinished { Extent::EndUnseen } else { Extent::Whole },
        message,
        is_cut: false,
    };
    process.emit(Event::Marker(marker))
}

impl Sweep {
    fn add_operator(
        &mut self,
        slice: &Slice,
        thread: &mut Thread,
        process: &mut ProcessWriter<'_, '_>,
    ) -> io::Result<()> {
        let now = slice.span.start;
        let parent = thread.operators.value_at(now);
        let (module_span, module) = thread.modules.at(now).unzip();
        let place = Place {
            phase: thread.ranges.value_at(now).map_or(Phase::Forward, |(_, phase)| phase),
            module,
            source: thread.frames.value_at(now).and_then(|callers| self.python.source(callers)),
        };
        let is_in_inner_module = module_span
            .zip(parent.as_ref())
            .is_some_and(|(module, parent)| module.start > parent.span.start);
        let called =
            self.operators.call(slice, Around { parent, place, is_in_inner_module }, process)?;
        if thread.operators.0.len() < operators::MAX_DEPTH {
            thread.operators.0.push((called.span, Rc::new(called)));
        }
        Ok(())
    }

    fn add_call(
        &mut self,
        slice: &Slice,
        domain: Domain,
        thread: &mut Thread,
        process: &mut ProcessWriter<'_, '_>,
        graphs: &mut Graphs,
    ) -> io::Result<()> {
        let now = slice.span.start;
        let name = process.trace.texts[slice.name].clone();
        let function = process.output.function(domain, &name)?;
        let purpose = function.purpose;
        let call = CallRef { function: function.id, correlation: correlation_of(slice, process) };
        let outermost = thread.outermost_call.value_at(now);
        if outermost.is_none() {
            thread.outermost_call.0.push((slice.span, call));
        }
        let callers = thread.frames.value_at(now).filter(|_| purpose != Purpose::Other);
        let stack = callers.map(|callers| self.python.stack(callers, process)).transpose()?;
        let operator = thread.operators.value_at(now);
        self.launches.push(Launch {
            call,
            thread: process.thread(slice.thread)?,
            span: process.span(slice.span),
            outermost,
            operator: operator.as_ref().map(|called| called.reference),
            range: thread.ranges.value_at(now).map(|(name, _)| name),
            stack,
            is_unfinished: slice.is_unfinished,
            is_captured: self.capture.is_some(),
        });
        if begins_capture(&name) {
            self.capture = Some(Vec::new());
        } else if ends_capture(&name) {
            graphs.add(self.capture.take().unwrap_or_default());
        } else if let Some(nodes) = self.capture.as_mut().filter(|_| purpose == Purpose::Launch) {
            let kernel = slice.kernel.map(|name| process.trace.texts[name].clone());
            nodes.push(Node { kernel, operator, stack });
        }
        Ok(())
    }

    fn add(
        &mut self,
        slice: &Slice,
        thread: &mut Thread,
        process: &mut ProcessWriter<'_, '_>,
        graphs: &mut Graphs,
    ) -> io::Result<()> {
        let now = slice.span.start;
        match slice.sort {
            Sort::Marker => add_marker(slice, thread, process)?,
            Sort::Operator => self.add_operator(slice, thread, process)?,
            Sort::Call(domain) => self.add_call(slice, domain, thread, process, graphs)?,
            Sort::Python => {
                let callers =
                    self.python.call(thread.frames.value_at(now), slice.name, &process.trace.texts);
                thread.frames.0.push((slice.span, callers));
            }
            Sort::Module => {
                let path = self.python.module_path(
                    thread.modules.value_at(now),
                    slice.name,
                    &mut process.trace.texts,
                );
                thread.modules.0.push((slice.span, path));
            }
        }
        Ok(())
    }
}

/// Writes the markers and the operators, and gives the calls.
pub fn sweep(
    process: &mut ProcessWriter<'_, '_>,
    graphs: &mut Graphs,
) -> io::Result<Sorted<Launch>> {
    let slices = process.trace.slices.take_sorted();
    let mut slices = slices.iter().peekable();
    let mut sweep = Sweep::default();
    let mut threads = FxHashMap::<_, Thread>::default();
    let mut together = Vec::new();
    while let Some(start) = slices.peek().map(|slice| slice.span.start) {
        together.extend(std::iter::from_fn(|| slices.next_if(|slice| slice.span.start == start)));
        // Of those that begin at once, the longer is around the shorter, and a call is around no other sort.
        together.sort_by_key(|slice| {
            (matches!(slice.sort, Sort::Call(_)), Reverse(slice.span.nanoseconds))
        });
        for slice in together.drain(..) {
            sweep.add(&slice, threads.entry(slice.thread).or_default(), process, graphs)?;
        }
    }
    Ok(sweep.launches.take_sorted())
}
