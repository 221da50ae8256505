//! Every flag, as one table. The command line, job files and variables all read it.

use clap::{Arg, ArgAction};

use super::key::Key::{self, *};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// An optional true or false.
    Switch,
    One(&'static str),
    /// A value, or nothing, which stands for true.
    Optional(&'static str),
    Many(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Works,
    /// Accepted, with its help text as a note.
    HasNoEffect,
    /// Refused, with its help text as the reason.
    Refused,
}

pub struct Flag {
    pub key: Key,
    /// The long name, then any others: one letter for a short flag, capitals for a variable.
    names: &'static str,
    pub takes: Takes,
    pub help: &'static str,
}

pub struct Group {
    pub heading: &'static str,
    pub state: State,
    /// Whether `convert` takes these too.
    pub converts: bool,
    pub flags: &'static [Flag],
}

const fn switch(key: Key, names: &'static str, help: &'static str) -> Flag {
    Flag { key, names, takes: Takes::Switch, help }
}

const fn one(key: Key, names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { key, names, takes: Takes::One(value), help }
}

const fn optional(key: Key, names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { key, names, takes: Takes::Optional(value), help }
}

const fn many(key: Key, names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { key, names, takes: Takes::Many(value), help }
}

const fn tracing(heading: &'static str, flags: &'static [Flag]) -> Group {
    Group { heading, state: State::Works, converts: false, flags }
}

const fn output(heading: &'static str, flags: &'static [Flag]) -> Group {
    Group { heading, state: State::Works, converts: true, flags }
}

const NO_BUFFER: &str = "the trace is streamed, so there is no Perfetto buffer to set up";
const NO_SDK: &str = "rocprofiler-sdk is not loaded";
const NO_SPM: &str = "counters are not streamed; --pmc reads them around each dispatch";
pub const NO_REPLAY: &str =
    "running a kernel twice could harm the job; use --replay-mode application";

#[rustfmt::skip]
pub static GROUPS: &[Group] = &[
    tracing("Whom to trace", &[
        switch(AllProcesses, "all-processes", "Every ROCm process on the host, running or yet to start"),
        many(Pid, "pid p attach", "PID", "These running processes"),
        one(Duration, "duration", "TIME", "Stop after this long, such as 10s or 2m [default: until Ctrl-C or exit]"),
        one(AttachDurationMsec, "attach-duration-msec", "MSEC", "Stop after this many milliseconds"),
        switch(AttachChildren, "attach-children", "With --pid, also its descendants that use ROCm [default: on in --dialect 2026]"),
        switch(AttachSyncOutput, "attach-sync-output", "Changes nothing: the files are always written before the command exits"),
    ]),
    tracing("Which of the host's processes; each implies --all-processes", &[
        many(Container, "container", "NAME|ID", "In these containers"),
        many(Pod, "pod", "[NAMESPACE/]NAME", "In these Kubernetes pods"),
        many(Cgroup, "cgroup", "PATH", "In or below these cgroups"),
        many(User, "user", "NAME|UID", "Of these users"),
        many(Comm, "comm", "NAME", "With these process names"),
        many(SlurmJob, "slurm-job", "ID", "Of these Slurm jobs"),
    ]),
    tracing("Detail and cost", &[
        one(Calls, "calls ROCPROF_BPF_CALLS", "HOW", "Trace calls in-process, which needs no root, or with uprobes [default: auto, which is in-process for -- APP]"),
        switch(Stacks, "stacks", "Record who called each launch, copy, allocation and synchronization"),
        switch(Operators, "operators", "Record PyTorch's operators, with their shapes, modules and lines [default: in a launch and with --pid, unless a flag chooses what to trace]"),
        switch(NoOperators, "no-operators", "Leave PyTorch alone"),
        optional(Cpu, "cpu", "HZ", "Record what the threads do on the CPU, to say why the GPU was idle. HZ is stack samples a second, or off [default: 99]"),
        switch(GpuState, "gpu-state", "Record each GPU's memory, clocks, power, temperature and ECC errors [default: on unless a domain flag is given; off in the agent]"),
        one(MaxOverhead, "max-overhead", "PERCENT", "Let probes take at most this share of a thread's time, by leaving busy functions out for a while; or off [default: 2% host-wide with no domain flag; 0.5% in the agent and for --cpu; else off]"),
        switch(Inject, "inject", "Load the shim into running processes that lack it, for GPU times"),
    ]),
    tracing("What to trace: the domain flags [default: HIP calls except queries such as hipGetDevice, rocJPEG, markers, kernels, copies and evictions]", &[
        switch(SysTrace, "sys-trace s", "Everything"),
        switch(RuntimeTrace, "runtime-trace r", "Everything except HSA and HIP compiler calls"),
        switch(HipTrace, "hip-trace", "HIP calls of both kinds below"),
        switch(HipRuntimeTrace, "hip-runtime-trace ROCPROF_HIP_RUNTIME_API_TRACE", "hip* calls"),
        switch(HipCompilerTrace, "hip-compiler-trace ROCPROF_HIP_COMPILER_API_TRACE", "__hip* calls, which the compiler adds"),
        switch(HipGraphTrace, "hip-graph-trace ROCPROF_HIP_GRAPH_TRACE", "Each graph launch, with its number of kernels"),
        switch(HipEventTrace, "hip-event-trace ROCPROF_HIP_EVENT_TRACE", "The GPU's side of hipEventRecord and hipStreamWaitEvent; needs -- APP"),
        switch(HsaTrace, "hsa-trace", "HSA calls of all four kinds below"),
        switch(HsaCoreTrace, "hsa-core-trace ROCPROF_HSA_CORE_API_TRACE", "Core hsa_* calls"),
        switch(HsaAmdTrace, "hsa-amd-trace ROCPROF_HSA_AMD_EXT_API_TRACE", "hsa_amd_* calls"),
        switch(HsaImageTrace, "hsa-image-trace ROCPROF_HSA_IMAGE_EXT_API_TRACE", "HSA image calls"),
        switch(HsaFinalizerTrace, "hsa-finalizer-trace ROCPROF_HSA_FINALIZER_EXT_API_TRACE", "HSA finalizer calls"),
        switch(MarkerTrace, "marker-trace ROCPROF_MARKER_API_TRACE", "ROCTx marks, ranges, names and pauses"),
        switch(KernelTrace, "kernel-trace ROCPROF_KERNEL_TRACE", "Kernels, timed on the GPU"),
        switch(MemoryCopyTrace, "memory-copy-trace ROCPROF_MEMORY_COPY_TRACE", "Copies, timed on the GPU"),
        switch(MemoryAllocationTrace, "memory-allocation-trace ROCPROF_MEMORY_ALLOCATION_TRACE", "Allocations, and GPU memory in use"),
        switch(ScratchMemoryTrace, "scratch-memory-trace ROCPROF_SCRATCH_MEMORY_TRACE", "Scratch memory of queues"),
        switch(RcclTrace, "rccl-trace ROCPROF_RCCL_API_TRACE", "RCCL calls"),
        switch(RocdecodeTrace, "rocdecode-trace ROCPROF_ROCDECODE_API_TRACE", "rocDecode calls"),
        switch(RocjpegTrace, "rocjpeg-trace ROCPROF_ROCJPEG_API_TRACE", "rocJPEG calls"),
        switch(HipfileTrace, "hipfile-trace", "hipFile calls"),
        switch(RocshmemTrace, "rocshmem-trace", "rocSHMEM's calls on a stream"),
        switch(RocblasTrace, "rocblas-trace", "rocBLAS's calls, with the sizes and types of its matrix products"),
        switch(HipblasTrace, "hipblas-trace", "The same for hipBLAS"),
        switch(HipblasltTrace, "hipblaslt-trace", "The same for hipBLASLt"),
        many(OmptTrace, "ompt-trace ROCPROF_OMPT_TRACE", "CATEGORY", "OpenMP's events: thread, parallel, task, sync, mutex, target, device, error or all; needs -- APP"),
        switch(KokkosTrace, "kokkos-trace", "Kokkos's kernels and regions, as markers that name the GPU's kernels; needs -- APP"),
        switch(KfdTrace, "kfd-trace", "The driver's events of all four kinds below"),
        switch(KfdQueueTrace, "kfd-queue-trace ROCPROF_KFD_QUEUE_TRACE", "When the driver kept a process's queues off the GPU"),
        switch(KfdPageMigrationTrace, "kfd-page-migration-trace ROCPROF_KFD_PAGE_MIGRATION_TRACE", "Migrations of managed memory"),
        switch(KfdPageMappingTrace, "kfd-page-mapping-trace ROCPROF_KFD_PAGE_MAPPING_TRACE", "Page faults that the driver mended, and pages that it unmapped"),
        switch(KfdDroppedEventsTrace, "kfd-dropped-events-trace ROCPROF_KFD_DROPPED_EVENTS_TRACE", "How many events the driver had no room for"),
    ]),
    tracing("When to trace", &[
        many(CollectionPeriod, "collection-period P", "DELAY:LENGTH:REPEAT", "Collect only in these periods; a REPEAT of 0 is for ever"),
        one(CollectionPeriodUnit, "collection-period-unit", "UNIT", "hour, min, sec, msec, usec or nsec [default: sec]"),
        switch(SelectedRegions, "selected-regions ROCPROF_SELECTED_REGIONS", "Collect only between roctxProfilerResume and roctxProfilerPause"),
        switch(SelectedRegionsRefCount, "selected-regions-ref-count ROCPROF_SELECTED_REGIONS_REF_COUNT", "Let those regions nest: only the outermost pause stops the trace"),
    ]),
    tracing("Ranks, when a launcher such as mpirun starts a copy of this program for each", &[
        many(ProfileMpiRanks, "profile-mpi-ranks", "RANKS", "Trace only these, such as 0-3,8; the others run untraced"),
        one(MpiWorldRankVariable, "mpi-world-rank-variable", "NAME", "The variable that holds the rank [default: those of MPI, Slurm and torchrun]"),
        one(MpiWorldSizeVariable, "mpi-world-size-variable", "NAME", "The variable that holds the number of ranks"),
        switch(ProcessSync, "process-sync", "Exit only when the copies with the same parent have written their files"),
    ]),
    output("Output", &[
        one(OutputDirectory, "output-directory d ROCPROF_OUTPUT_PATH", "DIR", "Write DIR/NAME_<kind> [default: the working folder]"),
        one(OutputFile, "output-file o ROCPROF_OUTPUT_FILE_NAME", "NAME", "Begin each file's name with NAME. NAME and DIR may hold keys such as %pid% and %hostname%"),
        many(OutputFormat, "output-format f ROCPROF_OUTPUT_FORMAT", "FORMAT", "pftrace, csv, json, otf2, rocpd, parquet, kineto, folded, pprof, or rpb to keep the recording [default: pftrace rpb]"),
        one(Dialect, "dialect ROCPROF_BPF_DIALECT", "VERSION", "6.2, 7.0 or 2026: the rocprofv3 whose spellings and defaults to use [default: 6.2]"),
        one(AgentIndex, "agent-index A ROCPROF_AGENT_INDEX", "KIND", "absolute, relative or type-relative; implies --dialect 7.0"),
        switch(GroupByQueue, "group-by-queue ROCPROF_GROUP_BY_QUEUE", "Give each queue a track; with false, give each HIP stream one [default: true, or false in --dialect 2026]"),
        switch(MangledKernels, "mangled-kernels M", "Leave kernel names mangled"),
        switch(TruncateKernels, "truncate-kernels T ROCPROF_TRUNCATE_KERNELS", "Cut kernel names to the bare function"),
        switch(KernelRename, "kernel-rename ROCPROF_KERNEL_RENAME", "Name each kernel after the ROCTx range that launched it"),
        one(MinimumOutputData, "minimum-output-data", "KB", "Write no files if there is less data than this"),
        switch(OutputConfig, "output-config ROCPROF_OUTPUT_CONFIG_FILE", "Also write the settings, as NAME_config.json"),
        one(LogLevel, "log-level", "LEVEL", "fatal, error, warning, info, trace, env or config [default: warning]"),
    ]),
    output("Statistics", &[
        switch(Stats, "stats ROCPROF_STATS", "Write NAME_*_stats.csv"),
        switch(Summary, "summary S ROCPROF_STATS_SUMMARY", "Print one table of all domains"),
        switch(SummaryPerDomain, "summary-per-domain D ROCPROF_STATS_SUMMARY_PER_DOMAIN", "Print a table for each domain"),
        many(SummaryGroups, "summary-groups", "REGEX", "Print a table for the domains that match each"),
        one(SummaryOutputFile, "summary-output-file ROCPROF_STATS_SUMMARY_OUTPUT", "FILE", "stderr, stdout, or a name for NAME_FILE.txt [default: stderr]"),
        one(SummaryUnits, "summary-units u ROCPROF_STATS_SUMMARY_UNITS", "UNIT", "sec, msec, usec or nsec [default: nsec]"),
    ]),
    output("rocprofv2's text trace, on standard output", &[
        switch(HipApi, "hip-api ROCPROFILER_HIP_API_TRACE", "HIP calls"),
        switch(HipActivity, "hip-activity ROCPROFILER_HIP_ACTIVITY_TRACE", "Kernels and copies"),
        switch(HsaApi, "hsa-api ROCPROFILER_HSA_API_TRACE", "HSA calls"),
        switch(HsaActivity, "hsa-activity ROCPROFILER_HSA_ACTIVITY_TRACE", "Copies"),
        switch(RoctxTrace, "roctx-trace ROCPROFILER_ROCTX_TRACE", "ROCTx marks and ranges"),
    ]),
    tracing("Inside kernels. Not yet run on hardware; check there with: rocprof-bpf --pmc SQ_WAVES --att -- APP", &[
        many(Pmc, "pmc", "COUNTER", "Read these hardware counters around each dispatch"),
        many(PmcGroups, "pmc-groups", "COUNTER,…", "Read these groups of counters in turns, within one run"),
        one(PmcGroupInterval, "pmc-group-interval", "N", "Dispatches on a GPU in each group's turn [default: 1]"),
        one(ReplayMode, "replay-mode", "MODE", "With 'application', run the application once for each --pmc [default: that in --dialect 2026, else one run for all]"),
        one(ExtraCounters, "extra-counters E", "FILE", "More definitions, written as in ROCm's counter_defs.yaml"),
        switch(ListAvail, "list-avail L", "List each GPU's counters"),
        switch(Att, "att advanced-thread-trace", "Trace the instructions of each kernel's first dispatch"),
        one(AttTargetCu, "att-target-cu", "N", "Trace this compute unit of each shader engine [default: 1]"),
        one(AttShaderEngineMask, "att-shader-engine-mask", "MASK", "Trace these shader engines [default: 0x1]"),
        one(AttSimdSelect, "att-simd-select", "MASK", "Trace these SIMDs; from gfx10, the one with this number [default: 0xF]"),
        one(AttBufferSize, "att-buffer-size", "BYTES", "Give the thread trace this much GPU memory [default: 256 MiB, or 384 in --dialect 2026]"),
        many(AttGpuIndex, "att-gpu-index", "N", "Trace only these of the process's GPUs [default: all]"),
        switch(AttSerializeAll, "att-serialize-all", "Keep other dispatches off the GPU meanwhile"),
        one(AttConsecutiveKernels, "att-consecutive-kernels", "N", "Trace N dispatches of any kernels, starting with each chosen one"),
        switch(AttNoDetail, "att-no-detail", "Trace only when waves start and end"),
        many(AttPerfcounters, "att-perfcounters", "NAME[:SIMDS]", "Also read up to eight SQ counters during the trace"),
        one(AttPerfcounterCtrl, "att-perfcounter-ctrl", "N", "How often to read those counters, from 1 (most often) to 32; 0 is never"),
        switch(AttPerfcounterTargetOnly, "att-perfcounter-target-only", "Read those counters on the traced compute unit alone"),
        one(AttActivity, "att-activity", "N", "Read the counters of the viewer's activity summary; N is as for --att-perfcounter-ctrl"),
        switch(PcSamplingBetaEnabled, "pc-sampling-beta-enabled ROCPROFILER_PC_SAMPLING_BETA_ENABLED", "Allow PC sampling, which also needs a method, a unit and an interval"),
        one(PcSamplingMethod, "pc-sampling-method", "METHOD", "host_trap or stochastic"),
        one(PcSamplingUnit, "pc-sampling-unit", "UNIT", "time (microseconds), cycles or instructions"),
        one(PcSamplingInterval, "pc-sampling-interval", "N", "Units between samples"),
        one(KernelIncludeRegex, "kernel-include-regex", "REGEX", "Look only into kernels whose names match"),
        one(KernelExcludeRegex, "kernel-exclude-regex", "REGEX", "Leave out kernels whose names match"),
        many(KernelIterationRange, "kernel-iteration-range", "RANGE", "Only these runs of each kernel, such as 1 5-8"),
        one(DispatchCount, "dispatch-count", "N", "Look into only the next N dispatches that match; a trace with --pid then ends [default: 1 for --att with --pid]"),
    ]),
    output("Finding ROCm", &[
        one(RocmRoot, "rocm-root", "DIR", "Also look for ROCm's libraries and counters under DIR"),
        many(AttLibraryPath, "att-library-path", "DIR", "Look under these for the thread trace decoder [env: ROCPROF_ATT_LIBRARY_PATH]"),
    ]),
    tracing("Launching", &[
        one(Input, "input i", "FILE", "Run each job of this JSON or YAML file, or each pmc: line of this .txt"),
        many(Preload, "preload ROCPROF_PRELOAD", "LIB", "Add these to the application's LD_PRELOAD"),
        switch(Echo, "echo", "Check the settings, print the command, and run nothing"),
    ]),
    Group { heading: "Accepted from rocprofv3, with no effect", state: State::HasNoEffect, converts: false, flags: &[
        one(PerfettoBackend, "perfetto-backend", "KIND", NO_BUFFER),
        one(PerfettoBufferSize, "perfetto-buffer-size", "KB", NO_BUFFER),
        one(PerfettoBufferFillPolicy, "perfetto-buffer-fill-policy", "POLICY", NO_BUFFER),
        one(PerfettoShmemSizeHint, "perfetto-shmem-size-hint", "KB", NO_BUFFER),
        switch(DisableSignalHandlers, "disable-signal-handlers", "no signal handler is put into the application"),
        one(SdkSoversion, "sdk-soversion", "N", NO_SDK),
        one(SdkVersion, "sdk-version", "VERSION", NO_SDK),
        switch(Readlink, "readlink", NO_SDK),
        switch(Realpath, "realpath", NO_SDK),
        switch(SuppressMarkerPreload, "suppress-marker-preload", "no ROCTx library is preloaded"),
        one(AttResourceMode, "att-resource-mode", "MODE", "the trace's buffers are made when the first kernel is chosen"),
    ]},
    Group { heading: "Refused", state: State::Refused, converts: false, flags: &[
        one(BenchmarkMode, "benchmark-mode", "MODE", "it measures rocprofiler-sdk, which is not loaded"),
        switch(KernelReplayBetaEnabled, "kernel-replay-beta-enabled", NO_REPLAY),
        switch(AttNoIntercept, "att-no-intercept", "a thread trace is started and stopped around a dispatch, so dispatches must be seen"),
        switch(SpmBetaEnabled, "spm-beta-enabled", NO_SPM),
        many(Spm, "spm", "COUNTER", NO_SPM),
        one(SpmSampleInterval, "spm-sample-interval", "N", NO_SPM),
        one(SpmSampleIntervalUnit, "spm-sample-interval-unit", "UNIT", NO_SPM),
    ]},
];

pub fn all() -> impl Iterator<Item = (&'static Flag, State)> {
    GROUPS.iter().flat_map(|group| group.flags.iter().map(|flag| (flag, group.state)))
}

impl Flag {
    pub fn long_names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ').filter(|name| name.len() > 1 && !name.starts_with("ROCPROF"))
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or(self.names)
    }

    pub fn variable(&self) -> Option<&'static str> {
        self.names.split(' ').find(|name| name.starts_with("ROCPROF"))
    }

    pub fn argument(&self, group: &Group) -> Arg {
        let short = self.names.split(' ').find_map(|name| name.parse::<char>().ok());
        let named = Arg::new(self.name())
            .long(self.name())
            .short(short)
            .visible_aliases(self.long_names().skip(1));
        let argument =
            named.help(self.help).help_heading(group.heading).hide(group.state != State::Works);
        match self.takes {
            Takes::Switch => {
                argument.value_name("BOOL").num_args(0..=1).default_missing_value("true")
            }
            Takes::Optional(value) => {
                argument.value_name(value).num_args(0..=1).default_missing_value("true")
            }
            Takes::One(value) => argument.value_name(value),
            Takes::Many(value) => {
                let may_be_empty = matches!(self.key, Pmc | Preload | OmptTrace | Spm);
                argument
                    .value_name(value)
                    .num_args(usize::from(!may_be_empty)..)
                    .action(ArgAction::Append)
            }
        }
    }
}

/// The long flag, without its dashes.
pub fn name_of(key: Key) -> &'static str {
    all().find(|(flag, _)| flag.key == key).map_or("", |(flag, _)| flag.name())
}
