//! The ids and times inside an event, for those who cut recordings up or join them.

use crate::{
    AgentId, CommandKind, Correlation, EnumerationId, Event, FlowId, Format, FunctionId, KernelId,
    Measured, Named, OperatorId, Origin, Party, ProcessId, Span, StackId, ThreadId, Time, Timing,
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
    Operator(OperatorId),
}

/// Is shown each id that an event refers to, and each time, and may change them.
pub trait Visitor {
    /// Returns the number to put in its place.
    fn id(&mut self, id: Id, number: u32) -> u32;
    fn time(&mut self, _: &mut Time) {}
    fn span(&mut self, span: &mut Span) {
        self.time(&mut span.start);
    }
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
    if let Some(call) = &mut origin.operator {
        visit!(visitor: Operator [&mut call.operator]);
        visitor.correlation(&mut call.correlation);
    }
}

fn visit_timing(timing: &mut Timing, visitor: &mut impl Visitor) {
    match timing {
        Timing::Ran(span) => visitor.span(span),
        Timing::Unfinished(time) => visitor.time(time),
        Timing::Untimed(_) => {}
    }
}

impl Event {
    /// The id that it defines.
    #[inline]
    pub fn defines(&self) -> Option<Id> {
        Some(match self {
            Self::Agent(agent) => Id::Agent(agent.id),
            Self::Enumeration(enumeration) => Id::Enumeration(enumeration.id),
            Self::Function(function) => Id::Function(function.id),
            Self::Process(process) => Id::Process(process.id),
            Self::Thread(thread) => Id::Thread(thread.id),
            Self::Kernel(kernel) => Id::Kernel(kernel.id),
            Self::Stack(stack) => Id::Stack(stack.id),
            Self::Operator(operator) => Id::Operator(operator.id),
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
            Self::Call(call) => call.span,
            Self::Marker(marker) => marker.span,
            Self::OperatorCall(call) => call.span,
            Self::Dispatch(dispatch) => until(&dispatch.origin, dispatch.timing),
            Self::Copy(copy) => until(&copy.origin, copy.timing),
            Self::Command(command) => until(&command.origin, command.timing),
            Self::Allocation(allocation) => allocation.span,
            Self::Scratch(scratch) => scratch.span,
            Self::Coverage(coverage) => coverage.span,
            Self::Gap(gap) => gap.span,
            Self::Loss(loss) => loss.span,
            Self::ProcessEnd(end) => Span::at(end.time),
            Self::Turn(turn) => turn.span(),
            Self::CpuSample(sample) => Span::at(sample.time),
            Self::Incident(incident) => incident.span,
            Self::GpuState(state) => Span::at(state.time),
            _ => return None,
        })
    }

