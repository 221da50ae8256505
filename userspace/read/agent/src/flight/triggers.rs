//! What is worth a dump.

use std::time::Duration;

use rocprof_bpf_model::{Happening, Incident, ProcessEnd, ProcessId, Span, Status, Time};
use rocprof_bpf_view::{Activity, Detail, Entry, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::extract::Request;
use crate::{config, parts::Moment};

pub struct Cause {
    pub trigger: &'static str,
    pub pid: u32,
    pub job: String,
    pub what: String,
}

pub struct Dump {
    pub request: Request,
    pub cause: Cause,
    pub max_bytes: u64,
}

pub struct Triggers {
    pub config: config::Triggers,
    pub suppressed: u64,
    /// Its user clears it.
    pub has_fired: bool,
    fired: Option<(Cause, Span)>,
    last_dump: Option<Time>,
    /// Each hang gives one dump, however long it lasts.
    hung: FxHashSet<ProcessId>,
    /// Their ends are no second cause.
    faulted: FxHashSet<ProcessId>,
    /// When each process was last refused memory. Most get over it, so that alone is no cause.
    refused: FxHashMap<ProcessId, Time>,
}

fn is_over(nanoseconds: u64, threshold: Duration) -> bool {
    !threshold.is_zero() && u128::from(nanoseconds) > threshold.as_nanos()
}

impl Triggers {
    pub fn new(config: config::Triggers) -> Self {
        Self {
            config,
            suppressed: 0,
            has_fired: false,
            fired: None,
            last_dump: None,
            hung: FxHashSet::default(),
            faulted: FxHashSet::default(),
            refused: FxHashMap::default(),
        }
    }

    /// Says whether it will be dumped.
    fn fire(
        &mut self,
        trigger: &'static str,
        process: ProcessId,
        span: Span,
        what: &str,
        view: &View,
    ) -> bool {
        let interval = self.config.min_interval.as_nanos() as u64;
        let is_too_soon = self.last_dump.is_some_and(|last| span.end().since(last) < interval);
        if self.fired.is_some() || is_too_soon {
            return false;
        }
        let pid = view.definitions().processes.get(&process).map_or(0, |process| process.pid.host);
        let job = view.job(Some(process)).to_string();
        self.fired = Some((Cause { trigger, pid, job, what: what.into() }, span));
        self.has_fired = true;
        true
    }

    #[inline]
    fn trigger_for(&self, activity: &Activity<'_>) -> Option<&'static str> {
        let duration = activity.duration()?;
        match activity.detail {
            Detail::Call(..) if is_over(duration, self.config.call_over) => Some("slow-call"),
            Detail::Call(..) => {
                (self.config.api_error && activity.is_error()).then_some("api-error")
            }
            Detail::Kernel(_) => {
                is_over(duration, self.config.kernel_over).then_some("slow-kernel")
            }
            Detail::Marker(_)
            | Detail::Operator(..)
            | Detail::Copy(_)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => None,
        }
    }

    fn cause_of_end(&mut self, exit: &ProcessEnd) -> Option<(&'static str, Span, String)> {
        let refused = self.refused.remove(&exit.process);
        if self.faulted.remove(&exit.process) || !self.config.crash {
            return None;
        }
        match refused.filter(|time| exit.is_failure_soon_after(*time)) {
            Some(time) => {
                Some(("out-of-memory", Span::between(time, exit.time), "out of GPU memory".into()))
            }
            None => {
                Some(("crash", Span::at(exit.time), format!("signal {}", exit.crash_signal()?)))
            }
        }
    }

    fn trigger_of(&mut self, incident: &Incident) -> Option<&'static str> {
        let trigger = match incident.what {
            Happening::Fault(_) => self.faulted.insert(incident.process).then_some("fault"),
            Happening::Reset { .. } => Some("reset"),
            Happening::OutOfMemory(_) => {
                self.refused.insert(incident.process, incident.span.start);
                None
            }
            Happening::Eviction { .. }
            | Happening::PageFault { .. }
            | Happening::Migration { .. }
            | Happening::Unmapping { .. }
            | Happening::Throttling { .. }
            | Happening::ResetOver
            | Happening::Dropped { .. } => None,
        };
        trigger.filter(|_| self.config.crash)
    }

    #[inline]
    pub fn observe(&mut self, entry: &Entry<'_>, view: &View) {
        let is_dumped = match entry {
            Entry::Activity(activity) => {
                let Some(trigger) = self.trigger_for(activity) else { return };
                let asked_for =
                    activity.origin().map_or(activity.span.start, |origin| origin.submitted);
                let span = Span::between(asked_for, activity.span.end());
                self.fire(trigger, activity.process.id, span, &activity.name(), view)
            }
            Entry::Exit(exit) if let Some((trigger, span, what)) = self.cause_of_end(exit) => {
                self.fire(trigger, exit.process, span, &what, view)
            }
            Entry::Incident(incident) if let Some(trigger) = self.trigger_of(incident) => self
                .fire(trigger, incident.process, incident.span, &incident.what.to_string(), view),
            Entry::Exit(_)
            | Entry::Incident(_)
            | Entry::GpuState(_)
            | Entry::Start(_)
            | Entry::End(_)
            | Entry::Process(_)
            | Entry::Remark(_)
            | Entry::Inspection(_)
            | Entry::Measurement(_)
            | Entry::Cpu(_)
            | Entry::Nothing => return,
        };
        if !is_dumped {
            self.suppressed += 1;
        }
    }

    /// A hang that comes too soon after a dump gets its own when the interval is over.
    pub fn look_for_hangs(&mut self, status: &Status, view: &View) {
        let open = status.open.iter().filter_map(|event| view.entry(event).into_activity());
        let mut stuck: Vec<_> =
            open.filter_map(|activity| Some((activity, activity.unfinished()?))).collect();
        stuck.retain(|(_, so_far)| is_over(so_far.nanoseconds, self.config.hang_after));
        // The kernel says more than the call that waits for it.
        stuck.sort_by_key(|(activity, so_far)| (activity.origin().is_none(), so_far.start));
        let mut hung = FxHashSet::default();
        for (activity, so_far) in stuck {
            let process = activity.process.id;
            let is_in_a_dump = self.hung.contains(&process)
                || self.fire("hang", process, so_far, &activity.name(), view)
                || self.fired.is_some();
            if is_in_a_dump {
                hung.insert(process);
            }
        }
        self.hung = hung;
        self.faulted.retain(|process| status.processes.contains(process));
        self.refused.retain(|process, _| status.processes.contains(process));
    }

    pub fn take(&mut self, at: Moment) -> Option<Dump> {
        let (cause, span) = self.fired.take()?;
        self.last_dump = Some(at.time);
        let back = at.time.since(span.start).saturating_add(self.config.last.as_nanos() as u64);
        let request = Request {
            from: at.unix_nanoseconds.saturating_sub(back),
            to: at.unix_nanoseconds,
            job: None,
        };
        Some(Dump { request, cause, max_bytes: self.config.max_size.0 })
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::{Ending, WallClock};
    use stream_builder::{MS, SECOND, Stream, UNIX_START, time};

    use super::*;

    const SIGSEGV: u16 = 11;
    const SIGTERM: u16 = 15;

    struct Watch {
        stream: Stream,
        view: View,
        triggers: Triggers,
    }

    impl Watch {
        fn new() -> Self {
            let config = config::Triggers {
                kernel_over: Duration::from_secs(1),
                hang_after: Duration::from_secs(5),
                api_error: true,
                last: Duration::from_secs(2),
                min_interval: Duration::from_secs(60),
                ..config::Triggers::default()
            };
            Self {
                stream: Stream::on("node"),
                view: View::default(),
                triggers: Triggers::new(config),
            }
        }

        fn dump_at(&mut self, now: u64) -> Option<Dump> {
            let (events, status) = self.stream.until(now);
            for event in &events {
                self.view.observe(event);
                self.triggers.observe(&self.view.entry(event), &self.view);
            }
            self.triggers.look_for_hangs(&status, &self.view);
            let unix_nanoseconds = UNIX_START + now;
            self.triggers.take(Moment {
                time: time(now),
                unix_nanoseconds,
                clock: WallClock::default(),
            })
        }
    }

    #[test]
    fn a_dump_reaches_back_before_its_cause_and_the_next_cause_is_only_counted() {
        let mut watch = Watch::new();
        let gpu = watch.stream.gpu();
        let job = watch.stream.process("job", 7, &[]);
        watch.stream.kernel(job, gpu, "quick", 0..900 * MS);
        watch.stream.kernel(job, gpu, "slow", 10 * SECOND..12 * SECOND);
        let Dump { cause, request, .. } = watch.dump_at(13 * SECOND).unwrap();
        assert_eq!((cause.trigger, cause.pid, &cause.what[..]), ("slow-kernel", 7, "slow"));
        assert_eq!(request.from - UNIX_START, 8 * SECOND);

        watch.stream.kernel(job, gpu, "slow", 20 * SECOND..22 * SECOND);
        assert!(watch.dump_at(23 * SECOND).is_none());
        assert_eq!(watch.triggers.suppressed, 1);
    }

    #[test]
    fn a_hang_is_dumped_once_however_long_it_lasts() {
        let mut watch = Watch::new();
        let gpu = watch.stream.gpu();
        let job = watch.stream.process("job", 7, &[]);
        let causes = [4, 6, 600].map(|seconds| {
            let now = seconds * SECOND;
            watch.stream.call(job, "hipStreamSynchronize", 0..now).ending = Ending::Unfinished;
            watch.stream.stuck_kernel(job, gpu, "hipLaunchKernel", "spin", MS..now);
            watch.dump_at(now).map(|dump| dump.cause.what)
        });
        assert_eq!(causes, [None, Some("spin".into()), None]);
    }

    #[test]
    fn a_polite_end_and_a_harmless_result_are_no_causes() {
        let trigger = |result, signal| {
            let mut watch = Watch::new();
            let job = watch.stream.process("job", 7, &[]);
            watch.stream.call(job, "hipStreamQuery", 0..MS).ending = Ending::Returned(result);
            watch.stream.exit(job, signal, SECOND);
            watch.dump_at(2 * SECOND).map(|dump| dump.cause.trigger)
        };
        assert_eq!(trigger(600, SIGTERM), None);
        assert_eq!(trigger(2, SIGTERM), Some("api-error"));
        assert_eq!(trigger(0, SIGSEGV), Some("crash"));
    }
}
