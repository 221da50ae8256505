//! What is missing from a trace, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ProcessId, Span, Time};

/// What a process was traced with, over a span.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub process: ProcessId,
    pub span: Span,
    pub level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Calls,
    /// Kernels as they were launched, with no GPU times.
    Launches,
    GpuTimes,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Calls => "API calls",
            Self::Launches => "launches",
            Self::GpuTimes => "GPU times",
        })
    }
}

/// A span in which something that was asked for may be missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// `None` for the whole host.
    pub process: Option<ProcessId>,
    pub span: Span,
    pub reason: GapReason,
}

/// Some of these are found only in the recordings of earlier releases.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GapReason {
    NewLibrary { path: String, pid: u32 },
    UnprobedLibrary { path: String, pid: u32, error: String },
    MissedMappings,
    NoShim,
    UnknownTable { major: u32 },
    UnsafeQueues { step: u32 },
    PlainQueues,
    NewerShim { version: u32 },
    NoDispatches { launches: u64 },
    NoScratchEvents,
    NoGoodbye,
    ShimBehind,
    Paused,
    OutsidePeriod,
    NoReturnProbes,
    Unidentified { pid: u32 },
    SecondRuntime,
    UndescribedLaunches { calls: u64 },
    CaptureUnderWay,
    NotInjected { reason: String },
    BeforeInjection,
    StacksLost { calls: u64 },
    UnsupportedPython { version: String },
    OverBudget { function: String, pid: u32 },
    InspectionFailed { reason: String },
    InspectionIncomplete { reason: String },
    NotKept { host: String },
    OlderThanKept,
    ThroughHip,
    BeforeHipReported,
    UnreportedCalls { calls: u64 },
    StoodDown,
    UnknownEvents { count: u64 },
    TooManyRanges { limit: u32 },
    CutShort,
    CallsNeedRoot,
    NotWrapped { pid: u32, reason: String },
    NotListening { pid: u32, reason: String },
    ShadowStack,
    CpuInPart { why: String },
    NoCpu { why: String },
    CpuRecordsLost { count: u64 },
    FilteredOut,
    EarlierKernel,
    NoDriverEvents { why: String },
    DriverEventsLost,
    MalformedDriverEvents { count: u64 },
    NoGpuState { why: String },
    Damaged,
    OutdatedShim,
    ShimAlone,
    CopyRings,
    Mismatch { what: Mismatch, count: u64, rocm: String },
    Imported(ImportGap),
    Operators(OperatorGap),
    BetweenWindows,
    CpuOverBudget { thread: String, calls_rocm: bool },
}

/// Why kernels lack their operators, or operators their shapes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatorGap {
    /// One that tells no version is older than any that is known.
    UnknownPyTorch {
        version: Option<String>,
    },
    NotRecorded {
        kernels: u64,
    },
    Lost,
    TooMany,
    NoCapture {
        launches: u64,
    },
    UnlikeCapture {
        kernels: u64,
    },
    UnknownProducts {
        calls: u64,
    },
}

impl fmt::Display for OperatorGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownPyTorch { version } => write!(
                f,
                "its PyTorch was left alone, since the layouts of {} are not known: with --stacks, operators are named from stacks",
                version.as_deref().unwrap_or("so old a version")
            ),
            Self::NotRecorded { kernels } => write!(
                f,
                "{kernels} kernels were launched while PyTorch's operators were not recorded: that needs a shim of this release at work"
            ),
            Self::Lost => f.write_str("some of PyTorch's operators were lost: it called them faster than they were read"),
            Self::TooMany => f.write_str("some operators have no shapes: the process has called them with too many different ones"),
            Self::NoCapture { launches } => write!(
                f,
                "the kernels of {launches} graph launches lack the operators and stacks of their capture, which was not traced: launch the job, or attach before it captures"
            ),
            Self::UnlikeCapture { kernels } => {
                write!(f, "{kernels} kernels of graphs could not be matched with their capture, and lack its operators and stacks")
            }
            Self::UnknownProducts { calls } => {
                write!(f, "{calls} calls of hipblasLtMatmul have no shapes: the making of their layouts was not traced")
            }
        }
    }
}

