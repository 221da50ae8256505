//! What happened to a process on a GPU: faults, a lack of memory, and what the driver did.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{AgentId, Domain, OperatorName, ProcessId, Span, StackId, TensorMemory, Time};

/// A reset or a throttling is told to each process that has the GPU open, so each has an incident.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub process: ProcessId,
    pub gpu: Option<AgentId>,
    pub span: Span,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Happening {
    Fault(Box<Fault>),
    OutOfMemory(Box<Exhaustion>),
    /// The driver kept the process's queues off the GPU.
    Eviction {
        trigger: u32,
    },
    /// One that the driver mended.
    PageFault {
        address: u64,
        is_write: bool,
        was_migrated: bool,
    },
    Migration {
        address: u64,
        bytes: u64,
        is_to_gpu: bool,
        trigger: u32,
    },
    Unmapping {
        address: u64,
        bytes: u64,
        trigger: u32,
    },
    /// The bits of the reasons differ from one GPU to the next.
    Throttling {
        reasons: u64,
    },
    Reset {
        cause: String,
    },
    ResetOver,
    /// The driver had no room for so many events.
    Dropped {
        count: u64,
    },
}

/// The GPU could not go on with a process's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// The numbers of the dispatches that may have been running.
    pub running: Vec<u64>,
    /// So many more may have been running, and are not in the trace.
    pub unknown_running: u32,
    /// The memory at and around the address, as it was then.
    pub blocks: Vec<Block>,
    /// Otherwise the address may have been in memory that is not known, or has been forgotten.
    pub knows_all_blocks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The driver gives the address of the page. `reasons` has the bits of ROCr's fault event.
    Memory {
        address: u64,
        reasons: u32,
    },
    /// With HSA's status for it.
    Queue {
        status: u32,
    },
    Hardware {
        is_ecc: bool,
    },
}

/// Memory that a process holds, or held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub allocated: Site,
    pub freed: Option<Site>,
}

/// When and where a process asked for something.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub time: Time,
    /// As the process itself sees it.
    pub tid: u32,
    /// `None` if no call was traced.
    pub function: Option<Arc<str>>,
    /// The innermost ROCTx range.
    pub range: Option<Arc<str>>,
    pub stack: Option<StackId>,
    #[serde(skip)]
    pub operator: Option<OperatorName>,
}

/// An allocation failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exhaustion {
    pub bytes: u64,
    pub asked: Site,
    /// What the process held on the GPU. With no GPU, it is what it held on all of them.
    pub held_bytes: u64,
    /// Of that, the largest parts, each summed over the allocations from one place.
    pub holdings: Vec<Holding>,
    /// The other processes on the GPU, the largest first.
    pub neighbours: Vec<Neighbour>,
    pub total_bytes: Option<u64>,
    /// Why the neighbours are not known, or not named.
    pub caveat: Option<String>,
    /// `None` unless a framework's allocator has told of the failure.
    #[serde(skip)]
    pub tensors: Option<TensorMemory>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// That of the first of them.
    pub site: Site,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    pub pid: u32,
    /// Each is empty if it is not known.
    pub name: String,
    pub container: String,
    pub bytes: u64,
}

const EVICTIONS: [(&str, &str); 6] = [
    ("SVM", "to migrate managed memory"),
    ("USERPTR", "because Linux moved host memory that the GPU maps"),
    ("TTM", "to make room in GPU memory"),
    ("SUSPEND", "because the GPU was suspended"),
    ("CRIU_CHECKPOINT", "for a checkpoint"),
    ("CRIU_RESTORE", "to restore a checkpoint"),
];
const MIGRATIONS: [(&str, &str); 4] = [
    ("PREFETCH", "for a prefetch"),
    ("PAGEFAULT_GPU", "for a page fault on the GPU"),
    ("PAGEFAULT_CPU", "for a page fault on the CPU"),
    ("TTM_EVICTION", "to make room in GPU memory"),
];
const UNMAPPINGS: [(&str, &str); 3] = [
    ("MMU_NOTIFY", "because Linux moved them"),
    ("MMU_NOTIFY_MIGRATE", "to migrate them"),
    ("UNMAP_FROM_CPU", "because the process unmapped them"),
];
/// By bit.
const MEMORY_REASONS: [(u32, &str); 8] = [
    (0, "the page is not mapped"),
    (1, "the page is read-only"),
    (2, "the page is not executable"),
    (3, "only the host may use the page"),
    (4, "an ECC error in DRAM"),
    (5, "the address may not be exact"),
    (6, "an ECC error in SRAM"),
    (31, "the GPU hung"),
];
const QUEUE_ERRORS: [(u32, &str); 11] = [
    (0x29, "a kernel used an address beyond the GPU's range"),
    (0x2a, "a kernel ran an illegal instruction"),
    (0x2b, "a kernel used memory that it may not"),
    (0x2d, "a kernel needs more registers than there are"),
    (0x1001, "a packet has an invalid size"),
    (0x1003, "a kernel needs more LDS than there is"),
    (0x1008, "there is no memory for a kernel's scratch"),
    (0x1009, "a packet is malformed"),
    (0x100d, "a packet has invalid dimensions"),
    (0x1010, "a packet names no valid kernel"),
    (0x1016, "a kernel trapped, as a failed assertion does"),
];

fn trigger_in(
    table: &[(&'static str, &'static str)],
    trigger: u32,
) -> (&'static str, &'static str) {
    table.get(trigger as usize).copied().unwrap_or(("UNKNOWN", "for a reason that is not known"))
}

