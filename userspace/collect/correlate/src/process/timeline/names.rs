//! The agents and kernels that a shim has defined, by its own numbers for them.

use rocprof_bpf_model::{
    Agent, AgentId, Domain, Event, Kernel, KernelCode, KernelId, Named, Naming, PciAddress,
    ProcessId, ThreadId, names,
};
use rocprof_bpf_records::shim::{self, UNKNOWN_AGENT};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{bytes::text_of, output::Output};

const MAX_AGENTS: usize = 1024;
const MAX_KERNELS: usize = 1 << 17;
/// Of one process's kernels together. Past it, each keeps only its beginning.
const MAX_NAME_BYTES: usize = 32 << 20;
const SHORT_NAME_BYTES: usize = 100;

/// Fields of a kernel descriptor, as LLVM's guide to the AMDGPU backend gives them.
const VECTOR_BLOCKS_MASK: u32 = 0x3f;
const SCALAR_BLOCKS_SHIFT: u32 = 6;
const SCALAR_BLOCKS_MASK: u32 = 0xf;
const ACCUMULATION_OFFSET_MASK: u32 = 0x3f;
const IS_WAVE32: u32 = 1 << 10;

/// The shim's numbers for what an activity refers to.
#[derive(Clone, Copy)]
pub struct References {
    /// Zero for none.
    pub kernel: u32,
    /// Where it ran or lies.
    pub agent: u32,
    /// Of a copy: its source and its destination.
    pub ends: [u32; 2],
}

impl References {
    pub const NONE: Self = Self { kernel: 0, agent: UNKNOWN_AGENT, ends: [UNKNOWN_AGENT; 2] };
}

#[derive(Debug, Default, PartialEq)]
struct Registers {
    vector: u32,
    accumulation: u32,
    scalar: u32,
}

/// Each family encodes them in its own way.
fn registers(kernel: &shim::Kernel, target: &str) -> Registers {
    let vector_blocks = (kernel.resources_1 & VECTOR_BLOCKS_MASK) + 1;
    let scalar_blocks = (kernel.resources_1 >> SCALAR_BLOCKS_SHIFT) & SCALAR_BLOCKS_MASK;
    let is_gfx10_or_later = target.len() > "gfx9xx".len();
    let scalar = if is_gfx10_or_later { 128 } else { (scalar_blocks / 2 + 1) * 16 };
    let shares_one_file =
        ["gfx90a", "gfx94", "gfx95"].iter().any(|family| target.starts_with(family));
    if target == "gfx908" {
        Registers { vector: vector_blocks * 4, accumulation: vector_blocks * 4, scalar }
    } else if shares_one_file {
        let vector = ((kernel.resources_3 & ACCUMULATION_OFFSET_MASK) + 1) * 4;
        Registers { vector, accumulation: (vector_blocks * 8).saturating_sub(vector), scalar }
    } else {
        let per_block = if kernel.properties & IS_WAVE32 != 0 { 8 } else { 4 };
        Registers { vector: vector_blocks * per_block, accumulation: 0, scalar }
    }
}

#[derive(Default)]
pub struct ShimNames {
    agents: FxHashMap<u32, AgentId>,
    kernels: FxHashMap<u32, KernelId>,
    name_bytes: usize,
    /// The kernels with which HIP copies and fills.
    of_runtime: FxHashSet<u32>,
    /// Of the kernel with this number, whose definition comes next.
    next_code: Option<(u32, Box<KernelCode>)>,
    agent_handles: FxHashMap<u64, AgentId>,
    /// What ROCTx called agents that the shim has not defined yet, and on which thread.
    early_names: FxHashMap<u64, (ThreadId, String)>,
}

impl ShimNames {
    pub fn agent(&self, node: u32) -> Option<AgentId> {
        self.agents.get(&node).copied()
    }

    pub fn kernel(&self, number: u32) -> Option<KernelId> {
        self.kernels.get(&number).copied()
    }

    pub fn is_of_runtime(&self, kernel: u32) -> bool {
        self.of_runtime.contains(&kernel)
    }

    pub fn count(&self) -> usize {
        self.agents.len() + self.kernels.len()
    }

    pub fn knows(&self, references: References) -> bool {
        let knows_agent = |node: u32| node == UNKNOWN_AGENT || self.agents.contains_key(&node);
        (references.kernel == 0 || self.kernels.contains_key(&references.kernel))
            && knows_agent(references.agent)
            && references.ends.into_iter().all(knows_agent)
    }

