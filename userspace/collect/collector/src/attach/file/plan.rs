//! Where the probes of one file go, and what their cookies say.

use std::io;

use rocprof_bpf_correlate::TracedFunction;
use rocprof_bpf_records::{
    exits::{ANY_FUNCTION, Exit},
    maps::cookie,
    shim::{
        EMIT_SYMBOL, HOOK_SYMBOL_PREFIX, SEMAPHORE_SYMBOL, WINDOWS_EMIT_SYMBOL,
        WINDOWS_SEMAPHORE_SYMBOL,
    },
};
use rocprof_bpf_symbols::{
    exports::{Exports, Site},
    library::Library,
    returns::ExitSite,
};

use crate::{
    attach::links::Probe,
    functions::Functions,
    host::libraries,
    kernel::{Probes, Program},
};

#[derive(Default)]
pub struct Plan {
    pub probes: Vec<Probe>,
    pub semaphore: Option<u64>,
}

/// What the cookie says of the code around a site.
fn own_code_bits(site: &Site) -> u64 {
    let Some((before, after)) = site.own_code else { return 0 };
    // A file's offsets and its addresses lie alike within a page.
    let page = site.offset >> 12;
    let first = site.offset.saturating_sub(before) >> 12;
    let last = site.offset.saturating_add(after).saturating_sub(1) >> 12;
    let pages = last + 1 - first;
    if pages > cookie::PAGES_MASK {
        return 0;
    }
    pages << cookie::OWN_PAGES_SHIFT | (page - first) << cookie::OWN_PAGES_BEFORE_SHIFT
}

fn entry_program(function: &TracedFunction, records_stacks: bool) -> Program {
    if function.takes_text() {
        Program::TextEntry
    } else if records_stacks && function.has_stack() {
        Program::StackEntry
    } else {
        Program::CallEntry
    }
}

impl Plan {
    fn add_exits(&mut self, exits: &[ExitSite], function: &TracedFunction, may_be_dropped: bool) {
        let id = function.definition.id;
        self.probes.extend(exits.iter().map(|site| {
            let function = if site.is_own { id.0 as u16 } else { ANY_FUNCTION };
            Probe {
                offset: site.offset,
                cookie: bytemuck::cast(Exit { function, ..site.exit }),
                program: Program::CallReturn,
                goes_with: may_be_dropped.then_some(id),
            }
        }));
    }

    pub fn for_library(
        exports: &Exports<'_>,
        library: &Library,
        functions: &mut Functions,
        kernel: &mut Probes,
    ) -> io::Result<Self> {
        let Functions { records_stacks, has_budget, .. } = *functions;
        let is_api = |name: &str| library.domain_of(name).is_some();
        let sites = exports.sites(is_api).map_err(io::Error::other)?;
        let mut returns = exports.returns(&sites);
        let mut plan = Self::default();
        for site in &sites {
            let Some(function) = functions.select(library, &site.function)? else { continue };
            let id = function.definition.id;
            let may_be_dropped = has_budget && function.may_be_dropped();
            let mut cookie = u64::from(id.0) | own_code_bits(site);
            cookie |= if site.is_behind_stub { cookie::BEHIND_STUB } else { 0 };
            function.is_stepped |= !site.is_fast;
            if function.has_duration() {
                let exits = returns.of(site);
                cookie |= if exits.is_empty() { cookie::DEPARTS } else { 0 };
                function.is_stepped |= exits.iter().any(|exit| exit.is_own && exit.is_stepped);
                plan.add_exits(&exits, function, may_be_dropped);
            } else {
                cookie |= cookie::ENTRY_ONLY;
            }
            plan.probes.push(Probe {
                offset: site.offset,
                cookie,
                program: entry_program(function, records_stacks),
                goes_with: may_be_dropped.then_some(id),
            });
            kernel.define_function(id.0, functions.spec(id))?;
        }
        Ok(plan)
    }

    pub fn for_shim(exports: &Exports<'_>, functions: &mut Functions) -> io::Result<Self> {
        let offset_of = |name| {
            exports.offset_of(name).ok_or_else(|| io::Error::other(format!("it has no {name}")))
        };
        let mut plan = Self::default();
        if libraries::is_outdated_shim(exports) {
            return Ok(plan);
        }
        if functions.wants_gpu_times() {
            // The shim of 0.2.0 has no windows, and times everything.
            let [emit, semaphore] =
                match functions.has_windows && offset_of(WINDOWS_EMIT_SYMBOL).is_ok() {
                    true => [WINDOWS_EMIT_SYMBOL, WINDOWS_SEMAPHORE_SYMBOL],
                    false => [EMIT_SYMBOL, SEMAPHORE_SYMBOL],
                };
            plan.semaphore = Some(offset_of(semaphore)?);
            let offset = offset_of(emit)?;
            plan.probes.push(Probe {
                offset,
                cookie: 0,
                program: Program::ShimEmit,
                goes_with: None,
            });
        }
        // A call that the shim answers itself returns from the shim, and never reaches ROCr.
        let is_hook = |name: &str| name.starts_with(HOOK_SYMBOL_PREFIX);
        let hooks = exports.sites(is_hook).map_err(io::Error::other)?;
        let mut returns = exports.returns(&hooks);
        for hook in &hooks {
            let name = &hook.function[HOOK_SYMBOL_PREFIX.len()..];
            if let Some(function) = functions.select(Library::rocr(), name)? {
                plan.add_exits(&returns.of(hook), function, false);
            }
        }
        Ok(plan)
    }
}
