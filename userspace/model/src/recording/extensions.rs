//! The fields that events have gained since format 1. They follow the event's own encoding.

use postcard::{take_from_bytes, to_extend};
use serde::de::DeserializeOwned;

use crate::{Dispatch, Event, Happening, Incident, Links};

pub fn append(event: &Event, chunk: Vec<u8>) -> postcard::Result<Vec<u8>> {
    match event {
        Event::Function(function) => {
            to_extend(&(&function.harmless_results, function.purpose), chunk)
        }
        Event::Start(start) => to_extend(&(start.follows_cpu, &start.system), chunk),
        Event::Agent(agent) => to_extend(&(&agent.parts, agent.is_gpu_without_address), chunk),
        Event::Process(process) if process.keeps_whole_command => to_extend(&true, chunk),
        Event::Kernel(kernel) => to_extend(&kernel.code, chunk),
        Event::Dispatch(Dispatch { copy, links, origin, .. }) if origin.operator.is_some() => {
            to_extend(&(copy, links, origin.operator), chunk)
        }
        Event::Copy(copy) if copy.origin.operator.is_some() => {
            to_extend(&copy.origin.operator, chunk)
        }
        Event::Dispatch(Dispatch { copy, links, .. })
            if copy.is_some() || *links != Links::default() =>
        {
            to_extend(&(copy, links), chunk)
        }
        Event::Incident(Incident {
            what: what @ (Happening::Fault(_) | Happening::OutOfMemory(_)),
            ..
        }) => {
            let operators = Vec::from_iter(
                what.clone().sites_mut().into_iter().map(|site| site.operator.take()),
            );
            let tensors = if let Happening::OutOfMemory(exhaustion) = what {
                exhaustion.tensors.as_ref()
            } else {
                None
            };
            to_extend(&(operators, tensors), chunk)
        }
        _ => Ok(chunk),
    }
}

/// A field that is missing, or has a value from a newer release, keeps its default. So do all after it.
fn take<T: DeserializeOwned + Default>(bytes: &mut &[u8]) -> T {
    let (field, rest) = take_from_bytes(bytes).unwrap_or_default();
    *bytes = rest;
    field
}

pub fn read(event: &mut Event, mut bytes: &[u8]) {
    let bytes = &mut bytes;
    match event {
        Event::Function(function) => {
            function.harmless_results = take(bytes);
            function.purpose = take(bytes);
        }
        Event::Start(start) => {
            start.follows_cpu = take(bytes);
            start.system = take(bytes);
        }
        Event::Agent(agent) => {
            agent.parts = take(bytes);
            agent.is_gpu_without_address = take(bytes);
        }
        Event::Copy(copy) => copy.origin.operator = take(bytes),
        Event::Process(process) => process.keeps_whole_command = take(bytes),
        Event::Kernel(kernel) => kernel.code = take(bytes),
        Event::Dispatch(dispatch) => {
            dispatch.copy = take(bytes);
            dispatch.links = take(bytes);
            dispatch.origin.operator = take(bytes);
        }
        Event::Incident(incident) => {
            let operators: Vec<_> = take(bytes);
            for (site, operator) in incident.what.sites_mut().into_iter().zip(operators) {
                site.operator = operator;
            }
            if let Happening::OutOfMemory(exhaustion) = &mut incident.what {
                exhaustion.tensors = take(bytes);
            }
        }
        _ => {}
    }
}
