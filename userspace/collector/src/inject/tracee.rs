//! Makes a borrowed thread call functions.
//!
//! Each call returns through a signal frame that holds the thread's own registers. So if the
//! collector dies at any moment, the thread finishes the call and carries on where it was.

use std::{
    io,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use libc::{sock_filter, user_regs_struct};

use super::{Failure, target::Target};

const CALL_PATIENCE: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_millis(300);
/// The kernel's own results for a call that is to begin again.
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
const NO_SYSCALL: u64 = u64::MAX;
const RED_ZONE_BYTES: u64 = 128;
const TEXT_BYTES: u64 = 128;
const LEGACY_FLOATS_BYTES: usize = 512;
/// Where that area says whether more follows.
const LEGACY_FLOATS_TRAILER: usize = 464;
const FRAME_BYTES: u64 = 512;
const NT_X86_XSTATE: usize = 0x202;
const PTRACE_SECCOMP_GET_FILTER: u32 = 0x420c;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// Faults, and the two that glibc signals every thread with and waits on.
const NEVER_BLOCKED: [i32; 8] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, 32, 33];

#[derive(Clone, Copy)]
pub enum Stop {
    Signal(i32),
    Syscall,
    /// It was asked to stop, or the whole process is being stopped.
    Event,
}

pub struct Tracee(i32);

impl Tracee {
    /// # Safety
    /// `address` and `data` are what `request` takes.
    unsafe fn request<T>(&self, request: u32, address: usize, data: *mut T) -> io::Result<i64> {
        // SAFETY: by this function's contract.
        match unsafe { libc::ptrace(request, self.0, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }

    fn simple(&self, request: u32, number: i32) -> io::Result<()> {
        // SAFETY: each caller's request takes a number, and touches no memory here.
        unsafe { self.request(request, 0, number as *mut u8) }.map(drop)
    }

    /// The thread runs on undisturbed.
    pub fn seize(tid: u32) -> io::Result<Self> {
        let tracee = Self(tid as i32);
        tracee.simple(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD).map(|()| tracee)
    }

    /// `None` if it is deep in the kernel, or has ended.
    pub fn stop(&self) -> Option<Stop> {
        let began = Instant::now();
        self.simple(libc::PTRACE_INTERRUPT, 0).ok()?;
        let stop = self.wait(|| began.elapsed() < STOP_PATIENCE).ok()??;
        // A few calls, such as `epoll_wait`, would fail for having been stopped.
        let mut registers = self.registers().ok()?;
        let call = registers.orig_rax as i64;
        if call >= 0 && call != libc::SYS_close && registers.rax as i64 == -i64::from(libc::EINTR) {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
            let _ = self.set_registers(registers);
        }
        Some(stop)
    }

    /// Whether the stop cut a system call short, which the kernel means to begin again.
    pub fn was_waiting(registers: &user_regs_struct) -> bool {
        registers.orig_rax != NO_SYSCALL && RESTART_CODES.contains(&(registers.rax as i64))
    }

    /// It gets the signal that it had stopped for, if any.
    pub fn detach(&self, stop: Stop) -> io::Result<()> {
        self.simple(libc::PTRACE_DETACH, if let Stop::Signal(its_own) = stop { its_own } else { 0 })
    }

    fn set_registers(&self, mut registers: user_regs_struct) -> io::Result<()> {
        // SAFETY: the request reads that structure.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &raw mut registers) }.map(drop)
    }

    /// `None` if it is still running when `keeps_waiting` says no.
    fn wait(&self, keeps_waiting: impl Fn() -> bool) -> Result<Option<Stop>, Failure> {
        let (mut status, began) = (0, Instant::now());
        // SAFETY: `status` is a valid place for the result.
        while unsafe { libc::waitpid(self.0, &mut status, libc::__WALL | libc::WNOHANG) } == 0 {
            if !keeps_waiting() {
                return Ok(None);
            }
            std::thread::sleep((began.elapsed() / 8).min(Duration::from_millis(2)));
        }
        Ok(Some(match libc::WSTOPSIG(status) {
            _ if !libc::WIFSTOPPED(status) => return Err(Failure::Missed),
            _ if status >> 16 == libc::PTRACE_EVENT_STOP => Stop::Event,
            SYSCALL_STOP => Stop::Syscall,
            signal => Stop::Signal(signal),
        }))
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: the structure is plain integers, and is what the request fills.
        unsafe {
            let mut registers = std::mem::zeroed();
            self.request(libc::PTRACE_GETREGS, 0, &raw mut registers).map(|_| registers)
        }
    }

    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            let mut filter =
                vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
            // SAFETY: no filter is longer than that.
            match unsafe {
                self.request(PTRACE_SECCOMP_GET_FILTER, filters.len(), filter.as_mut_ptr())
            } {
                Ok(length) => filter.truncate(length as usize),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(filters),
                Err(error) => return Err(error),
            }
            filters.push(filter);
        }
    }

    /// Returns how many bytes the state has.
    fn floats(&self, request: u32, state: &mut [u8]) -> io::Result<usize> {
        let mut place = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: the request reads or writes no more than `place` describes.
        unsafe { self.request(request, NT_X86_XSTATE, &raw mut place) }.map(|_| place.iov_len)
    }

