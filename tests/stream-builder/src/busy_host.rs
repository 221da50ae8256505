//! A recording of any length, with the rates and the variety of traces from hardware.
//!
//! Eight ranks each keep a GPU about 90% busy with 35,000 kernels a second, of 130 long names and
//! lengths from 2 to 200 µs. Six train in eager mode, with two or three calls to a kernel, ranges,
//! copies and collectives on a second queue. Two decode from graphs.

use std::io::{self, Write};

use fastrand::Rng;
use rocprof_bpf_model::{
    AgentId, Call, CallRef, Correlation, Direction, Dispatch, Ending, Event, Extent, FlowId,
    FunctionId, KernelId, Marker, MarkerKind, MemoryCopy, Origin, Timing, label, recording::Writer,
};

use crate::{Actor, MS, Stream, US, span, time};

const RANKS: u32 = 8;
const RANKS_WITH_GRAPHS: u32 = 2;
pub(crate) const KERNEL_NAMES: usize = 130;
const LAYERS: usize = 24;
const KERNELS_PER_LAYER: usize = 42;
/// Those of a diffusion model on an MI300X.
pub(crate) const DECILES_NS: [u64; 10] =
    [2400, 3800, 5100, 7200, 9900, 21_500, 25_600, 32_000, 48_000, 110_000];
/// The collector takes each process's records this often.
const ROUND_NS: u64 = 2 * MS;

#[derive(Clone, Copy)]
struct Functions {
    launch: FunctionId,
    graph_launch: FunctionId,
    cheap: [FunctionId; 2],
    copy: FunctionId,
    all_reduce: FunctionId,
    wait: FunctionId,
}

struct Rank {
    actor: Actor,
    gpu: AgentId,
    functions: Functions,
    /// The last is a collective's.
    kernels: Vec<KernelId>,
    has_graphs: bool,
    random: Rng,
    host_ns: u64,
    /// When each of its two queues is free.
    queues_ns: [u64; 2],
    steps: u64,
    calls: u64,
    dispatches: u64,
    /// Each with the time when it is complete.
    unsent: Vec<(u64, Event)>,
}

pub(crate) fn symbol_of(number: usize) -> String {
    let arguments =
        "c10::BFloat16, at::native::memory::LoadWithoutCast, TrivialOffsetCalculator<2>";
    match number % 3 {
        _ if number == KERNEL_NAMES - 1 => "rcclGenericKernel".into(),
        0 => format!(
            "Cijk_Alik_Bljk_BBS_BH_Bias_MT{number}x128x64_{}",
            "MI16x16x1_SN_LDSB1_".repeat(20)
        ),
        _ => {
            format!("void at::native::elementwise_{number}<{arguments}>({arguments}, {arguments})")
        }
    }
}

impl Rank {
    fn call(&mut self, function: FunctionId, nanoseconds: u64) -> &mut Call {
        let start = self.host_ns + self.random.u64(300..3 * US);
        self.host_ns = start + nanoseconds + self.random.u64(..=nanoseconds.min(4 * US));
        self.calls += 1;
        let call = Call {
            thread: self.actor.thread,
            function,
            correlation: Correlation(self.calls),
            span: span(start..self.host_ns),
            ending: Ending::Returned(0),
            ..Call::default()
        };
        let (_, Event::Call(call)) = self.unsent.push_mut((self.host_ns, Event::Call(call))) else {
            unreachable!()
        };
        call
    }

    /// Of what the last call submitted.
    fn origin(&mut self, function: FunctionId, range: &str) -> Origin {
        Origin {
            thread: self.actor.thread,
            submitted: time(self.host_ns - US),
            cause: Some(CallRef { function, correlation: Correlation(self.calls) }),
            stream: Some(0),
            range: Some(range.into()),
            ..Origin::default()
        }
    }

    fn run(&mut self, queue: usize, nanoseconds: u64) -> Timing {
        let start =
            (self.queues_ns[queue] + self.random.u64(500..3 * US)).max(self.host_ns + 4 * US);
        self.queues_ns[queue] = start + nanoseconds + self.random.u64(..=nanoseconds / 8);
        Timing::Ran(span(start..self.queues_ns[queue]))
    }

    fn dispatch(&mut self, origin: Origin, name: usize, queue: usize) {
        self.dispatches += 1;
        let timing = self.run(queue, DECILES_NS[name % DECILES_NS.len()]);
        let dispatch = Dispatch {
            number: self.dispatches,
            kernel: Some(self.kernels[name]),
            agent: Some(self.gpu),
            queue: queue as u32 + 1,
            grid: [256 * (1 + name as u32 * 37), 1 + name as u32 % 4, 1],
            workgroup: [256, 1, 1],
            lds_bytes: name as u32 % 3 * 16_384,
            ..Dispatch::new(origin, timing)
        };
        self.unsent.push((self.queues_ns[queue], Event::Dispatch(dispatch)));
    }

    fn launch(&mut self, function: FunctionId, name: usize, queue: usize, range: &str) {
        for cheap in self.functions.cheap.into_iter().take(1 + usize::from(name.is_multiple_of(3)))
        {
            self.call(cheap, 200);
        }
        let flow = FlowId(u64::from(self.gpu.0) << 40 | self.dispatches);
        let address = 0x7f3a_0000_0000 + name as u64 * 0x240;
        let call = self.call(function, 5 * US);
        call.arguments.extend([address, 1 + name as u64 * 37, 1, 256, 1, 0, 0x55d0_3c10_9e70]);
        call.flows.push(flow);
        let origin = Origin { flow: Some(flow), ..self.origin(function, range) };
        self.dispatch(origin, name, queue);
    }