/// What another tool's file lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportGap {
    CutShort {
        file: String,
    },
    Malformed {
        file: String,
        count: u64,
    },
    /// A gap that the file itself tells of.
    Stated {
        text: String,
    },
    /// Fields that this kind of file never has.
    NotGiven {
        what: String,
    },
    NotImported {
        what: String,
    },
    NoLaunches,
    EarlierWork {
        count: u64,
    },
    WorkWithoutLaunch {
        count: u64,
    },
    LaunchesWithoutWork {
        count: u64,
    },
    NoCapture {
        launches: u64,
    },
    AmbiguousCapture {
        launches: u64,
    },
    NoShapes,
    UnrelatedClocks,
}

/// A sign that ROCm works in a way that is not known here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mismatch {
    Launches,
    Copies,
    Times,
}

impl GapReason {
    /// The user or the application asked for this gap, it is in the nature of an imported file, or it
    /// concerns only a thread that never called ROCm.
    pub fn is_intended(&self) -> bool {
        matches!(
            self,
            Self::Paused
                | Self::OutsidePeriod
                | Self::FilteredOut
                | Self::CpuOverBudget { calls_rocm: false, .. }
                | Self::Imported(ImportGap::NotGiven { .. } | ImportGap::NotImported { .. })
        )
    }
}