    pub fn name_agent(&mut self, handle: u64, thread: ThreadId, name: String, output: &mut Output) {
        if let Some(agent) = self.agent_handles.get(&handle) {
            output.push(Event::Naming(Naming { thread, target: Named::Agent(*agent), name }));
        } else if self.early_names.len() < MAX_AGENTS {
            self.early_names.insert(handle, (thread, name));
        }
    }

    pub fn define_agent(&mut self, message: &shim::Agent, output: &mut Output) {
        if self.agents.contains_key(&message.node) || self.agents.len() >= MAX_AGENTS {
            return;
        }
        let pci = PciAddress { domain: message.pci_domain, location: message.pci_location };
        let properties =
            [("cu_count", message.compute_units), ("wave_front_size", message.wavefront_size)];
        let described = Agent {
            node: message.node,
            pci: (message.is_gpu != 0).then_some(pci),
            name: text_of(&message.name),
            product: text_of(&message.product),
            properties: properties.map(|(name, value)| (name.into(), value.into())).into(),
            ..Agent::default()
        };
        let Some(&Agent { id, .. }) = output.agent(described) else { return };
        self.agents.insert(message.node, id);
        self.agent_handles.insert(message.handle, id);
        if let Some((thread, name)) = self.early_names.remove(&message.handle) {
            self.name_agent(message.handle, thread, name, output);
        }
    }

    fn symbol_within_limit(&mut self, name: &[u8], was_cut: bool) -> String {
        self.name_bytes += name.len();
        let limit = if self.name_bytes > MAX_NAME_BYTES { SHORT_NAME_BYTES } else { name.len() };
        let mut symbol = text_of(name.get(..limit).unwrap_or(name));
        if was_cut || limit < name.len() {
            symbol.push('…');
        }
        symbol
    }

    pub fn note_code(&mut self, message: &shim::KernelCode, uri: &[u8]) {
        if self.kernels.contains_key(&message.id) || self.name_bytes > MAX_NAME_BYTES {
            return;
        }
        let code = KernelCode {
            argument_alignment: message.argument_alignment,
            entry_offset: message.entry_offset,
            agent: AgentId::default(),
            uri: text_of(uri.get(..shim::MAX_URI_BYTES).unwrap_or(uri)),
            load_base: message.load_base,
            load_bytes: message.load_bytes,
            load_delta: message.load_delta as i64,
            stored_base: message.stored_base,
            stored_bytes: message.stored_bytes,
        };
        self.next_code = Some((message.id, Box::new(code)));
    }

    pub fn define_kernel(
        &mut self,
        process: ProcessId,
        message: &shim::Kernel,
        name: &[u8],
        output: &mut Output,
    ) {
        let is_new = !self.kernels.contains_key(&message.id);
        if !is_new || self.kernels.len() >= MAX_KERNELS || !output.domains.contains(Domain::Kernel)
        {
            return;
        }
        // Without its agent, the definition is of no use yet. Both will be repeated.
        let Some(agent) = self.agent(message.agent).and_then(|id| output.known_agent(id)) else {
            return;
        };
        let registers = if message.address == 0 {
            Registers::default()
        } else {
            registers(message, &agent.name)
        };
        let mut code = self.next_code.take_if(|(id, _)| *id == message.id).map(|(_, code)| code);
        if let Some(code) = &mut code {
            code.agent = agent.id;
            self.name_bytes += code.uri.len();
        }
        let id = KernelId(output.next_id());
        self.kernels.insert(message.id, id);
        self.of_runtime
            .extend(name.starts_with(names::RUNTIME_KERNELS.as_bytes()).then_some(message.id));
        output.push(Event::Kernel(Kernel {
            id,
            process,
            symbol: self.symbol_within_limit(name, message.name_is_cut != 0),
            code_object: message.code_object,
            address: message.address,
            argument_bytes: message.argument_bytes,
            lds_bytes: message.lds_bytes,
            scratch_bytes: message.scratch_bytes,
            vector_registers: registers.vector,
            accumulation_registers: registers.accumulation,
            scalar_registers: registers.scalar,
            code,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_registers_as_each_family_encodes_them() {
        let kernel = shim::Kernel { resources_1: 2 << 6 | 3, resources_3: 4, ..Default::default() };
        let counts = |vector, accumulation, scalar| Registers { vector, accumulation, scalar };
        assert_eq!(registers(&kernel, "gfx906"), counts(16, 0, 32));
        assert_eq!(registers(&kernel, "gfx942"), counts(20, 12, 32));
        let wave32 = shim::Kernel { properties: 1 << 10, ..kernel };
        assert_eq!(registers(&wave32, "gfx1100"), counts(32, 0, 128));
    }
}
