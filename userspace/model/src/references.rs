//! The ids and times inside an event, for those who cut recordings up or join them.

use crate::{
    AgentId, Correlation, EnumerationId, Event, FlowId, Format, Found, FunctionId, KernelId, Named,
    Origin, ProcessId, Span, StackId, ThreadId, Time, Timing,
};

/// The id of any definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Agent(AgentId),
    Enumeration(EnumerationId),
    Function(FunctionId),
    Process(ProcessId),
    Thread(ThreadId),
    Kernel(KernelId),
    Stack(StackId),
}

/// Is shown each id that an event refers to, and each time, and may change them.
pub trait Visitor {
    /// Returns the number to put in its place.
    fn id(&mut self, id: Id, number: u32) -> u32;
    fn time(&mut self, _: &mut Time) {}
    /// Comes after the id of the thread.
    fn correlation(&mut self, _: &mut Correlation) {}
    fn flow(&mut self, _: &mut FlowId) {}
}

macro_rules! visit {
    ($visitor:ident: $($kind:ident $ids:expr),*) => {{$(
        for id in $ids {
            id.0 = $visitor.id(Id::$kind(*id), id.0);
        }
    )*}};
}

fn visit_origin(origin: &mut Origin, visitor: &mut impl Visitor) {
    visit!(visitor: Thread [&mut origin.thread], Stack origin.stack.iter_mut());
    visitor.time(&mut origin.submitted);
    origin.flow.iter_mut().for_each(|flow| visitor.flow(flow));
    for cause in origin.cause.iter_mut().chain(&mut origin.root_cause) {
        visit!(visitor: Function [&mut cause.function]);
        visitor.correlation(&mut cause.correlation);
    }
}

fn visit_timing(timing: &mut Timing, visitor: &mut impl Visitor) {
    if let Timing::Ran(Span { start: time, .. }) | Timing::Unfinished(time) = timing {
        visitor.time(time);
    }
}

impl Event {
    /// The id that it defines.
    #[inline]
    pub fn defines(&self) -> Option<Id> {
        Some(match self {
            Self::Agent(it) => Id::Agent(it.id),
            Self::Enumeration(it) => Id::Enumeration(it.id),
            Self::Function(it) => Id::Function(it.id),
            Self::Process(it) => Id::Process(it.id),
            Self::Thread(it) => Id::Thread(it.id),
            Self::Kernel(it) => Id::Kernel(it.id),
            Self::Stack(it) => Id::Stack(it.id),
            _ => return None,
        })
    }

    /// From when it was asked for until it was over, or last seen.
    #[inline]
    pub fn extent(&self) -> Option<Span> {
        let until = |origin: &Origin, timing| match timing {
            Timing::Unfinished(last_seen) => Span::between(origin.submitted, last_seen),
            _ => Span::between(origin.submitted, timing.span_or(origin.submitted).end()),
        };
        Some(match self {
            Self::Call(it) => it.span,
            Self::Marker(it) => it.span,
            Self::Dispatch(it) => until(&it.origin, it.timing),
            Self::Copy(it) => until(&it.origin, it.timing),
            Self::Allocation(it) => it.span,
            Self::Scratch(it) => it.span,
            Self::Coverage(it) => it.span,
            Self::Gap(it) => it.span,
            Self::Loss(it) => it.span,
            Self::ProcessEnd(it) => Span::at(it.time),
            _ => return None,
        })
    }

    /// A definition's own id comes first.
    pub fn visit(&mut self, visitor: &mut impl Visitor) {
        if let Some(origin) = self.origin_mut() {
            visit_origin(origin, visitor);
        }
        let time = match self {
            Self::Start(it) => &mut it.time,
            Self::End(time) => time,
            Self::Inspection(_) | Self::WallClock(_) | Self::PartOf(_) | Self::StillOpen => return,
            Self::Agent(it) => return visit!(visitor: Agent [&mut it.id]),
            Self::Enumeration(it) => return visit!(visitor: Enumeration [&mut it.id]),
            Self::Stack(it) => return visit!(visitor: Stack [&mut it.id]),
            Self::Thread(it) => {
                return visit!(visitor: Thread [&mut it.id], Process [&mut it.process]);
            }
            Self::Kernel(it) => {
                return visit!(visitor: Kernel [&mut it.id], Process [&mut it.process]);
            }
            Self::Function(it) => {
                let formats = it.parameters.iter_mut().map(|it| &mut it.format);
                let named = formats.chain(&mut it.returns).filter_map(|format| match format {
                    Format::Named(id) => Some(id),
                    _ => None,
                });
                return visit!(visitor: Function [&mut it.id], Enumeration named);
            }
            Self::Process(it) => {
                visit!(visitor: Process [&mut it.id]);
                &mut it.started
            }
            Self::Call(it) => {
                visit!(visitor: Thread [&mut it.thread], Function [&mut it.function], Stack it.stack.iter_mut());
                visitor.correlation(&mut it.correlation);
                it.flows.iter_mut().for_each(|flow| visitor.flow(flow));
                &mut it.span.start
            }
            Self::Marker(it) => {
                visit!(visitor: Thread [&mut it.thread]);
                visitor.correlation(&mut it.correlation);
                &mut it.span.start
            }
            Self::Naming(it) => {
                visit!(visitor: Thread [&mut it.thread]);
                return match &mut it.target {
                    Named::Thread(id) => visit!(visitor: Thread [id]),
                    Named::Agent(id) => visit!(visitor: Agent [id]),
                    Named::Stream(_) | Named::Device(_) => {}
                };
            }
            Self::Dispatch(it) => {
                visit!(visitor: Kernel it.kernel.iter_mut(), Agent it.agent.iter_mut());
                if let Some(copy) = &mut it.copy {
                    visit!(visitor: Agent copy.source.iter_mut().chain(&mut copy.destination));
                }
                return visit_timing(&mut it.timing, visitor);
            }
            Self::Copy(it) => {
                visit!(visitor: Agent it.source.iter_mut().chain(&mut it.destination));
                return visit_timing(&mut it.timing, visitor);
            }
            Self::Allocation(it) => {
                visit!(visitor: Agent it.agent.iter_mut());
                &mut it.span.start
            }
            Self::Scratch(it) => {
                visit!(visitor: Agent it.agent.iter_mut());
                &mut it.span.start
            }
            Self::Coverage(it) => {
                visit!(visitor: Process [&mut it.process]);
                &mut it.span.start
            }
            Self::Gap(it) => {
                visit!(visitor: Process it.process.iter_mut());
                &mut it.span.start
            }
            Self::Loss(it) => {
                visit!(visitor: Process it.process.iter_mut());
                &mut it.span.start
            }
            Self::ProcessEnd(it) => {
                visit!(visitor: Process [&mut it.process]);
                &mut it.time
            }
            Self::Finding(it) => {
                visit!(visitor: Process [&mut it.process]);
                if let Found::Samples { samples, .. } = &mut it.content {
                    samples.iter_mut().for_each(|sample| visitor.time(&mut sample.time));
                }
                return;
            }
        };
        visitor.time(time);
    }
}
