//! Keeps up with what processes map, and does what correlating asks of the probes.

use rocprof_bpf_correlate::Request;
use rocprof_bpf_model::{GapReason, Span, Time};
use rustc_hash::FxHashSet;

use super::Probed;
use crate::{
    attach::Shortfall, host::describer, inject::Injector, kernel::now, pipeline::Pipeline,
};

impl Probed {
    pub(super) fn follow_mappings(&mut self, pipeline: &mut Pipeline<'_>) {
        let (news, some_were_dropped) = self.mappings.take();
        let mut changed = FxHashSet::default();
        let mut newly_rocm = FxHashSet::default();
        for mapped in news {
            changed.insert(mapped.pid);
            if mapped.library.is_some() && self.attacher.is_in_scope(mapped.pid) {
                // Before it is probed, and so before it can report anything.
                if mapped.library.is_some_and(|library| library.is_shim())
                    && let Some(kind) = describer::shim_of(mapped.pid)
                {
                    pipeline.correlator.shim_mapped(mapped.pid, kind);
                }
                newly_rocm.insert(mapped.pid);
                self.attacher.mapped(mapped, &mut self.probes);
            }
        }
        for pid in changed {
            if newly_rocm.contains(&pid) {
                pipeline.expect_calls(pid, &mut self.probes);
            }
            if pipeline.spaces.follows(pid) {
                pipeline.look_at(pid, &mut self.probes);
            }
        }
        if some_were_dropped {
            self.make_up_for_dropped_news(pipeline);
        }
    }

    fn make_up_for_dropped_news(&mut self, pipeline: &mut Pipeline<'_>) {
        let before = self.attacher.attachment_count();
        for pid in self.attacher.scan(&mut self.probes) {
            if pipeline.spaces.follows(pid) {
                pipeline.look_at(pid, &mut self.probes);
            }
        }
        if self.attacher.attachment_count() != before {
            let span = Some(Span::between(pipeline.last_tick, now()));
            let reason = GapReason::MissedMappings;
            self.attacher.shortfalls.push(Shortfall { pid: None, span, reason });
        }
    }

    pub(super) fn fulfil_requests(&mut self, pipeline: &mut Pipeline<'_>) {
        for request in pipeline.fulfil_requests(&mut self.probes) {
            match request {
                Request::Ignore(serial, is_ignored) => self.probes.set_ignored(serial, is_ignored),
                Request::Drop { pid, function } => {
                    if let Some(dropped) =
                        self.attacher.drop_function(function, pid, &mut self.probes)
                    {
                        let whose = dropped.whose();
                        let function = &self.attacher.functions.traced[function.0 as usize];
                        pipeline.correlator.dropped(function, whose, now());
                    }
                }
                Request::Shim { pid } => {
                    if let Some(injector) = &mut self.injector {
                        injector.consider(pid);
                    }
                }
                Request::Mappings { pid, .. } => {
                    self.attacher.spare_newcomer(pid, Time::default(), &self.probes)
                }
                Request::KernelName { .. }
                | Request::HoldUnsentBatch { .. }
                | Request::RepeatOperators { .. } => {}
            }
        }
    }

    pub(super) fn poll_injections(&mut self, pipeline: &mut Pipeline<'_>) {
        let refusals = self.injector.as_mut().map(Injector::poll);
        for (pid, reason) in refusals.into_iter().flatten() {
            pipeline.shortfall(pid, GapReason::NotInjected { reason });
        }
    }
}
