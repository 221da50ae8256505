//! What the viewer lists for a selected slice, and the slice's arrows.

use rocprof_bpf_model::{
    AgentId, Event, Named, Origin, Process, StackId,
    arguments::{self, Value},
};

use super::packets::Packets;
use crate::{context::Context, record::Record};

fn agent<'a>(name: &'a str, id: Option<AgentId>, context: &Context<'_>, packets: &mut Packets<'a>) {
    if let Some(agent) = context.agent(id) {
        packets.number(name, agent.node);
    }
}

fn stack<'a>(id: Option<StackId>, context: &'a Context<'_>, packets: &mut Packets<'a>) {
    if let Some(text) = id.and_then(|id| context.stack_text(id)) {
        packets.argument("stack", Value::Text(text));
    }
}

fn of_origin<'a>(
    origin: &Origin,
    record: &Record<'_>,
    context: &'a Context<'_>,
    packets: &mut Packets<'a>,
) {
    origin.flow.into_iter().for_each(|flow| packets.end_flow(flow));
    packets.number("tid", record.thread.tid.host);
    for (name, call) in [("call", origin.cause), ("outermost_call", origin.root_cause)] {
        if let Some(function) =
            call.and_then(|call| context.definitions.functions.get(&call.function))
        {
            packets.argument(name, Value::Text(&function.name));
        }
    }
    if let Some(call) = origin.root_cause {
        packets.number("outermost_corr_id", call.correlation.0);
    }
    if let Some(stream) = origin.stream {
        packets.number("stream", stream);
        if let Some(name) = context.given_name(record.process.id, Named::Stream(stream)) {
            packets.text("stream_name", name);
        }
    }
    if let Some(range) = &origin.range {
        packets.text("range", range);
    }
    if record.timing().is_some() && record.caveat.is_none() {
        packets.number("waited_ns", record.span.start.since(origin.submitted));
    }
    stack(origin.stack, context, packets);
}

pub fn of_record<'a>(record: &Record<'_>, context: &'a Context<'_>, packets: &mut Packets<'a>) {
    packets.number("corr_id", record.correlation);
    if let Some(caveat) = record.caveat {
        packets.text("caveat", caveat);
    }
    if let Some(origin) = record.event.origin() {
        of_origin(origin, record, context, packets);
    }
    match record.event {
        Event::Call(call) => {
            let Some(function) = context.definitions.functions.get(&call.function) else { return };
            call.flows.iter().for_each(|flow| packets.start_flow(*flow));
            arguments::of(call, function, context.definitions)
                .for_each(|(name, value)| packets.argument(name, value));
            stack(call.stack, context, packets);
        }
        Event::Dispatch(it) => {
            agent("agent", it.agent, context, packets);
            packets.number("queue", it.queue);
            packets.number("dispatch_id", it.number);
            packets.argument("grid", Value::Dim3(it.grid));
            packets.argument("workgroup", Value::Dim3(it.workgroup.map(u32::from)));
            packets.number("scratch_bytes", it.scratch_bytes);
            packets.number("lds_bytes", it.lds_bytes);
            if let Some(copy) = &it.copy {
                packets.number("bytes", copy.bytes);
                packets.text("direction", copy.direction.name());
            }
            context.counters(record).for_each(|(name, value)| packets.real(name, value));
            if context.options.renames_kernels {
                packets.text("kernel", context.kernel_name(it.kernel));
            }
        }
        Event::Copy(it) => {
            packets.number("bytes", it.bytes);
            agent("src_agent", it.source, context, packets);
            agent("dst_agent", it.destination, context, packets);
            packets.argument("src", Value::Address(it.source_address));
            packets.argument("dst", Value::Address(it.destination_address));
        }
        Event::Allocation(it) => {
            agent("agent", it.agent, context, packets);
            packets.number("bytes", it.bytes);
            packets.argument("address", Value::Address(it.address));
        }
        Event::Scratch(it) => {
            packets.number("queue", it.queue);
            packets.number("bytes", it.bytes);
        }
        _ => {}
    }
}

pub fn of_process(process: &Process, context: &Context<'_>, packets: &mut Packets<'_>) {
    packets.text("command", &process.command.join(" "));
    packets.number("uid", process.uid);
    packets.number("pid", process.pid.host);
    packets.number("inner_pid", process.pid.inner);
    process.labels.iter().for_each(|(key, value)| packets.text(key, value));
    for ((owner, target), name) in &context.definitions.given_names {
        if let (true, Named::Device(device)) = (*owner == process.id, target) {
            packets.text(&format!("hip_device_{device}"), name);
        }
    }
    if context.definitions.start.omits_chatty_calls {
        packets.text("omitted", "calls that only read runtime state, such as hipGetDevice");
    }
}
