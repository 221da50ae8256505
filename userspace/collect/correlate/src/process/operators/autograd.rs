//! Which pass a call is of, and which forward call a backward one is for.

use std::{rc::Rc, sync::Arc};

use rocprof_bpf_model::{Correlation, Phase, operators::is_backward_node};
use rocprof_bpf_records::operators::{Begin, scope};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Called, Site, descriptions::Description};

/// So many of a thread's latest nodes are kept for the backward pass.
const MAX_NODES: usize = 1 << 18;
const MAX_THREADS: usize = 16;
const MAX_SIGNATURES: usize = 1 << 18;

#[derive(Clone)]
pub struct Forward {
    sequence: i64,
    pub correlation: Correlation,
    pub site: Rc<Site>,
}

#[derive(Default)]
pub struct Autograd {
    /// By PyTorch's numbers for threads. Each is a ring, by sequence number.
    nodes: FxHashMap<u32, Vec<Option<Forward>>>,
    /// Of the calls that autograd has followed in a forward pass.
    signatures: FxHashSet<u64>,
}

fn place_of(begin: &Begin) -> Option<usize> {
    usize::try_from(begin.sequence).ok().map(|sequence| sequence % MAX_NODES)
}

impl Autograd {
    /// A call is told the number that the next node will have. So the last with a number made that node.
    pub fn note_forward(&mut self, begin: &Begin, called: &Called) {
        let Some(place) = place_of(begin) else { return };
        if self.nodes.len() >= MAX_THREADS && !self.nodes.contains_key(&begin.node_thread) {
            self.nodes.clear();
        }
        let ring = self.nodes.entry(begin.node_thread).or_default();
        if ring.len() <= place {
            ring.resize(place + 1, None);
        }
        let site = called.operator.site.clone();
        ring[place] =
            Some(Forward { sequence: begin.sequence, correlation: called.correlation, site });
    }

    /// `None` if the forward call was before the trace.
    pub fn forward_of(&self, node: &Begin) -> Option<Forward> {
        let forward = self.nodes.get(&node.node_thread)?.get(place_of(node)?)?;
        forward.clone().filter(|forward| forward.sequence == node.sequence)
    }

    /// `outer_module` is the one that the thread was in when the call around this one began.
    pub fn phase_of(
        &mut self,
        begin: &Begin,
        description: &Description,
        outer: Phase,
        outer_module: Option<&Arc<str>>,
    ) -> Phase {
        if description.scope == scope::BACKWARD_NODE || is_backward_node(&description.name) {
            return Phase::Backward;
        }
        let is_followed = begin.sequence >= 0;
        if outer == Phase::Forward && is_followed && self.signatures.len() < MAX_SIGNATURES {
            self.signatures.insert(description.signature);
        }
        outer.of_inner_call(|| {
            let module = description.site.module.as_ref();
            let is_in_inner_module = module.is_some() && module != outer_module;
            is_in_inner_module || (is_followed && self.signatures.contains(&description.signature))
        })
    }
}
