//! One recording for each rank of a job, with kernels like those of `busy_host`.
//!
//! Each layer ends with an all-reduce in a small group, and each step with one of all ranks.

use std::ops::Range;

use fastrand::Rng;
use rocprof_bpf_model::{AgentId, CallRef, Event, WallClock, label};

use crate::{
    Actor, MS, SECOND, Stream, US,
    busy_host::{DECILES_NS, KERNEL_NAMES, symbol_of},
};

pub const TRANSFER_NS: u64 = 200 * US;
pub const GROUP_BYTES: u64 = 1 << 20;
pub const WORLD_BYTES: u64 = 16 << 20;
const GROUP_HANDLE: u64 = 0x1000;
const WORLD_HANDLE: u64 = 0x2000;

pub struct Plan {
    pub ranks: u32,
    /// Those of a group are on one host.
    pub ranks_per_group: u32,
    pub steps: u64,
    pub layers: u64,
    pub kernels_per_layer: usize,
    /// For a rank and a step: how long its host delays the step.
    pub delay_ns: fn(u32, u64) -> u64,
    /// For a rank: how long its kernels take, as a percentage of the usual.
    pub kernel_percent: fn(u32) -> u64,
    /// For a rank: the step before which its trace has nothing, not even its communicators' births.
    pub first_step: fn(u32) -> u64,
    /// For a host and the true time: what its clock says.
    pub clock: fn(u32, u64) -> u64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            ranks: 4,
            ranks_per_group: 2,
            steps: 30,
            layers: 2,
            kernels_per_layer: 100,
            delay_ns: |_, _| 0,
            kernel_percent: |_| 100,
            first_step: |_| 0,
            clock: |_, time| time,
        }
    }
}

/// One rank's kernels between two collectives, and the collective after them.
#[derive(Clone)]
struct Layer {
    step: u64,
    is_of_world: bool,
    computes: Range<u64>,
    reduces: Range<u64>,
}

pub struct Job {
    plan: Plan,
    /// By rank.
    layers: Vec<Vec<Layer>>,
}

impl Plan {
    fn kernel_ns(&self, rank: u32, number: usize) -> u64 {
        DECILES_NS[number % DECILES_NS.len()] * (self.kernel_percent)(rank) / 100
    }

    pub fn run(self) -> Job {
        let mut random = Rng::with_seed(1);
        let mut layers = vec![Vec::<Layer>::new(); self.ranks as usize];
        for (step, layer) in
            (0..self.steps).flat_map(|step| (0..self.layers).map(move |it| (step, it)))
        {
            let is_of_world = layer == self.layers - 1;
            for (rank, own) in (0..).zip(&mut layers) {
                let delay = if layer == 0 { (self.delay_ns)(rank, step) } else { 0 };
                let start = own.last().map_or(SECOND, |last| last.reduces.end)
                    + delay
                    + random.u64(..50 * US);
                let lengths =
                    (0..self.kernels_per_layer).map(|number| self.kernel_ns(rank, number));
                let end = start + lengths.sum::<u64>();
                own.push(Layer { step, is_of_world, computes: start..end, reduces: end..end });
            }
            let together = if is_of_world { self.ranks } else { self.ranks_per_group };
            for group in layers.chunks_mut(together as usize) {
                let parts = Vec::from_iter(group.iter_mut().filter_map(|own| own.last_mut()));
                let last_start = parts.iter().map(|part| part.reduces.start).max().unwrap_or(0);
                for part in parts {
                    part.reduces.end = last_start + TRANSFER_NS + random.u64(..2 * US);
                }
            }
        }
        Job { plan: self, layers }
    }
}

/// Writes one rank's events, by its host's clock.
struct Recorder<'a> {
    plan: &'a Plan,
    rank: u32,
    stream: Stream,
    actor: Actor,
    gpu: AgentId,
    symbols: Vec<String>,
}

impl Recorder<'_> {
    fn clock(&self, when: &Range<u64>) -> Range<u64> {
        let read = |time| (self.plan.clock)(self.rank / self.plan.ranks_per_group, time);
        read(when.start)..read(when.end)
    }

    fn launch(&mut self, function: &str, arguments: &[u64], name: usize, when: &Range<u64>) {
        let when = self.clock(when);
        let call = self.stream.call(self.actor, function, when.start - US..when.start);
        call.arguments.extend(arguments.iter().copied());
        let cause = CallRef { function: call.function, correlation: call.correlation };
        let dispatch = self.stream.kernel(self.actor, self.gpu, &self.symbols[name], when);
        dispatch.origin.cause = Some(cause);
        dispatch.grid = [256 * (1 + name as u32), 1, 1];
    }

    fn bear_communicators(&mut self) {
        let [rank, size, all] =
            [self.rank, self.plan.ranks_per_group, self.plan.ranks].map(u64::from);
        for arguments in
            [[WORLD_HANDLE, all, rank, 1], [GROUP_HANDLE, size, rank % size, 2 + rank / size]]
        {
            self.stream
                .call(self.actor, "ncclCommInitRank", MS..2 * MS)
                .arguments
                .extend(arguments);
        }
    }

    fn add(&mut self, layer: &Layer) {
        let mut start = layer.computes.start;
        for number in 0..self.plan.kernels_per_layer {
            let end = start + self.plan.kernel_ns(self.rank, number);
            // The last layer has other kernels, as a model's head and its optimizer do.
            let name = number + if layer.is_of_world { KERNEL_NAMES / 2 } else { 0 };
            self.launch("hipLaunchKernel", &[], name % (KERNEL_NAMES - 1), &(start..end));
            start = end;
        }
        let arguments = if layer.is_of_world {
            [WORLD_HANDLE, WORLD_BYTES]
        } else {
            [GROUP_HANDLE, GROUP_BYTES]
        };
        self.launch("ncclAllReduce", &arguments, KERNEL_NAMES - 1, &layer.reduces);
    }
}

impl Job {
    pub fn recording(&self, rank: u32) -> Vec<Event> {
        let plan = &self.plan;
        let mut stream = Stream::on(&format!("node-{}", rank / plan.ranks_per_group));
        stream.push(Event::WallClock(WallClock { max_error_nanoseconds: Some(50 * MS) }));
        let gpu = stream.gpu();
        let labels = [(label::SLURM_JOB, "7"), (label::RANK, &rank.to_string())];
        let actor = stream.process("train", 1000 + rank, &labels);
        let symbols = (0..KERNEL_NAMES).map(symbol_of).collect();
        let mut recorder = Recorder { plan, rank, stream, actor, gpu, symbols };
        let first_step = (plan.first_step)(rank);
        if first_step == 0 {
            recorder.bear_communicators();
        }
        let layers = &self.layers[rank as usize];
        for step in layers.chunks(plan.layers as usize).filter(|step| step[0].step >= first_step) {
            step.iter().for_each(|layer| recorder.add(layer));
            let when =
                recorder.clock(&(step[0].computes.start - US..step[step.len() - 1].reduces.end));
            recorder.stream.range(actor, "step", when);
        }
        let end = recorder.clock(&layers[layers.len() - 1].reduces).end;
        recorder.stream.ended_at(end + MS)
    }
}
