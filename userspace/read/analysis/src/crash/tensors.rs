//! What PyTorch's allocator held when it found no more memory.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_model::{Phase, TensorMemory};
use serde::Serialize;

use crate::profile::folded_module;

/// The tensors that some modules made in one phase. Their paths differ only in numbers.
#[derive(Debug, Serialize)]
pub struct HeldByModule {
    pub module: Option<String>,
    pub phase: Phase,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Tensors {
    pub reserved_bytes: u64,
    pub in_use_bytes: u64,
    /// The most that was ever in use. `None` unless each tensor was followed.
    pub peak_bytes: Option<u64>,
    /// The largest first.
    pub at_peak: Vec<HeldByModule>,
}

impl Tensors {
    pub(super) fn of(memory: &TensorMemory) -> Self {
        let mut folded = BTreeMap::<_, u64>::new();
        for holding in memory.peak.iter().flat_map(|peak| &peak.holdings) {
            let module = holding.module.as_deref().map(folded_module);
            let sum = folded.entry((module, holding.phase)).or_default();
            *sum = sum.saturating_add(holding.bytes);
        }
        let rows = folded.into_iter().map(|((module, phase), bytes)| HeldByModule {
            module,
            phase,
            bytes,
        });
        let mut at_peak = Vec::from_iter(rows);
        at_peak.sort_by_key(|held| Reverse(held.bytes));
        Self {
            reserved_bytes: memory.reserved_bytes,
            in_use_bytes: memory.in_use_bytes,
            peak_bytes: memory.peak.as_ref().map(|peak| peak.bytes),
            at_peak,
        }
    }
}
