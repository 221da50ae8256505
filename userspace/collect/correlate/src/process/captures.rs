//! Which streams are being captured into a graph, and what each graph was made of. What is launched
//! on those streams does not run.

use std::rc::Rc;

use rocprof_bpf_model::{Call, Span, StreamName, Time};
use rocprof_bpf_symbols::actions::Action;
use rustc_hash::FxHashMap;

use super::{
    operators::Called,
    replays::{Capture, Node, Shape},
    streams,
    timeline::Timeline,
};
use crate::{function::TracedFunction, output::Output};

const MAX_CAPTURED: usize = 1 << 16;
/// In all of a process's graphs together. A graph and its executable each count.
const MAX_NODES: usize = 1 << 20;
/// The names that HIP's functions have for the graph that they make or change.
const GRAPH_NAMES: [&str; 3] = ["pGraph", "graph", "hGraphExec"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Stream(StreamName),
    Event(u64),
}

struct Underway {
    since: Time,
    /// `None` once some of the graph's work is not known.
    nodes: Option<Vec<Node>>,
}

#[derive(Default)]
pub struct Captures {
    /// For each stream or event that is part of a capture, the stream that began it.
    members: FxHashMap<Handle, StreamName>,
    underway: FxHashMap<StreamName, Underway>,
    /// By the handles of graphs and of executable graphs.
    graphs: FxHashMap<u64, Rc<Capture>>,
    node_count: usize,
    /// Some launches may not be traced, now or later.
    misses_launches: bool,
    /// One has ended that began before the trace.
    pub was_under_way: bool,
}

fn graph_in(call: &Call, function: &TracedFunction) -> Option<u64> {
    call.word(function.signature.word_of(&GRAPH_NAMES)?)
}

/// `None` for a graph that is launched into another.
fn shape_of(call: &Call, function: &TracedFunction) -> Option<Shape> {
    match function.signature.action? {
        Action::Launch(launch) => Some(Shape::Kernel(
            launch.geometry(&call.arguments).map(|sizes| [sizes.grid, sizes.workgroup]),
        )),
        Action::Copy if function.definition.name.contains("Memset") => Some(Shape::Fill),
        Action::Copy => {
            Some(Shape::Copy { bytes: function.copied_bytes_word.and_then(|word| call.word(word)) })
        }
        _ => (!function.definition.launches_graph()).then_some(Shape::Kernel(None)),
    }
}

impl Captures {
    fn join(&mut self, member: Option<Handle>, capture: Option<StreamName>) {
        if self.members.len() < MAX_CAPTURED {
            self.members.extend(member.zip(capture));
        }
    }

    fn set_graph(&mut self, handle: u64, capture: Option<Rc<Capture>>) {
        self.node_count -= self.graphs.remove(&handle).map_or(0, |earlier| 1 + earlier.len());
        if let Some(capture) = capture.filter(|capture| self.node_count + capture.len() < MAX_NODES)
        {
            self.node_count += 1 + capture.len();
            self.graphs.insert(handle, capture);
        }
    }

    /// XLA builds its graphs kernel by kernel. Those have no capture whose operators could be missing.
    fn change_graph(&mut self, handle: u64, function: &str) {
        let has_no_captured_node = self.graphs.get(&handle).is_some_and(|known| known.len() == 0);
        let is_built = function == "hipGraphCreate"
            || (function == "hipGraphAddKernelNode" && has_no_captured_node);
        self.set_graph(handle, is_built.then(|| Rc::new(Capture::new(Vec::new()))));
    }

    fn forget_graphs(&mut self) {
        for handle in Vec::from_iter(self.graphs.keys().copied()) {
            self.set_graph(handle, None);
        }
    }

    fn take_nodes(underway: &mut Underway, node_count: &mut usize) -> Option<Vec<Node>> {
        underway.nodes.take().inspect(|nodes| *node_count -= nodes.len())
    }

    /// If it `lasts`, calls may be missed at any later time too.
    pub fn note_missed_calls(&mut self, lasts: bool) {
        self.misses_launches |= lasts;
        for underway in self.underway.values_mut() {
            Self::take_nodes(underway, &mut self.node_count);
        }
    }

    /// The program has ended, and its handles have gone with it.
    pub fn forget_handles(&mut self) {
        *self = Self { misses_launches: self.misses_launches, ..Self::default() };
    }

