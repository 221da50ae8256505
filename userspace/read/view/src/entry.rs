//! Sorts each kind of event into one of the few shapes that readers know.

use rocprof_bpf_model::{
    Event, GapReason, GpuState, ImportGap, Incident, Inspection, Level, Loss, Measurement, Process,
    ProcessEnd, ProcessId, Purpose, Span, Start, Time,
};

use crate::{Activity, CpuDetail, Detail, OnCpu, View};

pub enum Entry<'a> {
    Start(&'a Start),
    End(Time),
    /// A process has been met, or described again after an `exec`.
    Process(&'a Process),
    Exit(&'a ProcessEnd),
    Activity(Activity<'a>),
    Cpu(OnCpu<'a>),
    Incident(&'a Incident),
    GpuState(&'a GpuState),
    Remark(Remark<'a>),
    Inspection(&'a Inspection),
    Measurement(&'a Measurement),
    /// It only defines something, or refers to something that was never defined.
    Nothing,
}

/// A statement of what the trace covers or lacks.
#[derive(Clone, Copy)]
pub struct Remark<'a> {
    /// `None` for the whole host.
    pub process: Option<ProcessId>,
    pub span: Span,
    pub subject: Subject<'a>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Coverage(Level),
    Gap(&'a GapReason),
    Loss(&'a Loss),
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn of(event: &'a Event, view: &'a View) -> Self {
        let activity = |detail| Activity::new(detail, view).map_or(Self::Nothing, Self::Activity);
        let on_cpu = |detail| OnCpu::new(detail, view).map_or(Self::Nothing, Self::Cpu);
        let remark = |process, span, subject| Self::Remark(Remark { process, span, subject });
        match event {
            Event::Call(call) => match view.definitions().functions.get(&call.function) {
                Some(function) => activity(Detail::Call(call, function)),
                None => Self::Nothing,
            },
            Event::OperatorCall(call) => match view.definitions().operators.get(&call.operator) {
                Some(operator) => activity(Detail::Operator(call, operator)),
                None => Self::Nothing,
            },
            Event::Marker(marker) => activity(Detail::Marker(marker)),
            Event::Dispatch(dispatch) => activity(Detail::Kernel(dispatch)),
            Event::Copy(copy) => activity(Detail::Copy(copy)),
            Event::Allocation(allocation) => activity(Detail::Allocation(allocation)),
            Event::Scratch(scratch) => activity(Detail::Scratch(scratch)),
            Event::Command(command) => activity(Detail::Command(command)),
            Event::Turn(turn) => on_cpu(CpuDetail::Turn(turn)),
            Event::CpuSample(sample) => on_cpu(CpuDetail::Sample(sample)),
            Event::Coverage(coverage) => {
                remark(Some(coverage.process), coverage.span, Subject::Coverage(coverage.level))
            }
            Event::Gap(gap) => remark(gap.process, gap.span, Subject::Gap(&gap.reason)),
            Event::Loss(loss) => remark(loss.process, loss.span, Subject::Loss(loss)),
            Event::Incident(incident) => Self::Incident(incident),
            Event::GpuState(state) => Self::GpuState(state),
            Event::Start(start) => Self::Start(start),
            Event::End(time) => Self::End(*time),
            Event::Process(process) => Self::Process(process),
            Event::ProcessEnd(end) => Self::Exit(end),
            Event::Inspection(inspection) => Self::Inspection(inspection),
            Event::Measurement(measurement) => Self::Measurement(measurement),
            Event::Agent(_)
            | Event::Enumeration(_)
            | Event::Function(_)
            | Event::Thread(_)
            | Event::Kernel(_)
            | Event::Stack(_)
            | Event::Operator(_)
            | Event::Naming(_)
            | Event::StreamHandle(_)
            | Event::WallClock(_)
            | Event::PartOf(_)
            | Event::StillOpen => Self::Nothing,
        }
    }

    pub fn into_activity(self) -> Option<Activity<'a>> {
        if let Self::Activity(activity) = self { Some(activity) } else { None }
    }
}

impl Remark<'_> {
    pub fn is_coverage(&self) -> bool {
        matches!(self.subject, Subject::Coverage(_))
    }

    /// Whether a GPU may have worked unseen within its span.
    pub fn hides_work(&self) -> bool {
        use GapReason::*;
        match self.subject {
            Subject::Coverage(_) => false,
            Subject::Loss(_) => true,
            Subject::Gap(reason) => matches!(
                reason,
                Paused
                    | OutsidePeriod
                    | BetweenWindows
                    | FilteredOut
                    | Damaged
                    | NotKept { .. }
                    | PlainQueues
                    | SecondRuntime
                    | BeforeInjection
                    | BeforeHipReported
                    | StoodDown
                    | NotListening { .. }
            ),
        }
    }

    pub fn is_filtered_out(&self) -> bool {
        matches!(self.subject, Subject::Gap(GapReason::FilteredOut))
    }

    /// Whether it says that nothing is known of what the host did, or of when it launched.
    pub fn hides_launches(&self) -> bool {
        matches!(self.subject, Subject::Gap(GapReason::Imported(ImportGap::NoLaunches)))
    }

    /// The function whose calls the overhead budget left out.
    pub fn untraced_function(&self) -> Option<&str> {
        let Subject::Gap(GapReason::OverBudget { function, .. }) = self.subject else {
            return None;
        };
        Some(function)
    }

    /// Whether that function may be a synchronization.
    pub fn hides_waits(&self, view: &View) -> bool {
        let purpose = self.untraced_function().map(|function| view.purpose_of(function));
        matches!(purpose, Some(None | Some(Purpose::Synchronize)))
    }

    pub fn kind(&self) -> &'static str {
        match self.subject {
            Subject::Coverage(_) => "COVERAGE",
            Subject::Gap(_) => "GAP",
            Subject::Loss(_) => "LOSS",
        }
    }

    pub fn text(&self) -> String {
        match self.subject {
            Subject::Coverage(level) => format!("traced with {level}"),
            Subject::Gap(reason) => reason.to_string(),
            Subject::Loss(Loss { calls, activities, .. }) => {
                format!("lost {calls} calls and {activities} kernels, copies or memory events")
            }
        }
    }
}
