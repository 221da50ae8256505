//! One entry of a recording.

use serde::{Deserialize, Serialize};

use crate::{
    Agent, Allocation, Call, Coverage, Dispatch, Enumeration, Finding, Function, Gap, Inspection,
    Kernel, Loss, Marker, MemoryCopy, Naming, Origin, Process, ProcessEnd, Scratch, Stack, Start,
    Thread, Time,
};

/// Events are in the order in which they became complete, which is not the order of their times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Start(Start),
    /// The last event of a recording that was finished properly.
    End(Time),
    Agent(Agent),
    Enumeration(Enumeration),
    Function(Function),
    Process(Process),
    Thread(Thread),
    Kernel(Kernel),
    Stack(Stack),
    Call(Call),
    Marker(Marker),
    Naming(Naming),
    Dispatch(Dispatch),
    Copy(MemoryCopy),
    Allocation(Allocation),
    Scratch(Scratch),
    Coverage(Coverage),
    Gap(Gap),
    Loss(Loss),
    ProcessEnd(ProcessEnd),
    Inspection(Inspection),
    Finding(Finding),
}

impl Event {
    pub fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Dispatch(Dispatch { origin, .. })
            | Self::Copy(MemoryCopy { origin, .. })
            | Self::Allocation(Allocation { origin, .. })
            | Self::Scratch(Scratch { origin, .. }) => Some(origin),
            _ => None,
        }
    }

    pub fn origin_mut(&mut self) -> Option<&mut Origin> {
        match self {
            Self::Dispatch(Dispatch { origin, .. })
            | Self::Copy(MemoryCopy { origin, .. })
            | Self::Allocation(Allocation { origin, .. })
            | Self::Scratch(Scratch { origin, .. }) => Some(origin),
            _ => None,
        }
    }
}
