//! Which streams are being captured into a graph. What is launched on those does not run.

use rocprof_bpf_model::{Call, GapReason, StreamName};
use rocprof_bpf_symbols::actions::Action;
use rustc_hash::FxHashMap;

use super::{coverage::Shortfalls, streams};
use crate::function::TracedFunction;

const MAX_CAPTURED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Stream(StreamName),
    Event(u64),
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
        call: &Call,
        function: &TracedFunction,
        shortfalls: &mut Shortfalls,
    ) -> bool {
        let stream = streams::named_by(call, function).map(Handle::Stream);
        let capture = stream.and_then(|stream| self.0.get(&stream).copied());
        let event = || call.word(function.signature.word_of(&["event"])?).map(Handle::Event);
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
