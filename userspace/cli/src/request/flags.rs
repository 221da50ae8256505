//! Every flag, as one table. The command line, job files and variables all read it.

use clap::{Arg, ArgAction, Command, value_parser};

use crate::{
    commands::{agent, diff, doctor, dump, fleet, hang, manual, merge, report, self_test, top},
    launch::helper,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// An optional true or false.
    Switch,
    One(&'static str),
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
    /// The long name, then any others: one letter for a short flag, capitals for a variable.
    names: &'static str,
    pub takes: Takes,
    pub help: &'static str,
}

pub struct Group {
    pub heading: &'static str,
    pub state: State,
    /// Whether `convert` takes these too.
    converts: bool,
    pub flags: &'static [Flag],
}

const fn switch(names: &'static str, help: &'static str) -> Flag {
    Flag { names, takes: Takes::Switch, help }
}

const fn one(names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { names, takes: Takes::One(value), help }
}

const fn many(names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { names, takes: Takes::Many(value), help }
}

const fn tracing(heading: &'static str, flags: &'static [Flag]) -> Group {
    Group { heading, state: State::Works, converts: false, flags }
}

const fn output(heading: &'static str, flags: &'static [Flag]) -> Group {
    Group { heading, state: State::Works, converts: true, flags }
}

const NO_BUFFER: &str = "the trace is streamed, so there is no Perfetto buffer to set up";
const NO_SDK: &str = "rocprofiler-sdk is not loaded";
const NO_GROUPS: &str =
    "counters are not taken in turns within one run; give a pmc: line for each group";

#[rustfmt::skip]
pub static GROUPS: &[Group] = &[
    tracing("Whom to trace", &[
        switch("all-processes", "Every ROCm process on the host, running or yet to start"),
        many("pid p attach", "PID", "These running processes"),
        one("duration", "TIME", "Stop after this long, such as 10s or 2m [default: until Ctrl-C or exit]"),
        one("attach-duration-msec", "MSEC", "The same, in milliseconds"),
    ]),
    tracing("Which of the host's processes; each implies --all-processes", &[
        many("container", "NAME|ID", "In these containers"),
        many("pod", "[NAMESPACE/]NAME", "In these Kubernetes pods"),
        many("cgroup", "PATH", "In or below these cgroups"),
        many("user", "NAME|UID", "Of these users"),
        many("comm", "NAME", "With these names"),
        many("slurm-job", "ID", "Of these Slurm jobs"),
    ]),
    tracing("Detail and cost", &[
        switch("stacks", "Record who called each launch, copy, allocation and synchronization"),
        one("max-overhead", "PERCENT", "Stop probing, for a while, a function that costs a thread more; or off [default: 2% host-wide with no domain flag, else off]"),
        switch("inject", "Load the shim into running processes that lack it, for GPU times"),
    ]),
    tracing("What to trace [default: HIP calls but chatty ones, rocJPEG, markers, kernels and copies]", &[
        switch("sys-trace s", "Everything"),
        switch("runtime-trace r", "Everything but HSA and HIP compiler calls"),
        switch("hip-trace", "HIP calls of both kinds below"),
        switch("hip-runtime-trace ROCPROF_HIP_RUNTIME_API_TRACE", "hip* calls"),
        switch("hip-compiler-trace ROCPROF_HIP_COMPILER_API_TRACE", "__hip* calls, which the compiler adds"),
        switch("hsa-trace", "HSA calls of all four kinds below"),
        switch("hsa-core-trace ROCPROF_HSA_CORE_API_TRACE", "Core hsa_* calls"),
        switch("hsa-amd-trace ROCPROF_HSA_AMD_EXT_API_TRACE", "hsa_amd_* calls"),
        switch("hsa-image-trace ROCPROF_HSA_IMAGE_EXT_API_TRACE", "HSA image calls"),
        switch("hsa-finalizer-trace ROCPROF_HSA_FINALIZER_EXT_API_TRACE", "HSA finalizer calls"),
        switch("marker-trace ROCPROF_MARKER_API_TRACE", "ROCTx marks, ranges, names and pauses"),
        switch("kernel-trace ROCPROF_KERNEL_TRACE", "Kernels, timed on the GPU"),
        switch("memory-copy-trace ROCPROF_MEMORY_COPY_TRACE", "Copies, timed on the GPU"),
        switch("memory-allocation-trace ROCPROF_MEMORY_ALLOCATION_TRACE", "Allocations, and GPU memory in use"),
        switch("scratch-memory-trace ROCPROF_SCRATCH_MEMORY_TRACE", "Scratch memory of queues"),
        switch("rccl-trace ROCPROF_RCCL_API_TRACE", "RCCL calls"),
        switch("rocdecode-trace ROCPROF_ROCDECODE_API_TRACE", "rocDecode calls"),
        switch("rocjpeg-trace ROCPROF_ROCJPEG_API_TRACE", "rocJPEG calls"),
    ]),
    tracing("When to trace", &[
        many("collection-period P", "DELAY:LENGTH:REPEAT", "Collect only in these periods; a REPEAT of 0 is for ever"),
        one("collection-period-unit", "UNIT", "hour, min, sec, msec, usec or nsec [default: sec]"),
        switch("selected-regions ROCPROF_SELECTED_REGIONS", "Collect only between roctxProfilerResume and roctxProfilerPause"),
    ]),
    output("Output", &[
        one("output-directory d ROCPROF_OUTPUT_PATH", "DIR", "Write DIR/NAME_<kind> [default: the working folder]"),
        one("output-file o ROCPROF_OUTPUT_FILE_NAME", "NAME", "It and DIR may hold keys such as %pid% and %hostname%"),
        many("output-format f ROCPROF_OUTPUT_FORMAT", "FORMAT", "pftrace, csv, json, otf2, rocpd, folded, pprof, or rpb to keep the recording [default: pftrace]"),
        one("dialect ROCPROF_BPF_DIALECT", "VERSION", "Spell as rocprofv3 6.2 or 7.0 does [default: 6.2]"),
        one("agent-index A ROCPROF_AGENT_INDEX", "KIND", "absolute, relative or type-relative; implies --dialect 7.0"),
        switch("group-by-queue ROCPROF_GROUP_BY_QUEUE", "A track for each queue; false for each HIP stream [default: true]"),
        switch("mangled-kernels M", "Leave kernel names mangled"),
        switch("truncate-kernels T ROCPROF_TRUNCATE_KERNELS", "Cut kernel names to the bare function"),
        switch("kernel-rename ROCPROF_KERNEL_RENAME", "Name each kernel after the ROCTx range that launched it"),
        one("minimum-output-data", "KB", "Write no files for less data than this"),
        switch("output-config ROCPROF_OUTPUT_CONFIG_FILE", "Also write the settings, as NAME_config.json"),
        one("log-level", "LEVEL", "fatal, error, warning, info, trace, env or config [default: warning]"),
    ]),
    output("Statistics", &[
        switch("stats ROCPROF_STATS", "Write NAME_*_stats.csv"),
        switch("summary S ROCPROF_STATS_SUMMARY", "Print one table of all domains"),
        switch("summary-per-domain D ROCPROF_STATS_SUMMARY_PER_DOMAIN", "Print a table for each domain"),
        many("summary-groups", "REGEX", "Print a table for the domains that match each"),
        one("summary-output-file ROCPROF_STATS_SUMMARY_OUTPUT", "FILE", "stderr, stdout, or a name for NAME_FILE.txt [default: stderr]"),
        one("summary-units u ROCPROF_STATS_SUMMARY_UNITS", "UNIT", "sec, msec, usec or nsec [default: nsec]"),
    ]),
    output("rocprofv2's text trace, on standard output", &[
        switch("hip-api ROCPROFILER_HIP_API_TRACE", "HIP calls"),
        switch("hip-activity ROCPROFILER_HIP_ACTIVITY_TRACE", "Kernels and copies"),
        switch("hsa-api ROCPROFILER_HSA_API_TRACE", "HSA calls"),
        switch("hsa-activity ROCPROFILER_HSA_ACTIVITY_TRACE", "Copies"),
        switch("roctx-trace ROCPROFILER_ROCTX_TRACE", "ROCTx marks and ranges"),
    ]),
    tracing("Inside kernels. Not yet run on hardware; check there with: rocprof-bpf --pmc SQ_WAVES --att -- APP", &[
        many("pmc", "COUNTER", "Read these hardware counters around each dispatch"),
        one("extra-counters E", "FILE", "More definitions, written as in ROCm's counter_defs.yaml"),
        switch("list-avail L", "List each GPU's counters"),
        switch("att advanced-thread-trace", "Trace the instructions of each kernel's first dispatch"),
        one("att-target-cu", "N", "On this compute unit of each engine [default: 1]"),
        one("att-shader-engine-mask", "MASK", "On these shader engines [default: 0x1]"),
        one("att-simd-select", "MASK", "On these SIMDs; from gfx10, on the one with this number [default: 0xF]"),
        one("att-buffer-size", "BYTES", "Of GPU memory for the trace [default: 0x10000000]"),
        many("att-gpu-index", "N", "On these of the process's GPUs [default: all]"),
        switch("att-serialize-all", "Keep other dispatches off the GPU meanwhile"),
        many("att-perfcounters", "NAME[:SIMDS]", "Also read up to eight SQ counters during the trace"),
        one("att-perfcounter-ctrl", "N", "How often, from 1 (most) to 32"),
        one("att-activity", "N", "Read the counters of the viewer's activity summary, that often"),
        switch("pc-sampling-beta-enabled ROCPROFILER_PC_SAMPLING_BETA_ENABLED", "Allow PC sampling, which needs the next three"),
        one("pc-sampling-method", "METHOD", "host_trap or stochastic"),
        one("pc-sampling-unit", "UNIT", "time (microseconds), cycles or instructions"),
        one("pc-sampling-interval", "N", "Units between samples"),
        one("kernel-include-regex", "REGEX", "Only kernels whose names hold this"),
        one("kernel-exclude-regex", "REGEX", "No kernels whose names hold this"),
        many("kernel-iteration-range", "RANGE", "Only these runs of each kernel, such as 1 5-8"),
        one("dispatch-count", "N", "Only the next N that match; then --pid ends [default: 1 for --att with --pid]"),
    ]),
    output("Finding ROCm", &[
        one("rocm-root", "DIR", "Also look for ROCm's libraries and counters under DIR"),
        many("att-library-path", "DIR", "Look under these for the thread trace decoder [env: ROCPROF_ATT_LIBRARY_PATH]"),
    ]),
    tracing("Launching", &[
        one("input i", "FILE", "Run each job of this JSON or YAML file, or each pmc: line of this .txt"),
        many("preload ROCPROF_PRELOAD", "LIB", "Add these to the application's LD_PRELOAD"),
        switch("echo", "Check the settings, print the command, and run nothing"),
    ]),
    Group { heading: "Accepted from rocprofv3, with no effect", state: State::HasNoEffect, converts: false, flags: &[
        one("perfetto-backend", "KIND", NO_BUFFER),
        one("perfetto-buffer-size", "KB", NO_BUFFER),
        one("perfetto-buffer-fill-policy", "POLICY", NO_BUFFER),
        one("perfetto-shmem-size-hint", "KB", NO_BUFFER),
        switch("disable-signal-handlers", "no signal handler is put into the application"),
        one("sdk-soversion", "N", NO_SDK),
        one("sdk-version", "VERSION", NO_SDK),
        switch("readlink", NO_SDK),
        switch("realpath", NO_SDK),
        switch("suppress-marker-preload", "no ROCTx library is preloaded"),
    ]},
    Group { heading: "Refused", state: State::Refused, converts: false, flags: &[
        switch("kokkos-trace", "it needs rocprofiler-sdk's Kokkos tool; load a Kokkos connector for ROCTx and use --marker-trace"),
        one("benchmark-mode", "MODE", "it measures rocprofiler-sdk, which is not loaded"),
        many("pmc-groups", "COUNTER", NO_GROUPS),
        one("pmc-group-interval", "N", NO_GROUPS),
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

    fn argument(&self, group: &Group) -> Arg {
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
            Takes::One(value) => argument.value_name(value),
            Takes::Many(value) => {
                let may_be_empty = matches!(self.name(), "pmc" | "preload");
                argument
                    .value_name(value)
                    .num_args(usize::from(!may_be_empty)..)
                    .action(ArgAction::Append)
            }
        }
    }
}

fn arguments(is_wanted: impl Fn(&Group) -> bool) -> impl Iterator<Item = Arg> {
    let groups = GROUPS.iter().filter(move |group| is_wanted(group));
    groups.flat_map(|group| group.flags.iter().map(move |flag| flag.argument(group)))
}

/// For a command that writes traces.
pub fn output_arguments() -> impl Iterator<Item = Arg> {
    arguments(|group| group.converts)
}

pub fn named(names: &[&str]) -> impl Iterator<Item = Arg> {
    arguments(|_| true).filter(|it| names.contains(&it.get_id().as_str()))
}

pub const APPLICATION: &str = "application";
pub const RECORDING: &str = "recording";

/// With the commands that only this program and its packaging use.
pub fn command() -> Command {
    let helpers = [
        rocprof_bpf_collector::code::helper::COMMAND,
        rocprof_bpf_export::inspect::helper::COMMAND,
    ];
    public_command()
        .subcommands([helper::command(), self_test::command(), manual::command()])
        .subcommands(helpers.map(|it| Command::new(it).hide(true)))
}

pub fn public_command() -> Command {
    let application = Arg::new(APPLICATION).value_name("APP").last(true).num_args(1..);
    let recording = Arg::new(RECORDING).value_name("REC").required(true).help("An .rpb file");
    let version =
        Arg::new("version").short('v').short_alias('V').long("version").action(ArgAction::Version);
    let convert =
        Command::new("convert").about("Write a recording in other formats; needs no root");
    Command::new("rocprof-bpf")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage(
            "sudo rocprof-bpf --all-processes [--duration 10s] [OPTIONS]\n       \
             sudo rocprof-bpf --pid PID [OPTIONS]\n       \
             rocprof-bpf [OPTIONS] -- APP [ARGS]...\n       \
             rocprof-bpf COMMAND",
        )
        .disable_version_flag(true)
        .args_override_self(true)
        .args_conflicts_with_subcommands(true)
        .arg(version.help("Print the version"))
        .arg(
            application
                .value_parser(value_parser!(std::ffi::OsString))
                .help("The application to run and trace"),
        )
        .args(arguments(|_| true))
        .subcommand(
            convert
                .arg(recording.value_parser(value_parser!(std::path::PathBuf)))
                .args(output_arguments()),
        )
        .subcommands([top::command(), report::command(), hang::command(), diff::command()])
        .subcommands([agent::command(), dump::command(), fleet::command(), merge::command()])
        .subcommand(doctor::command())
        .subcommand(
            Command::new("shim-env")
                .about("Print the KEY=VALUE lines that give any process GPU times"),
        )
        .subcommands(crate::commands::install::commands())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_makes_a_valid_command() {
        command().debug_assert();
    }

    fn spellings(command: &Command) -> Vec<String> {
        let mut all = vec![String::new()];
        for it in command.get_arguments() {
            let long = it.get_long().into_iter().chain(it.get_all_aliases().into_iter().flatten());
            all.extend(
                long.map(|it| format!(" --{it}")).chain(it.get_short().map(|it| format!(" -{it}"))),
            );
            all.extend(it.get_env().map(|it| format!(" ${}", it.display())));
        }
        all.extend(command.get_subcommands().flat_map(spellings).map(|it| format!(" {it}")));
        all.into_iter().map(|rest| format!("{}{rest}", command.get_name())).collect()
    }

    #[test]
    fn no_command_flag_or_variable_of_a_release_is_gone() {
        let variables =
            all().filter_map(|(flag, _)| Some(format!("rocprof-bpf ${}", flag.variable()?)));
        testbed::promises::keep("flags", spellings(&public_command()).into_iter().chain(variables));
    }

    #[test]
    fn the_manual_lists_every_flag() {
        let manual = concat!(
            include_str!("../../../../docs/rocprofv3.md"),
            include_str!("../../../../docs/containers.md"),
            include_str!("../../../../docs/kernels.md"),
            include_str!("../../../../docs/tracing.md")
        );
        for (flag, _) in all() {
            for name in flag
                .long_names()
                .map(|name| format!("`--{name}"))
                .chain(flag.variable().map(String::from))
            {
                assert!(manual.contains(&name), "{name} is not in the docs");
            }
        }
    }
}
