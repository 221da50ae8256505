//! The definitions that live processes may yet refer to. It forgets the rest.

use std::sync::Arc;

use rocprof_bpf_model::{
    AgentId, Definitions, Event, FunctionId, KernelId, MemoryCopy, Named, ProcessId, Status,
    ThreadId, names,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Purpose;

/// Of one process's demangled names. Past it, its kernels go by their symbols.
const MAX_NAME_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub struct Catalogue {
    pub definitions: Definitions,
    pub jobs: FxHashMap<ProcessId, Arc<str>>,
    pub functions: FxHashMap<FunctionId, (Arc<str>, Purpose)>,
    /// Demangled.
    kernels: FxHashMap<KernelId, Arc<str>>,
    name_bytes: FxHashMap<ProcessId, usize>,
    gpus: FxHashMap<AgentId, Arc<str>>,
    empty: Arc<str>,
}

impl Catalogue {
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Call(_) | Event::Dispatch(_) => return,
            Event::Start(_) => *self = Self::default(),
            Event::Process(it) => drop(self.jobs.insert(it.id, it.job().into())),
            Event::Function(it) => {
                drop(self.functions.insert(it.id, (it.name[..].into(), Purpose::of(it))))
            }
            Event::Kernel(it) => {
                let used = self.name_bytes.entry(it.process).or_default();
                let name = if *used < MAX_NAME_BYTES {
                    names::demangled(&it.symbol)
                } else {
                    it.symbol.clone()
                };
                *used += name.len();
                self.kernels.insert(it.id, name.into());
            }
            Event::Agent(it) => self.gpus.extend(it.pci.map(|pci| (it.id, pci.to_string().into()))),
            _ => {}
        }
        self.definitions.observe(event);
    }

    /// Its PCI address, or nothing for a CPU.
    pub fn gpu(&self, agent: Option<AgentId>) -> &Arc<str> {
        agent.and_then(|id| self.gpus.get(&id)).unwrap_or(&self.empty)
    }

    pub fn gpu_of_copy(&self, copy: &MemoryCopy) -> &Arc<str> {
        Some(self.gpu(copy.destination))
            .filter(|it| !it.is_empty())
            .unwrap_or(self.gpu(copy.source))
    }

    pub fn kernel(&self, kernel: Option<KernelId>) -> &Arc<str> {
        kernel.and_then(|id| self.kernels.get(&id)).unwrap_or(&self.empty)
    }

    pub fn job(&self, process: Option<ProcessId>) -> &Arc<str> {
        process.and_then(|id| self.jobs.get(&id)).unwrap_or(&self.empty)
    }

    /// Of a call, marker, kernel or copy.
    pub fn name<'a>(&'a self, event: &'a Event) -> &'a str {
        match event {
            Event::Call(call) => self.functions.get(&call.function).map_or("", |it| &it.0),
            Event::Marker(marker) => &marker.message,
            Event::Dispatch(dispatch) => self.kernel(dispatch.kernel),
            Event::Copy(copy) => copy.direction.name(),
            _ => "",
        }
    }

    pub fn forget_all_but(&mut self, status: &Status) {
        let processes: FxHashSet<_> = status.processes.iter().collect();
        let threads: FxHashSet<&ThreadId> = status.threads.iter().collect();
        let Self { definitions: all, jobs, kernels, name_bytes, .. } = self;
        all.threads.retain(|id, _| threads.contains(id));
        all.given_names.retain(|(process, target), _| {
            processes.contains(process)
                && !matches!(target, Named::Thread(id) if !threads.contains(id))
        });
        if all.processes.keys().any(|id| !processes.contains(id)) {
            all.processes.retain(|id, _| processes.contains(id));
            jobs.retain(|id, _| processes.contains(id));
            name_bytes.retain(|id, _| processes.contains(id));
            all.kernels.retain(|_, kernel| processes.contains(&kernel.process));
            kernels.retain(|id, _| all.kernels.contains_key(id));
        }
    }
}
