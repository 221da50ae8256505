//! Borrows a thread, and has it load and start the shim.

use std::{
    fs::File,
    io::{self, Write},
    sync::mpsc::{Receiver, TryRecvError},
    time::{Duration, Instant},
};

use rocprof_bpf_records::shim::{JOIN_SYMBOL, SEMAPHORE_SYMBOL};
use rocprof_bpf_symbols::library::INJECTED_SHIM_NAME;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{
    Failure, seccomp,
    target::{Loaded, Target},
    tracee::{Borrowed, Stop, Tracee},
};
use crate::{
    correlate::ShimKind,
    host::{maps, process},
};

const ENTRY_PATIENCE: Duration = Duration::from_secs(5);
const PROBE_PATIENCE: Duration = Duration::from_millis(200);

fn await_entry(
    tracee: &Tracee,
    target: &Target,
    signal: i32,
    may_go_on: &Receiver<()>,
) -> Result<(), Failure> {
    let deadline = Instant::now() + ENTRY_PATIENCE;
    let keeps_waiting =
        || Instant::now() < deadline && may_go_on.try_recv() == Err(TryRecvError::Empty);
    while keeps_waiting() {
        match tracee.wait(keeps_waiting)? {
            Some(Stop::Signal(it))
                if it == signal && target.is_entering_hip(tracee.registers()?.rip) =>
            {
                return Ok(());
            }
            Some(Stop::Signal(own)) => tracee.resume(own)?,
            _ => break,
        }
    }
    Err(Failure::Missed)
}

fn check_seccomp(tracee: &Tracee, tid: u32) -> Result<(), Failure> {
    if process::status(tid, "Seccomp").is_none_or(|mode| mode == 0) {
        return Ok(());
    }
    let filters = tracee
        .seccomp_filters()
        .map_err(|error| format!("its seccomp filter cannot be read: {error}"))?;
    match filters.iter().find_map(|filter| seccomp::objection(filter)) {
        Some(call) => Err(format!("its seccomp filter forbids {call}").into()),
        None => Ok(()),
    }
}

/// Through a copy of the descriptor, which can do no more than the process's own.
fn fill(pid: u32, descriptor: i32, contents: &[u8]) -> io::Result<()> {
    let process =
        pidfd_open(Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    let copy = pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())?;
    rustix::fs::fcntl_get_seals(&copy)?;
    File::from(copy).write_all(contents)
}

fn load(thread: &mut Borrowed<'_>, target: &Target, shim: &[u8]) -> Result<Loaded, Failure> {
    let name = thread.put_text(INJECTED_SHIM_NAME)?;
    let descriptor = thread
        .call(target.syscall, [libc::SYS_memfd_create as u64, name, libc::MFD_CLOEXEC.into()])?;
    if descriptor < 0 {
        return Err(format!(
            "it cannot make a file in memory: {}",
            io::Error::from_raw_os_error(-descriptor as i32)
        )
        .into());
    }
    let filled = fill(target.pid, descriptor as i32, shim);
    if filled.is_ok() {
        // The loader remembers the name. With the usual one, it would hand out the shim when the
        // application later loaded a library of its own from the same descriptor.
        let path = thread.put_text(&format!("/proc/self/fd/./././{descriptor}"))?;
        thread.call(target.dlopen, [path, libc::RTLD_NOW as u64, 0])?;
    }
    thread.call(target.syscall, [libc::SYS_close as u64, descriptor as u64, 0])?;
    filled?;
    let mapped = maps::code_of(target.pid)
        .find(|it| ShimKind::of_file(&it.path) == Some(ShimKind::Injected));
    Loaded::open(
        target.pid,
        &mapped.ok_or("its loader refused the shim; it needs /proc and glibc 2.28")?,
    )
}

fn load_and_start(tracee: &Tracee, target: &Target, tid: u32, shim: &[u8]) -> Result<(), Failure> {
    target.check_thread(tid, tracee.registers()?.rsp)?;
    check_seccomp(tracee, tid)?;
    let mut thread = Borrowed::new(tracee, target)?;
    let loaded = load(&mut thread, target, shim)?;
    let [join, semaphore] = [JOIN_SYMBOL, SEMAPHORE_SYMBOL].map(|name| loaded.address_of(name));
    let (join, semaphore) = join.zip(semaphore).ok_or("the shim was changed as it was loaded")?;
    // So that the call which the thread is entering is the first to have times.
    let deadline = Instant::now() + PROBE_PATIENCE;
    while target.word(semaphore)? == 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    thread.call(join, [target.callback, target.correlation, 0])?;
    match target.word(target.callback)? {
        0 => Err("the shim could not start its thread".into()),
        _ => Ok(()),
    }
}

pub fn inject(
    target: &Target,
    tid: u32,
    signal: i32,
    shim: &[u8],
    may_go_on: &Receiver<()>,
) -> Result<(), Failure> {
    let tracee = Tracee::seize(tid).map_err(|error| match process::status(tid, "TracerPid") {
        None => Failure::Missed,
        Some(0) => format!("it cannot be attached to: {error}").into(),
        Some(_) => "a debugger or another tracer is attached".into(),
    })?;
    await_entry(&tracee, target, signal, may_go_on)?;
    let outcome = load_and_start(&tracee, target, tid, shim);
    let _ = tracee.detach(0);
    outcome
}
