//! rocpd's views that have a row for each record, and ours of operators. `query` makes them from the recording, since
//! joining rocpd's tables for each row would take far longer. A test holds them equal to `views.sql`,
//! but for the rank.

use rocprof_bpf_model::{Agent, MarkerKind};
use rocprof_bpf_view::Detail;

use crate::{
    context::Context,
    formats::rocpd::{NODE, cells},
    record::Record,
    tables::{Column, Row, columns::*, integer, operators, text},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Regions,
    RegionArgs,
    Samples,
    Kernels,
    MemoryCopies,
    MemoryAllocations,
    Operators,
    OperatorWork,
}

const ID: Column = integer("id", |row| Some(row.ids.row));
const GUID: Column = text("guid", |row| Some(row.guid.into())).same_for(process_key);
const NID: Column = integer("nid", |_| Some(NODE.into()));
const CATEGORY: Column = DOMAIN.named("category");
const EVENT_ID: Column = integer("event_id", |row| Some(row.ids.event));
const EXTDATA: Column = text("extdata", |row| Some(cells::notes(row.record()?)));
const STACK: Column = text("call_stack", |row| {
    Some(row.record()?.stack().map_or(cells::EMPTY.into(), |stack| frames_as_json(stack).into()))
})
.same_for(stack_key);
const LINE_INFO: Column = text("line_info", |_| Some(cells::EMPTY.into()));
const QUEUE_ID: Column = integer("queue_id", |row| row.ids.queue);
const QUEUE_NAME: Column = text("queue_name", |row| Some(cells::queue_name(row.queue()?).into()))
    .same_for(|row| row.ids.queue);
const STREAM_ID: Column = integer("stream_id", |row| row.ids.stream);
const STREAM_NAME: Column = text("stream_name", |row| {
    Some(row.context.stream_title(row.process()?.id, Some(row.origin()?.stream?)).into())
})
.same_for(|row| row.ids.stream);

const TIMES: &[Column] = &[
    START.named("start"),
    END.named("end"),
    integer("duration", |row| Some(row.span().end().since(row.span().start))),
];
const CORRELATIONS: &[Column] = &[
    CORRELATION.named("stack_id"),
    integer("parent_stack_id", |row| Some(row.record()?.ancestor())),
    CORRELATION.named("corr_id"),
];

fn agent_of<'a>(row: &Row<'a>) -> Option<&'a Agent> {
    row.agent()
}

fn destination_of<'a>(row: &Row<'a>) -> Option<&'a Agent> {
    row.context.agent(row.copy()?.destination)
}

fn source_of<'a>(row: &Row<'a>) -> Option<&'a Agent> {
    row.context.agent(row.copy()?.source)
}

