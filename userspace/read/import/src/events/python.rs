//! Python's stacks and PyTorch's modules, as trees whose nodes are made once.

use std::io;

use rocprof_bpf_model::{Event, Frame, Stack, StackId};
use rocprof_bpf_records::operators::is_the_models;
use rustc_hash::FxHashMap;

use super::process::ProcessWriter;
use crate::trace::{Text, Texts};

/// A stack keeps so many of its innermost frames.
const MAX_FRAMES: usize = 128;
/// A module's path does not grow beyond this.
const MAX_PATH_BYTES: usize = 2048;

/// PyTorch gives the line on which the function begins, and not that of the call.
pub fn frame_of(name: &str) -> Frame {
    let parts = name
        .split_once("): ")
        .and_then(|(place, function)| Some((place.rsplit_once('(')?, function)));
    match parts {
        Some(((file, line), function)) => {
            Frame { function: function.into(), file: file.into(), line: line.parse().ok() }
        }
        None => Frame { function: name.into(), ..Frame::default() },
    }
}

/// A frame with all its callers, by its place among the nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Callers(usize);

struct Node {
    name: Text,
    caller: Option<Callers>,
    /// The innermost frame that is the model's.
    source: Option<Text>,
    stack: Option<StackId>,
}

#[derive(Default)]
pub struct Python {
    nodes: Vec<Node>,
    callees: FxHashMap<(Option<Callers>, Text), Callers>,
    paths: FxHashMap<(Text, Text), Text>,
    /// The path under which each module was last called.
    last_paths: FxHashMap<Text, Text>,
}

impl Python {
    pub fn call(&mut self, caller: Option<Callers>, name: Text, texts: &Texts) -> Callers {
        let next = Callers(self.nodes.len());
        let callee = *self.callees.entry((caller, name)).or_insert(next);
        if callee == next {
            let file = frame_of(&texts[name]).file;
            let is_own = !file.is_empty() && is_the_models(file.as_bytes());
            let source = is_own.then_some(name).or_else(|| self.source(caller?));
            self.nodes.push(Node { name, caller, source, stack: None });
        }
        callee
    }

    pub fn source(&self, callers: Callers) -> Option<Text> {
        self.nodes[callers.0].source
    }

    /// Recomputation calls a layer with no module around it, so it gets the path that it had before.
    pub fn module_path(&mut self, outer: Option<Text>, name: Text, texts: &mut Texts) -> Text {
        let Some(outer) = outer else { return self.last_paths.get(&name).copied().unwrap_or(name) };
        let joined = || match texts[outer].len() < MAX_PATH_BYTES {
            true => texts.of(&format!("{}.{}", texts[outer], texts[name])),
            false => outer,
        };
        let path = *self.paths.entry((outer, name)).or_insert_with(joined);
        self.last_paths.insert(name, path);
        path
    }

    pub fn stack(
        &mut self,
        callers: Callers,
        process: &mut ProcessWriter<'_, '_>,
    ) -> io::Result<StackId> {
        if let Some(id) = self.nodes[callers.0].stack {
            return Ok(id);
        }
        let mut outwards = std::iter::successors(Some(callers), |inner| self.nodes[inner.0].caller);
        let frame = |place: Callers| frame_of(&process.trace.texts[self.nodes[place.0].name]);
        let frames = outwards.by_ref().take(MAX_FRAMES).map(frame).collect();
        let is_cut = outwards.next().is_some();
        let id = StackId(process.output.fresh_id());
        self.nodes[callers.0].stack = Some(id);
        process.output.emit(Event::Stack(Stack { id, frames, is_cut }))?;
        Ok(id)
    }
}
