//! What is worth a dump.

use std::time::Duration;

use rocprof_bpf_analysis::Catalogue;
use rocprof_bpf_model::{
    Ending, Event, ProcessId, Span, Status, Time, Timing, arguments::is_error,
};
use rustc_hash::FxHashSet;

use super::{Request, dumps::Job};
use crate::{config, parts::Moment};

/// The signals with which a job is asked to end: hang-up, interrupt, broken pipe and terminate.
const POLITE_SIGNALS: [u16; 4] = [1, 2, 13, 15];

pub struct Cause {
    pub trigger: &'static str,
    pub pid: u32,
    pub job: String,
    pub what: String,
}

pub struct Triggers {
    pub config: config::Triggers,
    pub suppressed: u64,
    fired: Option<(Cause, Span)>,
    last_dump: Option<Time>,
    /// Each hang gives one dump, however long it lasts.
    hung: FxHashSet<ProcessId>,
}

fn is_over(nanoseconds: u64, threshold: Duration) -> bool {
    !threshold.is_zero() && u128::from(nanoseconds) > threshold.as_nanos()
}

impl Triggers {
    pub fn new(config: config::Triggers) -> Self {
        Self { config, suppressed: 0, fired: None, last_dump: None, hung: FxHashSet::default() }
    }

    /// Says whether it will be dumped.
    fn fire(&mut self, trigger: &'static str, event: &Event, catalogue: &Catalogue) -> bool {
        let span = event.extent().unwrap_or_default();
        let interval = self.config.min_interval.as_nanos() as u64;
        if self.fired.is_some()
            || self.last_dump.is_some_and(|last| span.end().since(last) < interval)
        {
            return false;
        }
        let owner = catalogue.definitions.owner(event);
        let pid = owner
            .and_then(|id| catalogue.definitions.processes.get(&id))
            .map_or(0, |it| it.pid.host);
        let what = match event {
            Event::ProcessEnd(end) => format!("signal {}", end.wait_status & 0x7f),
            _ => catalogue.name(event).into(),
        };
        self.fired =
            Some((Cause { trigger, pid, job: catalogue.job(owner).to_string(), what }, span));
        true
    }

    #[inline]
    pub fn observe(&mut self, event: &Event, catalogue: &Catalogue) {
        let config = &self.config;
        let trigger = match event {
            Event::Call(call) if !matches!(call.ending, Ending::Returned(_)) => return,
            Event::Call(call) if is_over(call.span.nanoseconds, config.call_over) => "slow-call",
            Event::Call(call)
                if config.api_error
                    && catalogue
                        .definitions
                        .functions
                        .get(&call.function)
                        .is_some_and(|it| is_error(call, it)) =>
            {
                "api-error"
            }
            Event::Dispatch(it) if matches!(it.timing, Timing::Ran(span) if is_over(span.nanoseconds, config.kernel_over)) => {
                "slow-kernel"
            }
            Event::ProcessEnd(end)
                if config.crash
                    && end.wait_status & 0x7f != 0
                    && !POLITE_SIGNALS.contains(&(end.wait_status & 0x7f)) =>
            {
                "crash"
            }
            _ => return,
        };
        self.suppressed += u64::from(!self.fire(trigger, event, catalogue));
    }

    /// A hang that comes too soon after a dump gets its own when the interval is over.
    pub fn look_for_hangs(&mut self, status: &Status, catalogue: &Catalogue) {
        let after = self.config.hang_after;
        let mut stuck: Vec<_> = (status.open.iter())
            .filter(|event| {
                event.is_unfinished()
                    && event.extent().is_some_and(|it| is_over(it.nanoseconds, after))
            })
            .filter_map(|event| Some((catalogue.definitions.owner(event)?, event)))
            .collect();
        // The kernel says more than the call that waits for it.
        stuck.sort_by_key(|(_, event)| {
            (event.origin().is_none(), event.extent().map(|it| it.start))
        });
        let mut hung = FxHashSet::default();
        for (process, event) in stuck {
            if self.hung.contains(&process)
                || self.fire("hang", event, catalogue)
                || self.fired.is_some()
            {
                hung.insert(process);
            }
        }
        self.hung = hung;
    }

    pub fn take(&mut self, at: Moment) -> Option<Job> {
        let (cause, span) = self.fired.take()?;
        self.last_dump = Some(at.time);
        let back = at.time.since(span.start).saturating_add(self.config.last.as_nanos() as u64);
        let request = Request {
            from: at.unix_nanoseconds.saturating_sub(back),
            to: at.unix_nanoseconds,
            job: None,
        };
        Some(Job::Triggered { request, cause, max_bytes: self.config.max_size.0 })
    }
}
