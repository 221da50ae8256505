//! The shim's batches. Any process can send any bytes here, and they affect that process alone.

use rocprof_bpf_model::{
    Agent, AgentId, Allocation, AllocationOperation, Direction, Dispatch, Domain, Event, GapReason,
    Kernel, KernelCopy, KernelId, MemoryCopy, Named, Naming, Origin, PciAddress, Scratch,
    ScratchOperation, Span, ThreadId, Time, Timing, WhyUntimed,
};
use rocprof_bpf_records::shim::{self, BatchHeader, Message, Prefix, Serial, outcome, state};
use rustc_hash::FxHashMap;

use super::{
    Describe, ShimKind, Wish, activities::Names, findings::Findings, output::Output,
    process::ProcessTrace, split, text_of,
};

/// How long calls wait for a shim that has not spoken yet, and for one that has fallen behind.
const FIRST_WAIT_NS: u64 = 500_000_000;
const LONGEST_WAIT_NS: u64 = 5_000_000_000;
/// And for news that a shim was loaded during one of them.
const MAPPING_WAIT_NS: u64 = 100_000_000;
const MAX_KERNELS: usize = 1 << 17;
/// Of one process's kernels together. Past it, each keeps only its beginning.
const MAX_NAME_BYTES: usize = 32 << 20;
const SHORT_NAME_BYTES: usize = 100;
const MAX_AGENTS: usize = 1024;

/// What a process's shim has said so far.
#[derive(Default)]
pub struct Shim {
    /// By the process's mappings.
    pub kind: Option<ShimKind>,
    pub is_heard: bool,
    /// Of its latest batch. The shim of release 0.1.0 gives none.
    serial: Option<Serial>,
    /// Another tool has taken the queues over.
    pub has_stood_down: bool,
    /// It has left the runtime's queues alone.
    pub is_blind: bool,
    /// It has been there from the start, and has HIP's activity callback instead.
    pub is_through_hip: bool,
    pub has_said_goodbye: bool,
    pub watermark: Time,
    pub agents: FxHashMap<u32, AgentId>,
    pub kernels: FxHashMap<u32, KernelId>,
    pub memory: FxHashMap<AgentId, u64>,
    pub findings: Findings,
    name_bytes: usize,
    agent_handles: FxHashMap<u64, AgentId>,
    early_names: FxHashMap<u64, (ThreadId, String)>,
}

pub fn timing_of(start: u64, end: u64, arrived: Time) -> Timing {
    // A GPU's clock is never a whole second off, so such times are not this work's.
    match start <= end && Time(end) < arrived.plus(1_000_000_000) {
        true => Timing::Ran(Span::between(Time(start), Time(end))),
        false => Timing::Untimed(WhyUntimed::NoTimes),
    }
}

impl Shim {
    pub fn watches_queues(&self) -> bool {
        !self.is_blind && self.kind.map_or(self.is_heard, |kind| kind == ShimKind::OnQueues)
    }

    /// Whether HIP will report what a call has submitted.
    pub fn hears_from_hip(&self) -> bool {
        self.is_through_hip || self.kind == Some(ShimKind::ThroughHip)
    }

    /// Calls that ended before this have submitted nothing more that will be reported.
    pub fn horizon(&self, now: Time) -> Time {
        if self.is_heard && !self.has_said_goodbye {
            self.watermark.max(now.minus(LONGEST_WAIT_NS))
        } else {
            now.minus(if self.kind.is_some() { FIRST_WAIT_NS } else { MAPPING_WAIT_NS })
        }
    }

    pub fn name_agent(
        &mut self,
        handle: u64,
        thread: ThreadId,
        name: String,
        output: &mut Output,
    ) -> Option<()> {
        let Some(agent) = self.agent_handles.get(&handle) else {
            (self.early_names.len() < MAX_AGENTS)
                .then(|| self.early_names.insert(handle, (thread, name)));
            return None;
        };
        output.push(Event::Naming(Naming { thread, target: Named::Agent(*agent), name }));
        Some(())
    }

