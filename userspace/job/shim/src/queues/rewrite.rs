//! What happens to the packets that were held back: each kernel is recorded, and given a signal
//! for the GPU to write its times into.

use std::sync::Arc;

use bytemuck::bytes_of;
use hsa_sys::types::{Agent, Packet, Signal, packet};
use rocprof_bpf_records::shim::{self, Origin, UNKNOWN_AGENT, outcome};

use super::{
    Queue,
    flight::{Completion, Running},
    ring::HsaRing,
    submitted::Submitted,
    supplies::{KnownKernels, Supplies},
};
use crate::{
    inspect::{self, Wrapping},
    outlet,
    publisher::{LastSlot, Submission},
    runtime,
    tracked::{definitions, kernels::Kernel, watched},
};

/// Around one kernel: those for counters and thread trace, a barrier for a shared signal, and one
/// more, so that the job's own last slot is left with no signal of the shim's.
pub const MAX_ADDED_PACKETS: usize = inspect::MAX_PACKETS + 2;

/// How a kernel gets its times.
#[derive(Debug, PartialEq, Eq)]
enum Plan {
    AddSignal,
    /// The job will read its slot back, and must find no signal there. So that slot does nothing,
    /// and the kernel goes in the next.
    AddSignalInNextSlot,
    WatchJobsSignal,
    /// The job's signal counts several packets down, so it cannot say when this one ended. The
    /// kernel gets one of the shim's, and a barrier after it carries the job's.
    MoveJobsSignal,
    /// With this outcome.
    Untimed(u64),
}

struct Circumstances {
    /// The value of the job's own signal, if the packet has one.
    jobs_signal: Option<i64>,
    has_room: bool,
    /// Another tool may rewrite the packet, and the shim cannot see whether it has.
    is_out_of_sight: bool,
    is_read_back: bool,
}

impl Plan {
    fn of(circumstances: &Circumstances) -> Self {
        match circumstances.jobs_signal {
            _ if circumstances.is_out_of_sight => Self::Untimed(outcome::OTHER_TOOL),
            None if !circumstances.is_read_back => Self::AddSignal,
            None if circumstances.has_room => Self::AddSignalInNextSlot,
            None => Self::Untimed(outcome::READ_BACK),
            Some(1) => Self::WatchJobsSignal,
            Some(_) if circumstances.has_room => Self::MoveJobsSignal,
            Some(_) => Self::Untimed(outcome::SHARED_SIGNAL),
        }
    }
}

/// What the kernels of a submission leave, which is handed on once for all of them.
#[derive(Default)]
struct Pending {
    records: Vec<(shim::Dispatch, Option<shim::KernelCopy>)>,
    running: Vec<Running>,
}

impl Pending {
    fn hand_on(&mut self, queue: &Queue) {
        if !self.records.is_empty() {
            let records = self.records.iter();
            outlet::record_all(
                records.map(|(dispatch, copy)| (dispatch, copy.as_ref().map_or(&[][..], bytes_of))),
            );
            self.records.clear();
        }
        if !self.running.is_empty() {
            queue.flight.add(&mut self.running);
        }
    }
}

/// What a queue keeps from one submission to the next.
#[derive(Default)]
pub struct Workshop {
    kernels: KnownKernels,
    pub supplies: Supplies,
    pending: Pending,
}

struct Rewriter<'a> {
    queue: &'a Queue,
    supplies: &'a mut Supplies,
    pending: &'a mut Pending,
    ring: &'a HsaRing<'a>,
    origin: Origin,
    /// The slot of the first packet of `output`.
    first_index: u64,
    /// How many more packets may be added.
    room: usize,
    output: &'a mut Vec<Packet>,
}

