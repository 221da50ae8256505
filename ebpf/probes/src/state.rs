//! What the probes remember about each thread and process.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_uid_gid},
    macros::map,
    maps::{Array, HashMap},
};

use crate::{
    maps::{
        FunctionSpec, MAX_FUNCTIONS, MAX_PROCESSES, MAX_THREADS, ProcessState, ThreadState, counter,
    },
    numbers::{self, add},
    output,
    ring::{ThreadSeen, kind},
    task::{Task, now, setting},
};

/// The flag of a map that takes memory as it fills. Older kernels warn of a probe that uses one.
pub const GROWS: u32 = if cfg!(feature = "linux-5-10") { 0 } else { BPF_F_NO_PREALLOC };

#[map]
pub static THREADS: HashMap<u32, ThreadState> = HashMap::with_max_entries(MAX_THREADS, GROWS);
#[map]
pub static PROCESSES: HashMap<u32, ProcessState> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The serials of processes that the collector does not want.
#[map]
pub static IGNORED: HashMap<u32, u8> = HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub static FUNCTIONS: Array<FunctionSpec> = Array::with_max_entries(MAX_FUNCTIONS, 0);
/// The ids of stacks by their hashes, and the keys of CPython's code objects.
#[cfg(not(feature = "linux-5-10"))]
#[map]
pub static SENT: aya_ebpf::maps::LruHashMap<u64, u32> =
    aya_ebpf::maps::LruHashMap::with_max_entries(1, 0);
#[map]
static COUNTERS: Array<u64> = Array::with_max_entries(counter::COUNT, 0);
/// A thread's state is too large to build on the BPF stack.
#[map]
static BLANK_THREAD: Array<ThreadState> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn count(index: u32, amount: u64) {
    if let Some(counter) = COUNTERS.get_ptr_mut(index) {
        add(counter, amount);
    }
}

/// The counters of processes are named by their serials, which these names are far from.
#[inline(always)]
pub fn next_number(index: u32) -> Option<u32> {
    numbers::next(COUNTERS.get_ptr_mut(index)?, !index).map(|number| number as u32)
}

#[inline(always)]
pub fn counted(index: u32) -> u64 {
    COUNTERS.get(index).copied().unwrap_or(0)
}

#[inline(always)]
pub fn is_suspended() -> bool {
    counted(counter::SUSPENDED) != 0
}

/// The current thread's and process's keys in the maps.
#[inline(always)]
pub fn keys() -> (u32, u32) {
    let both = bpf_get_current_pid_tgid();
    (both as u32, (both >> 32) as u32)
}

#[inline(always)]
pub fn thread(key: u32) -> Option<&'static mut ThreadState> {
    // SAFETY: only the thread itself touches its entry, which outlives the program's run.
    THREADS.get_ptr_mut(key).map(|state| unsafe { &mut *state })
}

#[inline(always)]
pub fn process(key: u32) -> Option<&'static mut ProcessState> {
    // SAFETY: the entry outlives the process's threads, which change its counters atomically.
    PROCESSES.get_ptr_mut(key).map(|state| unsafe { &mut *state })
}

pub struct Current {
    pub thread: &'static mut ThreadState,
    pub process: &'static mut ProcessState,
}

impl Current {
    /// `None` if the process is not wanted, or if the maps are full: that loses `records`.
    #[inline(always)]
    pub fn get(records: u64) -> Option<Self> {
        let (thread_key, process_key) = keys();
        let mut found = thread(thread_key);
        if found.is_none() {
            remember(thread_key, process_key);
            found = thread(thread_key);
        }
        let (Some(thread), Some(process)) = (found, process(process_key)) else {
            count(counter::UNATTRIBUTED, records);
            return None;
        };
        if setting!(may_ignore) != 0 && IGNORED.get_ptr(process.serial).is_some() {
            return None;
        }
        if thread.announced == 0 {
            thread.announced = announce(thread.serial, process.serial).into();
        }
        Some(Self { thread, process })
    }
}

#[inline(always)]
pub fn lose_call(thread: &mut ThreadState) {
    thread.lost_last = 1;
    if let Some(process) = process(keys().1) {
        add(&raw mut process.lost.calls, 1);
    }
    count(counter::LOSSES, 1);
}

#[inline(never)]
fn remember(thread_key: u32, process_key: u32) -> bool {
    let Some(serial) = next_number(counter::LAST_SERIAL) else { return false };
    let paused = setting!(start_paused).into();
    let leader = Task::current().leader();
    let (pid, parent) = (leader.ids().outer, leader.parent().ids().outer);
    let fresh = ProcessState { serial, paused, pid, parent, ..ProcessState::default() };
    // Fails for all but the process's first thread.
    let _ = PROCESSES.insert(process_key, fresh, BPF_NOEXIST.into());
    let (Some(process), Some(blank)) = (process(process_key), BLANK_THREAD.get(0)) else {
        return false;
    };
    let _ = THREADS.insert(thread_key, blank, BPF_NOEXIST.into());
    let Some(thread) = thread(thread_key) else { return false };
    thread.serial = serial;
    add(&raw mut process.threads, 1);
    true
}

#[inline(never)]
fn announce(thread: u32, process: u32) -> bool {
    let (task, (thread_key, process_key)) = (Task::current(), keys());
    let leader = task.leader();
    output::send_now(&ThreadSeen {
        kind: kind::THREAD_SEEN,
        padding: [0; 3],
        thread,
        process,
        uid: bpf_get_current_uid_gid() as u32,
        thread_key,
        process_key,
        tid: task.ids(),
        pid: leader.ids(),
        parent: leader.parent().ids(),
        process_start: leader.start_time(),
        time: now(),
        thread_name: task.name(),
        process_name: leader.name(),
    })
}
