//! The states and samples of followed threads. These programs run for every thread on the host,
//! and leave after a lookup unless its process is followed.

use aya_ebpf::{
    EbpfContext,
    macros::{perf_event, raw_tracepoint},
    programs::{PerfEventContext, RawTracePointContext},
};

use crate::{
    allowance,
    cpu::{Followed, FollowedThread, Party, Sample, awaited, turn_flag},
    followed,
    maps::counter,
    native_stack::{self, Owner},
    output::{self, RING, Share},
    ring::kind,
    state,
    system_calls::{self, UserRegisters, as_number, awaited_by},
    task::{Task, core, field, now, setting},
    windows,
};

const TASK_DEAD: u32 = 0x80;
/// A thread's stack is walked at most once in so long, on average, and in a burst so far ahead.
const BETWEEN_WALKS_NS: u64 = 1_000_000;
const SENDING_PAGES_COSTS_NS: u64 = 4_000_000;
const MAX_WALKS_AHEAD_NS: u64 = 200_000_000;
/// Where a thread is preempted is only a sample of where it runs.
const BETWEEN_PREEMPTION_WALKS_NS: u64 = 10_000_000;
/// A shorter wait for a core is only the time that waking takes.
const CONTENDED_NS: u64 = 50_000;

#[inline(always)]
fn has_user_memory(task: Task) -> bool {
    field::<u64>(task.0, setting!(offsets.task_memory)) != 0
}

#[inline(always)]
fn is_in_disk_io(task: Task) -> bool {
    let bit = setting!(scheduler.task_iowait_bit);
    (field::<u8>(task.0, bit / 8) >> (bit % 8)) & 1 != 0
}

#[inline(always)]
fn throttle_flag(task: Task) -> u8 {
    let place = setting!(scheduler.run_queue_throttles);
    let queue = field(task.0, setting!(scheduler.task_run_queue));
    if place != 0 && field::<u32>(queue, place) != 0 { turn_flag::THROTTLED } else { 0 }
}

#[inline(always)]
fn send<T>(record: &T, is_announced: bool) {
    let flags = output::admit(Share::Calls, size_of::<T>() as u64).filter(|_| is_announced);
    if flags.is_none_or(|flags| RING.output::<T>(record, flags).is_err()) {
        state::count(counter::LOSSES, 1);
    }
}

/// Of the current thread. Zero if there was no room to send it.
#[inline(never)]
fn stack_of(thread: &mut FollowedThread) -> u32 {
    let mut owner = Owner {
        serial: thread.turn.thread,
        pid: thread.pid,
        parent: thread.parent,
        python_state: &mut thread.python_state,
        has_sent_pages: false,
    };
    let id = native_stack::find_or_send(&mut owner, UserRegisters::current().for_unwinding());
    thread.walks_paid_until += u64::from(owner.has_sent_pages) * SENDING_PAGES_COSTS_NS;
    id.unwrap_or(0)
}

/// Describes the current thread. With `adopts`, a descendant is followed from now on. Says whether
/// it is followed.
#[inline(never)]
fn describe_current(party: &mut Party, adopts: bool) -> bool {
    let task = Task::current();
    let pid = followed::current_pid();
    if adopts && followed::process(pid).is_none() {
        followed::adopt_current(pid);
    }
    let thread = followed::process(pid).and_then(|process| followed::thread(task, process));
    party.thread = thread.map_or(0, |thread| thread.turn.thread);
    if party.thread == 0 {
        party.pid = pid;
        party.name = task.leader().name();
    }
    party.thread != 0
}

#[inline(always)]
fn is_unfollowed(thread: &FollowedThread) -> bool {
    thread.turn.flags & turn_flag::UNFOLLOWED != 0
}

