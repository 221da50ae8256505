//! One call of an operator: an `at::RecordFunction`, as a start callback is given it.

use rocprof_bpf_records::operators::scope;

use crate::{PyTorch, abi::CallLayout, memory::Live};

const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub pytorch: &'a PyTorch,
    pub memory: Live,
    pub address: u64,
}

impl<'a> Call<'a> {
    /// # Safety
    /// PyTorch has passed `address` to a start callback, which lasts as long as the result.
    pub unsafe fn new(pytorch: &'a PyTorch, address: u64) -> Self {
        // SAFETY: during that callback, the call keeps its inputs alive, and no frame of its thread ends.
        Self { pytorch, memory: unsafe { Live::new() }, address }
    }

    #[inline(always)]
    pub fn name(self) -> &'a [u8] {
        // SAFETY: the address is that of a `RecordFunction`.
        let name = unsafe { (self.pytorch.functions.name)(self.address) };
        self.memory.text(name as u64, MAX_NAME_BYTES)
    }

    pub fn scope(self) -> u8 {
        self.memory.at(self.address + CallLayout::SCOPE)
    }

    pub fn is_asynchronous(self) -> u8 {
        self.memory.at(self.address + self.pytorch.calls.is_asynchronous)
    }

    pub fn sequence(self) -> i64 {
        self.memory.at(self.address + self.pytorch.calls.sequence)
    }

    /// Autograd numbers its nodes on the thread of the forward pass.
    pub fn node_thread(self) -> u32 {
        let is_backward = self.scope() == scope::BACKWARD_NODE;
        let offset =
            if is_backward { self.pytorch.calls.forward_thread } else { CallLayout::THREAD };
        self.memory.at(self.address + offset)
    }

    /// Where its first input is, and how many it has.
    pub fn inputs(self) -> [u64; 2] {
        self.memory.at(self.address + self.pytorch.calls.inputs)
    }

    pub fn is_in_backward_pass(self) -> bool {
        // SAFETY: it takes nothing, and only reads a variable of the calling thread.
        unsafe { (self.pytorch.functions.graph_task)() >= 0 }
    }
}
