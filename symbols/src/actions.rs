//! What a function does to the GPU, as far as its name and parameters say.

use rocprof_bpf_model::{Domain, Purpose};

use crate::blas::Blas;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Launch(Launch),
    /// A graph, or kernels that the call's arguments do not describe.
    LaunchUndescribed,
    /// Or a fill.
    Copy,
    /// Or a release.
    Allocate,
    Synchronize,
    /// A decode or a collective, which goes on to call HIP.
    Delegate,
    /// It gives the new stream through its first argument.
    CreateStream,
    DestroyStream,
    BeginCapture,
    EndCapture,
    RecordEvent,
    WaitForEvent,
    /// Its first argument is the executable graph, whose address may then be used again.
    DestroyGraph,
    /// Its first argument becomes a copy of the graph that is its second, or an executable of that.
    CopyGraph,
    /// Afterwards a graph may not be what was captured into it.
    ChangeGraph,
    Blas(Blas),
    /// PyTorch's allocator has given out a tensor's memory, or taken it back.
    ReportTensor,
    /// It has found no memory for a tensor.
    ReportNoMemory,
    /// Gives the handle of a module's kernel, whose name is its third argument.
    GetFunction,
}

/// Where a launch's arguments are among a call's words. The kernel's handle is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub form: LaunchForm,
    lds_word: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchForm {
    /// A compiled-in kernel, with two `dim3`.
    Compiled,
    /// A module's kernel, with six numbers. The grid is in workgroups.
    Module,
    /// The same, with the grid in work-items.
    ModuleInItems,
}

pub struct Geometry {
    /// In work-items.
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub dynamic_lds_bytes: u32,
}

impl Launch {
    pub fn geometry(self, words: &[u64]) -> Option<Geometry> {
        let dim3 = |xy: u64, z: u64| [xy as u32, (xy >> 32) as u32, z as u32];
        let (mut grid, workgroup) = match (self.form, words) {
            (LaunchForm::Compiled, &[_, a, b, c, d, ..]) => (dim3(a, b), dim3(c, d)),
            (_, &[_, a, b, c, d, e, f, ..]) => {
                ([a, b, c].map(|word| word as u32), [d, e, f].map(|word| word as u32))
            }
            _ => return None,
        };
        if self.form != LaunchForm::ModuleInItems {
            grid = [0, 1, 2].map(|axis| grid[axis].saturating_mul(workgroup[axis]));
        }
        let lds = self.lds_word.and_then(|word| words.get(usize::from(word)));
        Some(Geometry { grid, workgroup, dynamic_lds_bytes: lds.map_or(0, |bytes| *bytes as u32) })
    }
}

/// The first row with a word that a function's name has gives its action.
const BY_NAME: [(&[&str], Option<Action>); 18] = [
    (&["hipGraphLaunch"], Some(Action::LaunchUndescribed)),
    (&["hipGraphExecDestroy"], Some(Action::DestroyGraph)),
    (&["hipGraphInstantiate", "hipGraphClone", "hipGraphExecUpdate"], Some(Action::CopyGraph)),
    (
        &[
            "hipGraphCreate",
            "hipGraphDestroy",
            "hipGraphAddKernelNode",
            "hipGraphAddChildGraphNode",
            "hipGraphAddNode",
            "hipGraphNodeSetEnabled",
        ],
        Some(Action::ChangeGraph),
    ),
    (&["reportMemoryUsageToProfiler"], Some(Action::ReportTensor)),
    (&["reportOutOfMemoryToProfiler"], Some(Action::ReportNoMemory)),
    (&["hipGraph", "hipDrvGraph", "LaunchHostFunc", "Attribute", "rocshmem_"], None),
    (&["Launch"], Some(Action::LaunchUndescribed)),
    (&["Memcpy", "Memset", "hsa_amd_memory_async_copy", "hsa_memory_copy"], Some(Action::Copy)),
    (
        &[
            "Malloc",
            "Alloc",
            "Free",
            "hipMemCreate",
            "hipMemRelease",
            "hipMemMap",
            "hipMemUnmap",
            "pool_allocate",
            "pool_free",
        ],
        Some(Action::Allocate),
    ),
    (&["Synchronize", "signal_wait"], Some(Action::Synchronize)),
    (&["hipStreamCreate", "hipExtStreamCreate"], Some(Action::CreateStream)),
    (&["hipStreamDestroy"], Some(Action::DestroyStream)),
    (&["hipStreamBeginCapture"], Some(Action::BeginCapture)),
    (&["hipStreamEndCapture"], Some(Action::EndCapture)),
    (&["hipEventRecord"], Some(Action::RecordEvent)),
    (&["hipStreamWaitEvent"], Some(Action::WaitForEvent)),
    (
        &["rocJpegDecode", "rocDecDecode", "rocDecGetVideoFrame", "ncclGroupEnd"],
        Some(Action::Delegate),
    ),
];