    fn begin(&mut self, stream: StreamName, call: &Call, function: &TracedFunction) {
        self.join(Some(Handle::Stream(stream)), Some(stream));
        if self.members.contains_key(&Handle::Stream(stream)) {
            // A capture may add to a graph that has nodes already.
            let is_whole = !self.misses_launches && graph_in(call, function).is_none();
            let underway = Underway { since: call.span.start, nodes: is_whole.then(Vec::new) };
            if let Some(mut earlier) = self.underway.insert(stream, underway) {
                Self::take_nodes(&mut earlier, &mut self.node_count);
            }
        }
    }

    /// `None` if a part of it was not seen.
    fn end(
        &mut self,
        ended: StreamName,
        time: Time,
        timeline: &Timeline,
        output: &Output,
    ) -> Option<Rc<Capture>> {
        self.members.retain(|_, capture| *capture != ended);
        let mut underway = self.underway.remove(&ended)?;
        let nodes = Self::take_nodes(&mut underway, &mut self.node_count)?;
        let is_whole = !timeline.is_hidden_within(Span::between(underway.since, time), output);
        is_whole.then(|| Rc::new(Capture::new(nodes)))
    }

    fn add_node(&mut self, capture: StreamName, node: Option<Node>) {
        let Some(underway) = self.underway.get_mut(&capture) else { return };
        match (&mut underway.nodes, node) {
            (Some(nodes), Some(node)) if self.node_count < MAX_NODES => {
                nodes.push(node);
                self.node_count += 1;
            }
            _ => drop(Self::take_nodes(underway, &mut self.node_count)),
        }
    }

    /// Of a HIP call that succeeded. Says whether its stream was being captured.
    pub fn observe(
        &mut self,
        tid: u32,
        call: &Call,
        function: &TracedFunction,
        timeline: &mut Timeline,
        output: &Output,
    ) -> bool {
        let action = function.signature.action;
        if self.members.is_empty() && !action.is_some_and(Action::concerns_graphs) {
            return false;
        }
        let stream = streams::named_by(call, function);
        let capture = stream.and_then(|stream| self.members.get(&Handle::Stream(stream)).copied());
        let event = || call.word(function.signature.word_of(&["event"])?).map(Handle::Event);
        match (action, stream, capture) {
            (Some(Action::BeginCapture), Some(stream), _) => self.begin(stream, call, function),
            (Some(Action::EndCapture), ..) => {
                if capture.is_none() {
                    timeline.shortfalls.matches.excuse_all();
                    self.was_under_way = true;
                }
                let made =
                    capture.and_then(|ended| self.end(ended, call.span.end(), timeline, output));
                graph_in(call, function).inspect(|graph| self.set_graph(*graph, made));
            }
            (Some(Action::CopyGraph), ..) => {
                let original = call.word(1).and_then(|graph| self.graphs.get(&graph)).cloned();
                call.word(0).inspect(|copy| self.set_graph(*copy, original));
            }
            (Some(Action::DestroyGraph), ..) => {
                call.word(0).inspect(|graph| self.set_graph(*graph, None));
            }
            (Some(Action::ChangeGraph), ..) => match graph_in(call, function) {
                Some(graph) => self.change_graph(graph, &function.definition.name),
                None => self.forget_graphs(),
            },
            (Some(Action::RecordEvent), _, Some(_)) => self.join(event(), capture),
            (Some(Action::WaitForEvent), _, None) => {
                let capture = event().and_then(|event| self.members.get(&event).copied());
                self.join(stream.map(Handle::Stream), capture)
            }
            (Some(action), Some(stream), Some(capture)) if action.submits() => {
                let time = call.span.start;
                let node = shape_of(call, function).map(|shape| Node {
                    shape,
                    stream,
                    tid,
                    time,
                    stack: call.stack,
                    operator: timeline.await_operator(tid, time),
                    stand_in: None,
                });
                self.add_node(capture, node);
            }
            _ => {}
        }
        capture.is_some()
    }

    /// Gives what was captured within this call its stack, and the operator that the call stands in for.
    pub fn note_enclosing(&mut self, tid: u32, call: &Call, stand_in: Option<&Rc<Called>>) {
        for nodes in self.underway.values_mut().filter_map(|underway| underway.nodes.as_mut()) {
            let within = nodes
                .iter_mut()
                .rev()
                .filter(|node| node.tid == tid)
                .take_while(|node| node.time >= call.span.start);
            for node in within {
                node.stack = node.stack.or(call.stack);
                node.stand_in = node.stand_in.take().or(stand_in.cloned());
            }
        }
    }

    pub fn of_graph(&self, handle: u64) -> Option<Rc<Capture>> {
        self.graphs.get(&handle).cloned()
    }
}