    /// A definition's own id comes first.
    pub fn visit(&mut self, visitor: &mut impl Visitor) {
        if let Some(origin) = self.origin_mut() {
            visit_origin(origin, visitor);
        }
        let time = match self {
            Self::Start(start) => &mut start.time,
            Self::End(time) => time,
            Self::Inspection(_) | Self::WallClock(_) | Self::PartOf(_) | Self::StillOpen => return,
            Self::Agent(agent) => return visit!(visitor: Agent [&mut agent.id]),
            Self::Enumeration(enumeration) => {
                return visit!(visitor: Enumeration [&mut enumeration.id]);
            }
            Self::Stack(stack) => return visit!(visitor: Stack [&mut stack.id]),
            Self::Thread(thread) => {
                return visit!(visitor: Thread [&mut thread.id], Process [&mut thread.process]);
            }
            Self::Kernel(kernel) => {
                visit!(visitor: Kernel [&mut kernel.id], Process [&mut kernel.process]);
                return visit!(visitor: Agent kernel.code.iter_mut().map(|code| &mut code.agent));
            }
            Self::Function(function) => {
                let formats = function.parameters.iter_mut().map(|parameter| &mut parameter.format);
                let named =
                    formats.chain(&mut function.returns).filter_map(|format| match format {
                        Format::Named(id) => Some(id),
                        _ => None,
                    });
                return visit!(visitor: Function [&mut function.id], Enumeration named);
            }
            Self::Process(process) => {
                visit!(visitor: Process [&mut process.id]);
                &mut process.started
            }
            Self::Call(call) => {
                visit!(visitor: Thread [&mut call.thread], Function [&mut call.function], Stack call.stack.iter_mut());
                visitor.correlation(&mut call.correlation);
                call.flows.iter_mut().for_each(|flow| visitor.flow(flow));
                return visitor.span(&mut call.span);
            }
            Self::Marker(marker) => {
                visit!(visitor: Thread [&mut marker.thread]);
                visitor.correlation(&mut marker.correlation);
                return visitor.span(&mut marker.span);
            }
            Self::Operator(operator) => {
                return visit!(visitor: Operator [&mut operator.id], Operator operator.parent.iter_mut());
            }
            Self::OperatorCall(call) => {
                visit!(visitor: Thread [&mut call.thread], Operator [&mut call.operator]);
                visitor.correlation(&mut call.correlation);
                for other in call.parent.iter_mut().chain(&mut call.forward) {
                    visitor.correlation(other);
                }
                return visitor.span(&mut call.span);
            }
            Self::Naming(naming) => {
                visit!(visitor: Thread [&mut naming.thread]);
                return match &mut naming.target {
                    Named::Thread(id) => visit!(visitor: Thread [id]),
                    Named::Agent(id) => visit!(visitor: Agent [id]),
                    Named::Stream(_) | Named::Device(_) => {}
                };
            }
            Self::Dispatch(dispatch) => {
                visit!(visitor: Kernel dispatch.kernel.iter_mut(), Agent dispatch.agent.iter_mut());
                if let Some(copy) = &mut dispatch.copy {
                    visit!(visitor: Agent copy.source.iter_mut().chain(&mut copy.destination));
                }
                dispatch.links.awaited.iter_mut().for_each(|flow| visitor.flow(flow));
                return visit_timing(&mut dispatch.timing, visitor);
            }
            Self::Command(command) => {
                visit!(visitor: Agent command.agent.iter_mut());
                match &mut command.kind {
                    CommandKind::GraphLaunch { .. } => {}
                    CommandKind::EventRecord { id, .. } => visitor.flow(id),
                    CommandKind::EventWait { record, arrow, .. } => {
                        visitor.flow(record);
                        visitor.flow(arrow);
                    }
                }
                return visit_timing(&mut command.timing, visitor);
            }
            Self::StreamHandle(handle) => {
                visit!(visitor: Thread [&mut handle.thread]);
                &mut handle.since
            }
            Self::Copy(copy) => {
                visit!(visitor: Agent copy.source.iter_mut().chain(&mut copy.destination));
                return visit_timing(&mut copy.timing, visitor);
            }
            Self::Allocation(allocation) => {
                visit!(visitor: Agent allocation.agent.iter_mut());
                return visitor.span(&mut allocation.span);
            }
            Self::Scratch(scratch) => {
                visit!(visitor: Agent scratch.agent.iter_mut());
                return visitor.span(&mut scratch.span);
            }
            Self::Coverage(coverage) => {
                visit!(visitor: Process [&mut coverage.process]);
                return visitor.span(&mut coverage.span);
            }
            Self::Gap(gap) => {
                visit!(visitor: Process gap.process.iter_mut());
                return visitor.span(&mut gap.span);
            }
            Self::Loss(loss) => {
                visit!(visitor: Process loss.process.iter_mut());
                return visitor.span(&mut loss.span);
            }
            Self::ProcessEnd(end) => {
                visit!(visitor: Process [&mut end.process]);
                &mut end.time
            }
            Self::Turn(turn) => {
                visit!(visitor: Thread [&mut turn.thread]);
                if let Some(wait) = &mut turn.wait {
                    visit!(visitor: Stack wait.stack.iter_mut());
                    for party in wait.waker.iter_mut().chain(&mut wait.core_holder) {
                        if let Party::Thread(id) = party {
                            visit!(visitor: Thread [id]);
                        }
                    }
                }
                let mut parts = [turn.ran, turn.blocked(), turn.ready()];
                parts.iter_mut().for_each(|part| visitor.span(part));
                let [ran, blocked, ready] = parts;
                turn.ran = ran;
                if let Some(wait) = &mut turn.wait {
                    wait.blocked_nanoseconds = blocked.nanoseconds;
                    wait.ready_nanoseconds = ready.nanoseconds;
                }
                return;
            }
            Self::CpuSample(sample) => {
                visit!(visitor: Thread [&mut sample.thread], Stack sample.stack.iter_mut());
                &mut sample.time
            }
            Self::Incident(incident) => {
                visit!(visitor: Process [&mut incident.process], Agent incident.gpu.iter_mut());
                for site in incident.what.sites_mut() {
                    visit!(visitor: Stack site.stack.iter_mut());
                    visitor.time(&mut site.time);
                }
                return visitor.span(&mut incident.span);
            }
            Self::GpuState(state) => {
                visit!(visitor: Agent [&mut state.gpu]);
                &mut state.time
            }
            Self::Measurement(measurement) => {
                visit!(visitor: Process [&mut measurement.process]);
                if let Measured::Samples { samples, .. } = &mut measurement.content {
                    samples.iter_mut().for_each(|sample| visitor.time(&mut sample.time));
                }
                return;
            }
        };
        visitor.time(time);
    }
}
