//! Which functions are wanted, and their numbers. A name has one number in every file.

use std::io;

use rocprof_bpf_correlate::TracedFunction;
use rocprof_bpf_model::{Domain, Domains, FunctionId};
use rocprof_bpf_records::maps::{FunctionSpec, MAX_FUNCTIONS, function_flag};
use rocprof_bpf_symbols::{
    actions::Action,
    catalogue::{Role, Signature},
    library::{LIBRARIES, Library},
};
use rustc_hash::FxHashMap;

use crate::Config;

/// What the probes and the hook need to know of a function.
fn spec_of(function: &TracedFunction, library: &Library, is_quiet: bool) -> FunctionSpec {
    let signature = &function.signature;
    let role = signature.role;
    let keeps_state = role.is_some_and(|role| role != Role::Mark)
        || function.definition.domain == Domain::Ompt
        || signature.action.is_some_and(Action::changes_handles);
    let flags = [
        (is_quiet, function_flag::QUIET),
        (Domain::HIP.contains(&function.definition.domain), function_flag::HIP),
        (library.is_rocr(), function_flag::HSA),
        (keeps_state, function_flag::KEEPS_STATE),
        (role == Some(Role::Pause), function_flag::PAUSES),
        (role == Some(Role::Resume), function_flag::RESUMES),
        (signature.action == Some(Action::GetFunction), function_flag::TEXT_IS_THIRD),
    ];
    let mut spec = FunctionSpec {
        library: LIBRARIES.iter().position(|known| known == library).unwrap_or(0) as u8,
        flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
        argument_count: signature.sources.len() as u8,
        harmless_result: (signature.harmless_result.unwrap_or(0) as u16).to_le_bytes(),
        ..FunctionSpec::default()
    };
    spec.arguments[..signature.sources.len()].copy_from_slice(&signature.sources);
    spec
}

pub struct Functions {
    shown: Domains,
    /// Domains of which some functions are probed only to explain other events.
    quiet: Domains,
    omits_chatty_calls: bool,
    omits_registration: bool,
    hides_range_ends: bool,
    /// A probe on each tensor would cost too much.
    follows_tensors: bool,
    pub records_stacks: bool,
    pub has_budget: bool,
    pub has_windows: bool,

    numbers: FxHashMap<String, usize>,
    pub traced: Vec<TracedFunction>,
    /// In the same order.
    specs: Vec<FunctionSpec>,
}

impl Functions {
    pub fn new(config: &Config) -> Self {
        let mut quiet = Domains::default();
        let on_streams = [Domain::Kernel, Domain::Copy, Domain::HipGraph, Domain::HipEvent];
        let explained = if config.records_stacks { &Domain::GPU[..] } else { &on_streams };
        quiet.set(Domain::HipRuntime, config.domains.contains_any(explained));
        quiet.set(Domain::Operator, config.wants_operators());
        quiet.set(Domain::HipBlasLt, config.domains.contains(Domain::HipBlasLt));
        quiet.set(Domain::MarkerCore, config.needs_ranges);
        quiet.set(Domain::MarkerControl, config.starts_paused);
        let Config {
            domains: shown, omits_chatty_calls, omits_registration, records_stacks, ..
        } = *config;
        Self {
            records_stacks,
            has_budget: config.max_overhead.is_some(),
            has_windows: config.budget_of_windows().is_some(),
            follows_tensors: config.has_hook(),
            shown,
            quiet,
            omits_chatty_calls,
            omits_registration,
            hides_range_ends: config.hides_range_ends,
            numbers: FxHashMap::default(),
            traced: Vec::new(),
            specs: Vec::new(),
        }
    }

    pub fn wants_gpu_times(&self) -> bool {
        self.shown.contains_any(&Domain::GPU)
    }

    pub fn wants(&self, library: &Library) -> bool {
        if library.is_shim() {
            return self.wants_gpu_times() || self.shown.contains(Domain::HsaCore);
        }
        library.domains().any(|domain| self.shown.contains(domain) || self.quiet.contains(domain))
    }

    /// `None` if the function is not wanted.
    pub fn select(
        &mut self,
        library: &Library,
        name: &str,
    ) -> io::Result<Option<&mut TracedFunction>> {
        if let Some(number) = self.numbers.get(name) {
            return Ok(self.traced.get_mut(*number));
        }
        let Some(domain) = library.domain_of(name) else { return Ok(None) };
        let function = TracedFunction::new(FunctionId(self.traced.len() as u32), domain, name);
        let Signature { is_chatty, role, action, .. } = function.signature;
        let registers = name.starts_with("__hipRegister") || name.starts_with("__hipUnregister");
        // Of a BLAS library's thousands of functions, few but its products say anything by default.
        let is_chatty = is_chatty || (Domain::BLAS.contains(&domain) && action.is_none());
        let is_omitted =
            (is_chatty && self.omits_chatty_calls) || (registers && self.omits_registration);
        let is_shown = self.shown.contains(domain) && !is_omitted && domain != Domain::Operator;
        // Only the calls know the stream of a kernel or a copy, and without the shim, all else.
        let is_needed = |action| match action {
            Action::Allocate => self.records_stacks && self.shown.contains(Domain::Allocation),
            Action::Synchronize | Action::Delegate => false,
            Action::ReportTensor => self.follows_tensors,
            _ => true,
        };
        let explains = role.is_some_and(|role| role != Role::Mark) || action.is_some_and(is_needed);
        if !(is_shown || (self.quiet.contains(domain) && explains)) {
            return Ok(None);
        }
        if self.traced.len() >= MAX_FUNCTIONS as usize {
            return Err(io::Error::other(format!("{MAX_FUNCTIONS} functions are probed already")));
        }
        let ends_range = matches!(role, Some(Role::Pop | Role::Stop));
        let is_quiet = !is_shown || (ends_range && self.hides_range_ends);
        self.specs.push(spec_of(&function, library, is_quiet));
        self.numbers.insert(name.into(), self.traced.len());
        self.traced.push(function);
        Ok(self.traced.last_mut())
    }

    pub fn spec(&self, function: FunctionId) -> FunctionSpec {
        self.specs[function.0 as usize]
    }

    pub fn note_dropped(&mut self, function: FunctionId) {
        self.specs[function.0 as usize].flags |= function_flag::WAS_DROPPED;
    }
}
