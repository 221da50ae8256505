//! rocprofv3's CSV files: one for each kind of record that occurs.

use std::{
    fs::File,
    io::{self, Write},
};

use rocprof_bpf_model::{AgentId, Domain, Event, Kernel};
use rustc_hash::FxHashMap;

use super::{BUFFER_BYTES, Exporter, agents};
use crate::{
    FileSet,
    context::Context,
    record::{Record, Remark, RemarkKind},
};

const CALLS: &str =
    "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp";
const KERNELS: &str = "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name \
    Correlation_Id Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count \
    Accum_VGPR_Count SGPR_Count Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X \
    Grid_Size_Y Grid_Size_Z";
const COPIES: &str = "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id \
    Start_Timestamp End_Timestamp";
const ALLOCATIONS: &str =
    "Kind Operation Agent_Id Allocation_Size Address Correlation_Id Start_Timestamp End_Timestamp";
const SCRATCH: &str =
    "Kind Operation Agent_Id Queue_Id Thread_Id Alloc_Flags Start_Timestamp End_Timestamp";
const COVERAGE: &str = "Kind Description Process_Id Correlation_Id Start_Timestamp End_Timestamp";

/// What a family's files are called, before `_trace.csv` or `_stats.csv`.
pub fn stem(domain: Domain) -> &'static str {
    if domain == Domain::Kernel { "kernel" } else { domain.category() }
}

/// Quotes all text and no number, as rocprofv3 does, whatever the text looks like.
pub struct Table {
    file: File,
    /// Each cell is followed by a comma, until its row ends.
    buffer: Vec<u8>,
}

impl Table {
    pub fn new<'a>(file: File, columns: impl IntoIterator<Item = &'a str>) -> io::Result<Self> {
        let mut table = Self { file, buffer: Vec::new() };
        columns.into_iter().try_for_each(|column| table.text(column).map(drop))?;
        table.end_row()?;
        Ok(table)
    }

    /// A cell that a spreadsheet would run as a formula gets a leading `'`.
    pub fn text(&mut self, text: &str) -> io::Result<&mut Self> {
        let is_formula =
            text.trim_start_matches([' ', '\n']).starts_with(['=', '+', '-', '@', '\t', '\r']);
        self.buffer.write_all(if is_formula { b"\"'" } else { b"\"" })?;
        for piece in text.split_inclusive('"') {
            self.buffer.write_all(piece.as_bytes())?;
            self.buffer.extend(piece.ends_with('"').then_some(b'"'));
        }
        self.number("\"")
    }

    #[inline]
    pub fn number(&mut self, digits: &str) -> io::Result<&mut Self> {
        self.buffer.write_all(digits.as_bytes())?;
        self.buffer.push(b',');
        Ok(self)
    }

    pub fn integers(&mut self, numbers: impl IntoIterator<Item = u64>) -> io::Result<&mut Self> {
        let mut digits = itoa::Buffer::new();
        numbers.into_iter().try_for_each(|number| self.number(digits.format(number)).map(drop))?;
        Ok(self)
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.buffer.pop();
        self.buffer.push(b'\n');
        if self.buffer.len() > BUFFER_BYTES {
            self.file.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer)
    }
}

/// Each agent's cell.
pub struct AgentCells {
    cells: FxHashMap<AgentId, String>,
    are_text: bool,
}

impl AgentCells {
    pub fn new(context: &Context<'_>) -> Self {
        let are_text = context.options.dialect.labels_agents;
        let cells = context.definitions.agents.values().map(|agent| {
            (agent.id, if are_text { context.agent_label(agent) } else { agent.node.to_string() })
        });
        Self { cells: cells.collect(), are_text }
    }

    pub fn write<'t>(
        &self,
        table: &'t mut Table,
        agent: Option<AgentId>,
    ) -> io::Result<&'t mut Table> {
        match agent.and_then(|id| self.cells.get(&id)) {
            Some(cell) if !self.are_text => table.number(cell),
            cell => table.text(cell.map_or("", String::as_str)),
        }
    }
}

pub struct Csv<'a> {
    context: &'a Context<'a>,
    set: &'a FileSet,
    tables: Vec<(&'static str, Table)>,
    agents: AgentCells,
}

impl<'a> Csv<'a> {
    pub fn new(context: &'a Context<'a>, set: &'a FileSet) -> Self {
        Self { context, set, tables: Vec::new(), agents: AgentCells::new(context) }
    }

    /// The table's place in `tables`. It is created on first use.
    fn open(&mut self, stem: &'static str, suffix: &str, columns: &[&str]) -> io::Result<usize> {
        if let Some(index) = self.tables.iter().position(|(known, _)| *known == stem) {
            return Ok(index);
        }
        let file = self.context.files.create(&self.set.path(&format!("{stem}{suffix}.csv")))?;
        self.tables
            .push((stem, Table::new(file, columns.iter().flat_map(|it| it.split_whitespace()))?));
        Ok(self.tables.len() - 1)
    }

