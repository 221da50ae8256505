//! Which streams are being captured into a graph. What is launched on those does not run.

use rocprof_bpf_model::{Call, GapReason};
use rocprof_bpf_symbols::actions::Action;
use rustc_hash::FxHashMap;

use super::coverage::Shortfalls;
use crate::function::TracedFunction;

const MAX_CAPTURED: usize = 1 << 16;
const NULL_STREAM: u64 = 0;
const STREAM_PER_THREAD: u64 = 2;

/// A stream or an event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Shared(u64),
    StreamOfThread(u32),
}

fn stream_of(tid: u32, call: &Call, function: &TracedFunction) -> Option<Handle> {
    let is_per_thread_by_default = function.definition.name.ends_with("_spt");
    match call.word(function.signature.stream_word?.into())? {
        NULL_STREAM if is_per_thread_by_default => Some(Handle::StreamOfThread(tid)),
        STREAM_PER_THREAD => Some(Handle::StreamOfThread(tid)),
        stream => Some(Handle::Shared(stream)),
    }
}

/// For each stream or event that is part of a capture, the stream that began it.
#[derive(Default)]
pub struct Captures(FxHashMap<Handle, Handle>);

impl Captures {
    fn join(&mut self, member: Option<Handle>, capture: Option<Handle>) {
        if self.0.len() < MAX_CAPTURED {
            self.0.extend(member.zip(capture));
        }
    }

    /// Says whether the call's stream was being captured.
    pub fn observe(
        &mut self,
        tid: u32,
        call: &Call,
        function: &TracedFunction,
        shortfalls: &mut Shortfalls,
    ) -> bool {
        let stream = stream_of(tid, call, function);
        let capture = stream.and_then(|stream| self.0.get(&stream).copied());
        let event = || call.word(function.signature.word_of(&["event"])?).map(Handle::Shared);
        match (function.signature.action, capture) {
            (Some(Action::BeginCapture), _) => self.join(stream, stream),
            (Some(Action::EndCapture), Some(ended)) => {
                self.0.retain(|_, capture| *capture != ended)
            }
            (Some(Action::EndCapture), None) => shortfalls.add_lasting(GapReason::CaptureUnderWay),
            (Some(Action::RecordEvent), Some(_)) => self.join(event(), capture),
            (Some(Action::WaitForEvent), None) => {
                self.join(stream, event().and_then(|event| self.0.get(&event).copied()))
            }
            _ => {}
        }
        capture.is_some()
    }
}
