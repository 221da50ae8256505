//! Perfetto's trace format: a slice for each record, and an arrow from a call to its GPU work.

mod arguments;
mod callstacks;
mod interner;
mod packets;
mod proto;
mod proto_of_cpu;
mod scheduling;
mod threads;

use std::io;

use rocprof_bpf_model::{
    Domain, Gauge, GpuState, Incident, OperatorEnding, ProcessId, Span, arguments::Value, label,
};
use rocprof_bpf_view::{Detail, Remark};
use rustc_hash::FxHashMap;

use super::{Exporter, tracks::Track};
use crate::{FileSet, context::Context, item::Item, lanes::Lanes, record::Record};
use callstacks::Callstacks;
use packets::Packets;
use proto::{
    Clock, ClockSnapshot, CounterDescriptor, EventType, ProcessDescriptor, ThreadDescriptor,
    TracePacket, TrackDescriptor,
};

#[derive(Default)]
struct Rows {
    lanes: Lanes,
    uuids: Vec<u64>,
}

pub struct Perfetto<'a> {
    context: &'a Context<'a>,
    packets: Packets<'a>,
    process_uuids: FxHashMap<ProcessId, u64>,
    rows: FxHashMap<(Option<ProcessId>, Track), Rows>,
    last_uuid: u64,
    callstacks: Callstacks<'a>,
    /// By host and core.
    cores: FxHashMap<(String, u32), u32>,
}

impl<'a> Perfetto<'a> {
    pub fn new(context: &'a Context<'a>, set: &FileSet) -> io::Result<Self> {
        let packets = Packets::new(context.files.create(&set.path("results.pftrace"))?);
        let mut this = Self {
            context,
            packets,
            process_uuids: FxHashMap::default(),
            rows: FxHashMap::default(),
            last_uuid: 0,
            callstacks: Callstacks::default(),
            cores: FxHashMap::default(),
        };
        let start = &context.definitions.start;
        let clocks = [
            (proto::CLOCK_BOOTTIME, start.time.0),
            (proto::CLOCK_REALTIME, start.unix_nanoseconds),
        ];
        let clocks = clocks.map(|(clock_id, timestamp)| Clock { clock_id, timestamp }).into();
        let clock_snapshot = Some(ClockSnapshot { clocks });
        let sequence_flags = proto::SEQUENCE_STARTS;
        this.packets.write(&mut TracePacket {
            clock_snapshot,
            sequence_flags,
            ..TracePacket::default()
        })?;
        let workers =
            context.survey.workers.iter().filter(|(_, traced)| set.processes.contains(traced));
        let members = set.processes.iter().chain(workers.map(|(worker, _)| worker));
        for process in members.filter_map(|id| context.definitions.processes.get(id)) {
            let descriptor = ProcessDescriptor {
                pid: process.pid.host,
                cmdline: process.command.clone(),
                process_name: process.title(),
                process_labels: [
                    ("Slurm job", label::SLURM_JOB),
                    ("step", label::SLURM_STEP),
                    ("array task", label::SLURM_ARRAY_TASK),
                    ("worker of", label::WORKER_OF),
                    ("image", label::IMAGE),
                    ("user", label::USER),
                ]
                .iter()
                .filter_map(|(words, key)| Some(format!("{words} {}", process.label(key)?)))
                .collect(),
            };
            let uuid = this.describe(TrackDescriptor {
                process: Some(descriptor),
                ..TrackDescriptor::default()
            })?;
            this.process_uuids.insert(process.id, uuid);
        }
        Ok(this)
    }

    fn describe(&mut self, descriptor: TrackDescriptor) -> io::Result<u64> {
        self.last_uuid += 1;
        let track_descriptor =
            Some(Box::new(TrackDescriptor { uuid: self.last_uuid, ..descriptor }));
        self.packets.write(&mut TracePacket { track_descriptor, ..TracePacket::default() })?;
        Ok(self.last_uuid)
    }

    fn descriptor(
        &mut self,
        process: Option<ProcessId>,
        track: Track,
    ) -> io::Result<TrackDescriptor> {
        let definitions = self.context.definitions;
        let mut descriptor = TrackDescriptor::default();
        #[expect(clippy::wildcard_enum_match_arm, reason = "any other track needs only its title")]
        match track {
            Track::Calls(id) => {
                descriptor.thread = definitions.threads.get(&id).map(|thread| ThreadDescriptor {
                    pid: definitions
                        .processes
                        .get(&thread.process)
                        .map_or(0, |process| process.pid.host),
                    tid: thread.tid.host,
                    thread_name: definitions.thread_name(thread).to_owned(),
                });
                return Ok(descriptor);
            }
            Track::Ranges(id)
            | Track::Waits(id)
            | Track::OpenMp(id)
            | Track::Operators(id)
            | Track::CallsOfOperators(id) => {
                let name = match track {
                    Track::Ranges(_) => "ROCTx",
                    Track::Waits(_) => "waits",
                    Track::OpenMp(_) => "OpenMP",
                    Track::Operators(_) => "operators",
                    _ => "runtime calls",
                };
                let parent_uuid = self.uuid(process, Track::Calls(id), Span::default())?;
                return Ok(TrackDescriptor { parent_uuid, name: name.into(), ..descriptor });
            }
            Track::MemoryInUse(_) => {
                descriptor.counter = Some(CounterDescriptor { unit: proto::UNIT_BYTES })
            }
            Track::Gauge(_, gauge) => {
                let is_memory = matches!(gauge, Gauge::MemoryUsed | Gauge::MemoryTotal);
                let unit = if is_memory { proto::UNIT_BYTES } else { Default::default() };
                descriptor.counter = Some(CounterDescriptor { unit });
            }
            _ => {}
        }
        descriptor.parent_uuid =
            process.and_then(|id| self.process_uuids.get(&id).copied()).unwrap_or(0);
        descriptor.name = track.title(process.unwrap_or_default(), self.context);
        Ok(descriptor)
    }