/// Notes why the current thread stops. Says whether its stack is to be walked.
#[inline(never)]
fn stop(thread: &mut FollowedThread, process: &Followed, is_runnable: bool, time: u64) -> bool {
    if is_unfollowed(thread) {
        return false;
    }
    let task = Task::current();
    note_running(thread, time);
    skip_unseen(thread, process, time);
    thread.turn.stopped = time;
    if is_runnable {
        thread.turn.awaited = awaited::CORE;
        thread.turn.flags = throttle_flag(task);
        thread.turn.woken = time;
        thread.turn.waker = Party::default();
        let is_due = time - thread.last_preemption_walk >= BETWEEN_PREEMPTION_WALKS_NS;
        if thread.turn.flags == 0 && !is_due {
            return false;
        }
        thread.last_preemption_walk = time;
    } else {
        thread.turn.awaited = awaited_by(task, thread);
        thread.turn.flags = if is_in_disk_io(task) { turn_flag::DISK_IO } else { 0 };
    }
    if thread.walks_paid_until > time + MAX_WALKS_AHEAD_NS {
        return false;
    }
    thread.walks_paid_until = thread.walks_paid_until.max(time) + BETWEEN_WALKS_NS;
    allowance::spend(thread, windows::WALK_COSTS_NS);
    // A thread is usually given its name after it has begun.
    if thread.name != bytemuck::cast::<_, [u64; 2]>(task.name()) {
        followed::announce(task, thread);
    }
    has_user_memory(task)
}

/// Sends the turn, if it has stopped, and begins the next. Says whether the thread is announced.
#[inline(never)]
fn begin_turn(task: Task, thread: &mut FollowedThread, time: u64) -> bool {
    let is_announced = thread.is_announced != 0 || followed::announce(task, thread);
    if thread.turn.awaited != awaited::NOTHING || is_unfollowed(thread) {
        send(&thread.turn, is_announced);
    }
    let turn = &mut thread.turn;
    turn.awaited = awaited::NOTHING;
    turn.flags = 0;
    turn.core = core();
    turn.stack = 0;
    turn.began = time;
    turn.woken = 0;
    turn.resumed = 0;
    turn.waker = Party::default();
    turn.core_holder = Party::default();
    is_announced
}

/// A kernel may leave a switch unreported. The time from the last that is known of the thread until
/// now then belongs to no turn.
#[inline(always)]
fn note_running(thread: &mut FollowedThread, time: u64) {
    if thread.turn.awaited != awaited::NOTHING {
        thread.turn.resumed = thread.turn.woken;
        begin_turn(Task::current(), thread, time);
    }
}

/// A dying process is forgotten when the first of its threads ends, and is adopted again if another
/// then wakes its parent. In between, its threads may have stopped or changed cores unseen, so a
/// turn that began before then is given no length.
#[inline(always)]
fn skip_unseen(thread: &mut FollowedThread, process: &Followed, time: u64) {
    let is_adopted = process.traced != thread.pid;
    if is_adopted && thread.turn.began < process.since {
        thread.turn.began = time;
    }
}

/// This and the next two say whether the thread is known. One that is not inlined must return a value.
#[inline(never)]
fn resume(task: Task, process: &Followed, time: u64) -> bool {
    let Some(thread) = followed::thread(task, process) else { return false };
    let may_go_on = allowance::is_left(thread, time);
    if is_unfollowed(thread) {
        thread.turn.stopped = time;
        return !may_go_on || begin_turn(task, thread, time);
    }
    allowance::spend(thread, windows::TURN_COSTS_NS);
    thread.turn.resumed = time;
    if thread.turn.woken == 0 {
        thread.turn.woken = time;
    }
    if time - thread.turn.woken >= CONTENDED_NS && has_user_memory(Task::current()) {
        describe_current(&mut thread.turn.core_holder, false);
    }
    begin_turn(task, thread, time);
    thread.turn.flags = if may_go_on { 0 } else { turn_flag::UNFOLLOWED };
    true
}