impl Rewriter<'_> {
    /// A queue that was made before the shim came is on the GPU that its kernels are loaded on.
    fn gpu(&self, kernel: Option<&Arc<Kernel>>) -> Option<Agent> {
        if let (None, Some(kernel)) = (self.queue.gpu(), kernel) {
            self.queue.set_gpu(kernel.gpu);
        }
        self.queue.gpu()
    }

    /// After ROCm 7.2, HIP reads a graph's last slot back from the ring, and takes any signal there
    /// for its own. If the packet releases to the system, HIP then skips the barrier it would wait on.
    fn may_be_read_back(&self, packet: Submitted<'_>, last_slot: Option<LastSlot>) -> bool {
        let next_slot = self.first_index + self.output.len() as u64;
        let is_exposed = |last: LastSlot| {
            next_slot >= last.index && (last.is_of_batch || packet.releases_to_system())
        };
        last_slot.is_some_and(is_exposed) && runtime::get().is_after_rocm_7_2()
    }

    fn wrapping(&self, id: u64, gpu: Agent, kernel: &Kernel) -> Option<Wrapping> {
        let obstacle = if self.queue.is_intercepted() {
            Some("some chosen dispatches were passed over: another tool intercepts their queue")
        } else if self.room < MAX_ADDED_PACKETS {
            Some("some chosen dispatches were passed over: their queue had no room")
        } else {
            None
        };
        inspect::wrap(&inspect::Dispatch { id, queue: self.queue.number(), gpu, kernel, obstacle })
    }

    fn record(
        &mut self,
        packet: Submitted<'_>,
        dispatch: shim::Dispatch,
        kernel: Option<&Arc<Kernel>>,
    ) {
        let dispatch =
            shim::Dispatch { origin: self.origin, queue: self.queue.number(), ..dispatch };
        let dispatch = definitions::describe(dispatch, &packet, kernel);
        let copy = kernel.and_then(|kernel| packet.copy_by(kernel));
        self.pending.records.push((dispatch, copy));
    }

    /// Returns the signal that the packet is to have, and whether a barrier must follow it with the job's.
    #[inline(always)]
    fn arrange_timing(
        &mut self,
        packet: Submitted<'_>,
        id: u64,
        gpu: Agent,
        plan: Plan,
    ) -> (Signal, bool) {
        let takes_signal = !matches!(plan, Plan::WatchJobsSignal | Plan::Untimed(_));
        let own_signal = takes_signal.then(|| self.supplies.take_signal()).flatten();
        if own_signal.is_none() {
            // Its end may be recorded at any moment from here on, and must follow its beginning.
            self.pending.hand_on(self.queue);
        }
        let mut follow = |completion| {
            let waits_for_earlier = packet.header & packet::BARRIER_BIT != 0;
            let is_barrier = !packet.is_kernel();
            self.pending.running.push(Running {
                id,
                gpu,
                completion,
                waits_for_earlier,
                is_barrier,
            });
        };
        match plan {
            Plan::Untimed(outcome) => watched::record_untimed(id, outcome),
            Plan::WatchJobsSignal => {
                packet.watch_signal(id, gpu);
                follow(Completion::Jobs(packet.completion));
                return (packet.completion.with_times(), false);
            }
            Plan::AddSignal | Plan::AddSignalInNextSlot | Plan::MoveJobsSignal => {
                match own_signal {
                    Some(completion) => {
                        follow(Completion::Shims(completion));
                        if plan == Plan::AddSignalInNextSlot {
                            self.output.push(Packet::NO_OPERATION);
                            self.room -= 1;
                        }
                        return (completion, plan == Plan::MoveJobsSignal);
                    }
                    None => watched::record_untimed(id, outcome::NO_TIMES),
                }
            }
        }
        (packet.completion, false)
    }

    fn kernel(
        &mut self,
        packet: Submitted<'_>,
        kernel: Option<&Arc<Kernel>>,
        last_slot: Option<LastSlot>,
    ) {
        let id = self.supplies.next_id();
        let gpu = self.gpu(kernel);
        let wrapping = match (gpu, kernel) {
            (Some(gpu), Some(kernel)) if inspect::may_choose() => self.wrapping(id, gpu, kernel),
            _ => None,
        };
        let dispatch = shim::Dispatch {
            id,
            agent: gpu.map_or(UNKNOWN_AGENT, |gpu| runtime::get().node_of(gpu)),
            is_chosen: wrapping.as_ref().is_some_and(|wrapping| wrapping.is_chosen).into(),
            ..shim::Dispatch::default()
        };
        self.record(packet, dispatch, kernel);

        let is_intercepted = self.queue.is_intercepted();
        let circumstances = Circumstances {
            jobs_signal: packet.value_of_signal(),
            has_room: self.room > 0,
            is_out_of_sight: is_intercepted && !self.queue.intercepted.knows_hardware(),
            is_read_back: wrapping.is_none() && self.may_be_read_back(packet, last_slot),
        };
        let plan = gpu.map_or(Plan::Untimed(outcome::NO_TIMES), |_| Plan::of(&circumstances));
        let is_doubted = is_intercepted && !matches!(plan, Plan::Untimed(_));
        if is_doubted {
            watched::doubt(id);
        }
        let (completion, needs_barrier) =
            self.arrange_timing(packet, id, gpu.unwrap_or_default(), plan);

        let length_before = self.output.len();
        if let Some(wrapping) = &wrapping {
            self.output.extend(&wrapping.before);
            let slot = self.first_index + self.output.len() as u64;
            wrapping.note_slot(&self.ring.descriptor().queue, slot);
        }
        // It is copied whole and then changed, since a copy of what was just changed stalls the processor.
        let slot = self.first_index + self.output.len() as u64;
        let timed = self.output.push_mut(*packet);
        timed.completion = completion;
        if wrapping.is_some() {
            timed.header |= packet::BARRIER_BIT;
        }
        if is_doubted {
            self.queue.intercepted.doubt(id, slot, timed);
        }
        if needs_barrier {
            self.output.push(Packet::barrier(packet.completion, Signal::default()));
        }
        wrapping.inspect(|wrapping| self.output.extend(&wrapping.after));
        self.room = self.room.saturating_sub(self.output.len() - length_before - 1);
    }

    /// The packet is a barrier that looks at `awaited`.
    fn barrier(
        &mut self,
        packet: Submitted<'_>,
        awaited: [Signal; 5],
        last_slot: Option<LastSlot>,
    ) {
        let id = self.supplies.next_id();
        let gpu = self.queue.gpu();
        // The kernels before it are recorded before it.
        self.pending.hand_on(self.queue);
        definitions::use_agents();
        outlet::record(&shim::Barrier {
            id,
            origin: self.origin,
            agent: gpu.map_or(UNKNOWN_AGENT, |gpu| runtime::get().node_of(gpu)),
            queue: self.queue.number(),
            signal: packet.completion.without_hints().0,
            awaited: awaited.map(|signal| signal.without_hints().0),
        });
        let circumstances = Circumstances {
            jobs_signal: packet.value_of_signal(),
            // A barrier's own signal is never moved.
            has_room: self.room > 0 && packet.completion == Signal::default(),
            is_out_of_sight: self.queue.is_intercepted(),
            is_read_back: self.may_be_read_back(packet, last_slot),
        };
        let plan = gpu.map_or(Plan::Untimed(outcome::NO_TIMES), |_| Plan::of(&circumstances));
        let (completion, _) = self.arrange_timing(packet, id, gpu.unwrap_or_default(), plan);
        self.output.push(Packet { completion, ..*packet });
    }

    fn packet(
        &mut self,
        packet: Submitted<'_>,
        kernels: &mut KnownKernels,
        last_slot: Option<LastSlot>,
    ) {
        // A signal holds one pair of times, so work that already has this one cannot be timed.
        if packet.completion != Signal::default() {
            watched::settle(packet.completion, Some(outcome::SHARED_SIGNAL));
        }
        if packet.is_kernel() {
            return self.kernel(packet, kernels.find(packet.kernel_object), last_slot);
        }
        if runtime::get().times_barriers
            && let Some(awaited) = packet.as_barrier()
        {
            return self.barrier(packet, awaited, last_slot);
        }
        self.output.push(*packet);
    }
}