    fn agent(&mut self, message: shim::Agent, output: &mut Output) -> Option<()> {
        if self.agents.contains_key(&message.node) || self.agents.len() >= MAX_AGENTS {
            return None;
        }
        let pci = PciAddress { domain: message.pci_domain, location: message.pci_location };
        let properties =
            [("cu_count", message.compute_units), ("wave_front_size", message.wavefront_size)];
        let described = Agent {
            node: message.node,
            pci: (message.is_gpu != 0).then_some(pci),
            name: text_of(&message.name),
            product: text_of(&message.product),
            properties: properties.map(|(name, value)| (name.into(), value.into())).into(),
            ..Agent::default()
        };
        let id = output.agent(described)?.id;
        self.agents.insert(message.node, id);
        self.agent_handles.insert(message.handle, id);
        let (thread, name) = self.early_names.remove(&message.handle)?;
        self.name_agent(message.handle, thread, name, output)
    }
}

/// Vector, accumulation and scalar registers. Each family encodes them in its own way.
fn registers(kernel: &shim::Kernel, target: &str) -> (u32, u32, u32) {
    let (vector_blocks, scalar_blocks) =
        ((kernel.resources_1 & 0x3f) + 1, kernel.resources_1 >> 6 & 0xf);
    let is_wave32 = kernel.properties >> 10 & 1 != 0;
    let scalar = if target.len() > "gfx9xx".len() { 128 } else { (scalar_blocks / 2 + 1) * 16 };
    match target {
        "gfx908" => (vector_blocks * 4, vector_blocks * 4, scalar),
        _ if ["gfx90a", "gfx94", "gfx95"].iter().any(|family| target.starts_with(family)) => {
            let vector = ((kernel.resources_3 & 0x3f) + 1) * 4;
            (vector, (vector_blocks * 8).saturating_sub(vector), scalar)
        }
        _ => (vector_blocks * if is_wave32 { 8 } else { 4 }, 0, scalar),
    }
}

fn serial_of(batch: &[u8]) -> Option<Serial> {
    let (_, messages) = split::<BatchHeader>(batch)?;
    let (prefix, first) = split::<Prefix>(messages)?;
    (prefix.kind == Serial::KIND).then_some(split(first)?.0)
}

impl ProcessTrace {
    /// The program ended at `time`. What its shim had recorded and not sent is read where it lies.
    pub fn recover_unsent(&mut self, time: Time, outside: &mut impl Describe, output: &mut Output) {
        // A stream is named for the time when it began.
        let has_ended =
            |batch: &[u8]| serial_of(batch).is_none_or(|it| self.host_time(it.stream) < time);
        let Some(batch) = outside.unsent_batch(self.pid(), has_ended) else { return };
        let Some(serial) = serial_of(&batch) else { return };
        // The process may have died between sending a batch and clearing it.
        if self.shim.serial != Some(serial) {
            self.batch(&batch, time, output);
        }
        self.shim.has_said_goodbye = true;
    }

    pub fn host_time(&self, own: u64) -> Time {
        Time(own.saturating_add_signed(self.clock_offset.saturating_neg()))
    }

    pub fn batch(&mut self, bytes: &[u8], time: Time, output: &mut Output) -> Option<()> {
        let (header, mut rest) = split::<BatchHeader>(bytes)?;
        if header.state == state::FINDINGS {
            return self.finding(split(split::<Prefix>(rest)?.1)?, time, output);
        }
        (self.shim.is_heard, self.shim.has_said_goodbye) = (true, header.goodbye != 0);
        if !self.note_shim_state(&header, time, output) {
            self.shim.watermark = time;
            return None;
        }
        self.shim.watermark = self.shim.watermark.max(self.host_time(header.watermark).min(time));
        let known_names = self.shim.agents.len() + self.shim.kernels.len();
        while let Some((prefix, after)) = split::<Prefix>(rest) {
            let body;
            (body, rest) = after.split_at_checked(prefix.length.into())?;
            self.message(prefix.kind, body, time, output);
        }
        if known_names != self.shim.agents.len() + self.shim.kernels.len() {
            self.activities.retry_names(&self.shim, output);
        }
        Some(())
    }