impl Happening {
    /// Its name in metrics and in tables.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fault(_) => "fault",
            Self::OutOfMemory(_) => "out_of_memory",
            Self::Eviction { .. } => "eviction",
            Self::PageFault { .. } => "page_fault",
            Self::Migration { .. } => "migration",
            Self::Unmapping { .. } => "unmapping",
            Self::Throttling { .. } => "throttling",
            Self::Reset { .. } => "reset",
            Self::ResetOver => "reset_over",
            Self::Dropped { .. } => "dropped",
        }
    }

    /// `None` for what is recorded whenever the shim is heard.
    pub fn domain(&self) -> Option<Domain> {
        match self {
            Self::Eviction { .. } => Some(Domain::KfdQueue),
            Self::PageFault { .. } | Self::Unmapping { .. } => Some(Domain::KfdMapping),
            Self::Migration { .. } => Some(Domain::KfdMigration),
            Self::Dropped { .. } => Some(Domain::KfdDropped),
            Self::Fault(_)
            | Self::OutOfMemory(_)
            | Self::Throttling { .. }
            | Self::Reset { .. }
            | Self::ResetOver => None,
        }
    }

    /// Its kind and its operation, in rocprofv3's spelling where that has one.
    pub fn kind_and_operation(&self) -> (&'static str, String) {
        let (kind, detail) = match *self {
            Self::Eviction { trigger } => {
                ("KFD_QUEUE", format!("EVICT_{}", trigger_in(&EVICTIONS, trigger).0))
            }
            Self::PageFault { is_write, was_migrated, .. } => {
                let access = if is_write { "WRITE" } else { "READ" };
                let remedy = if was_migrated { "MIGRATED" } else { "UPDATED" };
                ("KFD_PAGE_FAULT", format!("{access}_FAULT_{remedy}"))
            }
            Self::Migration { trigger, .. } => {
                ("KFD_PAGE_MIGRATE", trigger_in(&MIGRATIONS, trigger).0.into())
            }
            Self::Unmapping { trigger, .. } => {
                ("KFD_EVENT_UNMAP_FROM_GPU", trigger_in(&UNMAPPINGS, trigger).0.into())
            }
            Self::Dropped { .. } => ("KFD_EVENT_DROPPED_EVENTS", "COUNT".into()),
            _ => ("GPU_EVENT", self.name().to_uppercase()),
        };
        (kind, format!("{kind}_{detail}"))
    }

    pub fn address(&self) -> Option<u64> {
        match self {
            Self::PageFault { address, .. }
            | Self::Migration { address, .. }
            | Self::Unmapping { address, .. } => Some(*address),
            Self::Fault(fault) => fault.kind.address(),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Migration { bytes, .. } | Self::Unmapping { bytes, .. } => Some(*bytes),
            Self::OutOfMemory(exhaustion) => Some(exhaustion.bytes),
            _ => None,
        }
    }

    pub(crate) fn sites_mut(&mut self) -> Vec<&mut Site> {
        match self {
            Self::Fault(fault) => {
                let blocks = fault.blocks.iter_mut();
                blocks
                    .flat_map(|block| [&mut block.allocated].into_iter().chain(&mut block.freed))
                    .collect()
            }
            Self::OutOfMemory(exhaustion) => {
                let held = exhaustion.holdings.iter_mut().map(|holding| &mut holding.site);
                held.chain([&mut exhaustion.asked]).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Fault {
    /// The bits of an address that the driver does not tell.
    pub const WITHIN_PAGE: u64 = 0xfff;
}

impl FaultKind {
    pub fn address(self) -> Option<u64> {
        if let Self::Memory { address, .. } = self { Some(address) } else { None }
    }
}

impl Block {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }

    /// A fault's address is only that of its page, and a pool's block may begin within one.
    pub fn touches_page_of(&self, address: u64) -> bool {
        self.address <= address | Fault::WITHIN_PAGE && address < self.end()
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Memory { reasons, .. } => {
                f.write_str("memory fault")?;
                let mut set = MEMORY_REASONS.iter().filter(|(bit, _)| reasons >> bit & 1 != 0);
                set.try_for_each(|(_, words)| write!(f, ": {words}"))
            }
            Self::Queue { status } => match QUEUE_ERRORS.iter().find(|row| row.0 == status) {
                Some((_, words)) => write!(f, "queue error: {words}"),
                None => write!(f, "queue error: HSA status {status:#x}"),
            },
            Self::Hardware { is_ecc: true } => f.write_str("hardware exception: an ECC error"),
            Self::Hardware { is_ecc: false } => f.write_str("hardware exception: the GPU hung"),
        }
    }
}

/// It has no address or size in it, so that like events share their text.
impl fmt::Display for Happening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.kind.fmt(f),
            Self::OutOfMemory(_) => f.write_str("out of GPU memory"),
            Self::Eviction { trigger } => {
                write!(f, "queues evicted {}", trigger_in(&EVICTIONS, *trigger).1)
            }
            Self::PageFault { is_write: true, .. } => f.write_str("page fault on a write"),
            Self::PageFault { .. } => f.write_str("page fault on a read"),
            Self::Migration { is_to_gpu, trigger, .. } => {
                let place = if *is_to_gpu { "the GPU" } else { "the host" };
                write!(f, "pages migrated to {place} {}", trigger_in(&MIGRATIONS, *trigger).1)
            }
            Self::Unmapping { trigger, .. } => {
                write!(f, "pages unmapped from the GPU {}", trigger_in(&UNMAPPINGS, *trigger).1)
            }
            Self::Throttling { reasons } => write!(f, "GPU throttled, for reasons {reasons:#x}"),
            Self::Reset { cause } if cause.is_empty() => f.write_str("GPU reset"),
            Self::Reset { cause } => write!(f, "GPU reset: {cause}"),
            Self::ResetOver => f.write_str("GPU reset is over"),
            Self::Dropped { count } => write!(f, "the driver dropped {count} events"),
        }
    }
}
