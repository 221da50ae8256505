//! Jobs are named as their owners know them.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
};

use end_to_end::{Container, Image, Rocm, Running, Stage};
use rocprof_bpf_model::{Process, label};
use serde_json::json;
use testbed::{paths, python};

fn traced(stage: &Stage, mut workloads: Vec<Running>) -> Vec<Process> {
    let tracer = stage.start_tracing("--all-processes -f rpb -o it");
    // One pauses again before it ends.
    workloads.iter_mut().for_each(|workload| workload.type_in("\n\n"));
    workloads.into_iter().for_each(|workload| drop(workload.finish().succeeded()));
    tracer.interrupt();
    stage.recording("it").definitions.processes.values().cloned().collect()
}

#[test]
fn a_leader_and_its_worker_are_one_job() {
    let stage = Stage::new(Rocm::main());
    let image = Image::new(&stage, stage.rocm);
    let mut pods = ["vllm-0", "vllm-0-1"].map(|name| {
        let mut pod = Container::new(&stage, "runc", name, &image, "@calls 10");
        pod.config["annotations"] =
            json!({"io.kubernetes.pod.name": name, "io.kubernetes.pod.namespace": "ml"});
        pod.push("/process/env", "LWS_LEADER_ADDRESS=vllm-0.vllm.ml".into());
        pod
    });
    let processes = traced(&stage, pods.iter_mut().map(Container::start_paused).collect());
    assert_eq!(Vec::from_iter(processes.iter().map(Process::job)), ["ml/vllm"; 2]);
}

/// Debian's Python has its own copy of `environ`. The module is built for that version alone.
#[test]
fn a_process_that_has_set_its_title_keeps_its_rank_and_job() {
    let stage = Stage::new(Rocm::main());
    let retitle = "import setproctitle; setproctitle.setproctitle('VLLM::Worker_TP3')";
    fs::write(stage.path("sitecustomize.py"), retitle).unwrap();
    let packages = paths::tools().join("python/lib/python3.11/site-packages");
    let mut command = stage.workload(&stage.python_line(&python::interpreter("3.11")));
    command.env("PYTHONPATH", format!(".:{}", packages.display()));
    let worker = Running::paused_at(command.env("RANK", "3").env("SLURM_JOB_ID", "77"), "ready");
    assert!(
        !fs::read_to_string(format!("/proc/{}/environ", worker.pid())).unwrap().contains("RANK")
    );
    let [process] = &traced(&stage, vec![worker])[..] else { panic!() };
    assert_eq!((process.label(label::RANK), &process.job()[..]), (Some("3"), "77"));
}

/// The cgroups that Slurm 26.05 makes for one step, under one of the test's own.
struct Step {
    top: PathBuf,
    folder: PathBuf,
}

impl Step {
    fn new(sluid: &str) -> Self {
        let first_version = Path::new("/sys/fs/cgroup/cpu");
        let root = if first_version.exists() { first_version } else { Path::new("/sys/fs/cgroup") };
        let top = root.join(format!("rocprof-bpf-test-{}-{sluid}", std::process::id()));
        Self { folder: top.join(format!("slurmstepd.scope/{sluid}/step_0")), top }
    }

    fn adopt(&self, inner: &str, process: &Running) {
        let folder = self.folder.join(inner);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cgroup.procs"), process.pid().to_string()).unwrap();
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let mut find = std::process::Command::new("find");
        let _ = find.arg(&self.top).args(["-depth", "-type", "d", "-delete"]).status();
    }
}

/// The daemon is a stand-in: `cat` under its name and title.
#[test]
fn a_job_of_slurm_26_05_has_its_number_or_else_its_sluid() {
    let stage = Stage::new(Rocm::main());
    let steps = ["s5K1KKYAYG5D00", "sEKNKTV3WPV500"].map(Step::new);
    std::os::unix::fs::symlink("/bin/cat", stage.path("slurmstepd")).unwrap();
    let daemon =
        Running::start(stage.command(stage.path("slurmstepd")).arg0("slurmstepd: [3385.0]"));
    steps[0].adopt("slurm", &daemon);
    let tasks = steps.iter().map(|step| {
        let task = Running::paused_at(&mut stage.workload("@calls 10"), "ready");
        step.adopt("user/task_0", &task);
        task
    });
    let mut jobs: Vec<_> = traced(&stage, tasks.collect()).iter().map(Process::job).collect();
    jobs.sort();
    assert_eq!(jobs, ["3385", "sEKNKTV3WPV500"]);
}

#[test]
fn a_gpu_whose_topology_cannot_be_read_is_named() {
    let stage = Stage::new(Rocm::main()).with_state();
    let variables = stage.device_variables();
    let (_, root) = variables.iter().find(|(key, _)| *key == "SIM_DEVICE_ROOT").unwrap();
    Running::start(stage.command("cp").args(["-r", root, "sysfs"])).finish().succeeded();
    fs::remove_file(stage.path("sysfs/sys/devices/virtual/kfd/kfd/topology/nodes/2/properties"))
        .unwrap();
    let start =
        |line| Running::start(stage.tracer(line).env("SIM_DEVICE_ROOT", stage.path("sysfs")));
    let complaint = "cannot read node 2 of the GPU topology";
    assert!(start("doctor").finish().stdout.contains(complaint));
    let mut tracer = start("--all-processes -f rpb");
    tracer.wait_for_stderr("tracing");
    assert!(tracer.interrupt().stderr.contains(complaint));
}