    fn signal_mask(&self, request: u32, mut mask: u64) -> io::Result<u64> {
        // SAFETY: the request reads or writes the eight bytes that it is told of.
        unsafe { self.request(request, 8, &raw mut mask) }.map(|_| mask)
    }
}

/// A thread that is stopped, and all that it must get back.
pub struct Borrowed<'a> {
    tracee: &'a Tracee,
    target: &'a Target,
    registers: user_regs_struct,
    floats: Vec<u8>,
    signal_mask: u64,
}

impl<'a> Borrowed<'a> {
    /// The thread [was waiting](Tracee::was_waiting).
    pub fn new(tracee: &'a Tracee, target: &'a Target) -> io::Result<Self> {
        let mut floats = vec![0; 64 << 10];
        let length = tracee.floats(libc::PTRACE_GETREGSET, &mut floats)?;
        floats.truncate(length.max(LEGACY_FLOATS_BYTES));
        let signal_mask = tracee.signal_mask(libc::PTRACE_GETSIGMASK, 0)?;
        // A signal frame cannot ask the kernel to begin a call again, so the thread will.
        let mut registers = tracee.registers()?;
        registers.rip -= SYSCALL_INSTRUCTION_BYTES;
        registers.rax = registers.orig_rax;
        registers.orig_rax = NO_SYSCALL;
        Ok(Self { tracee, target, registers, floats, signal_mask })
    }

    fn text_address(&self) -> u64 {
        (self.registers.rsp - RED_ZONE_BYTES - TEXT_BYTES) & !63
    }

    /// Returns its address. It lasts until the next text.
    pub fn put_text(&self, text: &str) -> io::Result<u64> {
        assert!((text.len() as u64) < TEXT_BYTES);
        self.target.memory.write_all_at(&[text.as_bytes(), &[0]].concat(), self.text_address())?;
        Ok(self.text_address())
    }

    /// Writes a return address and a `ucontext`, and returns where they are.
    fn put_frame(&self) -> io::Result<u64> {
        const RESTORES_SEGMENTS: u64 = 6;
        // No such flags exist, so the kernel leaves the alternate signal stack as it is.
        const BAD_STACK_FLAGS: u64 = 3;
        let floats_at = self.text_address() - LEGACY_FLOATS_BYTES as u64;
        let mut floats = self.floats[..LEGACY_FLOATS_BYTES].to_vec();
        floats[LEGACY_FLOATS_TRAILER..].fill(0);
        let r = &self.registers;
        let frame = [
            &[self.target.sigreturn, RESTORES_SEGMENTS, 0, 0, BAD_STACK_FLAGS, 0][..],
            &[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rdi, r.rsi, r.rbp, r.rbx],
            &[
                r.rdx,
                r.rax,
                r.rcx,
                r.rsp,
                r.rip,
                r.eflags,
                r.cs | r.ss << 48,
                0,
                0,
                0,
                0,
                floats_at,
            ],
            &[0; 8],
            &[self.signal_mask],
        ];
        let frame_at = floats_at - FRAME_BYTES - 8;
        self.target.memory.write_all_at(&floats, floats_at)?;
        self.target.memory.write_all_at(bytemuck::cast_slice(&frame.concat()), frame_at)?;
        Ok(frame_at)
    }

    /// Returns the result of the last system call that the function made.
    pub fn call(&mut self, function: u64, [rdi, rsi, rdx]: [u64; 3]) -> Result<i64, Failure> {
        let (tracee, rsp) = (self.tracee, self.put_frame()?);
        tracee.set_registers(user_regs_struct {
            rip: function,
            rsp,
            rdi,
            rsi,
            rdx,
            rax: 0,
            ..self.registers
        })?;
        let unblocked: u64 = NEVER_BLOCKED.iter().map(|signal| 1 << (signal - 1)).sum();
        tracee.signal_mask(libc::PTRACE_SETSIGMASK, self.signal_mask | !unblocked)?;

        let deadline = Instant::now() + CALL_PATIENCE;
        let (mut signal, mut result, mut is_inside, mut is_returning) = (0, 0, false, false);
        loop {
            tracee.simple(libc::PTRACE_SYSCALL, std::mem::take(&mut signal))?;
            match tracee
                .wait(|| Instant::now() < deadline)?
                .ok_or("its loader did not answer in time")?
            {
                Stop::Signal(own) => signal = own,
                Stop::Event => {}
                Stop::Syscall if is_returning => break,
                Stop::Syscall => {
                    let now = tracee.registers()?;
                    is_inside = !is_inside;
                    is_returning = is_inside
                        && now.orig_rax == libc::SYS_rt_sigreturn as u64
                        && now.rsp == rsp + 8;
                    result = if is_inside { result } else { now.rax as i64 };
                }
            }
        }
        // The frame has only the registers that carry arguments.
        tracee.floats(libc::PTRACE_SETREGSET, &mut self.floats)?;
        Ok(result)
    }
}
