//! rocpd, rocprofv3's SQLite format, in schema version 3.

mod database;
mod pending;

use std::{borrow::Cow, collections::BTreeMap, fmt::Write, io};

use rocprof_bpf_model::{
    AllocationOperation, GpuState, Incident, Kernel, MarkerKind, Process, ProcessId,
    ScratchOperation, Stack, StackId, ThreadId,
    arguments::{self, Value},
    names,
};
use rocprof_bpf_view::{Detail, Remark};
use rusqlite::Result;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::{Exporter, agents};
use crate::{FileSet, context::Context, record::Record};
use database::Database;
use pending::row;

/// What has a row of its own, made when a record first refers to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Info {
    Queue(u32),
    Stream(u32),
    CodeObject(u32),
    Thread(ThreadId),
    Marks(ThreadId),
}

pub struct Rocpd<'a> {
    context: &'a Context<'a>,
    database: Database,
    rows: FxHashMap<(ProcessId, Info), i64>,
    argument_text: String,
    call_stacks: FxHashMap<StackId, String>,
}

/// SQLite's integers are signed. An address in the upper half keeps its bits.
fn signed(number: u64) -> i64 {
    number as i64
}

/// A JSON array of frames, the innermost first.
fn call_stack(stack: &Stack) -> String {
    json!(stack.frames).to_string()
}

impl<'a> Rocpd<'a> {
    pub fn new(context: &'a Context<'a>, set: &FileSet) -> io::Result<Self> {
        let path = set.path("results.db");
        let start = &context.definitions.start;
        context.files.create(&path)?;
        // Files are merged by their guids, so each set of each trace of each host has its own.
        let place = crc32fast::hash(format!("{} {:?}", start.hostname, set.processes).as_bytes());
        let time = start.unix_nanoseconds;
        let guid =
            format!("{place:08x}-0000-8000-{:04x}-{:012x}", time >> 48, time & ((1 << 48) - 1));
        let database =
            Database::open(&context.files.draft_of(&path), &guid).map_err(io::Error::other)?;
        let mut this = Self {
            context,
            database,
            rows: FxHashMap::default(),
            argument_text: String::new(),
            call_stacks: FxHashMap::default(),
        };
        this.write_definitions(set).map_err(io::Error::other)?;
        Ok(this)
    }

    fn write_definitions(&mut self, set: &FileSet) -> Result<()> {
        let context = self.context;
        let definitions = self.context.definitions;
        let host = definitions.start.hostname.as_str();
        let first = set.processes.first().map(|id| id.0);
        let node = row![crc32fast::hash(host.as_bytes()), host, "Linux", host];
        self.database.insert("rocpd_info_node(hash, machine_id, system_name, hostname)", node)?;
        for agent in definitions.agents.values() {
            let numbers: serde_json::Map<_, _> =
                agents::numbers(agent).map(|(name, it)| (name, it.into())).collect();
            let logical = context.logical_node(agent) as u32;
            let ordinal = definitions.ordinal(agent) as u32;
            self.database.insert(
                "rocpd_info_agent(id, pid, type, absolute_index, logical_index, type_index, name, vendor_name, product_name, extdata)",
                row![agent.id.0, first, Context::agent_kind(agent), agent.node, logical, ordinal, agent.name, agents::vendor(agent), agent.product, json!(numbers).to_string()],
            )?;
        }
        for process in set.processes.iter().filter_map(|id| definitions.processes.get(id)) {
            self.write_process(process)?;
            context
                .kernels_of(process.id)
                .iter()
                .try_for_each(|kernel| self.write_kernel(kernel))?;
        }
        Ok(())
    }

    fn write_process(&mut self, process: &Process) -> Result<i64> {
        let survey = self.context.survey;
        let start = signed(process.started.max(survey.definitions().start.time).0);
        let end = signed(
            survey.processes.get(&process.id).and_then(|it| it.ended).unwrap_or(survey.end).0,
        );
        let labels: serde_json::Map<_, _> =
            process.labels.iter().map(|(key, it)| (key.clone(), json!(it))).collect();
        self.database.insert(
            "rocpd_info_process(id, ppid, pid, init, fini, start, end, command, extdata)",
            row![
                process.id.0,
                process.parent.host,
                process.pid.host,
                start,
                end,
                start,
                end,
                process.command.join(" "),
                json!(labels).to_string()
            ],
        )
    }

