//! What threads did on the CPU, as `--cpu` records it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Span, StackId, ThreadId, Time};

/// A thread's time on a core, and the wait that followed. A thread's turns lie end to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub thread: ThreadId,
    pub core: u32,
    pub ran: Span,
    /// `None` if the thread ended, or was still running when last seen.
    pub wait: Option<Wait>,
}

/// The thread was blocked, and then ready to run. Either may have taken no time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub awaited: Awaited,
    pub blocked_nanoseconds: u64,
    pub ready_nanoseconds: u64,
    /// While it was blocked, the kernel counted it as waiting for a disk.
    pub is_disk_io: bool,
    /// While it was ready, its cgroup had used up its quota.
    pub is_throttled: bool,
    /// It was still blocked when last seen.
    pub is_unfinished: bool,
    /// Where it stopped.
    pub stack: Option<StackId>,
    /// `None` for a timer, a device or the network.
    pub waker: Option<Party>,
    /// Who had the core while it was ready.
    pub core_holder: Option<Party>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    #[default]
    Other,
    /// It could have gone on.
    Core,
    Timer,
    Gil,
    Lock,
    File,
    Pipe,
    /// A terminal, a socket that it serves, or any of several descriptors.
    Input,
    /// A connection that it made itself.
    Network,
    Child,
    /// It is new, and its waker is the thread that made it.
    Start,
}

/// Another thread, as far as the trace knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Party {
    Thread(ThreadId),
    /// One of a process that is not followed.
    Stranger {
        pid: u32,
        name: Arc<str>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuSample {
    pub thread: ThreadId,
    pub core: u32,
    pub time: Time,
    /// From one sample of a core to the next.
    pub period_nanoseconds: u32,
    pub stack: Option<StackId>,
    /// The thread was in a system call on a file.
    pub is_in_file: bool,
}

impl Turn {
    pub fn blocked(&self) -> Span {
        let nanoseconds = self.wait.as_ref().map_or(0, |wait| wait.blocked_nanoseconds);
        Span { start: self.ran.end(), nanoseconds }
    }

    pub fn ready(&self) -> Span {
        let nanoseconds = self.wait.as_ref().map_or(0, |wait| wait.ready_nanoseconds);
        Span { start: self.blocked().end(), nanoseconds }
    }

    pub fn span(&self) -> Span {
        Span::between(self.ran.start, self.ready().end())
    }
}
