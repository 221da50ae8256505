//! Things that are named once. Each precedes its first use; a later one of the same id replaces it.

use serde::{Deserialize, Serialize};

use crate::pod_names;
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
    /// Threads' turns and samples were asked for.
    #[serde(skip)]
    pub follows_cpu: bool,
    #[serde(skip)]
    pub system: System,
}

/// The host, as `uname` and `/etc/machine-id` describe it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct System {
    pub machine_id: String,
    pub release: String,
    pub version: String,
    pub hardware: String,
    pub domain: String,
}

impl Start {
    /// The hostname of an imported trace that names none.
    pub const UNKNOWN_HOST: &str = "unnamed host";

    /// Two traces that name no host may be of two.
    pub fn is_of_host(&self, hostname: &str) -> bool {
        self.hostname == hostname && hostname != Self::UNKNOWN_HOST
    }

    /// A trace with no wall clock counts from the host's boot, as if that had been in 1970.
    pub fn has_wall_clock(&self) -> bool {
        const YEAR_2000_NS: u64 = 946_684_800_000_000_000;
        self.unix_nanoseconds >= YEAR_2000_NS
    }

    /// Nanoseconds since 1970.
    pub fn unix(&self, time: Time) -> u64 {
        self.unix_nanoseconds.saturating_add_signed(time.0.wrapping_sub(self.time.0) as i64)
    }

    pub fn time_at(&self, unix: u64) -> Time {
        let since = i128::from(unix) - i128::from(self.unix_nanoseconds);
        Time((i128::from(self.time.0) + since).clamp(0, i64::MAX.into()) as u64)
    }
}

/// How far the wall clock in [`Start`] may be off, by the host's time service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WallClock {
    /// `None` if no service keeps it.
    pub max_error_nanoseconds: Option<u64>,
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
    /// Whoever recorded it asked for whole command lines, so no reader masks it.
    #[serde(skip)]
    pub keeps_whole_command: bool,
}

pub mod label {
    pub const USER: &str = "user";
    pub const CGROUP: &str = "cgroup";
    /// Only under cgroup v1: what stands before the path in `/proc/PID/cgroup`.
    pub const CGROUP_HIERARCHY: &str = "cgroup_hierarchy";
    /// The path of its program, as the process sees it.
    pub const EXECUTABLE: &str = "executable";
    pub const CONTAINER_ID: &str = "container_id";
    pub const CONTAINER: &str = "container";
    pub const IMAGE: &str = "image";
    pub const POD: &str = "pod";
    pub const POD_UID: &str = "pod_uid";
    /// The LeaderWorkerSet or Ray cluster that made the pod.
    pub const POD_OWNER: &str = "pod_owner";
    pub const NAMESPACE: &str = "namespace";
    pub const UNIT: &str = "systemd_unit";
    pub const SLURM_JOB: &str = "slurm_job";
    /// A number, or `batch`, `extern` or `interactive`.
    pub const SLURM_STEP: &str = "slurm_step";
    /// As `squeue` names a task of a job array: `8812_3`. The task has a job number of its own.
    pub const SLURM_ARRAY_TASK: &str = "slurm_array_task";
    pub const RANK: &str = "rank";
    /// Where the ranks of a PyTorch job meet.
    pub const MASTER_PORT: &str = "master_port";
    pub const PROCESS_GROUP: &str = "process_group";
    pub const SESSION: &str = "session";
    /// Only of a process that makes no ROCm call: the id of the traced one that waited for it.
    pub const WORKER_OF: &str = "worker_of";
    /// Only in a recording of several hosts.
    pub const HOST: &str = "host";
    pub const CLOCK_UNCERTAINTY: &str = "clock_uncertainty_ns";
    /// Its id on that host, where another host's process has the same.
    pub const HOST_PID: &str = "host_pid";
}

impl Process {
    /// Its namespace, pod and container, as far as it has them.
    pub fn container_path(&self) -> impl Iterator<Item = &str> {
        let short_id = self.label(label::CONTAINER_ID).map(|id| &id[..id.floor_char_boundary(12)]);
        let container = self.label(label::CONTAINER).or(short_id);
        [self.label(label::NAMESPACE), self.label(label::POD), container].into_iter().flatten()
    }

    /// The pod or container comes first, so that a list of processes reads by workload.
    pub fn title(&self) -> String {
        let place = self.label(label::HOST).into_iter().chain(self.container_path());
        let mut title = place.chain([&self.name[..]]).collect::<Vec<_>>().join("/");
        title.extend(self.label(label::RANK).map(|rank| format!(" rank {rank}")));
        title
    }

    /// What its fellows on other hosts have in common with it: the Slurm job, or what made the
    /// pod, or the container, or the program.
    pub fn job(&self) -> String {
        match [label::SLURM_JOB, label::POD, label::CONTAINER].map(|key| self.label(key)) {
            [Some(job), ..] | [None, None, Some(job)] => job.into(),
            [_, Some(pod), _] => {
                let namespace = self.label(label::NAMESPACE).unwrap_or_default();
                let owner = self.label(label::POD_OWNER).unwrap_or_else(|| pod_names::owner(pod));
                format!("{namespace}/{owner}")
            }
            _ => self.name.clone(),
        }
    }

    pub fn is_of_job(&self, name: &str) -> bool {
        self.job() == name || self.label(label::SLURM_ARRAY_TASK) == Some(name)
    }

