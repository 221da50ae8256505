//! Whose an address was, and who held a GPU that was full.

use rocprof_bpf_model::{Block, Exhaustion, Fault, Frame, Holding, Neighbour, Site, StackId, Time};
use rocprof_bpf_view::View;
use serde::Serialize;

use super::Tensors;
use crate::InModel;

/// When and where a process asked for something.
#[derive(Debug, Serialize)]
pub struct Place {
    /// How long before the fault or failure.
    pub before_ns: u64,
    pub call: Option<String>,
    pub marker: Option<String>,
    #[serde(flatten)]
    pub model: InModel,
    /// The innermost first.
    pub stack: Vec<Frame>,
}

pub(super) fn frames(stack: Option<StackId>, view: &View) -> Vec<Frame> {
    let stack = stack.and_then(|id| view.definitions().stacks.get(&id));
    stack.map(|stack| stack.frames.clone()).unwrap_or_default()
}

impl Place {
    fn is_where(&self, other: &Self) -> bool {
        (&self.call, &self.marker, &self.stack) == (&other.call, &other.marker, &other.stack)
            && self.model == other.model
    }

    fn of(site: &Site, time: Time, view: &View) -> Self {
        Self {
            before_ns: time.since(site.time),
            call: site.function.as_deref().map(String::from),
            marker: site.range.as_deref().map(String::from),
            model: InModel::named(site.operator.as_ref()),
            stack: frames(site.stack, view),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Inside,
    PastEnd,
    BeforeStart,
}

/// An allocation, as the address of a fault lies to it.
#[derive(Debug, Serialize)]
pub struct Memory {
    pub relation: Relation,
    /// From its start, or for `past_end` from its end.
    pub offset: u64,
    pub address: u64,
    pub bytes: u64,
    pub allocated: Place,
    pub freed: Option<Place>,
}

impl Memory {
    fn of(block: &Block, address: u64, time: Time, view: &View) -> Self {
        let (relation, offset) = if block.touches_page_of(address) {
            (Relation::Inside, address.saturating_sub(block.address))
        } else if address < block.address {
            (Relation::BeforeStart, block.address - address)
        } else {
            (Relation::PastEnd, address - block.end())
        };
        Self {
            relation,
            offset,
            address: block.address,
            bytes: block.bytes,
            allocated: Place::of(&block.allocated, time, view),
            freed: block.freed.as_ref().map(|site| Place::of(site, time, view)),
        }
    }

    pub(super) fn around(fault: &Fault, time: Time, view: &View) -> Vec<Self> {
        let Some(address) = fault.kind.address() else { return Vec::new() };
        let mut all: Vec<_> =
            fault.blocks.iter().map(|block| Self::of(block, address, time, view)).collect();
        all.sort_by_key(|memory| (memory.relation != Relation::Inside, memory.offset));
        // In memory that is held, the neighbours are beside the point.
        if all
            .first()
            .is_some_and(|first| first.relation == Relation::Inside && first.freed.is_none())
        {
            all.truncate(1);
        }
        all
    }
}

/// The allocations from one place. Its time is that of one of them.
#[derive(Debug, Serialize)]
pub struct Held {
    pub bytes: u64,
    pub count: u64,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Debug, Serialize)]
pub struct Lack {
    pub asked_bytes: u64,
    pub asked: Place,
    pub held_bytes: u64,
    pub held: Vec<Held>,
    pub neighbours: Vec<Neighbour>,
    pub total_bytes: Option<u64>,
    /// `None` unless PyTorch's allocator has told of the failure.
    pub tensors: Option<Tensors>,
}

impl Lack {
    pub(super) fn of(exhaustion: &Exhaustion, time: Time, view: &View) -> Self {
        let mut held = Vec::<Held>::new();
        for Holding { site, count, bytes } in &exhaustion.holdings {
            let place = Place::of(site, time, view);
            // An unrolled loop has several addresses for one line.
            match held.iter_mut().find(|known| known.place.is_where(&place)) {
                Some(known) => {
                    known.count = known.count.saturating_add(*count);
                    known.bytes = known.bytes.saturating_add(*bytes);
                }
                None => held.push(Held { bytes: *bytes, count: *count, place }),
            }
        }
        held.sort_by_key(|held| std::cmp::Reverse(held.bytes));
        Self {
            asked_bytes: exhaustion.bytes,
            asked: Place::of(&exhaustion.asked, time, view),
            held_bytes: exhaustion.held_bytes,
            held,
            neighbours: exhaustion.neighbours.clone(),
            total_bytes: exhaustion.total_bytes,
            tensors: exhaustion.tensors.as_ref().map(Tensors::of),
        }
    }
}