    /// rocprofv3's columns have no place for what is missing, so it has a file of its own.
    fn shortfall(&mut self, kind: &str, text: &str, numbers: [u64; 4]) -> io::Result<()> {
        let index = self.open("coverage", "", &[COVERAGE])?;
        self.tables[index].1.text(kind)?.text(text)?.integers(numbers)?.end_row()
    }

    fn write_agents(&self) -> io::Result<()> {
        let file = self.context.files.create(&self.set.path("agent_info.csv"))?;
        let (first, last) = (
            ["Node_Id", "Logical_Node_Id", "Agent_Type"],
            ["Name", "Vendor_Name", "Product_Name", "Model_Name"],
        );
        let mut table = Table::new(file, first.into_iter().chain(agents::columns()).chain(last))?;
        for agent in self.context.definitions.agents.values() {
            table.integers([agent.node.into(), self.context.logical_node(agent) as u64])?;
            table
                .text(Context::agent_kind(agent))?
                .integers(agents::numbers(agent).map(|(_, number)| number))?;
            table
                .text(&agent.name)?
                .text(agents::vendor(agent))?
                .text(&agent.product)?
                .text("")?
                .end_row()?;
        }
        table.finish()
    }
}

impl Exporter for Csv<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let (pid, tid) = (u64::from(record.process.pid.host), u64::from(record.thread.tid.host));
        let id_and_times = [record.correlation, record.span.start.0, record.span.end().0];
        let [correlation, start, end] = id_and_times;
        let columns = match record.domain {
            Domain::Kernel => KERNELS,
            Domain::Copy => COPIES,
            Domain::Allocation => ALLOCATIONS,
            Domain::Scratch => SCRATCH,
            _ => CALLS,
        };
        let adds_pid = self.set.processes.len() > 1 && record.event.origin().is_some();
        let index = self.open(
            stem(record.domain),
            "_trace",
            &[columns, if adds_pid { "Process_Id" } else { "" }],
        )?;
        let (table, agents) = (&mut self.tables[index].1, &self.agents);
        table.text(record.domain_name(self.context))?;
        match record.event {
            Event::Dispatch(it) => {
                let unknown = Kernel::default();
                let kernel = it
                    .kernel
                    .and_then(|id| self.context.definitions.kernels.get(&id))
                    .unwrap_or(&unknown);
                let registers = [
                    kernel.vector_registers,
                    kernel.accumulation_registers,
                    kernel.scalar_registers,
                ];
                let sizes = [it.lds_bytes, it.scratch_bytes].into_iter().chain(registers);
                let sizes = sizes.chain(it.workgroup.map(u32::from)).chain(it.grid);
                let ids = [
                    it.queue.into(),
                    record.stream().into(),
                    tid,
                    it.number,
                    self.context.kernel_number(it.kernel).into(),
                ];
                agents.write(table, it.agent)?.integers(ids)?.text(&record.name)?;
                table.integers(id_and_times)?.integers(sizes.map(u64::from))?
            }
            Event::Copy(it) => {
                agents.write(
                    table.text(&record.name)?.integers([record.stream().into()])?,
                    it.source,
                )?;
                agents.write(table, it.destination)?.integers(id_and_times)?
            }
            Event::Allocation(it) => {
                agents.write(table.text(&record.name)?, it.agent)?.integers([it.bytes])?;
                table.text(&format!("{:#018x}", it.address))?.integers(id_and_times)?
            }
            Event::Scratch(it) => {
                agents.write(table.text(&record.name)?, it.agent)?;
                table.integers([it.queue.into(), tid, it.flags.into(), start, end])?
            }
            _ => table.text(&record.name)?.integers([pid, tid])?.integers(id_and_times)?,
        }
        .integers(adds_pid.then_some(pid))?
        .end_row()?;
        let Some(caveat) = record.caveat else { return Ok(()) };
        self.shortfall(
            record.domain.name(),
            &format!("{}: {caveat}", record.name),
            [pid, correlation, start, end],
        )
    }

    fn remark(&mut self, remark: &Remark) -> io::Result<()> {
        if remark.kind == RemarkKind::Coverage {
            return Ok(());
        }
        let process = remark.process.and_then(|id| self.context.definitions.processes.get(&id));
        let pid = process.map_or(0, |process| process.pid.host.into());
        self.shortfall(
            remark.kind.name(),
            &remark.text,
            [pid, 0, remark.span.start.0, remark.span.end().0],
        )
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.write_agents()?;
        self.tables.into_iter().try_for_each(|(_, table)| table.finish())
    }
}