    fn upload(&mut self) {
        let source_address = 0x7f10_0000_0000 + self.random.u64(..64) * 4096;
        let destination_address = 0x7e00_0000_0000;
        let bytes = 1 << self.random.u32(10..22);
        self.call(self.functions.copy, 8 * US).arguments.extend([
            destination_address,
            source_address,
            bytes,
            1,
        ]);
        let copy = MemoryCopy {
            origin: self.origin(self.functions.copy, "load"),
            timing: self.run(0, 5 * US + bytes / 50),
            direction: Direction::HostToDevice,
            source: None,
            destination: Some(self.gpu),
            source_address,
            destination_address,
            bytes,
        };
        self.unsent.push((self.queues_ns[0], Event::Copy(copy)));
    }

    fn range(&mut self, message: &str, work: impl FnOnce(&mut Self)) {
        let start = self.host_ns;
        self.calls += 1;
        let correlation = Correlation(self.calls);
        work(self);
        let marker = Marker {
            thread: self.actor.thread,
            correlation,
            span: span(start..self.host_ns),
            kind: MarkerKind::Nested,
            extent: Extent::Whole,
            message: message.into(),
            is_cut: false,
        };
        self.unsent.push((self.host_ns, Event::Marker(marker)));
    }

    /// The first and the last layers have kernels of their own.
    fn names_of(layer: usize) -> impl Iterator<Item = usize> {
        let kind = usize::from(layer > 0) + usize::from(layer + 1 == LAYERS);
        (0..KERNELS_PER_LAYER).map(move |place| kind * KERNELS_PER_LAYER + place)
    }

    fn layer(&mut self, layer: usize) {
        let Functions { launch, all_reduce, .. } = self.functions;
        let message = format!("layer {layer}");
        self.range(&message, |rank| {
            Self::names_of(layer).for_each(|name| rank.launch(launch, name, 0, &message));
            rank.launch(all_reduce, KERNEL_NAMES - 1, 1, &message);
        });
    }

    fn step(&mut self) {
        self.steps += 1;
        let message = format!("step {}", self.steps);
        self.range(&message, |rank| {
            rank.upload();
            if rank.has_graphs {
                rank.call(rank.functions.graph_launch, 60 * US).arguments.push(0x55d0_4000_0000);
                let origin = rank.origin(rank.functions.graph_launch, &message);
                (0..LAYERS)
                    .flat_map(Self::names_of)
                    .for_each(|name| rank.dispatch(origin.clone(), name, 0));
            } else {
                (0..LAYERS).for_each(|layer| rank.layer(layer));
            }
            let waited = rank.queues_ns[0].max(rank.queues_ns[1]).saturating_sub(rank.host_ns);
            rank.call(rank.functions.wait, waited);
        });
        self.host_ns += self.random.u64(500 * US..1500 * US);
        self.unsent.sort_by_key(|(complete, _)| *complete);
    }
}

fn rank_of(stream: &mut Stream, number: u32) -> Rank {
    let gpu = stream.gpu();
    let actor = stream.process("python", 4000 + number, &[(label::RANK, &number.to_string())]);
    let functions = Functions {
        launch: stream.function("hipModuleLaunchKernel"),
        graph_launch: stream.function("hipGraphLaunch"),
        cheap: ["hipSetDevice", "hipStreamQuery"].map(|name| stream.function(name)),
        copy: stream.function("hipMemcpy"),
        all_reduce: stream.function("ncclAllReduce"),
        wait: stream.function("hipStreamSynchronize"),
    };
    Rank {
        actor,
        gpu,
        functions,
        kernels: (0..KERNEL_NAMES)
            .map(|name| stream.kernel_id(actor.process, &symbol_of(name)))
            .collect(),
        has_graphs: number >= RANKS - RANKS_WITH_GRAPHS,
        random: Rng::with_seed(number.into()),
        host_ns: MS,
        queues_ns: [0; 2],
        steps: 0,
        calls: 0,
        dispatches: 0,
        unsent: Vec::new(),
    }
}

/// Writes at least so many events. Returns the nanoseconds that the recording covers.
pub fn write(events: u64, output: impl Write) -> io::Result<u64> {
    let mut stream = Stream::on("node");
    let mut ranks: Vec<_> = (0..RANKS).map(|number| rank_of(&mut stream, number)).collect();
    let mut writer = Writer::new(output)?;
    stream.events.drain(..).try_for_each(|event| writer.write(event))?;
    let mut written = 0;
    let mut now = 0;
    while written < events {
        now += ROUND_NS;
        for rank in &mut ranks {
            if rank.host_ns < now {
                rank.step();
            }
            let complete = rank.unsent.partition_point(|(time, _)| *time <= now);
            written += complete as u64;
            rank.unsent.drain(..complete).try_for_each(|(_, event)| writer.write(event))?;
        }
    }
    stream.ended_at(now).into_iter().try_for_each(|event| writer.write(event))?;
    writer.flush()?;
    Ok(now)
}
