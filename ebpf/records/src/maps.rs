//! The probes' settings and state.

use bytemuck::{Pod, Zeroable};

use crate::{
    cpu::SchedulerOffsets,
    ring::{Call, Losses, MAX_ARGUMENTS, call_flag},
};

pub const MAX_FUNCTIONS: u32 = 8192;
pub const MAX_THREADS: u32 = 16384;
pub const MAX_PROCESSES: u32 = 8192;
/// Calls into different libraries that may be open at once on one thread.
pub const MAX_DEPTH: usize = 5;

/// What the cookie of a probe at a function's entry holds above the function's index, which is its low 16 bits.
pub mod cookie {
    /// No probe will see the call end.
    pub const ENTRY_ONLY: u64 = 1 << 16;
    /// The probe is behind the export's stub, where a call from the library's own code is no API call.
    pub const BEHIND_STUB: u64 = 1 << 17;
    /// The library's code is so many pages long, and begins so many before the probe's. Zero pages
    /// stand for a length that is not known.
    pub const OWN_PAGES_SHIFT: u32 = 18;
    pub const OWN_PAGES_BEFORE_SHIFT: u32 = 32;
    pub const PAGES_MASK: u64 = (1 << 14) - 1;
    /// Tells a link from the one that replaces it. Zero for one that is never replaced.
    pub const GENERATION_SHIFT: u32 = 46;
    /// The function has no exit of its own. Its end is seen only if it jumps to a traced function.
    pub const DEPARTS: u64 = 1 << 63;

    /// In the program that stands in for cookies: the cookie, and the index of the next program.
    pub const PLACEHOLDER: u64 = 0x0c00_c1e5_0c00_c1e5;
    pub const PROGRAM_PLACEHOLDER: u64 = 0x09e8_09e8_09e8_09e8;
}

/// Fixed when the probes are loaded.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub ring_bytes: u64,
    /// The inode of the collector's PID namespace.
    pub pid_namespace: u32,
    pub start_paused: u8,
    /// Whether the map of ignored processes is in use.
    pub may_ignore: u8,
    pub padding: [u8; 2],
    /// What following one thread may cost it in a period of [`windows`](crate::windows).
    pub thread_allowance_ns: u64,
    /// How far the wall clock is ahead of the probes' own.
    pub wall_clock_lead_ns: u64,
    pub offsets: KernelOffsets,
    pub scheduler: SchedulerOffsets,
}

/// Where the running kernel keeps the fields that the probes read, from its BTF.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_pid: u32,
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_start: u32,
    pub task_name: u32,
    pub task_signal: u32,
    pub task_exit_code: u32,
    pub task_memory: u32,
    pub task_thread_pointer: u32,
    pub padding: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    pub memory_trampolines: u32,
    pub trampolines_address: u32,
}

pub mod function_flag {
    pub const QUIET: u8 = 1 << 0;
    pub const HIP: u8 = 1 << 1;
    /// Reported, quietly, even while paused: a range must see its end.
    pub const KEEPS_STATE: u8 = 1 << 2;
    pub const PAUSES: u8 = 1 << 3;
    pub const RESUMES: u8 = 1 << 4;
    /// Its text is the third argument, not the first.
    pub const TEXT_IS_THIRD: u8 = 1 << 5;
    /// A call of it may have lost the probes at its exits.
    pub const WAS_DROPPED: u8 = 1 << 6;
    /// Tools sit inside this library's calls, and call it for themselves.
    pub const HSA: u8 = 1 << 7;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FunctionSpec {
    pub library: u8,
    pub flags: u8,
    pub argument_count: u8,
    /// A result other than zero that is no error, in little-endian order.
    pub harmless_result: [u8; 2],
    pub arguments: [ArgumentSource; MAX_ARGUMENTS],
}

pub const ARGUMENT_REGISTERS: u8 = 6;
pub const REGISTERS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ArgumentSource {
    /// The argument registers in order, then the words on the stack.
    pub word: u8,
    /// If not zero, the word is a pointer, and this many bytes are read through it at the return.
    pub pointee_bytes: u8,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Pages {
    pub first: u64,
    pub count: u64,
}

impl Pages {
    #[inline(always)]
    pub fn hold(self, address: u64) -> bool {
        (address >> 12).wrapping_sub(self.first) < self.count
    }
}

/// An open call. It begins as its record does, so that it can be sent as it lies.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub call: Call,
    pub arguments: [u64; MAX_ARGUMENTS],
    pub stack_pointer: u64,
    pub return_address: u64,
    pub library_code: Pages,
    /// Of the link that saw it begin.
    pub generation: u32,
    /// Those of its function's spec.
    pub function_flags: u32,
}

impl Frame {
    /// The flags of a call that is made inside this one.
    #[inline(always)]
    pub fn flags_within(&self) -> u8 {
        let is_hip = self.function_flags as u8 & function_flag::HIP != 0;
        if is_hip && self.call.flags & call_flag::QUIET == 0 {
            call_flag::INSIDE_HIP
        } else {
            self.call.flags & call_flag::INSIDE_HIP
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadState {
    pub serial: u32,
    pub depth: u8,
    pub announced: u8,
    pub lost_last: u8,
    pub padding: u8,
    /// Where its CPython thread state was last found.
    pub python_state: u64,
    /// For a probe to choose among: Linux 5.10 refuses a variable index into the program's stack.
    pub registers: [u64; REGISTERS],
    /// The last is where a call whose end will not be seen is put together.
    pub frames: [Frame; MAX_DEPTH + 1],
    /// Call records sent so far. It is last, so that a copy of this state never has an older count
    /// than its frames imply.
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessState {
    pub serial: u32,
    pub paused: u32,
    /// As the collector sees them.
    pub pid: u32,
    pub parent: u32,
    pub threads: u64,
    pub last_correlation: u64,
    pub lost: Losses,
}

/// The indices of the array of counters.
pub mod counter {
    pub const LAST_SERIAL: u32 = 0;
    /// Rises with every loss, so that the collector knows when to look for whose it was.
    pub const LOSSES: u32 = 1;
    /// Records of threads for which the maps had no room.
    pub const UNATTRIBUTED: u32 = 2;
    /// Set by the collector between collection periods.
    pub const SUSPENDED: u32 = 3;
    pub const LAST_STACK: u32 = 4;
    /// The collector raises it to have every stack sent again.
    pub const STACK_EPOCH: u32 = 5;
    pub const COUNT: u32 = 6;
}
