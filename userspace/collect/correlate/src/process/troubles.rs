//! Faults and failed allocations. Each waits a moment, for the rest of what the shim says of it and
//! for the calls before it. Then the shim's word and the ledger's are joined.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_model::{
    AgentId, Block, Call, Ending, Event, Exhaustion, Fault, FaultKind, Happening, Holding,
    Incident, ProcessId, Site, Span, TensorMemory, Time,
};

use super::ledger::Ledger;
use crate::{
    function::TracedFunction,
    output::Output,
    source::{Occupants, Source},
};

const HIP_ERROR_OUT_OF_MEMORY: u32 = 2;
const SETTLING_NS: u64 = 50_000_000;
/// These bound what a process can make up.
const MAX_PENDING: usize = 16;
const MAX_DETAILS: usize = 1024;
const MAX_HOLDINGS: usize = 32;
/// Memory that is further from an address than this says nothing about it.
const NEAR_BYTES: u64 = 2 << 20;

pub enum Kind {
    Fault(FaultKind),
    OutOfMemory { bytes: u64 },
}

pub struct Trouble {
    pub kind: Kind,
    pub site: Site,
    pub tensors: Option<TensorMemory>,
    /// The rest is the shim's word.
    pub gpu: Option<AgentId>,
    pub held_bytes: Option<u64>,
    pub knows_all_blocks: bool,
    pub suspects: Vec<Option<u64>>,
    pub blocks: Vec<Block>,
}