impl Action {
    /// `word_of` finds the parameter with one of some names.
    pub(crate) fn of(
        name: &str,
        launches: bool,
        is_chatty: bool,
        word_of: impl Fn(&[&str]) -> Option<usize>,
    ) -> Option<Self> {
        if name.starts_with("rocblas_") || name.starts_with("hipblas") {
            return Blas::of(name, word_of).map(Self::Blas);
        }
        let has = |names: &[&str]| word_of(names).is_some();
        let form = match () {
            () if !launches => None,
            () if has(&["numBlocks", "gridDim"]) => Some(LaunchForm::Compiled),
            () if has(&["gridDimX"]) => Some(LaunchForm::Module),
            () => has(&["globalWorkSizeX"]).then_some(LaunchForm::ModuleInItems),
        };
        let lds_word = word_of(&["sharedMemBytes"]).map(|word| word as u8);
        match form {
            Some(form) => Some(Self::Launch(Launch { form, lds_word })),
            None if name == "hipModuleGetFunction" => Some(Self::GetFunction),
            None if (name.starts_with("nccl") || name.starts_with("msccl")) && has(&["stream"]) => {
                Some(Self::Delegate)
            }
            None if is_chatty => None,
            None => {
                BY_NAME.iter().find(|(words, _)| words.iter().any(|word| name.contains(word)))?.1
            }
        }
    }

    pub fn purpose(action: Option<Self>, domain: Domain) -> Purpose {
        match action {
            _ if Domain::HSA.contains(&domain) => Purpose::Other,
            Some(Self::Launch(_) | Self::LaunchUndescribed) => Purpose::Launch,
            Some(Self::Copy) => Purpose::Copy,
            Some(Self::Allocate) => Purpose::Allocate,
            Some(Self::Synchronize) => Purpose::Synchronize,
            Some(Self::Delegate) if domain == Domain::Rccl => Purpose::Collective,
            Some(Self::Delegate) => Purpose::Decode,
            Some(
                Self::CreateStream
                | Self::DestroyStream
                | Self::BeginCapture
                | Self::EndCapture
                | Self::RecordEvent
                | Self::WaitForEvent
                | Self::DestroyGraph
                | Self::CopyGraph
                | Self::ChangeGraph
                | Self::Blas(_)
                | Self::ReportTensor
                | Self::ReportNoMemory
                | Self::GetFunction,
            )
            | None => Purpose::Other,
        }
    }

    pub fn submits(self) -> bool {
        matches!(self, Self::Launch(_) | Self::LaunchUndescribed | Self::Copy)
    }

    /// It begins or ends a capture, or changes what a graph's handle stands for.
    pub fn concerns_graphs(self) -> bool {
        matches!(
            self,
            Self::BeginCapture
                | Self::EndCapture
                | Self::CopyGraph
                | Self::ChangeGraph
                | Self::DestroyGraph
        )
    }

    /// What its handles stand for must be followed even while the trace is paused.
    pub fn changes_handles(self) -> bool {
        match self {
            Self::Blas(blas) => !blas.multiplies(),
            _ => matches!(
                self,
                Self::CopyGraph | Self::ChangeGraph | Self::DestroyGraph | Self::ReportTensor
            ),
        }
    }

    /// Whether `--stacks` records who called it.
    pub fn has_stack(self) -> bool {
        let multiplies = matches!(self, Self::Blas(blas) if blas.multiplies());
        multiplies
            || self.submits()
            || matches!(self, Self::Allocate | Self::Synchronize | Self::Delegate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Signature;

    #[test]
    fn only_what_reaches_a_queue_submits() {
        let submits = |name| Signature::of(name).action.is_some_and(Action::submits);
        assert!(["hipMemcpy", "hipGraphLaunch_spt", "hipLaunchKernelExC"].into_iter().all(submits));
        assert!(
            !["hipGraphAddMemcpyNode", "hipLaunchHostFunc", "hipMalloc"].into_iter().any(submits)
        );
    }

    #[test]
    fn each_form_of_launch_gives_its_grid_in_work_items() {
        let grid = |name, words: &[u64]| match Signature::of(name).action {
            Some(Action::Launch(launch)) => launch.geometry(words).unwrap().grid,
            other => panic!("{other:?}"),
        };
        assert_eq!(grid("hipLaunchKernel", &[0, 3 << 32 | 2, 4, 1 << 32 | 64, 1]), [128, 3, 4]);
        assert_eq!(grid("hipModuleLaunchKernel", &[0, 2, 3, 4, 64, 1, 1]), [128, 3, 4]);
        assert_eq!(grid("hipExtModuleLaunchKernel", &[0, 100, 3, 4, 64, 1, 1]), [100, 3, 4]);
    }
}