    fn message(&mut self, kind: u16, body: &[u8], time: Time, output: &mut Output) -> Option<()> {
        match kind {
            shim::Agent::KIND => self.shim.agent(split(body)?.0, output),
            shim::Kernel::KIND => self.kernel(split(body)?, output),
            shim::Dispatch::KIND => self.dispatch(split(body)?, time, output),
            Serial::KIND => {
                if self.shim.serial.replace(split(body)?.0).is_none() {
                    output.wishes.push(Wish::HoldUnsentBatch { pid: self.pid() });
                }
                Some(())
            }
            shim::Joined::KIND => {
                let joined: shim::Joined = split(body)?.0;
                let span =
                    Span::between(self.definition.started, self.host_time(joined.time).min(time));
                output.gap(Some(self.definition.id), span, GapReason::BeforeInjection);
                Some(())
            }
            // HIP reports these too, and with them the copies that it makes with kernels.
            shim::Copy::KIND if self.shim.is_through_hip => None,
            shim::Copy::KIND => self.copy(split(body)?.0, time, output),
            shim::Completed::KIND => self.completed(split(body)?.0, time, output),
            shim::Memory::KIND => self.memory(split(body)?.0, time, output),
            shim::Scratch::KIND => self.scratch(split(body)?.0, time, output),
            shim::Holding::KIND => {
                let shim::Holding { agent, bytes } = split(body)?.0;
                self.shim.memory.insert(*self.shim.agents.get(&(agent as u32))?, bytes).map(drop)
            }
            shim::Reported::KIND => self.reported(split(body)?.0, time, output),
            _ => None,
        }
    }

    fn kernel(
        &mut self,
        (message, name): (shim::Kernel, &[u8]),
        output: &mut Output,
    ) -> Option<()> {
        let kernels = &self.shim.kernels;
        if kernels.contains_key(&message.id)
            || kernels.len() >= MAX_KERNELS
            || !output.domains.contains(Domain::Kernel)
        {
            return None;
        }
        // Without its agent, the definition is of no use yet. Both will be repeated.
        let target = &output.known_agent(*self.shim.agents.get(&message.agent)?)?.name;
        let (vector_registers, accumulation_registers, scalar_registers) =
            if message.address == 0 { (0, 0, 0) } else { registers(&message, target) };
        let id = KernelId(output.next_id());
        self.shim.name_bytes += name.len();
        let kept = if self.shim.name_bytes > MAX_NAME_BYTES {
            name.len().min(SHORT_NAME_BYTES)
        } else {
            name.len()
        };
        self.shim.kernels.insert(message.id, id);
        output.push(Event::Kernel(Kernel {
            id,
            process: self.definition.id,
            symbol: text_of(&name[..kept])
                + if message.name_is_cut != 0 || kept < name.len() { "…" } else { "" },
            code_object: message.code_object,
            address: message.address,
            argument_bytes: message.argument_bytes,
            lds_bytes: message.lds_bytes,
            scratch_bytes: message.scratch_bytes,
            vector_registers,
            accumulation_registers,
            scalar_registers,
        }));
        Some(())
    }

    /// `None` if the submission is not wanted in the trace.
    pub fn origin(
        &mut self,
        domain: Domain,
        from: shim::Origin,
        time: Time,
        output: &mut Output,
    ) -> Option<Origin> {
        let submitted = self.host_time(from.time).min(time);
        let is_hidden = self.pauses.cover(submitted) || output.suspensions.cover(submitted);
        if is_hidden || !output.domains.contains(domain) || !output.is_within_trace(submitted) {
            return None;
        }
        let Some(thread) = self.thread_named(from.tid, output) else {
            self.lose_activities(1, time, output);
            return None;
        };
        thread.last_heard = time;
        let range = thread.markers.range_at(submitted).filter(|_| from.is_certain != 0);
        Some(Origin { thread: thread.id(output), submitted, range, ..Origin::default() })
    }