impl fmt::Display for GapReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NewLibrary { path, pid } => {
                write!(f, "process {pid} loaded {path} before it was probed: early calls may be missing")
            }
            Self::UnprobedLibrary { path, pid, error } => {
                write!(f, "cannot probe {path} of process {pid}: {error}")
            }
            Self::MissedMappings => {
                f.write_str("the kernel dropped its notices of loaded libraries: one may have been probed late")
            }
            Self::NoShim => f.write_str(
                "no GPU times: start the process with the variables from `rocprof-bpf shim-env`, or add --inject",
            ),
            Self::UnknownTable { major } => {
                write!(f, "no GPU times: this ROCm has an unknown HSA table (version {major})")
            }
            Self::UnsafeQueues { step } => write!(
                f,
                "no kernel times: its shim is too old for this ROCm (HSA table step {step}); restart it with this release's `shim-env`"
            ),
            Self::PlainQueues => {
                f.write_str("the kernels of some queue are missing: its doorbell is rung directly, or the shim is an old one")
            }
            Self::NewerShim { version } => {
                write!(f, "no GPU times: the shim speaks version {version}; upgrade rocprof-bpf")
            }
            Self::NoDispatches { launches } => {
                write!(f, "{launches} launch calls, but the shim saw no kernel reach a queue")
            }
            Self::NoScratchEvents => f.write_str("scratch memory is reported only from ROCm 6.1"),
            Self::NoGoodbye => {
                f.write_str("the process ended abruptly: its last kernels and copies may be missing")
            }
            Self::ShimBehind => f.write_str("the shim had not reported the last kernels and copies when the trace ended"),
            Self::Paused => f.write_str("paused through ROCTx"),
            Self::OutsidePeriod => f.write_str("outside the collection periods"),
            Self::EarlierKernel => {
                f.write_str("a kernel was running before the trace began, and is older than it is shown")
            }
            Self::NoDriverEvents { why } => write!(f, "the driver's events are missing: {why}"),
            Self::DriverEventsLost => f.write_str("some of the driver's events were lost: it made them faster than they were read"),
            Self::MalformedDriverEvents { count } => write!(f, "{count} of the driver's events could not be understood"),
            Self::NoGpuState { why } => write!(f, "part of the GPUs' state is missing: {why}"),
            Self::Damaged => f.write_str("the recording is damaged: some events from about this time are missing"),
            Self::OutdatedShim => f.write_str(
                "no GPU times: its shim is that of release 0.1.0, which is not safe to wake; restart it with this release's `shim-env`",
            ),
            Self::ShimAlone => f.write_str("no calls are traced: in a running process, --calls in-process has only the shim"),
            Self::CopyRings => f.write_str("some copies are counted as lost: HIP writes them to rings of its own; unset DEBUG_CLR_ENABLE_ABCE"),
            Self::Mismatch { what: Mismatch::Launches, count, rocm } => {
                write!(f, "{count} launches led to no kernel that the shim saw, on {rocm}")
            }
            Self::Mismatch { what: Mismatch::Copies, count, rocm } => {
                write!(f, "{count} copy calls led to no transfer that the shim saw, on {rocm}")
            }
            Self::Mismatch { what: Mismatch::Times, count, rocm } => {
                write!(f, "{count} kernels or copies were given times that cannot be true, on {rocm}")
            }
            Self::Imported(ImportGap::CutShort { file }) => {
                write!(f, "the file {file} is cut short: whatever came later in it is missing")
            }
            Self::Imported(ImportGap::Malformed { file, count }) => {
                write!(f, "{count} entries of {file} could not be read")
            }
            Self::Imported(ImportGap::Stated { text }) => f.write_str(text),
            Self::Imported(ImportGap::NotGiven { what }) => {
                write!(f, "the imported file does not give {what}: a zero there means unknown")
            }
            Self::Imported(ImportGap::NotImported { what }) => {
                write!(f, "these records are not imported: {what}")
            }
            Self::Imported(ImportGap::NoLaunches) => {
                f.write_str("the file does not say when kernels were launched, so idle time has no cause")
            }
            Self::Imported(ImportGap::EarlierWork { count }) => {
                write!(f, "{count} kernels or copies were launched before the trace began, and have no operator")
            }
            Self::Imported(ImportGap::WorkWithoutLaunch { count }) => {
                write!(f, "{count} kernels or copies have no launch in the file")
            }
            Self::Imported(ImportGap::LaunchesWithoutWork { count }) => {
                write!(f, "{count} launches have no kernel in the file")
            }
            Self::Imported(ImportGap::NoCapture { launches }) => {
                write!(f, "the kernels of {launches} graph launches have no operators: give a trace of their capture with --capture")
            }
            Self::Imported(ImportGap::AmbiguousCapture { launches }) => {
                write!(f, "{launches} graph launches fit several captures, and get no operators: give only the one that was replayed")
            }
            Self::Imported(ImportGap::NoShapes) => {
                f.write_str("operators have no shapes, and so no rates: profile with record_shapes=True")
            }
            Self::Imported(ImportGap::UnrelatedClocks) => {
                f.write_str("these hosts' files share no clock, so each is shown from the same start")
            }
            Self::Operators(gap) => gap.fmt(f),
            Self::BetweenWindows => f.write_str(
                "to keep its budget, the agent timed kernels and copies only in windows: set detail = \"full\" for all",
            ),
            Self::CpuOverBudget { thread, .. } => {
                write!(f, "thread {thread} was not followed for a while: it switches too often for --max-overhead")
            }
            Self::FilteredOut => f.write_str("left out by a filter"),
            Self::NoReturnProbes => f.write_str(
                "calls have no durations: on this kernel, return probes kill processes under seccomp",
            ),
            Self::Unidentified { pid } => {
                write!(f, "process {pid} ended before its command and container could be read")
            }
            Self::SecondRuntime => f.write_str("it uses two copies of ROCr, and only the first has GPU times"),
            Self::UndescribedLaunches { calls } => {
                write!(f, "the kernels of {calls} graph or other indirect launches are missing: they need the shim")
            }
            Self::CaptureUnderWay => {
                f.write_str("a graph was being captured as the trace began: the first launches may not have run")
            }
            Self::NotInjected { reason } => write!(f, "the shim was not injected: {reason}"),
            Self::OverBudget { function, pid } => write!(
                f,
                "{function} was not traced for a while: process {pid} calls it too fast for --max-overhead"
            ),
            Self::InspectionFailed { reason } => write!(f, "cannot look inside its kernels: {reason}"),
            Self::InspectionIncomplete { reason } => f.write_str(reason),
            Self::NotKept { host } => write!(
                f,
                "nothing was kept of {host} for a while: it was not being traced, or had no room"
            ),
            Self::OlderThanKept => f.write_str("the flight recorder does not reach that far back"),
            Self::ThroughHip => f.write_str(
                "its shim is an old one that can crash this ROCm, and misses work submitted straight to HSA; restart it with this release's `shim-env`",
            ),
            Self::BeforeHipReported => {
                f.write_str("kernels and copies are missing from before the shim had woken and asked HIP for them")
            }
            Self::UnreportedCalls { calls } => {
                write!(f, "HIP had reported no work for {calls} graph launches or copies when last seen: it may be missing")
            }
            Self::BeforeInjection => f.write_str("no GPU times before the shim was injected"),
            Self::StoodDown => f.write_str(
                "kernels have no GPU times, and some may be missing: another tool has taken the queues over, or ROCr was restarted",
            ),
            Self::UnknownEvents { count } => {
                write!(f, "{count} events of a newer release were skipped: upgrade rocprof-bpf to see them")
            }
            Self::CallsNeedRoot => f.write_str(
                "no calls are traced: those of a running process need uprobes, and without root only your own processes are seen",
            ),
            Self::NotWrapped { pid, reason } => write!(f, "calls of process {pid} are missing: {reason}"),
            Self::NotListening { pid, reason } => {
                write!(f, "kernels and copies of process {pid} may be missing: {reason}")
            }
            Self::ShadowStack => f.write_str(
                "calls have no durations: on this kernel, return probes kill a process with a shadow stack; use Linux 6.11, or launch the job",
            ),
            Self::CpuInPart { why } => write!(
                f,
                "--cpu has no Python frames, stacks of waits, wakers, throttling or loader workers: {why}"
            ),
            Self::NoCpu { why } => write!(f, "--cpu recorded nothing: {why}"),
            Self::CpuRecordsLost { count } => {
                write!(f, "{count} thread states or samples were lost: their time is put down to no cause")
            }
            Self::CutShort => f.write_str("the recording was cut short here, and the second before may be incomplete"),
            Self::TooManyRanges { limit } => {
                write!(f, "more than {limit} ROCTx ranges were open at once: the further ones are counted as lost")
            }
            Self::StacksLost { calls } => write!(f, "there was no room for the stacks of {calls} calls"),
            Self::UnsupportedPython { version } => {
                write!(f, "no Python frames: CPython is {version}, and 3.10 to 3.14 are supported")
            }
        }
    }
}