/// Appends to `output` what the GPU is to run. If it appends nothing, the packets go as they are.
///
/// # Safety
/// The job has just submitted these packets to this queue.
pub unsafe fn submission(
    queue: &Queue,
    ring: &HsaRing<'_>,
    submission: &Submission<'_>,
    Workshop { kernels, supplies, pending }: &mut Workshop,
    output: &mut Vec<Packet>,
) {
    if !outlet::is_active() {
        return;
    }
    let Submission { packets, origin, first_index, room, last_slot } = *submission;
    queue.passed.count_timed(packets);
    let room = if runtime::get().has_metadata_rings { 0 } else { room };
    let mut rewriter =
        Rewriter { queue, supplies, pending, ring, origin, first_index, room, output };
    let finished = outlet::contain(|| {
        for (count, packet) in (1..).zip(packets) {
            // SAFETY: the caller says that the job has just submitted it, and the GPU cannot see it yet.
            let packet = unsafe { Submitted::new(packet) };
            rewriter.packet(packet, kernels, last_slot.filter(|_| count == packets.len()));
        }
        rewriter.pending.hand_on(queue);
    });
    if finished.is_none() {
        *pending = Pending::default();
        output.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_timed_only_where_that_changes_nothing_for_the_job() {
        let plain = || Circumstances {
            jobs_signal: None,
            has_room: false,
            is_out_of_sight: false,
            is_read_back: false,
        };
        for (circumstances, expected) in [
            (plain(), Plan::AddSignal),
            (Circumstances { jobs_signal: Some(1), ..plain() }, Plan::WatchJobsSignal),
            (
                Circumstances { jobs_signal: Some(3), has_room: true, ..plain() },
                Plan::MoveJobsSignal,
            ),
            (
                Circumstances { jobs_signal: Some(3), ..plain() },
                Plan::Untimed(outcome::SHARED_SIGNAL),
            ),
            (Circumstances { is_read_back: true, ..plain() }, Plan::Untimed(outcome::READ_BACK)),
            (
                Circumstances { is_read_back: true, has_room: true, ..plain() },
                Plan::AddSignalInNextSlot,
            ),
            (
                Circumstances { is_read_back: true, jobs_signal: Some(1), ..plain() },
                Plan::WatchJobsSignal,
            ),
            (
                Circumstances { is_out_of_sight: true, jobs_signal: Some(1), ..plain() },
                Plan::Untimed(outcome::OTHER_TOOL),
            ),
        ] {
            assert_eq!(Plan::of(&circumstances), expected);
        }
    }
}
