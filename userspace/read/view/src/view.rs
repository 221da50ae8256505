//! The definitions that events refer to, and the names that are made from them.

use std::sync::Arc;

use rocprof_bpf_model::{
    AgentId, Definitions, Event, Kernel, KernelId, Named, Operator, OperatorId, ProcessId, Purpose,
    Status, names,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Entry, KernelTraits, OperatorTraits};

/// Of one process's demangled names. Past it, its kernels go by their symbols.
const MAX_NAME_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KernelNames {
    #[default]
    Demangled,
    Mangled,
    Truncated,
}

#[derive(Clone, Debug)]
pub struct View {
    definitions: Definitions,
    style: KernelNames,
    jobs: FxHashMap<ProcessId, Arc<str>>,
    kernel_names: FxHashMap<KernelId, Arc<str>>,
    kernel_traits: FxHashMap<KernelId, KernelTraits>,
    operator_traits: FxHashMap<OperatorId, OperatorTraits>,
    module_numbers: FxHashMap<String, u32>,
    name_bytes: FxHashMap<ProcessId, usize>,
    gpu_addresses: FxHashMap<AgentId, Arc<str>>,
    empty: Arc<str>,
    unknown_kernel: Arc<str>,
}

impl Default for View {
    fn default() -> Self {
        Self::new(KernelNames::default())
    }
}

impl View {
    pub fn new(style: KernelNames) -> Self {
        Self {
            definitions: Definitions::default(),
            style,
            jobs: FxHashMap::default(),
            kernel_names: FxHashMap::default(),
            kernel_traits: FxHashMap::default(),
            operator_traits: FxHashMap::default(),
            module_numbers: FxHashMap::default(),
            name_bytes: FxHashMap::default(),
            gpu_addresses: FxHashMap::default(),
            empty: "".into(),
            unknown_kernel: names::UNKNOWN_KERNEL.into(),
        }
    }

    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    /// Remembers what the event defines. A start forgets the trace before it.
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        if event.extent().is_none() {
            self.define(event);
        }
    }

    fn define(&mut self, event: &Event) {
        if let Event::Start(_) = event {
            *self = Self::new(self.style);
        }
        self.definitions.observe(event);
        if let Event::Kernel(kernel) = event {
            self.name_kernel(kernel);
        } else if let Event::Process(process) = event {
            self.jobs.insert(process.id, process.job().into());
        } else if let Event::Operator(operator) = event {
            self.add_operator(operator);
        } else if let Event::Agent(gpu) = event
            && gpu.is_gpu()
        {
            let address = gpu.pci.map_or(format!("GPU {}", gpu.node), |pci| pci.to_string());
            self.gpu_addresses.insert(gpu.id, address.into());
        }
    }

    fn add_operator(&mut self, operator: &Operator) {
        let next = self.module_numbers.len() as u32 + 1;
        let module = operator.module.clone();
        let number = module.map_or(0, |path| *self.module_numbers.entry(path).or_insert(next));
        let parent = operator.parent.and_then(|id| self.operator_traits(id));
        self.operator_traits.insert(operator.id, OperatorTraits::of(operator, parent, number));
    }

    fn name_kernel(&mut self, kernel: &Kernel) {
        let used = self.name_bytes.entry(kernel.process).or_default();
        let style = if *used < MAX_NAME_BYTES { self.style } else { KernelNames::Mangled };
        let name = match style {
            _ if kernel.symbol.is_empty() => names::UNKNOWN_KERNEL.into(),
            KernelNames::Demangled => names::demangled(&kernel.symbol),
            KernelNames::Mangled => kernel.symbol.clone(),
            KernelNames::Truncated => names::truncated(&kernel.symbol),
        };
        *used += name.len();
        self.kernel_traits.insert(kernel.id, KernelTraits::of(&name));
        self.kernel_names.insert(kernel.id, name.into());
    }

    /// The event must have been observed, unless it defines nothing.
    #[inline(always)]
    pub fn entry<'a>(&'a self, event: &'a Event) -> Entry<'a> {
        Entry::of(event, self)
    }

    /// Its PCI address, or `GPU 2` where only its number is known. It is empty for anything else.
    pub fn gpu_address(&self, agent: Option<AgentId>) -> &Arc<str> {
        agent.and_then(|id| self.gpu_addresses.get(&id)).unwrap_or(&self.empty)
    }

    pub fn is_gpu(&self, agent: AgentId) -> bool {
        self.gpu_addresses.contains_key(&agent)
    }

    pub fn gpu_addresses(&self) -> impl Iterator<Item = &Arc<str>> {
        self.gpu_addresses.values()
    }

    pub fn kernel_name(&self, kernel: Option<KernelId>) -> &Arc<str> {
        kernel.and_then(|id| self.kernel_names.get(&id)).unwrap_or(&self.unknown_kernel)
    }

    #[inline]
    pub fn kernel_traits(&self, kernel: Option<KernelId>) -> KernelTraits {
        kernel.and_then(|id| self.kernel_traits.get(&id)).copied().unwrap_or_default()
    }

    pub fn operator_traits(&self, operator: OperatorId) -> Option<&OperatorTraits> {
        self.operator_traits.get(&operator)
    }

    /// `None` if the trace has no call of it, and so does not describe it.
    pub fn purpose_of(&self, function: &str) -> Option<Purpose> {
        let mut functions = self.definitions.functions.values();
        functions.find(|known| known.name == function).map(|known| known.purpose)
    }

    /// Empty for what is no one process's.
    pub fn job(&self, process: Option<ProcessId>) -> &Arc<str> {
        process.and_then(|id| self.jobs.get(&id)).unwrap_or(&self.empty)
    }

    /// For a trace that runs for months: keeps only what later events may refer to.
    pub fn forget_all_but(&mut self, status: &Status) {
        let processes: FxHashSet<_> = status.processes.iter().collect();
        let threads: FxHashSet<_> = status.threads.iter().collect();
        let definitions = &mut self.definitions;
        for stack in &status.retired_stacks {
            definitions.stacks.remove(stack);
        }
        for operator in &status.retired_operators {
            definitions.operators.remove(operator);
            self.operator_traits.remove(operator);
        }
        if definitions.operators.is_empty() {
            self.module_numbers.clear();
        }
        definitions.threads.retain(|id, _| threads.contains(id));
        definitions.given_names.retain(|(process, target), _| {
            let is_of_ended_thread = matches!(target, Named::Thread(id) if !threads.contains(id));
            processes.contains(process) && !is_of_ended_thread
        });
        if definitions.processes.keys().all(|id| processes.contains(id)) {
            return;
        }
        definitions.processes.retain(|id, _| processes.contains(id));
        definitions.kernels.retain(|_, kernel| processes.contains(&kernel.process));
        self.jobs.retain(|id, _| processes.contains(id));
        self.name_bytes.retain(|id, _| processes.contains(id));
        self.kernel_traits.retain(|id, _| definitions.kernels.contains_key(id));
        self.kernel_names.retain(|id, _| definitions.kernels.contains_key(id));
    }
}
