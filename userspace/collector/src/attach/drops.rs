//! Functions that are not probed for a while, because that cost too much.

use rocprof_bpf_model::{FunctionId, GapReason, Span, Time};

use super::{Attacher, Shortfall};
use crate::{
    Scope,
    host::libraries,
    kernel::{Probes, now},
};

/// It doubles each time that the function is dropped again, up to 32 times this.
const FIRST_PAUSE_NS: u64 = 10_000_000_000;

pub struct Dropped {
    function: FunctionId,
    /// The process that called it too fast.
    pid: u32,
    since: Time,
    until: Time,
    /// How often it has been dropped. The entry stays for a while after the function is back.
    times: u32,
    is_back: bool,
}

impl Attacher {
    fn note_gap(&mut self, function: FunctionId, pid: u32, span: Span) {
        let function = self.functions.traced[function.0 as usize].definition.name.clone();
        // Host-wide, every process that shares the library loses the probe.
        let whose = (self.scope != Scope::Host).then_some(pid);
        self.shortfalls.push(Shortfall {
            pid: whose,
            span: Some(span),
            reason: GapReason::OverBudget { function, pid },
        });
    }

    /// Says whether any probe went.
    pub fn drop_function(&mut self, function: FunctionId, pid: u32, probes: &mut Probes) -> bool {
        let since = now();
        let mapped = libraries::mapped_by(pid);
        self.functions.note_dropped(function);
        let _ = probes.define_function(function.0, self.functions.spec(function));
        let files = self
            .files
            .iter_mut()
            .filter(|file| mapped.iter().any(|mapping| file.is_seen_as(mapping.inode)));
        if files.map(|file| file.drop_function(function, pid, probes)).filter(|went| *went).count()
            == 0
        {
            return false;
        }
        let earlier = self.dropped.extract_if(.., |earlier| {
            earlier.is_back && (earlier.function, earlier.pid) == (function, pid)
        });
        let times = earlier.map(|it| it.times).max().unwrap_or(0);
        let until = since.plus(FIRST_PAUSE_NS << times.min(5));
        self.dropped.push(Dropped {
            function,
            pid,
            since,
            until,
            times: times + 1,
            is_back: false,
        });
        log::info!(
            "dropped the probe on {} for process {pid}",
            self.functions.traced[function.0 as usize].definition.name
        );
        // Its beginning is written now, in case the collector does not live to write the rest.
        self.note_gap(function, pid, Span::between(since, since.plus(1)));
        true
    }

    /// With no probes, the trace is over, and only the gaps are closed.
    pub fn restore_functions(&mut self, time: Time, probes: Option<&Probes>) {
        let mut dropped = std::mem::take(&mut self.dropped);
        for it in dropped
            .iter_mut()
            .filter(|dropped| !dropped.is_back && (dropped.until <= time || probes.is_none()))
        {
            let restore = |probes| {
                self.files.iter_mut().all(|file| file.restore_function(it.function, it.pid, probes))
            };
            it.is_back = probes.is_none_or(restore);
            if it.is_back {
                log::info!(
                    "restored the probe on {}",
                    self.functions.traced[it.function.0 as usize].definition.name
                );
                self.note_gap(it.function, it.pid, Span::between(it.since.plus(1), now()));
            }
        }
        dropped.retain(|dropped| !dropped.is_back || time.since(dropped.until) < FIRST_PAUSE_NS);
        self.dropped = dropped;
    }
}
