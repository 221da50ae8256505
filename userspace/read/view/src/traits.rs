//! What each kernel and operator is. It is worked out once, when the definition is met.

use rocprof_bpf_model::{Operator, OperatorId};
use rocprof_bpf_roofline::{Cost, WorkKind, kernels, operators};

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTraits {
    /// By its name alone.
    pub kind: WorkKind,
    pub is_of_aten: bool,
    pub is_of_runtime: bool,
}

impl KernelTraits {
    pub(crate) fn of(name: &str) -> Self {
        Self {
            kind: kernels::kind_of(name),
            is_of_aten: kernels::is_of_aten(name),
            is_of_runtime: kernels::is_of_runtime(name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct OperatorTraits {
    pub kind: Option<WorkKind>,
    pub cost: Option<Cost>,
    /// The operator with a cost towards whose time its kernels count. What a GEMM, an attention or
    /// a convolution calls counts towards that.
    pub rated: Option<OperatorId>,
    is_within_matrices: bool,
    /// Operators in the same module have the same. Zero is no module.
    pub module_number: u32,
    pub waits_for_gpu: bool,
    pub is_batched_gemm: bool,
    pub is_softmax: bool,
}

impl OperatorTraits {
    pub(crate) fn of(operator: &Operator, parent: Option<&Self>, module_number: u32) -> Self {
        let cost = Cost::of(operator);
        let has_flops = cost.as_ref().is_some_and(|cost| cost.flops.is_some());
        let outer = parent.filter(|parent| parent.is_within_matrices && !has_flops);
        Self {
            kind: operators::kind_of(&operator.name).or(cost.as_ref().map(|cost| cost.kind)),
            rated: outer.map_or(cost.is_some().then_some(operator.id), |outer| outer.rated),
            is_within_matrices: has_flops || outer.is_some(),
            cost,
            module_number,
            waits_for_gpu: operators::waits_for_gpu(&operator.name),
            is_batched_gemm: operators::is_batched_gemm(&operator.name),
            is_softmax: operators::is_softmax(&operator.name),
        }
    }
}
