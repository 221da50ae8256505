//! Things that are named once. Each precedes its first use; a later one of the same id replaces it.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, Domain, Domains, EnumerationId, FunctionId, KernelId, ProcessId, StackId, SystemId,
    ThreadId, Time,
};

/// The first event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub time: Time,
    /// The wall clock at `time`, in nanoseconds since 1970.
    pub unix_nanoseconds: u64,
    pub hostname: String,
    pub recorder_version: String,
    pub domains: Domains,
    /// Calls that only read runtime state, such as `hipGetDevice`, were left out.
    pub omits_chatty_calls: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: SystemId,
    pub parent: SystemId,
    pub started: Time,
    pub uid: u32,
    pub name: String,
    pub command: Vec<String>,
    /// Where it runs: keys from [`label`], and their values.
    pub labels: Vec<(String, String)>,
}

pub mod label {
    pub const USER: &str = "user";
    pub const CGROUP: &str = "cgroup";
    pub const CONTAINER_ID: &str = "container_id";
    pub const CONTAINER: &str = "container";
    pub const IMAGE: &str = "image";
    pub const POD: &str = "pod";
    pub const POD_UID: &str = "pod_uid";
    pub const NAMESPACE: &str = "namespace";
    pub const UNIT: &str = "systemd_unit";
    pub const SLURM_JOB: &str = "slurm_job";
    pub const RANK: &str = "rank";
    pub const PROCESS_GROUP: &str = "process_group";
    pub const SESSION: &str = "session";
}

impl Process {
    /// The pod or container comes first, so that a list of processes reads by workload.
    pub fn title(&self) -> String {
        let id = self.label(label::CONTAINER_ID).map(|id| &id[..id.floor_char_boundary(12)]);
        let place = [
            self.label(label::NAMESPACE),
            self.label(label::POD),
            self.label(label::CONTAINER).or(id),
        ];
        let mut title =
            place.into_iter().flatten().chain([&self.name[..]]).collect::<Vec<_>>().join("/");
        title.extend(self.label(label::RANK).map(|rank| format!(" rank {rank}")));
        title
    }
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub tid: SystemId,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub id: FunctionId,
    pub domain: Domain,
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub returns: Option<Format>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub format: Format,
    /// The first of its words among a call's arguments.
    pub word: u8,
    /// The function wrote it through a pointer, so it means something only after success.
    pub is_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Signed {
        bytes: u8,
    },
    Unsigned {
        bytes: u8,
    },
    Address,
    /// Three 32-bit sizes in two words.
    Dim3,
    Named(EnumerationId),
    /// A number of elements whose RCCL data type is in another word.
    RcclBytes {
        datatype_word: u8,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enumeration {
    pub id: EnumerationId,
    pub names: Vec<(i32, String)>,
}

/// A CPU or GPU node of the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    /// The KFD node number, as `rocminfo` prints it on the host.
    pub node: u32,
    /// `None` for a CPU.
    pub pci: Option<PciAddress>,
    pub name: String,
    pub product: String,
    /// The node's numbers in the KFD topology, under their names there.
    pub properties: Vec<(String, u64)>,
}

impl Agent {
    pub fn is_gpu(&self) -> bool {
        self.pci.is_some()
    }

    pub fn property(&self, name: &str) -> Option<u64> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| *value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    /// Bus, device and function. The partitions of one GPU differ in the function.
    pub location: u32,
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (bus, device) = (self.location >> 8 & 0xff, self.location >> 3 & 0x1f);
        write!(f, "{:04x}:{bus:02x}:{device:02x}.{}", self.domain, self.location & 7)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub id: KernelId,
    pub process: ProcessId,
    /// As in the code object: mangled, and often ending in `.kd`.
    pub symbol: String,
    pub code_object: u32,
    pub address: u64,
    pub argument_bytes: u32,
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub vector_registers: u32,
    pub accumulation_registers: u32,
    pub scalar_registers: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub id: StackId,
    /// The innermost first.
    pub frames: Vec<Frame>,
    /// The outermost frames could not be found.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    /// The source file, or else the library.
    pub file: String,
    pub line: Option<u32>,
}

impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            Some(line) => write!(f, "{} ({}:{line})", self.function, self.file),
            None => write!(f, "{} ({})", self.function, self.file),
        }
    }
}

/// A line for each frame.
impl std::fmt::Display for Stack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.frames.iter().try_for_each(|frame| writeln!(f, "{frame}"))?;
        f.write_str(if self.is_cut { "(the outer frames were not found)" } else { "" })
    }
}