/// Records that were lost within a span.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// `None` if it is not known whose they were.
    pub process: Option<ProcessId>,
    pub span: Span,
    pub calls: u64,
    /// Kernels, copies and memory events.
    pub activities: u64,
}

impl Loss {
    pub fn total(&self) -> u64 {
        self.calls.saturating_add(self.activities)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessEnd {
    pub process: ProcessId,
    pub time: Time,
    /// As `wait` reports it.
    pub wait_status: u16,
}

impl ProcessEnd {
    /// The signal that ended it, if one did.
    pub fn signal(&self) -> Option<u16> {
        const SIGNAL_BITS: u16 = 0x7f;
        Some(self.wait_status & SIGNAL_BITS).filter(|signal| *signal != 0)
    }

    /// The same, but for those with which a job is asked to end.
    pub fn crash_signal(&self) -> Option<u16> {
        // Hang-up, interrupt, broken pipe and terminate.
        const POLITE_SIGNALS: [u16; 4] = [1, 2, 13, 15];
        self.signal().filter(|signal| !POLITE_SIGNALS.contains(signal))
    }

    /// Whether it failed so soon after `time` that what happened then may be why.
    pub fn is_failure_soon_after(&self, time: Time) -> bool {
        const SOON_NS: u64 = 60_000_000_000;
        let was_asked_to_end = self.signal() != self.crash_signal();
        self.wait_status != 0 && !was_asked_to_end && self.time.since(time) < SOON_NS
    }
}
