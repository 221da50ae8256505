//! What PyTorch's allocator holds on each GPU, and for which modules.
//!
//! The allocator tells `libc10` of each tensor and of each failure, for a profiler that may be
//! listening. Those two functions are traced like any other, and the allocator itself is left alone.

use std::sync::Arc;

use rocprof_bpf_model::{Call, Phase, TensorHolding, TensorMemory, TensorPeak};
use rustc_hash::FxHashMap;

use super::Called;

const MAX_TENSORS: usize = 1 << 20;
const MAX_OWNERS: usize = 4096;
/// A `c10::Device` is a byte for its type, and one for its index.
const CPU_TYPE: u8 = 0;

type Owner = (Option<Arc<str>>, Phase);

#[derive(Default)]
struct Gpu {
    /// Each of these is by an owner's number.
    bytes: Vec<u64>,
    bytes_at_peak: Vec<u64>,
    peak_bytes: u64,
    /// Nothing has been freed since the peak, so `bytes_at_peak` is behind.
    is_at_peak: bool,
}

#[derive(Default)]
pub struct Tensors {
    /// By address: the number of its owner, and its bytes.
    held: FxHashMap<u64, (u32, u64)>,
    owners: FxHashMap<Owner, u32>,
    gpus: FxHashMap<u8, Gpu>,
}

/// `None` for the CPU.
fn gpu_index(device: u64) -> Option<u8> {
    let [kind, index, ..] = device.to_le_bytes();
    (kind != CPU_TYPE).then_some(index)
}

impl Tensors {
    fn number_of(&mut self, operator: Option<&Called>) -> u32 {
        let operator = operator.map(|called| &called.operator);
        let mut owner = operator
            .map(|operator| (operator.site.module.clone(), operator.phase))
            .unwrap_or_default();
        if self.owners.len() >= MAX_OWNERS && !self.owners.contains_key(&owner) {
            owner.0 = None;
        }
        let next = self.owners.len() as u32;
        *self.owners.entry(owner).or_insert(next)
    }

    /// Of `reportMemoryUsageToProfiler`. A negative size is a release.
    pub fn observe(&mut self, call: &Call, operator: Option<&Called>) {
        let [address, size, in_use, _reserved, device] = call.arguments[..] else { return };
        let Some(index) = gpu_index(device) else { return };
        let takes = size as i64 > 0 && self.held.len() < MAX_TENSORS;
        let owner = takes.then(|| self.number_of(operator));
        let gpu = self.gpus.entry(index).or_default();
        if let Some((owner, bytes)) = self.held.remove(&address) {
            if std::mem::take(&mut gpu.is_at_peak) {
                gpu.bytes_at_peak.clone_from(&gpu.bytes);
            }
            if let Some(sum) = gpu.bytes.get_mut(owner as usize) {
                *sum = sum.saturating_sub(bytes);
            }
        }
        if let Some(owner) = owner {
            self.held.insert(address, (owner, size));
            gpu.bytes.resize(gpu.bytes.len().max(owner as usize + 1), 0);
            gpu.bytes[owner as usize] = gpu.bytes[owner as usize].saturating_add(size);
            if in_use > gpu.peak_bytes {
                gpu.peak_bytes = in_use;
                gpu.is_at_peak = true;
            }
        }
    }

    fn peak_of(&self, gpu: &Gpu) -> TensorPeak {
        let bytes = if gpu.is_at_peak { &gpu.bytes } else { &gpu.bytes_at_peak };
        let holdings = self.owners.iter().filter_map(|((module, phase), number)| {
            let bytes = *bytes.get(*number as usize).filter(|bytes| **bytes > 0)?;
            Some(TensorHolding { module: module.clone(), phase: *phase, bytes })
        });
        TensorPeak { bytes: gpu.peak_bytes, holdings: holdings.collect() }
    }

    /// Of `reportOutOfMemoryToProfiler`: the bytes that were asked for, and what the allocator had.
    pub fn at_failure(&self, call: &Call) -> Option<(u64, TensorMemory)> {
        let [asked, in_use_bytes, reserved_bytes, device] = call.arguments[..] else { return None };
        let peak = self.gpus.get(&gpu_index(device)?).map(|gpu| self.peak_of(gpu));
        Some((asked, TensorMemory { reserved_bytes, in_use_bytes, peak }))
    }
}
