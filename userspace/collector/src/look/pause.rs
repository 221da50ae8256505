//! A thread's registers.

use std::time::{Duration, Instant};

use rocprof_bpf_records::stacks::Registers;

use crate::{
    host::process,
    inject::{Stop, Tracee},
};

const PATIENCE: Duration = Duration::from_millis(300);
/// The kernel's own code for a call that is to begin again, unless a signal handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;

/// Of a thread that is asleep, with no disturbance at all. They lack `bp`.
pub fn of_sleeper(tid: u32) -> Option<Registers> {
    let line = process::read(tid, "syscall", 512);
    let mut numbers = line
        .split_whitespace()
        .rev()
        .map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    Some(Registers { pc: numbers.next()??, sp: numbers.next()??, bp: 0 })
}

/// Calls `look` with the registers and the thread pointer, while the thread stands still. `None` if
/// a debugger has it, or if it is deep in the kernel.
pub fn meanwhile<T: Send>(tid: u32, look: impl FnOnce(Registers, u64) -> T + Send) -> Option<T> {
    let pause = || {
        let (tracee, began) = (Tracee::seize(tid).ok()?, Instant::now());
        tracee.interrupt().ok()?;
        let stop = tracee.wait(|| began.elapsed() < PATIENCE).ok()??;
        let seen = tracee.registers().ok().map(|mut all| {
            // A few calls, such as `epoll_wait`, would fail for having been stopped.
            let call = all.orig_rax as i64;
            if call >= 0 && call != libc::SYS_close && all.rax as i64 == -i64::from(libc::EINTR) {
                all.rax = RESTART_UNLESS_HANDLED as u64;
                let _ = tracee.set_registers(all);
            }
            look(Registers { pc: all.rip, sp: all.rsp, bp: all.rbp }, all.fs_base)
        });
        let _ = tracee.detach(if let Stop::Signal(its_own) = stop { its_own } else { 0 });
        seen
    };
    if process::status_word(tid, "State")? == "D" {
        return None;
    }
    // When a thread ends, the kernel lets go of whatever it was tracing, stopped or not.
    std::thread::scope(|scope| scope.spawn(pause).join().ok().flatten())
}
