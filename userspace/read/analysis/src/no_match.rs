//! The error for a flag that names something which the recording does not have.

use rocprof_bpf_model::names::printable;

pub const MAX_SUGGESTED: usize = 8;

/// Says which flag matched nothing, and what the recording has instead.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct NoMatch(pub(crate) String);

pub fn no_match(flag: &str, given: &str, others: impl IntoIterator<Item = String>) -> NoMatch {
    let others: Vec<_> = others.into_iter().take(MAX_SUGGESTED).collect();
    let others = if others.is_empty() { "none".into() } else { others.join(", ") };
    NoMatch(format!("{flag} {given} matches nothing: the recording has {others}"))
}
