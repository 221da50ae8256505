//! The trace's operators. Each is one description in one phase and site, under one parent.

use std::{rc::Rc, sync::Arc};

use rocprof_bpf_model::{Event, Operator, OperatorId, Phase, StackId, operators::UNKNOWN_OPERATOR};
use rustc_hash::FxHashMap;

use super::{
    Site,
    called::{Defined, hash_of},
    descriptions::Description,
};
use crate::output::Output;

/// What one process's definitions may take of a reader's memory: in a trace that runs for months,
/// and in any other. Past that, new ones lack their shapes, and past twice that there are none.
const MAX_BYTES_LIVE: usize = 16 << 20;
const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Definitions {
    /// By signature, the hash of the site, phase and parent.
    known: FxHashMap<(u64, u64, Phase, Option<OperatorId>), Rc<Defined>>,
    bytes: usize,
    pub has_dropped_shapes: bool,
}

impl Definitions {
    /// `None` if there are too many.
    #[inline]
    pub(super) fn of(
        &mut self,
        description: &Description,
        phase: Phase,
        site: &Rc<Site>,
        parent: Option<&Rc<Defined>>,
        output: &mut Output,
    ) -> Option<Rc<Defined>> {
        let parent_id = parent.map(|parent| parent.id);
        let mut key = (description.signature, site.hash, phase, parent_id);
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        let limit = if output.operators.is_live() { MAX_BYTES_LIVE } else { MAX_BYTES };
        let keeps_shapes = self.bytes < limit;
        if !keeps_shapes {
            self.has_dropped_shapes = true;
            key.0 = hash_of(&description.name);
            if self.known.contains_key(&key) || self.bytes >= 2 * limit {
                return self.known.get(&key).cloned();
            }
        }
        self.bytes += size_of::<Operator>() + description.bytes() + site.text_bytes();
        let id = OperatorId(output.next_id());
        output.push(Event::Operator(Operator {
            id,
            name: description.name.to_string(),
            inputs: description.inputs().filter(|_| keeps_shapes),
            parent: parent_id,
            phase,
            module: site.module.as_deref().map(String::from),
            source: site.source.clone(),
            collective: None,
        }));
        let defined = Defined {
            id,
            name: description.name.clone(),
            phase,
            site: site.clone(),
            _parent: parent.cloned(),
            retired: output.operators.retired(),
        };
        Some(self.known.entry(key).or_insert(Rc::new(defined)).clone())
    }

    /// One that no framework has called.
    pub(super) fn alone(
        &mut self,
        description: &Description,
        output: &mut Output,
    ) -> Option<Rc<Defined>> {
        self.of(description, Phase::Forward, &description.site, None, output)
    }

    /// That which the frames of a stack name. It is defined again if those become known later.
    pub fn of_stack(&mut self, stack: StackId, output: &mut Output) -> Option<Rc<Defined>> {
        let name: Option<Arc<str>> = output.operators.name_in(stack);
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| UNKNOWN_OPERATOR.into());
        let defined = self.alone(
            &Description { name, signature: hash_of(stack), ..Description::default() },
            output,
        )?;
        if !is_named {
            output.operators.await_name(stack, defined.id);
        }
        Some(defined)
    }

    /// In a trace that runs for months, a model with ever new shapes would fill the table.
    pub fn make_room(&mut self) {
        if self.bytes > MAX_BYTES_LIVE / 2 {
            *self = Self::default();
        }
    }
}
