//! What the CPU was doing while a GPU ran none of a process's kernels.
//!
//! A gap is put down to the thread that launched the kernel which ended it.

use std::collections::BTreeMap;

use rocprof_bpf_model::{AgentId, Happening, Incident, ProcessId, Status, ThreadId};
use rocprof_bpf_tape::Tape;
use rustc_hash::FxHashMap;

use super::{
    Blame, Cause, Divider, GapFinder, OnGpu, OnHost, Wait, compiles, explain::Explainer,
    history::History,
};
use crate::{Activity, CpuDetail, Detail, Entry, Interval, OnCpu, Spans, Started, View, Work};

/// A gap that no kernel has ended for so long is put down to the thread that launched the last.
const OPEN_GAP_NS: u64 = 2_000_000_000;

/// Nanoseconds of idle time, each with what it is put down to.
pub type Blames = Vec<(Blame, u64)>;

/// One process's kernels on one GPU.
#[derive(Default)]
struct Lane {
    /// Those that have not been accounted for.
    kernels: Tape<Started>,
    /// Its kernels that only copy, fill or decode. They end no gap, but the GPU is busy with them.
    helper_kernels: Tape<Interval>,
    gaps: GapFinder,
    last_launcher: Option<ThreadId>,
}

#[derive(Default)]
pub struct IdleCauses {
    lanes: BTreeMap<(ProcessId, AgentId), Lane>,
    histories: FxHashMap<ThreadId, History>,
    /// What may take time out of a gap. `None` is for the whole host.
    set_aside: Vec<(Option<ProcessId>, Wait, Interval)>,
}

fn on_host(set_aside: &[(Option<ProcessId>, Wait, Interval)], process: ProcessId) -> OnHost {
    let mut host = OnHost::default();
    for wanted in [Wait::FilteredOut, Wait::Evicted, Wait::Unseen] {
        let own = set_aside.iter().filter(|(owner, wait, _)| {
            *wait == wanted && owner.is_none_or(|owner| owner == process)
        });
        host.waits[wanted as usize] = own.map(|(.., interval)| *interval).collect();
    }
    host
}

impl Lane {
    /// `next` is the kernel that ends the gap, or stands for it.
    fn account_for(
        &mut self,
        next: &Work,
        divider: &mut Divider<'_>,
        explainer: &mut Explainer<'_>,
    ) {
        self.last_launcher = Some(next.thread);
        let Some((gap, _)) = self.gaps.gap_before(next) else { return };
        let (set_aside, parts) = divider.set_aside(gap);
        explainer.add_plain(Cause::Unknown, set_aside.of(Wait::Unseen));
        explainer.add_plain(Cause::Evicted, set_aside.of(Wait::Evicted));
        for part in parts {
            let launch = next.submitted.clamp(part.start, part.end);
            if part.start < launch {
                explainer.explain(next.thread, Interval::new(part.start, launch));
            }
            explainer.add_plain(Cause::Launched, part.end - launch);
        }
    }

    /// Accounts for the kernels that started by `until`, and for any gap before `idle_until`.
    fn settle(
        &mut self,
        until: u64,
        idle_until: u64,
        host: &OnHost,
        explainer: &mut Explainer<'_>,
    ) {
        let helper_kernels = Spans::from(std::mem::take(&mut self.helper_kernels));
        let gpu = OnGpu { helper_kernels, ..OnGpu::default() };
        let mut divider = Divider::new(host, &gpu);
        let mut next = None;
        for Started(kernel) in self.kernels.take_sorted().iter() {
            if kernel.ran.start <= until {
                self.account_for(&kernel, &mut divider, explainer);
            } else {
                next.get_or_insert(kernel);
                self.kernels.push(Started(kernel));
            }
        }
        if let Some(thread) = self.last_launcher {
            let next = next.unwrap_or(Work { thread, submitted: u64::MAX, ..Work::default() });
            let ran = Interval::new(idle_until, idle_until);
            self.account_for(&Work { ran, ..next }, &mut divider, explainer);
        }
        let reached = self.gaps.latest.map_or(until, |kernel| kernel.ran.end);
        self.helper_kernels.extend(gpu.helper_kernels.within(Interval::new(reached, u64::MAX)));
    }
}

