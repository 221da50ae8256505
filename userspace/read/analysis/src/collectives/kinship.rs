//! Whether two lanes can be of one communicator, by what is known of them apart from their times.

use std::hash::BuildHasher;

use rocprof_bpf_view::collectives::{Lane, Part, Sort};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kinship {
    None,
    /// Their times must tell.
    Possible,
    /// Their times must tell only which part goes with which.
    SameCommunicator,
    /// They also begin with the same collective.
    SameSequence,
}

/// The ranks of a sender and its receiver are part of their lanes' identity.
fn identity(lane: &Lane) -> Option<u64> {
    let own = lane.communicator.own_rank.map(|rank| rank as i32);
    let ends = match lane.sort {
        Sort::Send(peer) => Some([own?, peer]),
        Sort::Receive(peer) => Some([peer, own?]),
        Sort::All | Sort::Kernels(_) | Sort::Host => None,
    };
    Some(FxBuildHasher.hash_one((lane.communicator.identity?, ends)))
}

fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

pub fn is_pair(lane: &Lane) -> bool {
    matches!(lane.sort, Sort::Send(_) | Sort::Receive(_))
}

impl Kinship {
    pub fn of(one: &Lane, other: &Lane) -> Self {
        let sorts_fit = match (one.sort, other.sort) {
            (Sort::Send(_), Sort::Receive(_)) | (Sort::Receive(_), Sort::Send(_)) => true,
            (own, others) => own == others && !is_pair(one),
        };
        let [own, others] = [one.communicator, other.communicator];
        if !sorts_fit || differ(own.identity, others.identity) || differ(own.ranks, others.ranks) {
            return Self::None;
        }
        match identity(one).zip(identity(other)) {
            Some((own, others)) if own != others => Self::None,
            Some(_) if one.is_from_birth && other.is_from_birth => Self::SameSequence,
            Some(_) => Self::SameCommunicator,
            None => Self::Possible,
        }
    }
}

/// Whether they can be two ranks' parts in one collective.
pub fn agree(lane: &Lane, one: &Part, other: &Part) -> bool {
    if is_pair(lane) { one.bytes == other.bytes } else { one.shape() == other.shape() }
}
