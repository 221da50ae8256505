//! The threads that `--cpu` follows. Their records become events of the trace's own threads.

use rocprof_bpf_model::{
    Awaited, CpuSample, Event, Gap, GapReason, Party, Process, ProcessId, Span, StackId, Status,
    SystemId, Thread, ThreadId, Time, Turn, Wait, label,
};
use rocprof_bpf_records::{
    cpu::{self, awaited, turn_flag},
    ring::ThreadSeen,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    bytes::text_of,
    output::Output,
    process::{ProcessTrace, system_id},
};

/// A thread that has ended is kept so long, since another's record may yet name it as a waker.
const KEPT_AFTER_END_NS: u64 = 4_000_000_000;

/// By the serials of the source of calls.
type Traced = FxHashMap<u32, ProcessTrace>;

struct Followed {
    id: ThreadId,
    process: ProcessId,
    pid: u32,
    tid: SystemId,
    name: String,
    /// The serial of its process, if that is traced.
    traced: Option<u32>,
    ended: Option<Time>,
}

#[derive(Default)]
pub struct CpuThreads {
    /// By the serials of the source of turns.
    threads: FxHashMap<u32, Followed>,
    /// By pid and start: processes that make no ROCm call.
    workers: FxHashMap<(u32, u64), ProcessId>,
}

fn awaited_of(number: u8) -> Awaited {
    match number {
        awaited::CORE => Awaited::Core,
        awaited::TIMER => Awaited::Timer,
        awaited::GIL => Awaited::Gil,
        awaited::LOCK => Awaited::Lock,
        awaited::FILE => Awaited::File,
        awaited::PIPE => Awaited::Pipe,
        awaited::INPUT => Awaited::Input,
        awaited::NETWORK => Awaited::Network,
        awaited::CHILD => Awaited::Child,
        awaited::START => Awaited::Start,
        _ => Awaited::Other,
    }
}

fn stack_id(number: u32) -> Option<StackId> {
    (number != 0).then_some(StackId(number))
}

/// A worker runs where its traced ancestor does, and so has its labels.
fn worker_of(ancestor: &Process, seen: &ThreadSeen, id: ProcessId) -> Process {
    let mut labels = ancestor.labels.clone();
    labels.push((label::WORKER_OF.into(), ancestor.pid.host.to_string()));
    Process {
        id,
        pid: system_id(seen.pid),
        parent: system_id(seen.parent),
        started: Time(seen.process_start),
        uid: ancestor.uid,
        name: text_of(&seen.process_name),
        command: Vec::new(),
        keeps_whole_command: false,
        labels,
    }
}

impl CpuThreads {
    /// It may be known already, under another name. `seen.process` is the pid of the traced process
    /// that it belongs to or works for. Says whether there is one.
    pub fn meet(&mut self, seen: &ThreadSeen, traced: &mut Traced, output: &mut Output) -> bool {
        let pid = seen.pid.outer;
        let tid = system_id(seen.tid);
        let name = text_of(&seen.thread_name);
        let own = traced.iter_mut().find(|(_, process)| process.pid() == pid);
        let (id, process, traced) = if let Some((serial, process)) = own {
            let Some(id) = process.follow_thread(tid, &name, output) else { return false };
            (id, process.id(), Some(*serial))
        } else {
            let ancestor = traced.values().find(|process| process.pid() == seen.process);
            let Some(ancestor) = ancestor else { return false };
            let process = *self.workers.entry((pid, seen.process_start)).or_insert_with(|| {
                let id = ProcessId(output.next_id());
                output.push(Event::Process(worker_of(ancestor.definition(), seen, id)));
                id
            });
            let known = self.threads.get(&seen.thread);
            let id = known.map_or_else(|| ThreadId(output.next_id()), |known| known.id);
            output.push(Event::Thread(Thread { id, process, tid, name: name.clone() }));
            (id, process, None)
        };
        let followed = Followed { id, process, pid, tid, name, traced, ended: None };
        self.threads.insert(seen.thread, followed);
        true
    }

    /// A worker that begins to use ROCm is traced in its own right from then on.
    pub fn note_traced(&mut self, pid: u32, serial: u32) {
        let own =
            self.threads.values_mut().filter(|thread| thread.pid == pid && thread.ended.is_none());
        own.for_each(|thread| thread.traced = Some(serial));
    }

