//! The end of threads and processes. These run for every task on the host, and leave at once
//! unless the other probes have met it.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use aya_log_ebpf::warn;

use crate::{
    calls,
    maps::ProcessState,
    numbers, output,
    ring::{ProcessChange, ThreadExit, call_flag, kind},
    state::{self, IGNORED, PROCESSES, THREADS},
    task::{Task, now},
};

#[inline(always)]
fn end_thread(key: u32, process: &mut ProcessState) {
    let Some(thread) = state::thread(key) else { return };
    calls::close_below(thread, u64::MAX, call_flag::UNFINISHED);
    if thread.announced != 0 {
        output::send_now(&ThreadExit {
            kind: kind::THREAD_EXIT,
            padding: [0; 3],
            thread: thread.serial,
            time: now(),
            thread_name: Task::current().name(),
        });
    }
    let _ = THREADS.remove(key);
    numbers::add(&raw mut process.threads, 1u64.wrapping_neg());
}

#[inline(always)]
fn change(kind: u8, process: &ProcessState) -> ProcessChange {
    let wait_status = Task::current().wait_status();
    let (lost, process) = (process.lost, process.serial);
    ProcessChange { kind, is_status_unknown: 0, wait_status, process, time: now(), lost }
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn thread_exit(context: RawTracePointContext) -> u32 {
    let (thread_key, process_key) = state::keys();
    let Some(process) = state::process(process_key) else { return 0 };
    end_thread(thread_key, process);
    // SAFETY: it is a field of a live map value. The addition above has ordered the read.
    let threads = unsafe { (&raw const process.threads).read_volatile() };
    if threads == 0 && Task::current().process_is_dead() {
        let record = change(kind::PROCESS_EXIT, process);
        let _ = IGNORED.remove(record.process);
        // Two threads can get here together; only one removes the entry.
        if PROCESSES.remove(process_key).is_ok() && !output::send_now(&record) {
            warn!(&context, "no room to report the exit of process {}", process_key);
        }
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let Some(process) = state::process(state::keys().1) else { return 0 };
    // A thread that calls exec takes over the id of its process. The argument is its old one.
    end_thread(context.arg::<u32>(1), process);
    let _ = IGNORED.remove(process.serial);
    output::send_now(&change(kind::EXEC, process));
    0
}