impl Trouble {
    pub fn new(kind: Kind, site: Site) -> Self {
        Self {
            kind,
            site,
            tensors: None,
            gpu: None,
            held_bytes: None,
            knows_all_blocks: false,
            suspects: Vec::new(),
            blocks: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Troubles {
    ledger: Ledger,
    pending: Vec<Trouble>,
    /// The shim's latest trouble found room, and is the last of those that are pending.
    takes_details: bool,
    /// HIP calls that failed for lack of memory, and failures that only a framework's allocator tells of.
    failed_calls: Vec<FailedCall>,
}

struct FailedCall {
    span: Span,
    site: Site,
    bytes: u64,
    tensors: Option<TensorMemory>,
}

/// The ledger's block if it has one there, since that names the call.
fn described(block: Block, held: &BTreeMap<u64, Block>) -> Block {
    held.get(&block.address).cloned().unwrap_or(block)
}

fn blocks_around(address: u64, of_shim: Vec<Block>, ledger: &Ledger, time: Time) -> Vec<Block> {
    let held = ledger.held_at(time);
    let (shims_freed, shims_held): (Vec<_>, Vec<_>) =
        of_shim.into_iter().partition(|block| block.freed.is_some());
    let shims_freed = shims_freed.into_iter().next();
    let ledgers_held =
        held.range(..=address | Fault::WITHIN_PAGE).next_back().map(|(_, block)| block.clone());
    let is_mapped = shims_held.iter().any(|block| block.touches_page_of(address));

    // The ledger may have missed the release, as it does that of hipDeviceReset.
    let ledgers_held = ledgers_held.map(|block| {
        let release = shims_freed.as_ref().and_then(|block| block.freed.clone());
        let is_since = |site: &Site| {
            !is_mapped && block.touches_page_of(address) && site.time > block.allocated.time
        };
        Block { freed: release.filter(is_since), ..block }
    });
    let mut near: Vec<_> = shims_held.into_iter().map(|block| described(block, &held)).collect();
    if let Some(block) =
        ledgers_held.filter(|block| block.touches_page_of(address) || near.is_empty())
    {
        near.retain(|other| !other.touches_page_of(address));
        near.push(block);
    }
    if !near.iter().any(|block| block.touches_page_of(address)) {
        // A pool gives memory back to the runtime some time after the job has freed it.
        let is_current = |block: &Block| {
            let released = block.freed.as_ref().map(|site| site.time);
            shims_freed.as_ref().is_none_or(|latest| Some(latest.allocated.time) <= released)
        };
        let ledgers_freed = ledger.freed_at(address, time).filter(is_current);
        near.extend(ledgers_freed.or(shims_freed));
    }
    near.retain(|block| {
        let distance =
            block.address.saturating_sub(address).max(address.saturating_sub(block.end()));
        distance < NEAR_BYTES
    });
    near
}

fn holdings(blocks: Vec<Block>) -> Vec<Holding> {
    let mut by_place = BTreeMap::<_, Holding>::new();
    for Block { allocated: site, bytes, .. } in blocks {
        let place = (site.function.clone(), site.range.clone(), site.stack, site.operator.clone());
        let holding = by_place.entry(place).or_insert(Holding { site, ..Holding::default() });
        holding.count += 1;
        holding.bytes = holding.bytes.saturating_add(bytes);
    }
    let mut all: Vec<_> = by_place.into_values().collect();
    all.sort_by_key(|holding| Reverse(holding.bytes));
    all.truncate(MAX_HOLDINGS);
    all
}

impl Troubles {
    pub fn add(&mut self, trouble: Trouble) {
        self.takes_details = self.pending.len() < MAX_PENDING;
        self.pending.extend(self.takes_details.then_some(trouble));
    }

    /// The shim's latest, while it has room for more details.
    pub fn latest(&mut self) -> Option<&mut Trouble> {
        let latest = self.pending.last_mut().filter(|_| self.takes_details)?;
        (latest.suspects.len() + latest.blocks.len() < MAX_DETAILS).then_some(latest)
    }

    /// Of a HIP call that takes or releases memory. `site` has its thread, time and range.
    pub fn note_memory_call(&mut self, call: &Call, function: &TracedFunction, site: Site) {
        let Ending::Returned(result) = call.ending else { return };
        let site = Site { function: Some(function.shared_name.clone()), stack: call.stack, ..site };
        if let (0, Some(claim)) = (result as u32, function.claim) {
            self.ledger.observe(call, claim, site);
        } else if result as u32 == HIP_ERROR_OUT_OF_MEMORY
            && !function.definition.name.contains("Host")
            && self.failed_calls.len() < MAX_PENDING
        {
            let bytes = function.definition.bytes_word().and_then(|word| call.word(word));
            self.failed_calls.push(FailedCall {
                span: call.span,
                site,
                bytes: bytes.unwrap_or(0),
                tensors: None,
            });
        }
    }

    /// An allocator gives up just after a call of HIP's has failed, or else at a limit of its own.
    pub fn note_allocator_failure(&mut self, site: Site, bytes: u64, tensors: TensorMemory) {
        let has_room = self.failed_calls.len() < MAX_PENDING;
        let own = self.failed_calls.iter_mut().rfind(|failed| failed.site.tid == site.tid);
        match own.filter(|failed| failed.tensors.is_none()) {
            Some(failed) => failed.tensors = Some(tensors),
            None if has_room => self.failed_calls.push(FailedCall {
                span: Span::at(site.time),
                site,
                bytes,
                tensors: Some(tensors),
            }),
            None => {}
        }
    }

    /// A call that failed is one trouble, however often HIP has asked the runtime within it.
    fn join_failed_calls(&mut self, is_due: impl Fn(Time) -> bool) -> Vec<Trouble> {
        let mut joined = Vec::new();
        for FailedCall { span, site, bytes, tensors } in
            self.failed_calls.extract_if(.., |failed| is_due(failed.span.end()))
        {
            let is_within = |trouble: &mut Trouble| {
                matches!(trouble.kind, Kind::OutOfMemory { .. })
                    && trouble.site.tid == site.tid
                    && (span.start..=span.end()).contains(&trouble.site.time)
            };
            joined.push(match self.pending.extract_if(.., is_within).last() {
                Some(trouble) => {
                    let operator = site.operator.clone().or(trouble.site.operator.clone());
                    Trouble { site: Site { operator, ..site }, tensors, ..trouble }
                }
                None => Trouble { tensors, ..Trouble::new(Kind::OutOfMemory { bytes }, site) },
            });
        }
        joined
    }

    fn exhaustion(&self, trouble: Trouble, bytes: u64, occupants: Occupants) -> Exhaustion {
        let held = self.ledger.held_at(trouble.site.time);
        let is_on_gpu = |block: &Block| {
            block.allocated.function.as_ref().is_none_or(|name| !name.contains("Host"))
        };
        let blocks: Vec<_> = match trouble.held_bytes {
            // The runtime's size counts, since HIP rounds up.
            Some(_) => trouble
                .blocks
                .into_iter()
                .map(|block| Block { bytes: block.bytes, ..described(block, &held) })
                .collect(),
            None => held.into_values().filter(is_on_gpu).collect(),
        };
        let sum = blocks.iter().fold(0, |sum: u64, block| sum.saturating_add(block.bytes));
        let Occupants { neighbours, total_bytes, caveat } = occupants;
        let held_bytes = trouble.held_bytes.unwrap_or(sum);
        Exhaustion {
            bytes,
            asked: trouble.site,
            held_bytes,
            holdings: holdings(blocks),
            neighbours,
            total_bytes,
            caveat,
            tensors: trouble.tensors,
        }
    }

    fn fault(&self, trouble: Trouble, kind: FaultKind) -> Fault {
        let around =
            |address| blocks_around(address, trouble.blocks, &self.ledger, trouble.site.time);
        Fault {
            kind,
            running: trouble.suspects.iter().flatten().copied().collect(),
            unknown_running: trouble.suspects.iter().filter(|it| it.is_none()).count() as u32,
            blocks: kind.address().map(around).unwrap_or_default(),
            knows_all_blocks: trouble.knows_all_blocks,
        }
    }

    /// Writes those that have settled by `time`. The process has `pid` on the host.
    pub fn conclude(
        &mut self,
        time: Time,
        (process, pid): (ProcessId, u32),
        source: &mut impl Source,
        output: &mut Output,
    ) {
        if self.pending.is_empty() && self.failed_calls.is_empty() {
            return;
        }
        let is_due = |when: Time| time.since(when) >= SETTLING_NS;
        let mut due = self.join_failed_calls(is_due);
        // The call around one of these may not have returned yet.
        let is_overdue = |trouble: &mut Trouble| is_due(trouble.site.time.plus(SETTLING_NS));
        due.extend(self.pending.extract_if(.., is_overdue));
        self.takes_details &= !self.pending.is_empty();
        for trouble in due {
            let gpu = trouble.gpu;
            let span = Span::at(trouble.site.time);
            let what = match trouble.kind {
                Kind::Fault(kind) => Happening::Fault(Box::new(self.fault(trouble, kind))),
                Kind::OutOfMemory { bytes } => {
                    let agent = gpu.and_then(|id| output.known_agent(id));
                    let occupants =
                        agent.map(|agent| source.occupants(agent, pid)).unwrap_or_default();
                    Happening::OutOfMemory(Box::new(self.exhaustion(trouble, bytes, occupants)))
                }
            };
            if output.is_within_trace(span.start) {
                output.push(Event::Incident(Incident { process, gpu, span, what }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rocprof_bpf_model::{Call, Claim};

    use super::*;

    const MIB: u64 = 1 << 20;
    const START: u64 = 100 * MIB;

    fn site(time: u64, function: Option<&str>) -> Site {
        Site { time: Time(time), function: function.map(Into::into), ..Site::default() }
    }

    /// 6 MiB that a pool gave out at time 10, and perhaps took back.
    fn ledger(freed_at: Option<u64>) -> Ledger {
        let mut ledger = Ledger::default();
        let call = Call { arguments: [START, 6 * MIB].into_iter().collect(), ..Call::default() };
        let takes = Claim::Takes { address_word: 0, bytes_word: 1, is_registration: false };
        ledger.observe(&call, takes, site(10, Some("hipMallocAsync")));
        if let Some(time) = freed_at {
            ledger.observe(
                &call,
                Claim::Releases { address_word: 0 },
                site(time, Some("hipFreeAsync")),
            );
        }
        ledger
    }

    fn of_shim(allocated: u64, freed: Option<u64>) -> Vec<Block> {
        let freed = freed.map(|time| site(time, None));
        vec![Block { address: START, bytes: 6 * MIB, allocated: site(allocated, None), freed }]
    }

    /// When each was allocated and freed, for a fault at time 50.
    fn times(offset: u64, of_shim: Vec<Block>, ledger: &Ledger) -> Vec<(u64, Option<u64>)> {
        let blocks = blocks_around(START + offset, of_shim, ledger, Time(50)).into_iter();
        blocks.map(|block| (block.allocated.time.0, block.freed.map(|site| site.time.0))).collect()
    }

    #[test]
    fn the_jobs_own_release_counts_and_not_the_pools_later_one() {
        assert_eq!(times(8192, of_shim(11, Some(30)), &ledger(Some(20))), [(10, Some(20))]);
    }

    #[test]
    fn the_shim_corrects_a_ledger_that_missed_a_call() {
        assert_eq!(times(8192, of_shim(11, Some(30)), &ledger(None)), [(10, Some(30))]);
        assert_eq!(times(8192, of_shim(25, Some(30)), &ledger(Some(20))), [(25, Some(30))]);
        assert_eq!(times(8192, of_shim(25, None), &ledger(Some(20))), [(25, None)]);
    }

    #[test]
    fn what_was_freed_after_the_fault_was_still_held_and_what_is_far_is_left_out() {
        assert_eq!(times(6 * MIB, of_shim(11, None), &ledger(Some(60))), [(10, None)]);
        assert_eq!(times(9 * MIB, of_shim(11, None), &ledger(None)), []);
    }
}
