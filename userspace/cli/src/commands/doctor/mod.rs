//! `rocprof-bpf doctor`

mod processes;

use std::{collections::BTreeSet, path::Path, process::ExitCode};

use anyhow::Context;
use rocprof_bpf_collector::{
    Config,
    host::{libraries, maps, process, topology},
    kernel::{Capabilities, Probes},
};
use rocprof_bpf_model::names::printable;
use rocprof_bpf_symbols::{elf::Elf, exports::Exports};

use super::self_test;
use crate::{embedded, invoker::Invoker, request};

#[derive(Default)]
struct Report {
    has_failure: bool,
}

impl Report {
    fn line(mark: &str, subject: &str, text: &str) {
        let _ = std::io::Write::write_all(
            &mut std::io::stdout(),
            format!("{mark:<5} {subject:<11} {}\n", printable(text)).as_bytes(),
        );
    }

    fn ok(&self, subject: &str, text: &str) {
        Self::line("ok", subject, text);
    }

    fn warn(&self, subject: &str, text: &str) {
        Self::line("warn", subject, text);
    }

    fn fail(&mut self, subject: &str, text: &str) {
        self.has_failure = true;
        Self::line("FAIL", subject, text);
    }
}

fn kernel(report: &mut Report) {
    let capabilities = Capabilities::detect();
    let release = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    if !capabilities.is_privileged {
        report.warn(
            "privileges",
            "without root, only what you launch is traced in full: for the whole host, use sudo",
        );
        return report.warn(
            "kernel",
            &format!("{release} can be checked only as root: run sudo rocprof-bpf doctor"),
        );
    }
    report.ok("privileges", "may load BPF programs");
    let config = Config { records_stacks: capabilities.has_sleepable_uprobes, ..Config::default() };
    match capabilities.check().and_then(|()| Probes::load(&config).map(drop)) {
        Ok(()) => report.ok("kernel", &format!("{release} accepts the probes")),
        Err(error) => return report.fail("kernel", &error.to_string()),
    }
    if !capabilities.has_process_filter {
        let when = if capabilities.has_uprobe_multi { "with --pid or a launch, " } else { "" };
        report.warn("kernel", &format!("{when}it takes probes one by one, so a trace is slow to end: use Linux 6.10 or later"));
    }
    if !capabilities.has_sleepable_uprobes {
        report.warn(
            "kernel",
            "--stacks works only in a launch: for running processes, use Linux 6.0 or later",
        );
    }
}

fn gpus(report: &Report) {
    let agents = topology::read();
    if let Some(complaint) = topology::complaint(&agents) {
        report.warn("GPUs", &complaint);
    }
    let gpus: Vec<_> = agents
        .into_iter()
        .filter_map(|agent| Some(format!("{} at {}", agent.name, agent.pci?)))
        .collect();
    match (gpus.is_empty(), Path::new("/dev/kfd").exists()) {
        (false, _) => report.ok("GPUs", &gpus.join(", ")),
        (true, true) => report.warn("GPUs", "the driver lists none: see `dmesg | grep amdgpu`"),
        (true, false) => report.warn("GPUs", "there is no /dev/kfd: load the amdgpu driver"),
    }
}

/// Returns the first HIP in the folders: a process's own is not to be trusted with running.
fn rocm_libraries(report: &Report, invoker: &Invoker) -> Option<String> {
    let in_folders = request::library_folders(invoker, None)
        .into_iter()
        .flat_map(|folder| libraries::in_folder(&folder));
    let in_folders = Vec::from_iter(in_folders);
    let mut seen = BTreeSet::new();
    let hip =
        in_folders.iter().find(|found| found.library.is_hip()).map(|found| found.path.clone());
    for found in in_folders.into_iter().chain(process::all().flat_map(libraries::mapped_by)) {
        if found.library.is_shim()
            || found.library.is_pytorchs()
            || !seen.insert((found.inode, found.library.stem))
        {
            continue;
        }
        let sites = found.open().map_err(Into::into).and_then(|file| {
            Exports::of(&Elf::new(file)?)?.sites(|name| found.library.domain_of(name).is_some())
        });
        match sites {
            Ok(sites) => {
                report.ok("libraries", &format!("{}: {} functions", found.path, sites.len()))
            }
            Err(error) => {
                report.warn("libraries", &format!("{} cannot be probed: {error}", found.path))
            }
        }
    }
    if seen.is_empty() {
        let fix = "any that a process loads is probed then; to have yours probed beforehand, pass --rocm-root";
        report.warn("libraries", &format!("none in /opt/rocm*, ROCM_PATH, LD_LIBRARY_PATH, the system's folders or a process: {fix}"));
    }
    hip
}

fn shim(report: &mut Report, invoker: &Invoker) {
    match embedded::unpack(invoker) {
        Ok(libraries) => report.ok("shim", &libraries.shim.display().to_string()),
        Err(error) => report.fail("shim", &format!("{error:#}")),
    }
    let lacks_shim = |pid: &u32| libraries::has_rocr(*pid) && !libraries::has_shim(*pid);
    let without: Vec<_> = process::all().filter(lacks_shim).map(|pid| pid.to_string()).collect();
    if !without.is_empty() {
        let fix = "for GPU times, start a job with `env $(rocprof-bpf shim-env) JOB`, or trace with --inject";
        report.warn("shim", &format!("not loaded in pid {}: {fix}", without.join(", ")));
    }
}

fn rocm_processes(report: &Report) {
    for pid in process::all() {
        let paths: Vec<_> = maps::code_of(pid).map(|mapping| mapping.path).collect();
        let Some(assessment) = processes::assess(&paths) else { continue };
        let name = process::read(pid, "comm", 64);
        let mapping = format!("{} (pid {pid}) maps {}", name.trim_end(), assessment.rocm);
        if assessment.lacks.is_empty() {
            report.ok("process", &mapping);
        } else {
            let lacks = assessment.lacks.join("; ");
            report.warn("process", &format!("{mapping}; its trace will lack {lacks}"));
        }
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Also trace a small program on the GPU, and check the trace
    #[arg(long)]
    self_test: bool,
}

pub fn run(arguments: &Arguments, invoker: Invoker) -> ExitCode {
    let mut report = Report::default();
    report.ok("version", concat!("rocprof-bpf ", env!("CARGO_PKG_VERSION")));
    kernel(&mut report);
    gpus(&report);
    let hip = rocm_libraries(&report, &invoker);
    rocm_processes(&report);
    shim(&mut report, &invoker);
    if arguments.self_test {
        let hip = hip.context("there is no libamdhip64 to test with: set ROCM_PATH");
        let checks = hip.and_then(|hip| self_test::run(hip.as_ref(), invoker));
        for (holds, text) in checks.unwrap_or_else(|error| vec![(false, format!("{error:#}"))]) {
            if holds { report.ok("self-test", &text) } else { report.fail("self-test", &text) }
        }
    }
    ExitCode::from(u8::from(report.has_failure))
}
