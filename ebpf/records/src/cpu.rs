//! What the scheduler does with the threads that `--cpu` follows, and where they are when sampled.

use bytemuck::{Pod, Zeroable};

/// A process whose threads are followed, by its id as the collector sees it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Followed {
    pub since: u64,
    /// The traced process: this one, or the ancestor that has waited for it.
    pub traced: u32,
    pub padding: u32,
}

/// What a thread stopped for.
pub mod awaited {
    /// It has not stopped.
    pub const NOTHING: u8 = 0;
    /// It could have gone on.
    pub const CORE: u8 = 1;
    pub const OTHER: u8 = 2;
    pub const TIMER: u8 = 3;
    pub const GIL: u8 = 4;
    pub const LOCK: u8 = 5;
    pub const FILE: u8 = 6;
    pub const PIPE: u8 = 7;
    /// A terminal, a socket that it serves, or any of several descriptors.
    pub const INPUT: u8 = 8;
    /// A connection that it made itself.
    pub const NETWORK: u8 = 9;
    pub const CHILD: u8 = 10;
    /// It is new, and its waker is the thread that made it.
    pub const START: u8 = 11;
}

pub mod turn_flag {
    pub const DISK_IO: u8 = 1 << 0;
    pub const THROTTLED: u8 = 1 << 1;
    /// The thread has ended.
    pub const LAST: u8 = 1 << 2;
    /// It is no turn: the thread had spent its allowance, and was not followed in this time.
    pub const UNFOLLOWED: u8 = 1 << 3;
}

/// Another thread. It is all zeros for an interrupt, the kernel, or an idle core.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Party {
    /// Its serial, if it is followed. Otherwise the rest describes its process.
    pub thread: u32,
    pub pid: u32,
    pub name: [u8; 16],
}

/// A thread's time on a core, and the wait that followed. It is sent when that wait is over.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Turn {
    pub kind: u8,
    pub awaited: u8,
    pub flags: u8,
    pub padding: u8,
    pub thread: u32,
    pub core: u32,
    /// Where it stopped. Zero for none.
    pub stack: u32,
    pub began: u64,
    pub stopped: u64,
    /// Zero while it is blocked. It may be a little before `stopped`.
    pub woken: u64,
    pub resumed: u64,
    pub waker: Party,
    /// Who had the core while the thread was ready to run.
    pub core_holder: Party,
}

impl Turn {
    /// Of one that is under way. A thread can be woken while it still runs, to no effect.
    pub fn is_blocked(&self) -> bool {
        self.awaited != awaited::NOTHING && self.woken < self.stopped
    }

    /// As if it ended at `time`.
    pub fn cut_at(self, time: u64) -> Self {
        let stopped = if self.awaited == awaited::NOTHING { time } else { self.stopped };
        if self.is_blocked() {
            return Self { woken: time, resumed: time, waker: Party::default(), ..self };
        }
        Self { stopped, resumed: time, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub kind: u8,
    /// The thread was in a system call on a file.
    pub is_in_file: u8,
    pub padding: u16,
    pub thread: u32,
    pub core: u32,
    /// Zero for none.
    pub stack: u32,
    pub time: u64,
}

/// What the probes remember of a followed thread, by the address of its task.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FollowedThread {
    /// The one that is under way.
    pub turn: Turn,
    pub pid: u32,
    pub parent: u32,
    pub traced: u32,
    pub is_announced: u32,
    /// As it was announced.
    pub name: [u64; 2],
    /// Where its CPython thread state was last found.
    pub python_state: u64,
    /// Each walk of its stack moves this on. No walk is made while it is far ahead of the time.
    pub walks_paid_until: u64,
    pub last_preemption_walk: u64,
    /// What following it has cost in the period that ends then.
    pub spent_ns: u64,
    pub period_end: u64,
}

/// Where the running kernel keeps the fields that only `--cpu` reads.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SchedulerOffsets {
    pub task_process_id: u32,
    pub task_stack: u32,
    pub task_files: u32,
    pub task_iowait_bit: u32,
    pub task_run_queue: u32,
    /// Zero where the kernel cannot throttle.
    pub run_queue_throttles: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_socket: u32,
    pub inode_mode: u32,
    pub socket_state: u32,
    pub state_backlog_limit: u32,
}
