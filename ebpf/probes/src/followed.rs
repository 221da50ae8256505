//! Which processes and threads `--cpu` follows.
//!
//! The collector names the traced processes. A descendant of one is added when it wakes it.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_current_pid_tgid,
    macros::map,
    maps::{Array, HashMap},
};

use crate::{
    cpu::{Followed, FollowedThread},
    maps::counter,
    output,
    ring::{ThreadSeen, kind},
    state,
    task::{Task, core, field, now, setting},
};

/// The inode of the PID namespace that the kernel starts with.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;
/// A worker may be the child of a fork server, and a compiler that of a shell and a driver.
const MAX_GENERATIONS: usize = 4;

/// The collector sets the sizes of these two.
#[map]
static FOLLOWED: HashMap<u32, Followed> = HashMap::with_max_entries(1, 0);
#[map]
static FOLLOWED_THREADS: HashMap<u64, FollowedThread> = HashMap::with_max_entries(1, 0);
#[map]
static BLANK_FOLLOWED: Array<FollowedThread> = Array::with_max_entries(1, 0);

/// As the collector sees it. Every switch on the host pays for this, so the usual case is short.
#[inline(always)]
pub fn pid_of(task: Task) -> u32 {
    if setting!(pid_namespace) == FIRST_PID_NAMESPACE {
        return field(task.0, setting!(scheduler.task_process_id));
    }
    pid_in_namespace(task)
}

#[inline(always)]
pub fn current_pid() -> u32 {
    if setting!(pid_namespace) == FIRST_PID_NAMESPACE {
        return (bpf_get_current_pid_tgid() >> 32) as u32;
    }
    pid_in_namespace(Task::current())
}

#[inline(never)]
fn pid_in_namespace(task: Task) -> u32 {
    task.leader().ids().outer
}

#[inline(always)]
pub fn process(pid: u32) -> Option<&'static Followed> {
    // SAFETY: a value is only ever replaced whole.
    unsafe { FOLLOWED.get(pid) }
}

#[inline(always)]
pub fn known_thread(task: Task) -> Option<&'static mut FollowedThread> {
    // SAFETY: the scheduler's locks keep a thread from being switched twice at once, and its
    // waker writes only the fields that are about waking.
    FOLLOWED_THREADS.get_ptr_mut(task.0).map(|thread| unsafe { &mut *thread })
}

/// It is made if it is new, as one that has just begun to run.
#[inline(always)]
pub fn thread(task: Task, process: &Followed) -> Option<&'static mut FollowedThread> {
    known_thread(task).or_else(|| {
        if !remember(task, process) {
            state::count(counter::LOSSES, 1);
        }
        known_thread(task)
    })
}

#[inline(never)]
fn remember(task: Task, process: &Followed) -> bool {
    let Some(blank) = BLANK_FOLLOWED.get(0) else { return false };
    let is_first = FOLLOWED_THREADS.insert(task.0, blank, BPF_NOEXIST.into()).is_ok();
    let Some(thread) = known_thread(task) else { return false };
    if is_first {
        thread.turn.kind = kind::TURN;
        thread.turn.thread = state::next_number(counter::LAST_SERIAL).unwrap_or(0);
        thread.turn.began = now();
        thread.turn.core = core();
        thread.pid = pid_of(task);
        thread.parent = pid_of(task.parent());
        thread.traced = process.traced;
        announce(task, thread);
    }
    true
}

/// Tells the collector who the thread is. Says whether there was room.
#[inline(never)]
pub fn announce(task: Task, thread: &mut FollowedThread) -> bool {
    let leader = task.leader();
    let thread_name = task.name();
    let is_sent = output::send_now(&ThreadSeen {
        kind: kind::THREAD_SEEN,
        thread: thread.turn.thread,
        process: thread.traced,
        tid: task.ids(),
        pid: leader.ids(),
        parent: leader.parent().ids(),
        process_start: leader.start_time(),
        thread_name,
        process_name: leader.name(),
        ..ThreadSeen::default()
    });
    thread.name = bytemuck::cast(thread_name);
    thread.is_announced = is_sent.into();
    is_sent
}

/// Follows the current process if it descends from a followed one. Says whether it does.
#[inline(never)]
pub fn adopt_current(pid: u32) -> bool {
    let mut ancestor = Task::current();
    for _ in 0..MAX_GENERATIONS {
        ancestor = ancestor.parent();
        if let Some(&Followed { traced, .. }) = process(pid_of(ancestor)) {
            let followed = Followed { since: now(), traced, padding: 0 };
            return pid != 0 && FOLLOWED.insert(pid, followed, BPF_NOEXIST.into()).is_ok();
        }
    }
    false
}

#[inline(always)]
pub fn forget(task: Task, pid: u32) {
    let _ = FOLLOWED_THREADS.remove(task.0);
    if task.process_is_dead() {
        let _ = FOLLOWED.remove(pid);
    }
}