/// The four columns that say which agent is meant.
macro_rules! agent_columns {
    ($prefix:literal, $agent:ident) => {{
        const KEY: fn(&Row<'_>) -> Option<u64> = |row| Some($agent(row)?.id.0.into());
        &[
            integer(concat!($prefix, "agent_abs_index"), |row| Some($agent(row)?.node.into())),
            integer(concat!($prefix, "agent_log_index"), |row| {
                Some(row.context.logical_node($agent(row)?) as u64)
            })
            .same_for(KEY),
            integer(concat!($prefix, "agent_type_index"), |row| {
                Some(row.context.definitions.ordinal($agent(row)?) as u64)
            })
            .same_for(KEY),
            text(concat!($prefix, "agent_type"), |row| {
                Some(Context::agent_kind($agent(row)?).into())
            }),
        ]
    }};
}

const REGIONS: &[&[Column]] = &[
    &[ID, GUID, CATEGORY, NAME, NID, PID, TID],
    TIMES,
    &[EVENT_ID],
    CORRELATIONS,
    &[EXTDATA, STACK, LINE_INFO, RANK],
];

const REGION_ARGS: &[&[Column]] = &[
    &[ID, GUID, NID, PID],
    &[
        text("type", |row| Some(row.part?.1.kind().into())),
        text("name", |row| Some(row.part?.0.into())),
        text("value", |row| Some(row.part?.1.to_string().into())),
    ],
    &[RANK],
];

const SAMPLES: &[&[Column]] = &[
    &[ID, GUID, CATEGORY, DOMAIN.named("name"), NID, PID, TID, START.named("timestamp"), EVENT_ID],
    CORRELATIONS,
    &[EXTDATA, STACK, LINE_INFO, RANK],
];

const KERNELS: &[&[Column]] = &[
    &[
        ID,
        GUID,
        TID,
        CATEGORY,
        NAME.named("region"),
        text("name", |row| Some(row.context.view.kernel_name(Some(row.kernel()?.id))[..].into()))
            .same_for(kernel_key),
        NID,
        PID,
    ],
    agent_columns!("", agent_of),
    &[integer("code_object_id", |row| row.ids.code_object), integer("kernel_id", kernel_key)],
    &[DISPATCH, STREAM_ID, QUEUE_ID, QUEUE_NAME.named("queue"), STREAM_NAME.named("stream")],
    TIMES,
    &[GRID_X, GRID_Y, GRID_Z, WORKGROUP_X, WORKGROUP_Y, WORKGROUP_Z],
    &[
        LDS.named("lds_size"),
        SCRATCH.named("scratch_size"),
        VGPRS,
        integer("accum_vgpr_count", |row| Some(row.kernel()?.accumulation_registers.into())),
        SGPRS,
        integer("static_lds_size", |row| Some(row.kernel()?.lds_bytes.into())),
        integer("static_scratch_size", |row| Some(row.kernel()?.scratch_bytes.into())),
    ],
    CORRELATIONS,
    &[STACK, RANK],
];

const MEMORY_COPIES: &[&[Column]] = &[
    &[ID, GUID, CATEGORY, NID, PID, TID],
    TIMES,
    &[NAME, text("region_name", |_| None), STREAM_ID, QUEUE_ID, STREAM_NAME, QUEUE_NAME],
    &[integer("size", |row| known(row.copy()?.bytes))],
    &[text("dst_device", |row| Some(destination_of(row)?.name[..].into()))],
    agent_columns!("dst_", destination_of),
    &[DESTINATION_ADDRESS, text("src_device", |row| Some(source_of(row)?.name[..].into()))],
    agent_columns!("src_", source_of),
    &[SOURCE_ADDRESS],
    CORRELATIONS,
    &[STACK, RANK],
];

const MEMORY_ALLOCATIONS: &[&[Column]] = &[
    &[ID, GUID, CATEGORY, NID, PID, TID],
    TIMES,
    &[
        text("type", |row| Some(cells::memory_use(row.record()?, row.context)?.kind.into())),
        text("level", |row| Some(cells::memory_use(row.record()?, row.context)?.level.into())),
        text("agent_name", |row| Some(row.agent()?.name[..].into())),
    ],
    agent_columns!("", agent_of),
    &[
        integer("address", |row| Some(cells::memory_use(row.record()?, row.context)?.address)),
        integer("size", |row| Some(cells::memory_use(row.record()?, row.context)?.bytes)),
    ],
    &[QUEUE_ID, QUEUE_NAME, STREAM_ID, STREAM_NAME],
    CORRELATIONS,
    &[STACK, RANK],
];

pub const GPU_NS: Column = integer("gpu_ns", |row| row.operator_gpu_ns);
const DURATION: Column = integer("duration", |row| row.record()?.duration());

const OPERATORS: &[&[Column]] = &[
    &[CORRELATION.named("call"), PID, RANK, TID],
    operators::OF_CALL,
    &[GPU_NS, START.named("start"), END.named("end"), DURATION],
];

const OPERATOR_WORK: &[&[Column]] =
    &[&[NAME, PID, RANK], operators::OF_WORK, &[START.named("start"), DURATION]];

impl View {
    pub const ALL: [Self; 8] = [
        Self::Regions,
        Self::RegionArgs,
        Self::Samples,
        Self::Kernels,
        Self::MemoryCopies,
        Self::MemoryAllocations,
        Self::Operators,
        Self::OperatorWork,
    ];

    fn definition(self) -> (&'static str, &'static [&'static [Column]]) {
        match self {
            Self::Regions => ("regions", REGIONS),
            Self::RegionArgs => ("region_args", REGION_ARGS),
            Self::Samples => ("samples", SAMPLES),
            Self::Kernels => ("kernels", KERNELS),
            Self::MemoryCopies => ("memory_copies", MEMORY_COPIES),
            Self::MemoryAllocations => ("memory_allocations", MEMORY_ALLOCATIONS),
            Self::Operators => ("operators", OPERATORS),
            Self::OperatorWork => ("operator_work", OPERATOR_WORK),
        }
    }

    pub fn name(self) -> &'static str {
        self.definition().0
    }

    pub fn columns(self) -> impl Iterator<Item = &'static Column> {
        self.definition().1.iter().copied().flatten()
    }

    /// The one in which the record has its own row.
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<Self> {
        match record.detail {
            Detail::Marker(marker) if marker.kind == MarkerKind::Mark => Some(Self::Samples),
            Detail::Call(..) | Detail::Marker(_) => Some(Self::Regions),
            Detail::Operator(..) => Some(Self::Operators),
            Detail::Kernel(_) => Some(Self::Kernels),
            Detail::Copy(_) => Some(Self::MemoryCopies),
            Detail::Allocation(_) | Detail::Scratch(_) => Some(Self::MemoryAllocations),
            Detail::Command(_) => None,
        }
    }
}
