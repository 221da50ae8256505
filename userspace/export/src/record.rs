//! An event as every format shows it, so that all hold the same names, times and ids.

use std::borrow::Cow;

use rocprof_bpf_model::{
    Domain, Ending, Event, Extent, Finding, Found, Function, Marker, Process, Sample, Span, Thread,
    Timing,
};

use crate::{context::Context, inspect::snapshot::Snapshot};

pub struct Record<'a> {
    pub event: &'a Event,
    pub domain: Domain,
    pub process: &'a Process,
    pub thread: &'a Thread,
    /// Of a call.
    pub function: Option<&'a Function>,
    pub name: Cow<'a, str>,
    pub span: Span,
    /// Zero until the caller has given a fresh id to an activity with no cause.
    pub correlation: u64,
    /// Why the span is not how long it took.
    pub caveat: Option<&'static str>,
}

/// `None` for an event that is no record.
pub fn span_of(event: &Event) -> Option<Span> {
    Some(match event {
        Event::Call(it) => it.span,
        Event::Marker(it) => it.span,
        Event::Dispatch(it) => it.timing.span_or(it.origin.submitted),
        Event::Copy(it) => it.timing.span_or(it.origin.submitted),
        Event::Allocation(it) => it.span,
        Event::Scratch(it) => it.span,
        _ => return None,
    })
}

fn marker_name(marker: &Marker) -> Cow<'_, str> {
    match marker {
        Marker { extent: Extent::StartUnseen, .. } => {
            "(end of a range whose start was not seen)".into()
        }
        Marker { is_cut: true, message, .. } => format!("{message}…[cut at 4096 bytes]").into(),
        Marker { message, .. } => message.as_ref().into(),
    }
}

fn caveat_of(event: &Event) -> Option<&'static str> {
    match event {
        Event::Call(call) => match call.ending {
            Ending::Returned(_) => None,
            Ending::EntryOnly => Some("only the entry is traced"),
            Ending::Unfinished => Some("unfinished"),
            Ending::Abandoned => Some("left without returning, at some time before this end"),
        },
        Event::Marker(marker) => match marker.extent {
            Extent::Whole => None,
            Extent::StartUnseen => Some("its start was not seen"),
            Extent::EndUnseen => Some("unfinished when last seen"),
        },
        Event::Dispatch(it) => it.timing.caveat(),
        Event::Copy(it) => it.timing.caveat(),
        _ => None,
    }
}

impl<'a> Record<'a> {
    pub fn of(event: &'a Event, context: &'a Context<'_>) -> Option<Self> {
        let definitions = context.definitions;
        let mut function = None;
        let (domain, name): (_, Cow<'_, str>) = match event {
            Event::Call(call) => {
                let known = *function.insert(definitions.functions.get(&call.function)?);
                (known.domain, known.name.as_str().into())
            }
            Event::Marker(marker) => (Domain::MarkerCore, marker_name(marker)),
            Event::Dispatch(dispatch) => {
                let range =
                    dispatch.origin.range.as_deref().filter(|_| context.options.renames_kernels);
                (Domain::Kernel, range.unwrap_or(context.kernel_name(dispatch.kernel)).into())
            }
            Event::Copy(copy) => {
                (Domain::Copy, context.direction_names()[copy.direction as usize].as_str().into())
            }
            Event::Allocation(it) => (Domain::Allocation, it.operation.name().into()),
            Event::Scratch(it) => (Domain::Scratch, it.operation.name().into()),
            _ => return None,
        };
        let (thread, correlation) = match event {
            Event::Call(call) => (call.thread, call.correlation.0),
            Event::Marker(marker) => (marker.thread, marker.correlation.0),
            _ => event
                .origin()
                .map(|it| (it.thread, it.cause.map_or(0, |cause| cause.correlation.0)))?,
        };
        let thread = definitions.threads.get(&thread)?;
        let process = definitions.processes.get(&thread.process)?;
        let chosen = if let Event::Dispatch(it) = event {
            context.chosen(process.id, it.number)
        } else {
            None
        };
        let correlation = chosen.map_or(correlation, |it| it.correlation);
        let (span, caveat) = (span_of(event)?, caveat_of(event));
        Some(Self { event, domain, process, thread, function, name, span, correlation, caveat })
    }

    pub fn domain_name(&self, context: &Context<'_>) -> &'static str {
        match self.event {
            Event::Marker(_) => context.options.dialect.marker_domain,
            _ => self.domain.name(),
        }
    }

    pub fn timing(&self) -> Option<Timing> {
        match self.event {
            Event::Dispatch(it) => Some(it.timing),
            Event::Copy(it) => Some(it.timing),
            _ => None,
        }
    }

    pub fn stream(&self) -> u32 {
        self.event.origin().and_then(|origin| origin.stream).unwrap_or(0)
    }
}

/// A PC sample, with its instruction.
pub struct Sampled<'a> {
    pub process: &'a Process,
    pub dispatch: u64,
    pub correlation: u64,
    pub code_object: u32,
    pub sample: &'a Sample,
    pub instruction: Cow<'a, str>,
    pub source: &'a str,
    /// Of a stochastic one.
    pub snapshot: Option<Snapshot>,
}

impl<'a> Sampled<'a> {
    pub fn all(
        finding: &'a Finding,
        context: &'a Context<'_>,
    ) -> Option<impl Iterator<Item = Self>> {
        let Found::Samples { dispatch, code_object, ref samples } = finding.content else {
            return None;
        };
        let process = context.definitions.processes.get(&finding.process)?;
        let correlation = context.chosen(process.id, dispatch)?.correlation;
        let (is_stochastic, decoded) =
            (context.survey.inspection.as_ref()?.is_stochastic, context.decoded.get(&process.id));
        Some(samples.iter().filter_map(move |sample| {
            let known =
                decoded.and_then(|it| it.listing.instruction((code_object, sample.address)));
            let unknown = || {
                format!("(unknown, at {:#x} of code object {code_object})", sample.address).into()
            };
            let (instruction, source) = known.map_or_else(
                || (unknown(), ""),
                |it| (it.text.as_str().into(), it.source.as_str()),
            );
            let snapshot = if is_stochastic { Some(Snapshot::of(sample.snapshot)?) } else { None };
            Some(Self {
                process,
                dispatch,
                correlation,
                code_object,
                sample,
                instruction,
                source,
                snapshot,
            })
        }))
    }
}

/// A statement of what the trace covers or lacks.
pub struct Remark {
    pub process: Option<rocprof_bpf_model::ProcessId>,
    pub kind: RemarkKind,
    pub span: Span,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemarkKind {
    Coverage,
    Gap,
    Loss,
}

impl RemarkKind {
    pub fn name(self) -> &'static str {
        ["COVERAGE", "GAP", "LOSS"][self as usize]
    }
}

impl Remark {
    pub fn of(event: &Event) -> Option<Self> {
        let (process, kind, span, text) = match event {
            Event::Coverage(it) => (
                Some(it.process),
                RemarkKind::Coverage,
                it.span,
                format!("traced with {}", it.level),
            ),
            Event::Gap(it) => (it.process, RemarkKind::Gap, it.span, it.reason.to_string()),
            Event::Loss(it) => {
                let text = format!(
                    "lost {} calls and {} kernels, copies or memory events",
                    it.calls, it.activities
                );
                (it.process, RemarkKind::Loss, it.span, text)
            }
            _ => return None,
        };
        Some(Self { process, kind, span, text })
    }
}