    /// A thread has a new id after an `exec`, and keeps its last when its process has ended.
    fn id_of(&mut self, serial: u32, traced: &mut Traced, output: &mut Output) -> Option<ThreadId> {
        let thread = self.threads.get_mut(&serial)?;
        if thread.ended.is_none()
            && let Some(process) = thread.traced.and_then(|serial| traced.get_mut(&serial))
        {
            thread.id = process.follow_thread(thread.tid, &thread.name, output)?;
            thread.process = process.id();
        }
        Some(thread.id)
    }

    fn party(&self, record: &cpu::Party) -> Option<Party> {
        if let Some(thread) = self.threads.get(&record.thread) {
            return Some(Party::Thread(thread.id));
        }
        let is_anyone = record.name[0] != 0;
        is_anyone.then(|| Party::Stranger { pid: record.pid, name: text_of(&record.name).into() })
    }

    /// With `cut`, the turn is under way, and is given as far as that. `None` if it is not wanted.
    pub fn turn(
        &mut self,
        record: &cpu::Turn,
        cut: Option<Time>,
        traced: &mut Traced,
        output: &mut Output,
    ) -> Option<Event> {
        let is_unfinished = cut.is_some() && record.is_blocked();
        let record = cut.map_or(*record, |time| record.cut_at(time.0));
        let id = self.id_of(record.thread, traced, output)?;
        let thread = self.threads.get_mut(&record.thread)?;
        let mut process = thread.traced.and_then(|serial| traced.get_mut(&serial));
        if record.flags & turn_flag::LAST != 0 {
            thread.ended = Some(Time(record.stopped));
            process.iter_mut().for_each(|process| process.unfollow_thread(thread.tid));
        }
        let end = cut.unwrap_or(output.stop).min(output.stop);
        let began = Time(record.began).max(output.start);
        if began >= end {
            return None;
        }
        let stopped = Time(record.stopped).clamp(began, end);
        if record.flags & turn_flag::UNFOLLOWED != 0 {
            let calls_rocm = process.is_some_and(|process| process.has_calls_of(thread.tid));
            let reason = GapReason::CpuOverBudget { thread: thread.name.clone(), calls_rocm };
            let span = Span::between(began, stopped);
            return Some(Event::Gap(Gap { process: Some(thread.process), span, reason }));
        }
        let resumed = Time(record.resumed).clamp(stopped, end);
        let woken = Time(record.woken).clamp(stopped, resumed);
        let is_hidden = |time| {
            output.suspensions.cover(time)
                || process.as_ref().is_some_and(|it| it.is_paused_at(time))
        };
        if is_hidden(began) && is_hidden(resumed) {
            return None;
        }
        let wait = (record.awaited != awaited::NOTHING).then(|| Wait {
            awaited: awaited_of(record.awaited),
            blocked_nanoseconds: woken.since(stopped),
            ready_nanoseconds: resumed.since(woken),
            is_disk_io: record.flags & turn_flag::DISK_IO != 0,
            is_throttled: record.flags & turn_flag::THROTTLED != 0,
            is_unfinished,
            stack: stack_id(record.stack),
            waker: self.party(&record.waker),
            core_holder: self.party(&record.core_holder),
        });
        let ran = Span::between(began, stopped);
        Some(Event::Turn(Turn { thread: id, core: record.core, ran, wait }))
    }

    pub fn sample(
        &mut self,
        record: &cpu::Sample,
        period_nanoseconds: u32,
        traced: &mut Traced,
        output: &mut Output,
    ) -> Option<Event> {
        let time = Time(record.time);
        let thread = self.id_of(record.thread, traced, output)?;
        let process = self.threads[&record.thread].traced.and_then(|serial| traced.get(&serial));
        let is_hidden =
            output.suspensions.cover(time) || process.is_some_and(|it| it.is_paused_at(time));
        (output.is_within_trace(time) && !is_hidden).then_some(Event::CpuSample(CpuSample {
            thread,
            core: record.core,
            time,
            period_nanoseconds,
            stack: stack_id(record.stack),
            is_in_file: record.is_in_file != 0,
        }))
    }

    pub fn tick(&mut self, time: Time) {
        let is_kept = |ended| time.since(ended) < KEPT_AFTER_END_NS;
        self.threads.retain(|_, thread| thread.ended.is_none_or(is_kept));
        let processes = self.processes();
        self.workers.retain(|_, id| processes.contains(id));
    }

    fn processes(&self) -> FxHashSet<ProcessId> {
        self.threads.values().map(|thread| thread.process).collect()
    }

    pub fn add_to_status(&self, status: &mut Status) {
        status.threads.extend(self.threads.values().map(|thread| thread.id));
        let mut further = self.processes();
        further.retain(|process| !status.processes.contains(process));
        status.processes.extend(further);
    }
}
