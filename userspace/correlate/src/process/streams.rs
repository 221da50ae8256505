//! Numbers a process's HIP streams.

use rocprof_bpf_model::{Call, Event, StreamHandle};
use rustc_hash::FxHashMap;

use crate::{function::TracedFunction, output::Output};

const MAX_STREAMS: usize = 1 << 16;
const NULL_STREAM: u32 = 0;

#[derive(Default)]
pub struct Streams {
    by_handle: FxHashMap<u64, u32>,
    last_number: u32,
}

impl Streams {
    /// Of a handle that `call` passes. `None` if there are too many.
    #[inline]
    pub fn number(&mut self, handle: u64, call: &Call, output: &mut Output) -> Option<u32> {
        if handle == 0 {
            return Some(NULL_STREAM);
        }
        let known = self.by_handle.get(&handle).copied();
        if known.is_some() || self.by_handle.len() >= MAX_STREAMS {
            return known;
        }
        self.last_number += 1;
        self.by_handle.insert(handle, self.last_number);
        let stream = self.last_number;
        let since = call.span.start;
        output.push(Event::StreamHandle(StreamHandle {
            thread: call.thread,
            since,
            handle,
            stream,
        }));
        Some(stream)
    }

    /// The stream that the call acts on.
    #[inline]
    pub fn of_call(
        &mut self,
        call: &Call,
        function: &TracedFunction,
        output: &mut Output,
    ) -> Option<u32> {
        let handle = call.word(function.signature.stream_word?.into())?;
        // A later stream may be given the same address.
        if function.definition.name == "hipStreamDestroy" {
            return self.by_handle.remove(&handle);
        }
        self.number(handle, call, output)
    }

    pub fn forget_handles(&mut self) {
        self.by_handle.clear();
    }
}
