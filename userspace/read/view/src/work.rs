//! A kernel or a copy, cut down to what analyses keep of each.

use std::num::NonZeroU32;

use rocprof_bpf_model::{AgentId, Correlation, Direction, KernelId, Purpose, ThreadId};
use rocprof_bpf_roofline::WorkKind;
use rocprof_bpf_tape::{Item, from_word, to_word};

use crate::{Activity, Detail, Interval};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Compute,
    /// A kernel of RCCL's.
    Collective,
    /// A kernel that only fills memory, or converts a decoded image.
    Helper,
    /// A kernel with which HIP copies.
    CopyKernel,
    /// A copy by a copy engine.
    Copy,
}

impl Role {
    const ALL: [Self; 5] =
        [Self::Compute, Self::Collective, Self::Helper, Self::CopyKernel, Self::Copy];
}

/// Tells the graph launches of one process apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphLaunch(NonZeroU32);

impl GraphLaunch {
    /// The low half of the call's correlation id takes four billion calls to come again.
    pub fn of(call: Correlation) -> Option<Self> {
        NonZeroU32::new(call.0 as u32).map(Self)
    }

    pub fn number(self) -> u64 {
        self.0.get().into()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub submitted: u64,
    /// With no GPU times, this is the instant when it was submitted.
    pub ran: Interval,
    pub kernel: Option<KernelId>,
    /// Set only if it has GPU times.
    pub gpu: Option<AgentId>,
    pub thread: ThreadId,
    pub graph_launch: Option<GraphLaunch>,
    pub role: Role,
    /// The [number](crate::OperatorTraits::module_number) of the module that launched it.
    pub module: u32,
    /// It copies between the host and a GPU.
    pub crosses_bus: bool,
}

impl Work {
    /// `None` for anything but a kernel or a copy.
    #[inline]
    pub fn of(activity: &Activity<'_>) -> Option<Self> {
        let origin = activity.timing().and(activity.origin())?;
        let transfer = activity.transfer();
        let kernel =
            if let Detail::Kernel(dispatch) = activity.detail { Some(dispatch) } else { None };
        let function = activity.outermost_function();
        let purpose = function.map(|function| function.purpose);
        let traits = activity.view.kernel_traits(kernel.and_then(|dispatch| dispatch.kernel));
        let operator =
            origin.operator.and_then(|call| activity.view.operator_traits(call.operator));
        let role = match kernel {
            None => Role::Copy,
            Some(_) if transfer.is_some() => Role::CopyKernel,
            Some(_) if matches!(purpose, Some(Purpose::Copy | Purpose::Decode)) => Role::Helper,
            // A library fills its buffers as it starts, inside a call of its own.
            Some(_) if traits.is_of_runtime && purpose != Some(Purpose::Launch) => Role::Helper,
            Some(_) if purpose == Some(Purpose::Collective) => Role::Collective,
            // A graph hides the call, and leaves only the kernel's name to go by.
            Some(_) if traits.kind == WorkKind::Collective => Role::Collective,
            Some(_) => Role::Compute,
        };
        let is_of_graph = function.is_some_and(|function| function.launches_graph());
        let graph_launch = origin.outermost_call().filter(|_| is_of_graph);
        Some(Self {
            submitted: origin.submitted.0,
            ran: activity.span.into(),
            kernel: kernel.and_then(|dispatch| dispatch.kernel),
            gpu: activity.duration().and(activity.agent()),
            thread: origin.thread,
            graph_launch: graph_launch.and_then(|call| GraphLaunch::of(call.correlation)),
            role,
            module: operator.map_or(0, |operator| operator.module_number),
            crosses_bus: transfer.is_some_and(|transfer| {
                matches!(transfer.direction, Direction::HostToDevice | Direction::DeviceToHost)
            }),
        })
    }

    /// Whether it is a kernel that does the job's own work.
    #[inline]
    pub fn is_own_kernel(&self) -> bool {
        matches!(self.role, Role::Compute | Role::Collective)
    }

    pub fn is_copy(&self) -> bool {
        matches!(self.role, Role::CopyKernel | Role::Copy)
    }

    /// As [`Activity::busy_span`] has it.
    #[inline]
    pub fn keeps_gpu_busy(&self) -> bool {
        self.role != Role::Copy
    }

    /// Two layers of a model run the same kernels, and are told apart by their modules.
    #[inline]
    pub fn identity(&self) -> u64 {
        (u64::from(self.module) << 32).wrapping_add(to_word(self.kernel.map(|id| id.0)))
    }

    /// The sums of these are equal for two sets that hold the same kernels, in whatever order.
    #[inline]
    pub fn signature(&self) -> u64 {
        const ODD_AND_RANDOM: u64 = 0x9e37_79b9_7f4a_7c15;
        let spread = self.identity().max(1).wrapping_mul(ODD_AND_RANDOM);
        (spread ^ (spread >> 32)).wrapping_mul(ODD_AND_RANDOM)
    }
}

/// It goes by the time of its submission.
impl Item for Work {
    type Words = [u64; 8];

    #[inline]
    fn key(&self) -> u64 {
        self.submitted
    }

    #[inline]
    fn to_words(&self) -> Self::Words {
        let [start, length] = self.ran.to_words();
        [
            self.submitted,
            start,
            length,
            to_word(self.kernel.map(|id| id.0)),
            to_word(self.gpu.map(|id| id.0)),
            self.thread.0.into(),
            self.graph_launch.map_or(0, GraphLaunch::number),
            u64::from(self.module) << 8 | (self.role as u64) << 1 | u64::from(self.crosses_bus),
        ]
    }

    #[inline]
    fn from_words(words: Self::Words) -> Self {
        let [submitted, start, length, kernel, gpu, thread, graph_launch, packed] = words;
        Self {
            submitted,
            ran: Interval::from_words([start, length]),
            kernel: from_word(kernel).map(KernelId),
            gpu: from_word(gpu).map(AgentId),
            thread: ThreadId(thread as u32),
            graph_launch: GraphLaunch::of(Correlation(graph_launch)),
            role: Role::ALL[usize::from(packed as u8 >> 1)],
            module: (packed >> 8) as u32,
            crosses_bus: packed & 1 == 1,
        }
    }
}

/// Work that goes by its start.
#[derive(Clone, Copy)]
pub struct Started(pub Work);

impl Item for Started {
    type Words = <Work as Item>::Words;

    #[inline]
    fn key(&self) -> u64 {
        self.0.ran.start
    }

    #[inline]
    fn to_words(&self) -> Self::Words {
        self.0.to_words()
    }

    #[inline]
    fn from_words(words: Self::Words) -> Self {
        Self(Work::from_words(words))
    }
}
