//! What a thread is waiting for, from the system call that it is in.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::pt_regs,
    helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs},
};

use crate::{
    cpu::{FollowedThread, awaited},
    native_stack::python_of,
    stacks::Registers,
    task::{Task, field, setting},
    user,
};

/// The numbers of x86-64.
mod call {
    pub const READ: u32 = 0;
    pub const WRITE: u32 = 1;
    pub const OPEN: u32 = 2;
    pub const STAT: u32 = 4;
    pub const POLL: u32 = 7;
    pub const PREAD: u32 = 17;
    pub const WRITEV: u32 = 20;
    pub const SELECT: u32 = 23;
    pub const PAUSE: u32 = 34;
    pub const NANOSLEEP: u32 = 35;
    pub const CONNECT: u32 = 42;
    pub const RECVMSG: u32 = 47;
    pub const VFORK: u32 = 58;
    pub const WAIT4: u32 = 61;
    pub const FSYNC: u32 = 74;
    pub const FDATASYNC: u32 = 75;
    pub const FUTEX: u32 = 202;
    pub const GETDENTS: u32 = 217;
    pub const CLOCK_NANOSLEEP: u32 = 230;
    pub const EPOLL_WAIT: u32 = 232;
    pub const WAITID: u32 = 247;
    pub const OPENAT: u32 = 257;
    pub const FSTATAT: u32 = 262;
    pub const PSELECT: u32 = 270;
    pub const PPOLL: u32 = 271;
    pub const EPOLL_PWAIT: u32 = 281;
    pub const ACCEPT4: u32 = 288;
    pub const PREADV: u32 = 295;
    pub const PWRITEV: u32 = 296;
    pub const PREADV2: u32 = 327;
    pub const PWRITEV2: u32 = 328;
    pub const STATX: u32 = 332;
    pub const EPOLL_PWAIT2: u32 = 441;
}

/// The kinds of file, as the top bits of an inode's mode give them.
mod mode {
    pub const SHIFT: u32 = 12;
    pub const PIPE: u16 = 1;
    pub const CHARACTER_DEVICE: u16 = 2;
    pub const BLOCK_DEVICE: u16 = 6;
    pub const REGULAR: u16 = 8;
    pub const SOCKET: u16 = 12;
}

/// The verifier allows no arithmetic between pointers, and a copy of one is only a number.
#[inline(always)]
pub fn as_number(pointer: u64) -> u64 {
    field(&raw const pointer as u64, 0)
}

#[inline(always)]
fn kernel_stack(task: Task) -> u64 {
    field(task.0, setting!(scheduler.task_stack))
}

/// The address of the registers with which a thread entered the kernel.
#[derive(Clone, Copy)]
pub struct UserRegisters(u64);

impl UserRegisters {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the first helper gives what the second takes.
        Self(as_number(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64))
    }

    /// They lie at the same place in every thread's kernel stack.
    #[inline(always)]
    fn of(task: Task) -> Self {
        let place = Self::current().0.wrapping_sub(kernel_stack(Task::current()));
        Self(kernel_stack(task).wrapping_add(place))
    }

    #[inline(always)]
    fn read(self, offset: usize) -> u64 {
        field(self.0, offset as u32)
    }

    /// It is negative in a thread that an interrupt or a fault took from its own code.
    #[inline(always)]
    fn system_call(self) -> i32 {
        self.read(offset_of!(pt_regs, orig_rax)) as i32
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> Registers {
        Registers {
            // As if it were a return address, like those of the other frames.
            pc: self.read(offset_of!(pt_regs, rip)).wrapping_add(1),
            sp: self.read(offset_of!(pt_regs, rsp)),
            bp: self.read(offset_of!(pt_regs, rbp)),
        }
    }
}

/// Whether the code that is running was asked for by the current thread. An interrupt runs on a
/// stack of its own, or else on that of a thread that was in its own code. `local` is an address
/// on whichever stack is in use.
#[inline(always)]
pub fn is_in_one(local: u64) -> bool {
    let registers = UserRegisters::current();
    let is_on_own_stack = (kernel_stack(Task::current())..registers.0).contains(&local);
    let is_of_the_kernel = registers.read(offset_of!(pt_regs, rip)) == 0;
    is_on_own_stack && !is_of_the_kernel && registers.system_call() >= 0
}

#[inline(never)]
fn of_descriptor(task: Task, descriptor: u32) -> u8 {
    let files = field(task.0, setting!(scheduler.task_files));
    let table = field(files, setting!(scheduler.files_table));
    if descriptor >= field(table, setting!(scheduler.table_length)) {
        return awaited::OTHER;
    }
    let all: u64 = field(table, setting!(scheduler.table_files));
    let file = field(all + 8 * u64::from(descriptor), 0);
    let inode = field(file, setting!(scheduler.file_inode));
    match field::<u16>(inode, setting!(scheduler.inode_mode)) >> mode::SHIFT {
        mode::REGULAR | mode::BLOCK_DEVICE => awaited::FILE,
        mode::PIPE => awaited::PIPE,
        mode::CHARACTER_DEVICE => awaited::INPUT,
        mode::SOCKET => {
            let socket = field(file, setting!(scheduler.file_socket));
            let state = field(socket, setting!(scheduler.socket_state));
            // An accepted connection has its listener's limit, and one that was made has none.
            match field::<u32>(state, setting!(scheduler.state_backlog_limit)) {
                0 => awaited::NETWORK,
                _ => awaited::INPUT,
            }
        }
        _ => awaited::OTHER,
    }
}

#[inline(always)]
fn of_futex(address: u64, thread: &FollowedThread) -> u8 {
    match python_of(thread.pid, thread.parent) {
        Some(space) if address.wrapping_sub(space.runtime) < space.runtime_bytes => awaited::GIL,
        _ => awaited::LOCK,
    }
}

#[inline(never)]
pub fn awaited_by(task: Task, thread: &FollowedThread) -> u8 {
    use call::*;
    let is_current = task.0 == Task::current().0;
    let registers = if is_current { UserRegisters::current() } else { UserRegisters::of(task) };
    let first = registers.read(offset_of!(pt_regs, rdi));
    let descriptor = match registers.system_call() as u32 {
        FUTEX => return of_futex(first, thread),
        NANOSLEEP | CLOCK_NANOSLEEP | PAUSE => return awaited::TIMER,
        SELECT | PSELECT if first as u32 == 0 => return awaited::TIMER,
        SELECT | PSELECT | EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2 => return awaited::INPUT,
        WAIT4 | WAITID | VFORK => return awaited::CHILD,
        OPEN | OPENAT | STAT | FSTATAT | STATX | GETDENTS | FSYNC | FDATASYNC => {
            return awaited::FILE;
        }
        POLL | PPOLL => match registers.read(offset_of!(pt_regs, rsi)) as u32 {
            0 => return awaited::TIMER,
            // Only the current thread's memory can be read.
            1 if is_current => user::read(first).unwrap_or(u32::MAX),
            _ => return awaited::INPUT,
        },
        READ | WRITE | PREAD..=WRITEV | PREADV | PWRITEV | PREADV2 | PWRITEV2 => first as u32,
        CONNECT..=RECVMSG | ACCEPT4 => first as u32,
        _ => return awaited::OTHER,
    };
    of_descriptor(task, descriptor)
}
