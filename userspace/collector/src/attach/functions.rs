//! Which functions are wanted, and their numbers. A name has one number in every file.

use std::io;

use rocprof_bpf_model::{Domain, Domains, Function, FunctionId};
use rocprof_bpf_records::maps::{FunctionSpec, MAX_FUNCTIONS, function_flag};
use rocprof_bpf_symbols::{
    actions::Action,
    catalogue::{Role, Signature},
    library::{LIBRARIES, Library},
};
use rustc_hash::FxHashMap;

use crate::{Config, kernel::Probes};

pub struct Traced {
    pub definition: Function,
    pub signature: Signature,
    /// In some file, the kernel single-steps its first instruction.
    pub is_stepped: bool,
    spec: FunctionSpec,
}

impl Traced {
    pub fn new(id: FunctionId, domain: Domain, name: &str) -> Self {
        let signature = Signature::of(name);
        let (parameters, returns) = (signature.parameters.clone(), signature.returns);
        Self {
            definition: Function { id, domain, name: name.into(), parameters, returns },
            signature,
            is_stepped: false,
            spec: FunctionSpec::default(),
        }
    }

    /// Nothing else in the trace depends on seeing every call of it.
    pub fn may_be_dropped(&self) -> bool {
        use Action::{BeginCapture, EndCapture, GetFunction};
        let keeps_state =
            matches!(self.signature.action, Some(BeginCapture | EndCapture | GetFunction));
        self.has_return_probe() && self.signature.role.is_none() && !keeps_state
    }

    /// A return probe replaces the return address, so no exception may unwind through one.
    pub fn has_return_probe(&self) -> bool {
        !self.signature.calls_back && !self.signature.role.is_some_and(Role::is_an_instant)
    }

    pub fn takes_text(&self) -> bool {
        self.signature.role.is_some_and(Role::takes_text)
            || self.signature.action == Some(Action::GetFunction)
    }

    fn spec(&self, library: &Library, is_quiet: bool) -> FunctionSpec {
        let role = self.signature.role;
        let flags = [
            (is_quiet, function_flag::QUIET),
            (Domain::HIP.contains(&self.definition.domain), function_flag::HIP),
            (role.is_some_and(|role| role != Role::Mark), function_flag::KEEPS_STATE),
            (role == Some(Role::Pause), function_flag::PAUSES),
            (role == Some(Role::Resume), function_flag::RESUMES),
            (self.signature.action == Some(Action::GetFunction), function_flag::TEXT_IS_THIRD),
        ];
        let mut spec = FunctionSpec {
            library: LIBRARIES.iter().position(|known| known == library).unwrap_or(0) as u8,
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            argument_count: self.signature.sources.len() as u8,
            ..FunctionSpec::default()
        };
        spec.arguments.iter_mut().zip(&self.signature.sources).for_each(|(to, from)| *to = *from);
        spec
    }
}

pub struct Functions {
    shown: Domains,
    /// Domains of which some functions are probed only to explain other events.
    quiet: Domains,
    omits_chatty_calls: bool,
    omits_registration: bool,
    pub records_stacks: bool,
    pub has_budget: bool,

    numbers: FxHashMap<String, usize>,
    pub traced: Vec<Traced>,
}

impl Functions {
    pub fn new(config: &Config) -> Self {
        let mut quiet = Domains::default();
        let explained =
            if config.records_stacks { &Domain::GPU[..] } else { &[Domain::Kernel, Domain::Copy] };
        quiet.set(Domain::HipRuntime, config.domains.contains_any(explained));
        quiet.set(Domain::MarkerCore, config.needs_ranges);
        quiet.set(Domain::MarkerControl, config.starts_paused);
        let Config {
            domains: shown, omits_chatty_calls, omits_registration, records_stacks, ..
        } = *config;
        Self {
            records_stacks,
            has_budget: config.max_overhead.is_some(),

            shown,
            quiet,
            omits_chatty_calls,
            omits_registration,
            numbers: FxHashMap::default(),
            traced: Vec::new(),
        }
    }

    pub fn wants(&self, library: &Library) -> bool {
        if library.is_shim() {
            return self.shown.contains_any(&Domain::GPU);
        }
        library.domains().any(|domain| self.shown.contains(domain) || self.quiet.contains(domain))
    }

    /// `None` if the function is not wanted.
    pub fn select(
        &mut self,
        library: &Library,
        name: &str,
        probes: &mut Probes,
    ) -> io::Result<Option<&mut Traced>> {
        if let Some(number) = self.numbers.get(name) {
            return Ok(self.traced.get_mut(*number));
        }
        let Some(domain) = library.domain_of(name) else { return Ok(None) };
        let mut function = Traced::new(FunctionId(self.traced.len() as u32), domain, name);
        let Signature { is_chatty, role, action, .. } = function.signature;
        let registers = name.starts_with("__hipRegister") || name.starts_with("__hipUnregister");
        let is_omitted =
            (is_chatty && self.omits_chatty_calls) || (registers && self.omits_registration);
        let is_shown = self.shown.contains(domain) && !is_omitted;
        // Only the calls know the stream of a kernel or a copy, and without the shim, all else.
        let is_needed = |action| match action {
            Action::Allocate => self.records_stacks && self.shown.contains(Domain::Allocation),
            Action::Synchronize | Action::Delegate => false,
            _ => true,
        };
        let explains = role.is_some_and(|role| role != Role::Mark) || action.is_some_and(is_needed);
        if !(is_shown || (self.quiet.contains(domain) && explains)) {
            return Ok(None);
        }
        if self.traced.len() >= MAX_FUNCTIONS as usize {
            return Err(io::Error::other(format!("{MAX_FUNCTIONS} functions are probed already")));
        }
        function.spec = function.spec(library, !is_shown);
        probes.define_function(function.definition.id.0, function.spec)?;
        self.numbers.insert(name.into(), self.traced.len());
        self.traced.push(function);
        Ok(self.traced.last_mut())
    }

    pub fn note_dropped(&mut self, function: FunctionId, probes: &mut Probes) {
        let spec = &mut self.traced[function.0 as usize].spec;
        spec.flags |= function_flag::WAS_DROPPED;
        let _ = probes.define_function(function.0, *spec);
    }
}
