//! The kinds of finding, and what to do about each.

use rocprof_bpf_view::idle::Cause;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LaunchBound,
    SyncEveryLaunch,
    PageableCopies,
    TinyCopies,
    AllocationInLoop,
    IgnoredErrors,
    NeverFreed,
    DecodeBound,
    Neighbour,
    HostElsewhere,
    Compiling,
    Computing,
    Gil,
    Loader,
    OtherThread,
    File,
    Network,
    Sleeping,
    Core,
    Throttled,
    Blocked,
    GraphGaps,
    QueuedKernels,
    Waits,
    Copies,
    SlowLaunches,
    Allocating,
    ExposedCollectives,
    WarmUp,
    Pauses,
    Evicted,
    SlowClock,
    DispatchGaps,
    HiddenSynchronization,
    SlowGemm,
    SlowAttention,
    SlowConvolution,
    UnfusedAttention,
    ElementwiseRuns,
    LayoutChanges,
    Recomputation,
    HotKernels,
    Peer,
    GarbageCollection,
    CompilingOnce,
}

impl Kind {
    /// `None` for a cause that is no fault, or that other findings describe better.
    pub(super) fn of(cause: Cause) -> Option<Self> {
        Some(match cause {
            Cause::Computing => Self::Computing,
            Cause::Gil => Self::Gil,
            Cause::Loader => Self::Loader,
            Cause::OtherThread => Self::OtherThread,
            Cause::File => Self::File,
            Cause::Network => Self::Network,
            Cause::Sleeping => Self::Sleeping,
            Cause::Compiling => Self::Compiling,
            Cause::Core => Self::Core,
            Cause::Throttled => Self::Throttled,
            Cause::Blocked => Self::Blocked,
            Cause::Peer => Self::Peer,
            Cause::GarbageCollection => Self::GarbageCollection,
            Cause::RocmCall
            | Cause::Launched
            | Cause::Requests
            | Cause::Unknown
            | Cause::Evicted => return None,
        })
    }