#[inline(never)]
fn end(task: Task, time: u64, process: Option<&Followed>) -> bool {
    let Some(thread) = followed::known_thread(task) else { return false };
    note_running(thread, time);
    match process {
        Some(process) => skip_unseen(thread, process, time),
        // Its process was forgotten when a sibling ended, so its last switches have gone unseen.
        None => thread.turn.began = time,
    }
    thread.turn.flags = turn_flag::LAST | (thread.turn.flags & turn_flag::UNFOLLOWED);
    thread.turn.stopped = time;
    send(&thread.turn, thread.is_announced != 0);
    followed::forget(task, thread.pid);
    true
}

#[inline(never)]
fn wake(task: Task, process: &Followed, is_by_current: bool, is_new: bool) -> bool {
    let known = followed::known_thread(task);
    let is_known = known.is_some();
    if known.is_some_and(|thread| is_unfollowed(thread)) {
        return true;
    }
    let Some(thread) = followed::thread(task, process) else { return false };
    let time = now();
    if is_new {
        thread.turn.began = time;
        thread.turn.stopped = time;
        thread.turn.awaited = awaited::START;
    } else if !is_known {
        // Had it run since its process was first followed, it would be known.
        thread.turn.began = process.since;
        thread.turn.stopped = process.since;
        thread.turn.awaited = awaited_by(task, thread);
    } else if thread.turn.awaited == awaited::CORE {
        return true;
    }
    thread.turn.woken = time;
    thread.turn.flags |= throttle_flag(task);
    thread.turn.waker = Party::default();
    if is_by_current {
        describe_current(&mut thread.turn.waker, true);
    }
    true
}

#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn thread_switch(context: RawTracePointContext) -> u32 {
    let next = Task(context.arg(2));
    let previous_state: u32 = context.arg(3);
    let has_ended = previous_state & TASK_DEAD != 0;
    // One time serves both threads, so that their turns do not overlap.
    let mut time = None;
    if let Some(process) = followed::process(followed::pid_of(next)) {
        resume(next, process, *time.insert(now()));
    }
    // The two lookups are tested apart. Otherwise the compiler joins their pointers with a bitwise
    // or, which older verifiers refuse.
    let leaving = followed::process(followed::current_pid());
    if leaving.is_none() && !has_ended {
        return 0;
    }
    let time = time.unwrap_or_else(now);
    if has_ended {
        end(Task::current(), time, leaving);
    } else if let Some(process) = leaving
        && let Some(thread) = followed::thread(Task::current(), process)
    {
        let is_preempted = context.arg::<u32>(0) != 0;
        if stop(thread, process, is_preempted || previous_state == 0, time) {
            thread.turn.stack = stack_of(thread);
        }
    }
    0
}

#[inline(always)]
fn on_waking(context: &RawTracePointContext, is_new: bool) -> u32 {
    let task = Task(context.arg(0));
    if let Some(process) = followed::process(followed::pid_of(task)) {
        let is_by_current = system_calls::is_in_one(as_number(context.as_ptr() as u64));
        wake(task, process, is_by_current, is_new);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_waking")]
pub fn thread_waking(context: RawTracePointContext) -> u32 {
    on_waking(&context, false)
}

#[raw_tracepoint(tracepoint = "sched_wakeup_new")]
pub fn thread_start(context: RawTracePointContext) -> u32 {
    on_waking(&context, true)
}

#[perf_event]
pub fn thread_sample(_: PerfEventContext) -> u32 {
    let task = Task::current();
    let Some(process) = followed::process(followed::current_pid()) else { return 0 };
    let Some(thread) = followed::thread(task, process) else { return 0 };
    if has_user_memory(task) {
        note_running(thread, now());
        let stack = stack_of(thread);
        let sample = Sample {
            kind: kind::SAMPLE,
            is_in_file: (awaited_by(task, thread) == awaited::FILE).into(),
            padding: 0,
            thread: thread.turn.thread,
            core: core(),
            stack,
            time: now(),
        };
        send(&sample, thread.is_announced != 0);
    }
    0
}