    fn write_kernel(&mut self, kernel: &Kernel) -> Result<()> {
        let code_object = self.row(kernel.process, Info::CodeObject(kernel.code_object))?;
        let names = json!({
            "demangled_kernel_name": names::demangled(&kernel.symbol),
            "truncated_kernel_name": names::truncated(&kernel.symbol),
        });
        let display_name = &self.context.view.kernel_name(Some(kernel.id))[..];
        self.database.insert(
            "rocpd_info_kernel_symbol(id, pid, code_object_id, kernel_name, display_name, kernel_object, \
             kernarg_segment_size, group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, \
             accum_vgpr_count, extdata)",
            row![
                kernel.id.0, kernel.process.0, code_object, kernel.symbol, display_name, signed(kernel.address), kernel.argument_bytes,
                kernel.lds_bytes, kernel.scratch_bytes, kernel.scalar_registers, kernel.vector_registers, kernel.accumulation_registers,
                names.to_string()
            ],
        )?;
        Ok(())
    }

    fn row(&mut self, process: ProcessId, info: Info) -> Result<i64> {
        if let Some(id) = self.rows.get(&(process, info)) {
            return Ok(*id);
        }
        let definitions = self.context.definitions;
        let pid = process.0;
        let id = match info {
            Info::Queue(queue) => self
                .database
                .insert("rocpd_info_queue(pid, name)", row![pid, format!("Queue {queue}")]),
            Info::Stream(stream) => {
                let name = self.context.stream_title(process, Some(stream));
                self.database.insert("rocpd_info_stream(pid, name)", row![pid, name])
            }
            Info::CodeObject(_) => self.database.insert("rocpd_info_code_object(pid)", row![pid]),
            Info::Thread(id) => {
                let thread = definitions.threads.get(&id);
                let (tid, name) =
                    thread.map(|thread| (thread.tid.host, definitions.thread_name(thread))).unzip();
                self.database.insert("rocpd_info_thread(pid, tid, name)", row![pid, tid, name])
            }
            Info::Marks(id) => {
                let thread = self.row(process, Info::Thread(id))?;
                let name = self.database.string(self.context.options.dialect.marker_domain)?;
                self.database.insert("rocpd_track(pid, tid, name_id)", row![pid, thread, name])
            }
        }?;
        self.rows.insert((process, info), id);
        Ok(id)
    }

    /// rocpd keeps what rocprofv3 calls the correlation id in `stack_id`.
    fn write_event(&mut self, record: &Record<'_>) -> Result<i64> {
        let category = self.database.string(record.domain_name(self.context))?;
        let message =
            matches!(record.detail, Detail::Marker(_)).then_some(("message", &record.name[..]));
        let notes = message.into_iter().chain(record.caveat().map(|caveat| ("caveat", caveat)));
        let notes: BTreeMap<_, _> = notes.collect();
        let extra =
            if notes.is_empty() { Cow::from("{}") } else { json!(notes).to_string().into() };
        let id = signed(record.correlation);
        let call_stack = match record.stack() {
            Some(stack) => self.call_stacks.entry(stack.id).or_insert_with(|| call_stack(stack)),
            None => "{}",
        };
        let event = self.database.insert(
            "rocpd_event(category_id, stack_id, parent_stack_id, correlation_id, extdata, call_stack)",
            row![category, id, signed(record.ancestor()), id, &extra[..], call_stack],
        )?;
        if let Detail::Call(call, function) = record.detail {
            for (position, (name, value)) in
                (0u32..).zip(arguments::of(call, function, self.context.definitions))
            {
                let kind = match value {
                    Value::Signed(_) | Value::Unsigned(_) => "integer",
                    Value::Address(_) => "pointer",
                    Value::Dim3(_) => "dim3",
                    Value::Text(_) => "enum",
                };
                self.argument_text.clear();
                let _ = write!(self.argument_text, "{value}");
                let argument = row![event, position, kind, name, self.argument_text];
                self.database
                    .insert("rocpd_arg(event_id, position, type, name, value)", argument)?;
            }
        }
        Ok(event)
    }

