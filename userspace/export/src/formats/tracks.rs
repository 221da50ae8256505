//! Which row of a timeline a record belongs on.

use rocprof_bpf_model::{AgentId, Direction, Event, MarkerKind, ProcessId, ThreadId, Timing};

use crate::{context::Context, record::Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    Calls(ThreadId),
    /// Apart from calls, since a range need not nest with them.
    Ranges(ThreadId),
    FreeRanges,
    Queue(Option<AgentId>, u32),
    Stream(Option<AgentId>, Option<u32>),
    Copies(Option<AgentId>, Direction),
    /// Kernels and copies with no GPU times, at the instant when they were submitted.
    Untimed(Option<AgentId>),
    Allocations,
    Scratch(Option<AgentId>),
    MemoryInUse(AgentId),
    Coverage,
    Missing,
}

impl Track {
    pub fn of(record: &Record<'_>, context: &Context<'_>) -> Self {
        let (gpu, track) = match record.event {
            Event::Marker(marker) if marker.kind == MarkerKind::Free => return Self::FreeRanges,
            Event::Marker(_) => return Self::Ranges(record.thread.id),
            Event::Allocation(_) => return Self::Allocations,
            Event::Scratch(scratch) => return Self::Scratch(scratch.agent),
            Event::Dispatch(it) if context.options.groups_by_stream => {
                (it.agent, Self::Stream(it.agent, it.origin.stream))
            }
            Event::Dispatch(it) => (it.agent, Self::Queue(it.agent, it.queue)),
            Event::Copy(it) => {
                let gpu = if it.direction == Direction::DeviceToHost {
                    it.source
                } else {
                    it.destination
                };
                (gpu, Self::Copies(gpu, it.direction))
            }
            _ => return Self::Calls(record.thread.id),
        };
        if matches!(record.timing(), Some(Timing::Ran(_))) { track } else { Self::Untimed(gpu) }
    }

    /// Whether its spans lie inside each other, where they overlap at all.
    pub fn nests(self) -> bool {
        matches!(self, Self::Calls(_) | Self::Ranges(_))
    }

    pub fn title(self, process: ProcessId, context: &Context<'_>) -> String {
        let gpu = |agent, what: &str| context.agent_title(process, agent, what);
        let thread = |id| {
            let thread = context.definitions.threads.get(&id);
            thread
                .map(|it| format!("{} {}", context.definitions.thread_name(it), it.tid.host))
                .unwrap_or_default()
        };
        match self {
            Self::Calls(id) => thread(id),
            Self::Ranges(id) => format!("ROCTx of {}", thread(id)),
            Self::FreeRanges => "ROCTx start and stop".into(),
            Self::Queue(agent, queue) => gpu(agent, &format!("queue {queue}")),
            Self::Stream(agent, stream) => gpu(agent, &context.stream_title(process, stream)),
            Self::Copies(agent, direction) => {
                let way =
                    ["copies", "host to host", "copies in", "copies out", "copies from a GPU"]
                        [direction as usize];
                gpu(agent, way)
            }
            Self::Untimed(None) => "Submitted, no GPU times".into(),
            Self::Untimed(agent) => gpu(agent, "submitted, no GPU times"),
            Self::Allocations => "Memory allocations".into(),
            Self::Scratch(agent) => gpu(agent, "scratch"),
            Self::MemoryInUse(agent) => gpu(Some(agent), "memory in use"),
            Self::Coverage => "Coverage".into(),
            Self::Missing => "Coverage: gaps and losses".into(),
        }
    }
}
