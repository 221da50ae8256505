//! Keeps up with what processes map, and does what correlating asks about them.

use rocprof_bpf_correlate::{Request, ShimKind, Source};
use rocprof_bpf_model::{GapReason, Span};
use rustc_hash::FxHashSet;

use super::{Collector, Sink};
use crate::{attach::Shortfall, inject::Injector, kernel::now};

impl<S: Sink> Collector<S> {
    fn lasting_shortfall(&mut self, pid: u32, reason: GapReason) {
        self.attacher.shortfalls.push(Shortfall { pid: Some(pid), span: None, reason });
    }

    fn look_at(&mut self, pid: u32) {
        let Some(news) = self.spaces.look_at(pid, &mut self.probes) else { return };
        if news.is_remapped {
            self.correlator.remapped(pid);
        }
        if let Some(version) = news.unsupported_python {
            self.lasting_shortfall(pid, GapReason::UnsupportedPython { version });
        }
    }

    /// The process has ROCm loaded. Its first call may be its last.
    pub(super) fn expect_calls(&mut self, pid: u32) {
        self.correlator.source.preview(pid);
        if self.config.records_stacks && self.correlator.source.may_want(pid) {
            self.look_at(pid);
        }
    }

    pub(super) fn follow_mappings(&mut self) {
        let (news, some_were_dropped) = self.mappings.take();
        let mut changed = FxHashSet::default();
        let mut newly_rocm = FxHashSet::default();
        for mapped in news {
            changed.insert(mapped.pid);
            if mapped.library.is_some() && self.attacher.is_in_scope(mapped.pid) {
                // Before it is probed, and so before it can report anything.
                if let Some(kind) = ShimKind::of_file(&mapped.path) {
                    self.correlator.shim_mapped(mapped.pid, kind);
                }
                newly_rocm.insert(mapped.pid);
                self.attacher.mapped(mapped, &mut self.probes);
            }
        }
        for pid in changed {
            if newly_rocm.contains(&pid) {
                self.expect_calls(pid);
            }
            if self.spaces.follows(pid) {
                self.look_at(pid);
            }
        }
        if some_were_dropped {
            self.make_up_for_dropped_news();
        }
    }

    fn make_up_for_dropped_news(&mut self) {
        let before = self.attacher.attachment_count();
        for pid in self.attacher.scan(&mut self.probes) {
            if self.spaces.follows(pid) {
                self.look_at(pid);
            }
        }
        if self.attacher.attachment_count() != before {
            let span = Some(Span::between(self.last_tick, now()));
            let reason = GapReason::MissedMappings;
            self.attacher.shortfalls.push(Shortfall { pid: None, span, reason });
        }
    }

    pub(super) fn fulfil_requests(&mut self) {
        for request in self.correlator.take_requests() {
            match request {
                Request::Ignore(serial, is_ignored) => self.probes.set_ignored(serial, is_ignored),
                Request::Mappings { pid, has_shim } => {
                    if self.config.records_stacks || (!has_shim && self.config.names_launches()) {
                        self.look_at(pid);
                    }
                }
                Request::KernelName { pid, handle, is_compiled_in: false, kernel } => {
                    self.namer.name_module_kernel(kernel, pid, handle);
                }
                Request::KernelName { pid, handle, kernel, .. } => {
                    if !self.spaces.follows(pid) {
                        self.look_at(pid);
                    }
                    if let Some(space) = self.spaces.find(pid, 0) {
                        self.namer.name_compiled_kernel(kernel, space, handle);
                    }
                }
                Request::Drop { pid, function } => {
                    if self.attacher.drop_function(function, pid, &mut self.probes) {
                        self.correlator.dropped(function, now());
                    }
                }
                Request::Shim { pid } => {
                    if let Some(injector) = &mut self.injector {
                        injector.consider(pid);
                    }
                }
                Request::HoldUnsentBatch { pid } => self.correlator.source.hold_unsent_batch(pid),
            }
        }
    }

    pub(super) fn poll_injections(&mut self) {
        let refusals = self.injector.as_mut().map(Injector::poll);
        for (pid, reason) in refusals.into_iter().flatten() {
            self.correlator.shortfall(Some(pid), None, GapReason::NotInjected { reason }, now());
        }
    }

    /// Lets go of what only processes that have ended could need.
    pub(super) fn tidy(&mut self) {
        self.attacher.tidy();
        self.correlator.source.tidy(self.read_until);
        self.stacks.forget_spaces(&self.spaces.tidy(self.read_until, &mut self.probes));
        if let Some(injector) = &mut self.injector {
            injector.tidy();
        }
    }
}
