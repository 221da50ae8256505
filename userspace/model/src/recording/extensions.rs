//! The fields that events have gained since format 1. They follow the event's own encoding.

use postcard::{take_from_bytes, to_extend};

use crate::{Dispatch, Event};

pub fn append(event: &Event, chunk: Vec<u8>) -> postcard::Result<Vec<u8>> {
    match event {
        Event::Function(function) => {
            to_extend(&(&function.harmless_results, function.purpose), chunk)
        }
        Event::Start(start) => to_extend(&start.follows_cpu, chunk),
        // It is left out for all other kernels, which are most of them.
        Event::Dispatch(Dispatch { copy: copy @ Some(_), .. }) => to_extend(copy, chunk),
        _ => Ok(chunk),
    }
}

/// A field that is missing, or has a value from a newer release, keeps its default.
pub fn read(event: &mut Event, bytes: &[u8]) {
    match event {
        Event::Function(function) => {
            let Ok((harmless_results, rest)) = take_from_bytes(bytes) else { return };
            function.harmless_results = harmless_results;
            function.purpose = postcard::from_bytes(rest).unwrap_or_default();
        }
        Event::Start(start) => start.follows_cpu = postcard::from_bytes(bytes).unwrap_or(false),
        Event::Dispatch(dispatch) => dispatch.copy = postcard::from_bytes(bytes).unwrap_or(None),
        _ => {}
    }
}
