//! The small parts of a process's entry.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{Agent, Kernel, Process, names};
use serde_json::{Value, json};

use super::records::agent_handle;
use crate::{
    context::Context,
    formats::agents,
    statistics::{Durations, Statistics},
};

fn agent(agent: &Agent, context: &Context<'_>) -> Value {
    let mut object = json!({
        "id": agent_handle(Some(agent.id)),
        "type": if agent.is_gpu() { 2 } else { 1 },
        "name": agent.name,
        "vendor_name": agents::vendor(agent),
        "product_name": agent.product,
        "model_name": "",
        "node_id": agent.node,
        "logical_node_id": context.logical_node(agent),
        "logical_node_type_id": context.definitions.ordinal(agent),
    });
    for (name, number) in agents::numbers(agent) {
        match name.split_once("_dim_") {
            Some((limit, axis)) => object[format!("{limit}_dim")][axis] = number.into(),
            None => object[name] = number.into(),
        }
    }
    object
}

fn kernel_symbol(kernel: &Kernel, context: &Context<'_>) -> Value {
    let is_placeholder = kernel.symbol.is_empty();
    json!({
        "size": if is_placeholder { 0 } else { 88 },
        "kernel_id": context.kernel_number((!is_placeholder).then_some(kernel.id)),
        "code_object_id": kernel.code_object,
        "kernel_name": kernel.symbol,
        "kernel_object": kernel.address,
        "kernarg_segment_size": kernel.argument_bytes,
        "group_segment_size": kernel.lds_bytes,
        "private_segment_size": kernel.scratch_bytes,
        "sgpr_count": kernel.scalar_registers,
        "arch_vgpr_count": kernel.vector_registers,
        "accum_vgpr_count": kernel.accumulation_registers,
        "formatted_kernel_name": if is_placeholder { "" } else { context.kernel_name(Some(kernel.id)) },
        "demangled_kernel_name": names::demangled(&kernel.symbol),
        "truncated_kernel_name": names::truncated(&kernel.symbol),
    })
}

fn durations(it: Durations) -> Value {
    json!({
        "count": it.count,
        "sum": it.total,
        "sqr": it.sum_of_squares as f64,
        "min": it.min,
        "max": it.max,
        "mean": it.mean(),
        "stddev": it.variance().sqrt(),
        "variance": it.variance(),
    })
}

fn summary(statistics: &Statistics) -> Value {
    let families = statistics.by_family().into_iter().map(|family| {
        let rows = statistics.by_name(&[family.name]).into_iter();
        let mut stats = durations(family.durations);
        stats["operations"] =
            rows.map(|row| json!({"key": row.name, "value": durations(row.durations)})).collect();
        json!({"domain": family.name, "stats": stats})
    });
    families.collect()
}

pub fn of(
    process: &Process,
    statistics: Option<&Statistics>,
    context: &Context<'_>,
) -> [(&'static str, Value); 6] {
    let (definitions, survey) = (context.definitions, context.survey);
    let metadata = json!({
        "pid": process.pid.host,
        "inner_pid": process.pid.inner,
        "node": {"hostname": definitions.start.hostname},
        "init_time": process.started.max(definitions.start.time),
        "fini_time": survey.processes.get(&process.id).and_then(|it| it.ended).unwrap_or(survey.end),
        "command": process.command,
        "labels": process.labels.iter().cloned().collect::<BTreeMap<_, _>>(),
    });
    // Readers look a kernel up by taking its id as an index, so the list starts with a blank.
    let own = context.kernels_of(process.id);
    let blank = Kernel::default();
    let symbols = std::iter::once(&blank)
        .chain(own.iter().copied())
        .map(|kernel| kernel_symbol(kernel, context));
    let code_objects: BTreeSet<_> = own.iter().map(|kernel| kernel.code_object).collect();
    [
        ("metadata", metadata),
        ("agents", definitions.agents.values().map(|it| agent(it, context)).collect()),
        ("counters", super::findings::definitions(context)),
        (
            "code_objects",
            (0..=code_objects.last().map_or(0, |id| *id).min(1 << 16))
                .map(|id| json!({"code_object_id": id}))
                .collect(),
        ),
        ("kernel_symbols", symbols.collect()),
        ("summary", statistics.map_or(json!([]), summary)),
    ]
}