    /// Lanes share their track's name, and the viewer shows them as its rows.
    fn uuid(&mut self, process: Option<ProcessId>, track: Track, span: Span) -> io::Result<u64> {
        let rows = self.rows.entry((process, track)).or_default();
        let has_one_lane = track.nests()
            || matches!(track, Track::MemoryInUse(_) | Track::Gauge(..) | Track::Untimed(_));
        let lane = if has_one_lane { 0 } else { rows.lanes.place(span) };
        if let Some(uuid) = rows.uuids.get(lane) {
            return Ok(*uuid);
        }
        let descriptor = self.descriptor(process, track)?;
        let uuid = self.describe(descriptor)?;
        self.rows.entry((process, track)).or_default().uuids.push(uuid);
        Ok(uuid)
    }

    fn slice(&mut self, uuid: u64, span: Span) -> io::Result<()> {
        if span.nanoseconds == 0 {
            return self.packets.emit(EventType::Instant, uuid, span.start);
        }
        self.packets.emit(EventType::Begin, uuid, span.start)?;
        self.packets.emit(EventType::End, uuid, span.end())
    }
}

impl Perfetto<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        // A graph's operators take no time on the host. Each of its kernels names its own.
        if matches!(record.detail, Detail::Operator(call, _) if call.ending == OperatorEnding::Replayed)
        {
            return Ok(());
        }
        let context = self.context;
        let process = Some(record.process.id);
        let uuid = self.uuid(process, Track::of(record, context), record.span)?;
        self.packets.name(record.domain().category(), &record.name);
        arguments::of_record(record, context, &mut self.packets);
        let has_no_end = match record.detail {
            Detail::Call(..) => record.unfinished().is_some(),
            Detail::Operator(call, _) => call.ending == OperatorEnding::Unfinished,
            Detail::Marker(_) => record.caveat().is_some(),
            Detail::Kernel(_)
            | Detail::Copy(_)
            | Detail::Allocation(_)
            | Detail::Scratch(_)
            | Detail::Command(_) => false,
        };
        if has_no_end && record.span.end() >= context.survey.end {
            // With no end, the viewer draws it as one that did not end.
            return self.packets.emit(EventType::Begin, uuid, record.span.start);
        }
        self.slice(uuid, record.span)?;
        if let Detail::Allocation(allocation) = record.detail
            && let Some(gpu) = context.agent(allocation.agent).filter(|agent| agent.is_gpu())
        {
            let uuid = self.uuid(process, Track::MemoryInUse(gpu.id), record.span)?;
            self.packets.counter_value(allocation.in_use);
            self.packets.emit(EventType::Counter, uuid, record.span.end())?;
        }
        Ok(())
    }

    fn remark(&mut self, remark: &Remark<'_>) -> io::Result<()> {
        let is_coverage = remark.is_coverage();
        let uuid = self.uuid(
            remark.process,
            if is_coverage { Track::Coverage } else { Track::Missing },
            remark.span,
        )?;
        self.packets.name("coverage", &remark.text());
        if let Some(process) = remark
            .process
            .and_then(|id| self.context.definitions.processes.get(&id))
            .filter(|_| is_coverage)
        {
            arguments::of_process(process, self.context, &mut self.packets);
        }
        self.slice(uuid, remark.span)
    }

    fn incident(&mut self, incident: &Incident) -> io::Result<()> {
        let Incident { process, gpu, span, what } = incident;
        let uuid = self.uuid(Some(*process), Track::Incidents(*gpu), *span)?;
        self.packets.name(Domain::KfdQueue.category(), &what.to_string());
        self.packets.text("operation", &what.kind_and_operation().1);
        if let Some(address) = what.address() {
            self.packets.argument("address", Value::Address(address));
        }
        if let Some(bytes) = what.bytes() {
            self.packets.number("bytes", bytes);
        }
        self.slice(uuid, *span)
    }

    fn gpu_state(&mut self, state: &GpuState) -> io::Result<()> {
        for (gauge, value) in state.known() {
            let uuid = self.uuid(None, Track::Gauge(state.gpu, gauge), Span::at(state.time))?;
            self.packets.counter_value(value.round() as u64);
            self.packets.emit(EventType::Counter, uuid, state.time)?;
        }
        Ok(())
    }
}

impl Exporter for Perfetto<'_> {
    fn write(&mut self, item: Item<'_>) -> io::Result<()> {
        match item {
            Item::Record(record) => self.record(record),
            Item::Remark(remark) => self.remark(remark),
            Item::Cpu(on_cpu) => self.on_cpu(on_cpu),
            Item::Incident(incident) => self.incident(incident),
            Item::GpuState(state) => self.gpu_state(state),
            // They have files of their own.
            Item::PcSample(_) => Ok(()),
        }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.packets.flush()
    }
}
