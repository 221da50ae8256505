//! What HIP puts on a stream besides kernels and copies.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Domain, FlowId, Function, Origin, ThreadId, Time, Timing};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub origin: Origin,
    /// A graph launch has the times of its call. The others have those of a barrier on the GPU.
    pub timing: Timing,
    pub agent: Option<AgentId>,
    /// As for a dispatch. A graph launch has that of its first kernel.
    pub queue: u32,
    pub kind: CommandKind,
}

impl Command {
    /// For a wait, the queue that recorded its event. For any other, its own.
    pub fn source_queue(&self) -> u32 {
        match self.kind {
            CommandKind::EventWait { source_queue, .. } => source_queue,
            CommandKind::GraphLaunch { .. } | CommandKind::EventRecord { .. } => self.queue,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommandKind {
    /// A process's executable graphs count from 1, in the order of their first launches.
    GraphLaunch { executable: u32, kernels: u64 },
    /// `event` is the `hipEvent_t`. Waits name this record by `id`.
    EventRecord { event: u64, id: FlowId },
    /// The first kernel behind it in its queue lists `arrow` among its links.
    EventWait { event: u64, record: FlowId, source_queue: u32, arrow: FlowId },
}

impl CommandKind {
    pub const GRAPH_NAMES: [&str; 2] =
        ["HIP_GRAPH_OPERATION_NONE", "HIP_GRAPH_OPERATION_EXEC_LAUNCH"];
    pub const EVENT_NAMES: [&str; 3] = ["HIP_EVENT_NONE", "HIP_EVENT_RECORD", "HIP_EVENT_WAIT"];

    pub fn domain(self) -> Domain {
        match self {
            Self::GraphLaunch { .. } => Domain::HipGraph,
            Self::EventRecord { .. } | Self::EventWait { .. } => Domain::HipEvent,
        }
    }

    /// Its place among its domain's names.
    pub fn operation(self) -> usize {
        match self {
            Self::GraphLaunch { .. } | Self::EventRecord { .. } => 1,
            Self::EventWait { .. } => 2,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::GraphLaunch { .. } => Self::GRAPH_NAMES[self.operation()],
            Self::EventRecord { .. } | Self::EventWait { .. } => {
                Self::EVENT_NAMES[self.operation()]
            }
        }
    }
}

/// What a call means by the handle of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StreamName {
    Null,
    /// `hipStreamPerThread`, which is another stream on each thread.
    OfThread(ThreadId),
    Address(u64),
}

impl StreamName {
    const LEGACY: u64 = 1;
    const PER_THREAD: u64 = 2;

    #[inline]
    pub fn of(handle: u64, thread: ThreadId) -> Self {
        match handle {
            0 | Self::LEGACY => Self::Null,
            Self::PER_THREAD => Self::OfThread(thread),
            _ => Self::Address(handle),
        }
    }

    /// Some functions take the null handle for the stream of their thread.
    #[inline]
    pub fn in_call(handle: u64, thread: ThreadId, function: &Function) -> Self {
        match Self::of(handle, thread) {
            Self::Null if function.has_default_stream_per_thread() => Self::OfThread(thread),
            name => name,
        }
    }

    pub fn handle(self) -> u64 {
        match self {
            Self::Null => 0,
            Self::OfThread(_) => Self::PER_THREAD,
            Self::Address(handle) => handle,
        }
    }
}

/// From `since` on, calls mean the stream with this number when they pass this handle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamHandle {
    /// The one that first passed it.
    pub thread: ThreadId,
    pub since: Time,
    pub handle: u64,
    pub stream: u32,
}