impl IdleCauses {
    fn add_kernel(&mut self, activity: &Activity<'_>, ran: Interval) {
        let Some((work, gpu)) = Work::of(activity).zip(activity.agent()) else { return };
        let lane = self.lanes.entry((activity.process.id, gpu)).or_default();
        if work.is_own_kernel() {
            lane.kernels.push(Started(Work { ran, ..work }));
        } else {
            lane.helper_kernels.push(ran);
        }
    }

    fn add_activity(&mut self, activity: &Activity<'_>) {
        match activity.detail {
            Detail::Call(call, function) => {
                let history = self.histories.entry(call.thread).or_default();
                history.add_call(call.span.into(), compiles(&function.name));
            }
            // One that has not finished is taken to have been running since it was submitted.
            Detail::Kernel(_) => {
                if let Some(span) = activity.busy_span().or(activity.unfinished()) {
                    self.add_kernel(activity, span.into());
                }
            }
            Detail::Marker(_)
            | Detail::Operator(..)
            | Detail::Copy(_)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => {}
        }
    }

    /// It keeps nothing of a trace that was made without `--cpu`.
    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        if view.definitions().start.follows_cpu {
            self.add(entry, view);
        }
    }

    fn add(&mut self, entry: &Entry<'_>, view: &View) {
        match entry {
            Entry::Start(_) => *self = Self::default(),
            Entry::Activity(activity) => self.add_activity(activity),
            Entry::Cpu(OnCpu { detail, thread, .. }) => {
                let history = self.histories.entry(thread.id).or_default();
                match *detail {
                    CpuDetail::Turn(turn) => history.add_turn(turn.clone()),
                    CpuDetail::Sample(sample) => history.add_sample(sample.clone()),
                }
            }
            Entry::Remark(remark) => {
                if let Some(wait) = Wait::of(remark, view) {
                    self.set_aside.push((remark.process, wait, remark.span.into()));
                }
            }
            Entry::Incident(Incident {
                process, span, what: Happening::Eviction { .. }, ..
            }) => self.set_aside.push((Some(*process), Wait::Evicted, (*span).into())),
            Entry::Incident(_)
            | Entry::GpuState(_)
            | Entry::End(_)
            | Entry::Process(_)
            | Entry::Exit(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Nothing => {}
        }
    }

    /// `limits` gives the two of [`Lane::settle`] for each process.
    fn settle(&mut self, limits: impl Fn(ProcessId) -> (u64, u64), view: &View) -> Blames {
        self.histories.values_mut().for_each(History::put_in_order);
        let mut blames = Vec::new();
        for (&(process, gpu), lane) in &mut self.lanes {
            let mut explainer = Explainer::new((process, gpu), &self.histories, view);
            let (until, idle_until) = limits(process);
            lane.settle(until, idle_until, &on_host(&self.set_aside, process), &mut explainer);
            blames.extend(explainer.finish());
        }
        blames
    }

    /// Of a recording, until the time that `limit` gives for each process.
    pub fn until(&mut self, limit: impl Fn(ProcessId) -> u64, view: &View) -> Blames {
        self.settle(|process| (limit(process), 0), view)
    }

    /// Of a whole recording, or the rest of it: from each process's first kernel to its last.
    pub fn of_recording(mut self, view: &View) -> Blames {
        self.until(|_| u64::MAX, view)
    }

    /// Of a running trace: the idle time that has become known since the last status.
    pub fn since_last(&mut self, status: &Status, view: &View) -> Blames {
        if !view.definitions().start.follows_cpu {
            return Vec::new();
        }
        let mut running = Vec::new();
        for entry in status.open.iter().map(|event| view.entry(event)) {
            if let Entry::Cpu(OnCpu { detail: CpuDetail::Turn(turn), .. }) = entry {
                self.histories.entry(turn.thread).or_default().add_open_turn(turn.clone());
                continue;
            }
            if let Entry::Remark(remark) = &entry
                && remark.is_coverage()
            {
                running.extend(remark.process);
            }
            self.add(&entry, view);
        }
        let until = status.settled().0;
        let idle_until = until.saturating_sub(OPEN_GAP_NS);
        let limits =
            |process| if running.contains(&process) { (until, idle_until) } else { (u64::MAX, 0) };
        let blames = self.settle(limits, view);

        let threads = &view.definitions().threads;
        self.lanes.retain(|(process, _), _| running.contains(process));
        self.histories.retain(|thread, _| threads.contains_key(thread));
        self.histories.values_mut().for_each(|history| history.forget_before(idle_until));
        self.set_aside.retain(|(.., interval)| interval.end > idle_until);
        blames
    }
}