    /// It is in the trace only because a traced process waited for it.
    pub fn is_worker(&self) -> bool {
        self.label(label::WORKER_OF).is_some()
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
    /// Results other than zero that are no error, such as `hipErrorNotReady`.
    #[serde(skip)]
    pub harmless_results: Vec<u32>,
    #[serde(skip)]
    pub purpose: Purpose,
}

/// What a thread is doing while it is inside a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// HSA's calls are all of this kind: they are inside HIP's, and their time would count twice.
    #[default]
    Other,
    Launch,
    Copy,
    Allocate,
    Synchronize,
    Decode,
    Collective,
}

impl Function {
    /// Whether its result says how it went.
    pub fn has_status(&self) -> bool {
        matches!(self.returns, Some(Format::Named(_)))
    }

    /// Code that is compiled for a default stream on each thread calls these.
    #[inline]
    pub fn has_default_stream_per_thread(&self) -> bool {
        self.name.ends_with("_spt")
    }

    /// Any other launch takes its grid in workgroups.
    pub fn takes_grid_in_work_items(&self) -> bool {
        ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"].contains(&&self.name[..])
    }

    /// Its first argument is then the graph's executable.
    #[inline]
    pub fn launches_graph(&self) -> bool {
        let names = ["hipGraphLaunch", "cudaGraphLaunch", "cuGraphLaunch"];
        self.purpose == Purpose::Launch && names.iter().any(|name| self.name.starts_with(name))
    }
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
    /// `None` for a CPU, and for a GPU whose address is not known.
    pub pci: Option<PciAddress>,
    pub name: String,
    pub product: String,
    /// The node's numbers in the KFD topology, under their names there.
    pub properties: Vec<(String, u64)>,
    /// Its memory banks, caches and links. A trace that runs all day leaves them out.
    #[serde(skip)]
    pub parts: Vec<AgentPart>,
    /// Another tool's trace may say that it is a GPU, and not where.
    #[serde(skip)]
    pub is_gpu_without_address: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentPart {
    /// One of [`Agent::LISTS`].
    pub list: String,
    pub properties: Vec<(String, u64)>,
}

impl Agent {
    /// The property that tells hosts apart, in a recording of several.
    pub const HOST: &str = "host_number";
    /// The folders of a node in the KFD topology that list its parts.
    pub const LISTS: [&str; 3] = ["mem_banks", "caches", "io_links"];

    pub fn is_gpu(&self) -> bool {
        self.pci.is_some() || self.is_gpu_without_address
    }

    pub fn compute_units(&self) -> Option<u64> {
        let by_simds = || self.property("simd_count")?.checked_div(self.property("simd_per_cu")?);
        self.property("cu_count").or_else(by_simds).filter(|units| *units > 0)
    }

    pub fn property(&self, name: &str) -> Option<u64> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| *value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    /// Bus, device and function. A partition's number is the function, or is in bits 31 to 28.
    pub location: u32,
}

impl PciAddress {
    /// That of the whole GPU, of which this may be a partition.
    pub fn device(self) -> Self {
        Self { location: self.location & 0xfff8, ..self }
    }
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let bus = self.location >> 8 & 0xff;
        let device = self.location >> 3 & 0x1f;
        let function = self.location & 7 | self.location >> 28;
        write!(f, "{:04x}:{bus:02x}:{device:02x}.{function:x}", self.domain)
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
    /// It is missing where only a launch call names the kernel, and from recordings of format 1.
    #[serde(skip)]
    pub code: Option<Box<KernelCode>>,
}

impl Kernel {
    /// The address of its first instruction.
    pub fn entry(&self) -> Option<u64> {
        Some(self.address.wrapping_add_signed(self.code.as_ref()?.entry_offset))
    }
}

/// Where a kernel's code lies, and the code object that it is in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelCode {
    pub argument_alignment: u32,
    /// From the kernel's address, which is that of its descriptor, to its first instruction.
    pub entry_offset: i64,
    pub agent: AgentId,
    /// The file or the memory that the program loaded the code object from.
    pub uri: String,
    pub load_base: u64,
    pub load_bytes: u64,
    pub load_delta: i64,
    /// Of the program's own copy.
    pub stored_base: u64,
    pub stored_bytes: u64,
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

impl Frame {
    /// Whether it is CPython's garbage collector, by the names that its releases have for it.
    pub fn collects_garbage(&self) -> bool {
        let names = ["gc_collect", "_PyGC_Collect", "PyGC_Collect", "_Py_RunGC"];
        names.iter().any(|start| self.function.starts_with(start))
    }

    /// As it is displayed, but without its file's folder.
    pub fn brief(&self) -> String {
        let file = self.file.rsplit('/').next().unwrap_or_default().into();
        Self { function: self.function.clone(), file, line: self.line }.to_string()
    }
}

impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            Some(line) => write!(f, "{} ({}:{line})", self.function, self.file),
            None if self.file.is_empty() => f.write_str(&self.function),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_have_addresses_of_their_own_wherever_the_driver_puts_their_number() {
        for shift in [0, 28] {
            let address =
                |partition: u32| PciAddress { domain: 0, location: 0x4300 | partition << shift };
            assert_eq!(address(0).to_string(), "0000:43:00.0");
            assert_eq!(address(5).to_string(), "0000:43:00.5");
            assert_eq!(address(5).device(), address(0));
        }
    }
}
