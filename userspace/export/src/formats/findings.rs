//! The CSV files of counters and PC samples. They are written whatever the formats, since most of
//! those have no place for them.

use std::io;

use rocprof_bpf_model::{Event, Kernel};

use super::{
    Exporter,
    csv::{AgentCells, Table},
};
use crate::{
    FileSet,
    context::Context,
    record::{Record, Remark, Sampled},
};

const COUNTERS: &str = "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size \
    Kernel_Id Kernel_Name Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count \
    SGPR_Count Counter_Name Counter_Value Start_Timestamp End_Timestamp";
const SAMPLES: &str =
    "Sample_Timestamp Exec_Mask Dispatch_Id Instruction Instruction_Comment Correlation_Id";
const STOCHASTIC: &str = "Wave_Issued_Instruction Instruction_Type Stall_Reason Wave_Count";

pub struct Findings<'a> {
    context: &'a Context<'a>,
    set: &'a FileSet,
    agents: AgentCells,
    counters: Option<Table>,
    samples: Option<Table>,
}

impl<'a> Findings<'a> {
    pub fn new(context: &'a Context<'a>, set: &'a FileSet) -> Self {
        Self { context, set, agents: AgentCells::new(context), counters: None, samples: None }
    }
}

fn open<'t>(
    table: &'t mut Option<Table>,
    kind: &str,
    columns: &[&str],
    set: &FileSet,
    context: &Context<'_>,
) -> io::Result<&'t mut Table> {
    let create = || {
        Table::new(
            context.files.create(&set.path(kind))?,
            columns.iter().flat_map(|it| it.split_whitespace()),
        )
    };
    let opened = table.take().map_or_else(create, Ok)?;
    Ok(table.insert(opened))
}

impl Exporter for Findings<'_> {
    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let (Event::Dispatch(it), context) = (record.event, self.context) else { return Ok(()) };
        let unknown = Kernel::default();
        let kernel =
            it.kernel.and_then(|id| context.definitions.kernels.get(&id)).unwrap_or(&unknown);
        let volume =
            |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let sizes = [
            it.lds_bytes,
            it.scratch_bytes,
            kernel.vector_registers,
            kernel.accumulation_registers,
            kernel.scalar_registers,
        ];
        for (name, value) in context.counters(record) {
            let table =
                open(&mut self.counters, "counter_collection.csv", &[COUNTERS], self.set, context)?;
            self.agents.write(table.integers([record.correlation, it.number])?, it.agent)?;
            table.integers(
                [it.queue, record.process.pid.host, record.thread.tid.host].map(u64::from),
            )?;
            table
                .integers([volume(it.grid), context.kernel_number(it.kernel).into()])?
                .text(&record.name)?;
            table
                .integers([volume(it.workgroup.map(u32::from))])?
                .integers(sizes.map(u64::from))?;
            table
                .text(name)?
                .number(&format!("{value:.6}"))?
                .integers([record.span.start.0, record.span.end().0])?
                .end_row()?;
        }
        Ok(())
    }

    fn sample(&mut self, it: &Sampled<'_>) -> io::Result<()> {
        let adds_pid = self.set.processes.len() > 1;
        let (kind, more) = if it.snapshot.is_some() {
            ("pc_sampling_stochastic.csv", STOCHASTIC)
        } else {
            ("pc_sampling_host_trap.csv", "")
        };
        let table = open(
            &mut self.samples,
            kind,
            &[SAMPLES, more, if adds_pid { "Process_Id" } else { "" }],
            self.set,
            self.context,
        )?;
        table.integers([it.sample.time.0, it.sample.exec_mask, it.dispatch])?;
        table.text(&it.instruction)?.text(it.source)?.integers([it.correlation])?;
        if let Some(wave) = &it.snapshot {
            table
                .integers([wave.has_issued.into()])?
                .text(&wave.instruction_type)?
                .text(&wave.stall_reason)?
                .integers([wave.waves.into()])?;
        }
        table.integers(adds_pid.then_some(it.process.pid.host.into()))?.end_row()
    }

    fn remark(&mut self, _: &Remark) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        [self.counters, self.samples].into_iter().flatten().try_for_each(Table::finish)
    }
}
