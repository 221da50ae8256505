//! Code objects, kernels, and the functions by which the program names those to HIP.

use std::collections::BTreeMap;

use rocprof_bpf_model::{Kernel, KernelCode, KernelId, names};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::records::agent_handle;
use crate::context::Context;

/// A process can claim any id.
const MAX_CODE_OBJECTS: u32 = 1 << 16;
/// ROCr holds every code object in memory, even one that it has read from a file.
const STORED_IN_MEMORY: u32 = 2;

/// The address by which the program named each kernel to HIP, if it is compiled in.
pub type HostFunctions = FxHashMap<KernelId, u64>;

fn code_object(id: u32, code: Option<&KernelCode>) -> Value {
    let unknown = KernelCode::default();
    let known = code.unwrap_or(&unknown);
    json!({
        "size": if code.is_some() { 88 } else { 0 },
        "code_object_id": id,
        "agent_id": agent_handle(code.map(|code| code.agent)),
        "uri": known.uri,
        "load_base": known.load_base,
        "load_size": known.load_bytes,
        "load_delta": known.load_delta,
        "storage_type": if code.is_some() { STORED_IN_MEMORY } else { 0 },
        "memory_base": known.stored_base,
        "memory_size": known.stored_bytes,
    })
}

/// Readers take an id as an index, so one from which no kernel ran is there too, and blank.
pub fn code_objects<'a>(kernels: &[&'a Kernel]) -> impl Iterator<Item = Value> + use<'a> {
    let described = |kernel: &&'a Kernel| Some((kernel.code_object, kernel.code.as_deref()?));
    let known: BTreeMap<_, _> = kernels.iter().filter_map(described).collect();
    let last = kernels.iter().map(|kernel| kernel.code_object).max().unwrap_or(0);
    (0..=last.min(MAX_CODE_OBJECTS)).map(move |id| code_object(id, known.get(&id).copied()))
}

fn with_names(mut object: Value, suffix: &str, kernel: &Kernel, context: &Context<'_>) -> Value {
    let is_placeholder = kernel.symbol.is_empty();
    let formatted =
        if is_placeholder { "" } else { &context.view.kernel_name(Some(kernel.id))[..] };
    object["kernel_id"] = context.kernel_number((!is_placeholder).then_some(kernel.id)).into();
    object["code_object_id"] = kernel.code_object.into();
    object[format!("formatted_{suffix}")] = formatted.into();
    object[format!("demangled_{suffix}")] = json!(names::demangled(&kernel.symbol));
    object[format!("truncated_{suffix}")] = json!(names::truncated(&kernel.symbol));
    object
}

pub fn kernel_symbol(kernel: &Kernel, context: &Context<'_>) -> Value {
    let code = kernel.code.as_deref();
    let object = json!({
        "size": if kernel.symbol.is_empty() { 0 } else { 88 },
        "kernel_name": kernel.symbol,
        "kernel_object": kernel.address,
        "kernarg_segment_size": kernel.argument_bytes,
        "kernarg_segment_alignment": code.map_or(0, |code| code.argument_alignment),
        "group_segment_size": kernel.lds_bytes,
        "private_segment_size": kernel.scratch_bytes,
        "sgpr_count": kernel.scalar_registers,
        "arch_vgpr_count": kernel.vector_registers,
        "accum_vgpr_count": kernel.accumulation_registers,
        "kernel_code_entry_byte_offset": code.map_or(0, |code| code.entry_offset),
        "kernel_address": {"handle": kernel.entry().unwrap_or(0)},
    });
    with_names(object, "kernel_name", kernel, context)
}

fn host_function(id: usize, address: u64, kernel: &Kernel, context: &Context<'_>) -> Value {
    let object = json!({
        "size": if address == 0 { 0 } else { 120 },
        "host_function_id": id,
        "host_function": {"handle": address},
        "device_function": kernel.symbol.trim_end_matches(".kd"),
    });
    with_names(object, "host_function_name", kernel, context)
}

/// A blank one, and then one for each kernel that the program launched by a function's address.
pub fn host_functions<'a>(
    kernels: &'a [&Kernel],
    addresses: &'a HostFunctions,
    context: &'a Context<'_>,
) -> impl Iterator<Item = Value> {
    // HIP may run a kernel of its own inside a launch, to set up the device's heap.
    let own = kernels
        .iter()
        .filter(|kernel| !kernel.symbol.starts_with(rocprof_bpf_model::names::RUNTIME_KERNELS));
    let launched = own.filter_map(|kernel| Some((*addresses.get(&kernel.id)?, kernel)));
    let described = (1..)
        .zip(launched)
        .map(|(id, (address, kernel))| host_function(id, address, kernel, context));
    std::iter::once(host_function(0, 0, &Kernel::default(), context)).chain(described)
}
