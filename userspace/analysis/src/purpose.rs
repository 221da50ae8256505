//! What a thread is doing while it is inside a call.

use rocprof_bpf_model::{Domain, Function};
use rocprof_bpf_symbols::{actions::Action, catalogue::Signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Launch,
    Copy,
    Allocate,
    Synchronize,
    Decode,
    Collective,
    Other,
}

impl Purpose {
    /// HSA's calls are all `Other`: they are inside HIP's, and their time would count twice.
    pub fn of(function: &Function) -> Self {
        match (function.domain, Signature::of(&function.name).action) {
            (domain, _) if Domain::HSA.contains(&domain) => Self::Other,
            (_, Some(Action::Launch(_) | Action::LaunchUndescribed)) => Self::Launch,
            (_, Some(Action::Copy)) => Self::Copy,
            (_, Some(Action::Allocate)) => Self::Allocate,
            (_, Some(Action::Synchronize)) => Self::Synchronize,
            (Domain::Rccl, Some(Action::Delegate)) => Self::Collective,
            (_, Some(Action::Delegate)) => Self::Decode,
            _ => Self::Other,
        }
    }
}