    /// Its title, and the usual remedy.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::LaunchBound => (
                "Kernels end faster than the host can launch them",
                "Fuse them, enlarge the batch, or replay them as a HIP graph.",
            ),
            Self::SyncEveryLaunch => (
                "The host synchronizes after every launch",
                "Queue many kernels, and wait once. In PyTorch, look for .item(), .cpu() and prints.",
            ),
            Self::PageableCopies => (
                "Copies use pageable memory",
                "Use hipHostMalloc, or pin_memory=True, and copy ahead on another stream.",
            ),
            Self::TinyCopies => (
                "Many copies are tiny",
                "Pack them into one buffer, or pass the values as kernel arguments.",
            ),
            Self::AllocationInLoop => (
                "Memory is allocated and freed in the loop",
                "Allocate once and reuse it, or use a pool such as hipMallocAsync's.",
            ),
            Self::IgnoredErrors => (
                "Calls failed, and the process went on launching",
                "Check each result. If these failures are expected, test for the cause beforehand.",
            ),
            Self::NeverFreed => (
                "Memory keeps being allocated, and is never freed",
                "Free it in the loop. A trace with --stacks shows who allocates it.",
            ),
            Self::DecodeBound => (
                "The GPU waits for input to be decoded",
                "Decode in batches, and a step ahead on another thread.",
            ),
            Self::Neighbour => (
                "Another process holds the same GPU",
                "Give each its own GPU, with ROCR_VISIBLE_DEVICES or the scheduler.",
            ),
            Self::HostElsewhere => (
                "The GPU waits while the host is busy elsewhere",
                "Trace again with --cpu, which names the code that the host was in.",
            ),
            Self::Compiling => (
                "Kernels are compiled or loaded inside the loop",
                "Compile them once, before the loop, and keep the compiler's cache. Look for shapes that keep changing.",
            ),
            Self::CompilingOnce => (
                "Kernels are compiled or loaded when they are first needed",
                "It is paid once. Keep the compiler's cache between runs, or trace for longer.",
            ),
            Self::Computing => (
                "The GPU waits while the host computes",
                "Make that code faster, move it to the GPU or a worker, or do it while the last step's kernels run.",
            ),
            Self::Gil => (
                "The launching thread waits for the GIL",
                "Move the other thread's work to a process of its own, or to code that releases the GIL.",
            ),
            Self::Loader => (
                "The GPU waits for a loader, or another process",
                "Add workers, prefetch further ahead, or make each batch cheaper to prepare.",
            ),
            Self::OtherThread => (
                "The GPU waits for another thread",
                "Have that thread work a step ahead, or share its work among several.",
            ),
            Self::File => (
                "The GPU waits while a file is read or written",
                "Read ahead and write behind on another thread, or keep the data in memory or on a local disk.",
            ),
            Self::Network => (
                "The GPU waits for the network",
                "Fetch ahead on another thread, or keep a copy on this host.",
            ),
            Self::Sleeping => (
                "The GPU waits while the host sleeps",
                "Remove the sleep, or wait for the event itself in place of polling for it.",
            ),
            Self::Core => (
                "The launching thread waits for a core",
                "Give the job cores of its own, or run fewer threads and workers beside it.",
            ),
            Self::Throttled => (
                "The job is throttled by its CPU limit",
                "Raise the container's CPU limit, or run fewer threads in it: see OMP_NUM_THREADS.",
            ),
            Self::GraphGaps => (
                "The GPU idles between the kernels of a graph",
                "Each kernel pays for its dispatch, also in a graph. Fuse small kernels, or enlarge the batch.",
            ),
            Self::QueuedKernels => (
                "Kernels wait in their queue",
                "Look in Perfetto for what they wait for: an event, another stream or a host function.",
            ),
            Self::Waits => (
                "The GPU runs dry while the host waits for it",
                "Wait less often, and queue the next kernels before waiting for the last.",
            ),
            Self::Copies => {
                ("The GPU waits for copies", "Copy less, or copy a step ahead on another stream.")
            }
            Self::SlowLaunches => (
                "The GPU waits for launches to arrive",
                "Launch ahead of the GPU. A trace with --cpu shows whether HIP is loading code in those calls.",
            ),
            Self::Allocating => (
                "The GPU waits while memory is allocated or freed",
                "Allocate before the first kernel, and free after the last.",
            ),
            Self::ExposedCollectives => (
                "Compute does not hide the collectives",
                "Run them on another stream beside compute, and trace all ranks to see whether one is late.",
            ),
            Self::WarmUp => (
                "Warm-up takes much of the run",
                "It is paid once. Trace for longer, or leave it out with --step.",
            ),
            Self::Pauses => (
                "The job pauses between steps",
                "That is no fault in a server that waits for requests. Otherwise --cpu names the code.",
            ),
            Self::Evicted => (
                "The driver took the job's queues off the GPU",
                "That is no fault of the job's kernels. Leave GPU memory some room, and turn off NUMA balancing.",
            ),
            Self::SlowClock => (
                "Kernels grew slower as the GPU's clock fell",
                "Look at its power and temperature in Perfetto: it has met its power cap, or is not cooled enough.",
            ),
            Self::DispatchGaps => (
                "The GPU idles between small kernels",
                "Each kernel pays for its dispatch. Fuse them, or enlarge the batch.",
            ),
            Self::HiddenSynchronization => (
                "An operator makes the host wait for the GPU",
                "Keep the value on the GPU, or fetch it less often: look for .item(), .cpu() and `if tensor`.",
            ),
            Self::SlowGemm => (
                "GEMMs run far under their roofline",
                "Tune them with PYTORCH_TUNABLEOP_ENABLED=1, join small ones, or pad sizes to multiples of 128.",
            ),
            Self::SlowAttention => (
                "Attention runs far under its roofline",
                "Try another backend. On ROCm, that is AITER's or CK's flash attention in place of Triton's.",
            ),
            Self::SlowConvolution => (
                "Convolutions run far under their roofline",
                "Enlarge the batch, use channels_last, and let the library search: torch.backends.cudnn.benchmark.",
            ),
            Self::UnfusedAttention => (
                "Attention is not fused",
                "Call scaled_dot_product_attention, with types and a mask that its flash backend takes.",
            ),
            Self::ElementwiseRuns => (
                "Runs of elementwise kernels could each be one",
                "Give that module to torch.compile, or use a fused operator, such as rms_norm or a fused optimizer.",
            ),
            Self::LayoutChanges => (
                "Kernels only cast, transpose or rearrange tensors",
                "Keep tensors in one type and layout. For convolutions: channels_last, and PYTORCH_MIOPEN_SUGGEST_NHWC=1.",
            ),
            Self::Recomputation => (
                "The backward pass runs forward operators again",
                "That is checkpointing. If there is memory to spare, checkpoint fewer layers.",
            ),
            Self::HotKernels => (
                "A few kernels take most of the time",
                "Their FLOPs are not in the trace. Tune them, or try another library's; --pmc shows what bounds them.",
            ),
            Self::Peer => (
                "The GPU waits while the host waits for another rank",
                "Trace all ranks to see which is late. Keep collectives on the GPU, with the nccl backend.",
            ),
            Self::GarbageCollection => (
                "The GPU waits while Python collects garbage",
                "Call gc.freeze() after start-up, or gc.disable() and collect at the same step on all ranks.",
            ),
            Self::Blocked => (
                "The GPU waits while the host is blocked",
                "See what that code waits for. As root, --cpu shows where it stopped and who woke it.",
            ),
        }
    }
}