    fn write(&mut self, record: &Record<'_>) -> Result<i64> {
        let process = record.process.id;
        let origin = record.origin();
        let pid = process.0;
        let tid = self.row(process, Info::Thread(record.thread.id))?;
        let event = self.write_event(record)?;
        let start = signed(record.span.start.0);
        let end = signed(record.span.end().0);
        let stream = origin
            .and_then(|it| it.stream)
            .map(|stream| self.row(process, Info::Stream(stream)))
            .transpose()?;
        let name = self.database.string(&record.name)?;
        const MEMORY: &str = "rocpd_memory_allocate(pid, tid, start, end, event_id, agent_id, type, level, address, size, queue_id, stream_id, extdata)";
        match record.detail {
            Detail::Marker(marker) if marker.kind == MarkerKind::Mark => {
                let track = self.row(process, Info::Marks(record.thread.id))?;
                self.database.insert(
                    "rocpd_sample(track_id, timestamp, event_id)",
                    row![track, start, event],
                )
            }
            Detail::Kernel(dispatch) => {
                let queue = self.row(process, Info::Queue(dispatch.queue))?;
                let [wx, wy, wz] = dispatch.workgroup;
                let [gx, gy, gz] = dispatch.grid;
                let agent = dispatch.agent.map(|id| id.0);
                let kernel = dispatch.kernel.map(|id| id.0);
                self.database.insert(
                    "rocpd_kernel_dispatch(pid, tid, start, end, event_id, agent_id, kernel_id, dispatch_id, queue_id, \
                     stream_id, private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, \
                     workgroup_size_z, grid_size_x, grid_size_y, grid_size_z, region_name_id)",
                    row![
                        pid, tid, start, end, event, agent, kernel, signed(dispatch.number), queue, stream, dispatch.scratch_bytes,
                        dispatch.lds_bytes, wx, wy, wz, gx, gy, gz, name
                    ],
                )
            }
            Detail::Copy(copy) => {
                let [to, from] = [copy.destination, copy.source].map(|agent| agent.map(|id| id.0));
                let [to_address, from_address, bytes] =
                    [copy.destination_address, copy.source_address, copy.bytes].map(signed);
                self.database.insert(
                    "rocpd_memory_copy(pid, tid, start, end, event_id, name_id, dst_agent_id, dst_address, \
                     src_agent_id, src_address, size, stream_id)",
                    row![pid, tid, start, end, event, name, to, to_address, from, from_address, bytes, stream],
                )
            }
            Detail::Allocation(allocation) => {
                let (kind, level) = match allocation.operation {
                    AllocationOperation::Allocate => ("ALLOC", "REAL"),
                    AllocationOperation::VirtualAllocate => ("ALLOC", "VIRTUAL"),
                    AllocationOperation::Free => ("FREE", "REAL"),
                    AllocationOperation::VirtualFree => ("FREE", "VIRTUAL"),
                };
                let agent = allocation.agent.map(|id| id.0);
                let address = signed(allocation.address);
                let bytes = signed(allocation.bytes);
                self.database.insert(
                    MEMORY,
                    row![
                        pid,
                        tid,
                        start,
                        end,
                        event,
                        agent,
                        kind,
                        level,
                        address,
                        bytes,
                        None::<i64>,
                        stream,
                        "{}"
                    ],
                )
            }
            Detail::Scratch(scratch) => {
                let kind = match scratch.operation {
                    ScratchOperation::Allocate => "ALLOC",
                    ScratchOperation::Free => "FREE",
                    ScratchOperation::Reclaim => "RECLAIM",
                };
                let agent = scratch.agent.map(|id| id.0);
                let queue = self.row(process, Info::Queue(scratch.queue))?;
                let bytes = signed(scratch.bytes);
                let flags = json!({"flags": scratch.flags}).to_string();
                self.database.insert(
                    MEMORY,
                    row![
                        pid, tid, start, end, event, agent, kind, "SCRATCH", 0, bytes, queue,
                        stream, flags
                    ],
                )
            }
            Detail::Call(..) | Detail::Marker(_) => self.database.insert(
                "rocpd_region(pid, tid, start, end, event_id, name_id)",
                row![pid, tid, start, end, event, name],
            ),
        }
    }
}

impl Exporter for Rocpd<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.write(record).map(drop).map_err(io::Error::other)
    }

    fn remark(&mut self, remark: &Remark<'_>) -> io::Result<()> {
        let Remark { process, span, .. } = remark;
        let pid = process
            .and_then(|id| self.context.definitions.processes.get(&id))
            .map(|it| it.pid.host);
        let row =
            row![remark.kind(), remark.text(), pid, signed(span.start.0), signed(span.end().0)];
        self.database
            .insert("coverage(kind, description, pid, start, end)", row)
            .map(drop)
            .map_err(io::Error::other)
    }

    fn incident(&mut self, incident: &Incident) -> io::Result<()> {
        let Incident { process, gpu, span, what } = incident;
        let pid = self.context.definitions.processes.get(process).map(|it| it.pid.host);
        let gpu = &self.context.view.gpu_address(*gpu)[..];
        let [address, bytes] = [what.address(), what.bytes()].map(|it| it.map(signed));
        let [start, end] = [span.start.0, span.end().0].map(signed);
        let row = row![what.name(), what.to_string(), pid, gpu, start, end, address, bytes];
        let target = "gpu_events(event, description, pid, gpu, start, end, address, size)";
        self.database.insert(target, row).map(drop).map_err(io::Error::other)
    }

    fn gpu_state(&mut self, state: &GpuState) -> io::Result<()> {
        let gpu = &self.context.view.gpu_address(Some(state.gpu))[..];
        for (gauge, value) in state.known() {
            let row = row![gpu, signed(state.time.0), gauge.name(), value.round() as i64];
            self.database
                .insert("gpu_state(gpu, timestamp, gauge, value)", row)
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.database.finish().map_err(io::Error::other)
    }
}
