//! A process's operators: PyTorch's, and the calls that stand in where there are none.
//!
//! - `descriptions`: what the process's keys stand for, with their `inputs`.
//! - `nesting`: what is open on one thread. `autograd`: which forward call a backward one is for.
//! - `definitions`: the trace's own operators. `called`: one call, as kernels refer to it.
//! - `gemms`: BLAS calls as operators. `tensors`: what PyTorch's allocator holds.

mod autograd;
mod called;
mod definitions;
mod descriptions;
mod gemms;
mod inputs;
mod nesting;
mod tensors;

use std::rc::Rc;

use rocprof_bpf_model::{Phase, Time, operators::is_backward_node};
use rocprof_bpf_records::operators::{Begin, scope};
use rustc_hash::FxHashMap;

use crate::output::Output;
use autograd::Autograd;
pub use called::{Called, Correlations, Site};
pub use definitions::Definitions;
use descriptions::Description;
pub use descriptions::Descriptions;
pub use gemms::Gemms;
use nesting::OpenOperator;
pub use nesting::{Nesting, Open};
pub use tensors::Tensors;

/// In all threads together.
const MAX_OPEN_SCOPES: usize = 1 << 14;

#[derive(Default)]
pub struct Operators {
    pub descriptions: Descriptions,
    pub definitions: Definitions,
    pub correlations: Correlations,
    autograd: Autograd,
    /// By handle: the thread on which each open scope began. It may end on another.
    pub scope_threads: FxHashMap<u64, u32>,
    /// Since when they have been recorded.
    pub since: Option<Time>,
    /// They come from the hook, in order with the calls. From the shim they come later than those.
    pub are_among_calls: bool,
    /// The process has a PyTorch whose operators are wanted, and can come only from its shim.
    pub are_awaited: bool,
    /// Its PyTorch is not known, so its kernels' operators are told from their stacks.
    pub is_refused: bool,
    /// Its shim has been asked to repeat its definitions, and has not yet begun to.
    pub awaits_repeat: bool,
}

impl Operators {
    /// Autograd tells the forward call only to a node, and not to the operator that it puts around that.
    fn tie_to_forward(
        &mut self,
        begin: &Begin,
        around: &mut OpenOperator,
        output: &mut Output,
    ) -> Option<()> {
        let forward = self.autograd.forward_of(begin)?;
        let description = around.description.as_ref().filter(|own| is_backward_node(&own.name))?;
        let earlier = around.called.as_ref()?;
        let parent = earlier.parent.clone();
        let outer = parent.as_ref().map(|parent| &parent.operator);
        let operator =
            self.definitions.of(description, Phase::Backward, &forward.site, outer, output)?;
        let called = Called::new(operator, earlier.correlation, parent);
        around.called = Some(Rc::new(Called { forward: Some(forward.correlation), ..called }));
        Some(())
    }

    /// `None` if there are too many definitions.
    fn call(
        &mut self,
        begin: &Begin,
        description: &Description,
        nesting: &mut Nesting,
        output: &mut Output,
    ) -> Option<Rc<Called>> {
        if description.scope == scope::BACKWARD_NODE
            && let Some(around) = nesting.innermost_mut()
        {
            self.tie_to_forward(begin, around, output);
        }
        let outer_phase = nesting.phase();
        let around = nesting.innermost_mut();
        let parent = around.as_ref().and_then(|around| around.called.clone());
        let outer = parent.as_ref().map(|parent| &parent.operator);
        let outer_module =
            around.and_then(|around| around.description.as_ref()?.site.module.as_ref());
        let phase = self.autograd.phase_of(begin, description, outer_phase, outer_module);
        let nowhere;
        let mut forward = None;
        let site = match outer {
            _ if is_backward_node(&description.name) => {
                nowhere = Rc::default();
                &nowhere
            }
            Some(outer) if phase == Phase::Backward => {
                forward = parent.as_ref().and_then(|parent| parent.forward);
                &outer.site
            }
            Some(outer) if description.site.is_empty() => &outer.site,
            _ => &description.site,
        };
        let operator = self.definitions.of(description, phase, site, outer, output)?;
        let called = Called { forward, ..Called::new(operator, self.correlations.next(), parent) };
        if description.scope != scope::BACKWARD_NODE {
            self.autograd.note_forward(begin, &called);
        }
        Some(Rc::new(called))
    }

    /// Says whether the call can be in the trace. If not, it still keeps its kernels from the one around it.
    pub fn begin(
        &mut self,
        begin: &Begin,
        open: Open,
        (tid, nesting): (u32, &mut Nesting),
        output: &mut Output,
    ) -> bool {
        let description = self.descriptions.get(begin.definition);
        if let Some(scope) = description.as_ref().filter(|description| description.is_scope()) {
            let has_room = self.scope_threads.len() < MAX_OPEN_SCOPES
                && nesting.begin_scope(open, scope, self.correlations.next());
            self.scope_threads.extend(has_room.then_some((open.handle, tid)));
            return has_room;
        }
        let called = description
            .as_ref()
            .and_then(|description| self.call(begin, description, nesting, output));
        let is_known = called.is_some();
        nesting.begin_operator(OpenOperator { open, description, called }) && is_known
    }

    /// The program has ended, and with it the meaning of its keys.
    pub fn end_program(&mut self) {
        *self = Self { correlations: self.correlations.clone(), ..Self::default() };
    }
}
