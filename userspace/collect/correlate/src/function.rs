//! A function whose calls are recorded. A record names it by its place in the source's list.

use std::sync::Arc;

use rocprof_bpf_model::{Claim, Domain, Function, FunctionId};
use rocprof_bpf_symbols::{
    actions::Action,
    blas::Blas,
    catalogue::{Role, Signature},
    library::shown_name,
};

pub struct TracedFunction {
    pub definition: Function,
    pub signature: Signature,
    /// In some file, the kernel single-steps the instruction under one of its probes.
    pub is_stepped: bool,
    /// For the ledger, which keeps one with each allocation.
    pub(crate) shared_name: Arc<str>,
    pub(crate) claim: Option<Claim>,
    /// Of a function that copies so many bytes in one piece: the word that says how many.
    pub(crate) copied_bytes_word: Option<usize>,
}

impl TracedFunction {
    pub fn new(id: FunctionId, domain: Domain, name: &str) -> Self {
        let signature = Signature::of(name);
        let definition = Function {
            id,
            domain,
            name: shown_name(name).into(),
            parameters: signature.parameters.clone(),
            returns: signature.returns,
            harmless_results: signature.harmless_result.into_iter().collect(),
            purpose: Action::purpose(signature.action, domain),
        };
        let claim = definition.claim();
        let copied_bytes_word =
            signature.word_of(&["sizeBytes"]).filter(|_| name.starts_with("hipMemcpy"));
        Self {
            definition,
            signature,
            is_stepped: false,
            shared_name: name.into(),
            claim,
            copied_bytes_word,
        }
    }

    /// The rest of the trace can do without some of its calls.
    pub fn may_be_dropped(&self) -> bool {
        let keeps_state = self.signature.action.is_some_and(|action| {
            action.concerns_graphs() || matches!(action, Action::CreateStream | Action::GetFunction)
        });
        self.is_marker() || (self.has_duration() && self.signature.role.is_none() && !keeps_state)
    }

    pub fn is_marker(&self) -> bool {
        self.signature.role.is_some_and(Role::is_marker)
    }

    /// Not if it runs a callback: the calls in that are the application's, and would be taken for
    /// the library's own.
    pub fn has_duration(&self) -> bool {
        let is_an_instant = matches!(self.definition.domain, Domain::Ompt | Domain::Operator)
            || self.signature.role.is_some_and(Role::is_an_instant);
        !self.signature.calls_back && !is_an_instant
    }

    /// Whether `--stacks` records who called it.
    pub fn has_stack(&self) -> bool {
        !self.takes_text() && self.signature.action.is_some_and(Action::has_stack)
    }

    #[inline]
    pub(crate) fn blas(&self) -> Option<Blas> {
        if let Some(Action::Blas(blas)) = self.signature.action { Some(blas) } else { None }
    }

    pub fn takes_text(&self) -> bool {
        self.signature.role.is_some_and(Role::takes_text)
            || self.signature.action == Some(Action::GetFunction)
    }
}