    fn dispatch(
        &mut self,
        (message, rest): (shim::Dispatch, &[u8]),
        time: Time,
        output: &mut Output,
    ) -> Option<()> {
        let origin = self.origin(Domain::Kernel, message.origin, time, output)?;
        self.threads.get_mut(&message.origin.tid)?.last_dispatch = origin.submitted;
        self.dispatches += 1;
        if message.is_chosen != 0 {
            self.chosen(message.id, self.dispatches, origin.submitted, output);
        }
        let copy = split::<shim::KernelCopy>(rest).map(|(copy, _)| copy);
        let dispatch = Dispatch {
            origin,
            timing: Timing::Unfinished(time),
            number: self.dispatches,
            kernel: None,
            agent: None,
            queue: message.queue,
            grid: message.grid,
            workgroup: message.workgroup,
            scratch_bytes: message.scratch_bytes,
            lds_bytes: message.lds_bytes,
            copy: copy.map(|copy| {
                Box::new(KernelCopy {
                    direction: Direction::Unknown,
                    source: None,
                    destination: None,
                    source_address: copy.source_address,
                    destination_address: copy.destination_address,
                    bytes: copy.bytes,
                })
            }),
        };
        let names = Names {
            kernel: message.kernel,
            agent: message.agent,
            ends: copy.map_or(Names::NONE.ends, |it| [it.source_agent, it.destination_agent]),
        };
        self.submit(Event::Dispatch(dispatch), names, Some(message.id), message.origin, output)
            .map(drop)
    }

    fn copy(&mut self, message: shim::Copy, time: Time, output: &mut Output) -> Option<()> {
        let copy = MemoryCopy {
            origin: self.origin(Domain::Copy, message.origin, time, output)?,
            timing: Timing::Unfinished(time),
            direction: Direction::Unknown,
            source: None,
            destination: None,
            source_address: message.source_address,
            destination_address: message.destination_address,
            bytes: message.bytes,
        };
        let names =
            Names { ends: [message.source_agent, message.destination_agent], ..Names::NONE };
        self.submit(Event::Copy(copy), names, Some(message.id), message.origin, output).map(drop)
    }

    fn completed(
        &mut self,
        message: shim::Completed,
        time: Time,
        output: &mut Output,
    ) -> Option<()> {
        let timing = match message.outcome {
            outcome::TIMED => Some(timing_of(message.start, message.end, time)),
            outcome::SHARED_SIGNAL => Some(Timing::Untimed(WhyUntimed::SharedSignal)),
            outcome::DESTROYED => Some(Timing::Untimed(WhyUntimed::Destroyed)),
            outcome::OTHER_TOOL => Some(Timing::Untimed(WhyUntimed::OtherTool)),
            outcome::READ_BACK => Some(Timing::Untimed(WhyUntimed::ReadBack)),
            outcome::REJECTED => None,
            _ => Some(Timing::Untimed(WhyUntimed::NoTimes)),
        };
        self.activities.completed(message.id, timing, &self.shim, output)
    }

    fn memory(&mut self, message: shim::Memory, time: Time, output: &mut Output) -> Option<()> {
        use AllocationOperation::{Allocate, Free, VirtualAllocate, VirtualFree};
        let shim::Memory { address, bytes, in_use, .. } = message;
        let operation =
            *[Allocate, Free, VirtualAllocate, VirtualFree].get(message.operation as usize)?;
        let origin = self.origin(Domain::Allocation, message.origin, time, output)?;
        let span = Span::between(origin.submitted, self.host_time(message.end).min(time));
        let allocation =
            Allocation { origin, span, operation, agent: None, address, bytes, in_use };
        let names = Names { agent: message.agent, ..Names::NONE };
        self.submit(Event::Allocation(allocation), names, None, message.origin, output).map(drop)
    }

    fn scratch(&mut self, message: shim::Scratch, time: Time, output: &mut Output) -> Option<()> {
        use ScratchOperation::{Allocate, Free, Reclaim};
        let shim::Scratch { queue, flags, bytes, .. } = message;
        let operation = *[Allocate, Free, Reclaim].get(message.operation as usize)?;
        let origin = self.origin(Domain::Scratch, message.origin, time, output)?;
        let span = Span::between(origin.submitted, self.host_time(message.end).min(time));
        let scratch = Scratch { origin, span, operation, agent: None, queue, flags, bytes };
        let names = Names { agent: message.agent, ..Names::NONE };
        self.submit(Event::Scratch(scratch), names, None, message.origin, output).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_registers_as_each_family_encodes_them() {
        let kernel = shim::Kernel { resources_1: 2 << 6 | 3, resources_3: 4, ..Default::default() };
        assert_eq!(registers(&kernel, "gfx906"), (16, 0, 32));
        assert_eq!(registers(&kernel, "gfx942"), (20, 12, 32));
        assert_eq!(
            registers(&shim::Kernel { properties: 1 << 10, ..kernel }, "gfx1100"),
            (32, 0, 128)
        );
    }
}
