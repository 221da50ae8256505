//! A host with containers: who is who, selecting among them, and their files.

use std::{collections::BTreeMap, fs, path::Path};

use end_to_end::{Container, Image, Recording, Rocm, Running, Stage, counts, readers};
use rocprof_bpf_model::{Process, Timing, label};
use serde_json::json;
use testbed::paths;

/// What `streams` launches: one kernel as it sets up, and these in each step.
const PER_STEP: usize = 16;

fn owner(trace: &Recording, thread: rocprof_bpf_model::ThreadId) -> &Process {
    &trace.definitions.processes[&trace.definitions.threads[&thread].process]
}

/// The launch calls and the timed kernels of each process, by its title.
fn work_by_title(trace: &Recording) -> BTreeMap<String, (usize, usize)> {
    let calls =
        counts(trace.calls_to("hipLaunchKernel").iter().map(|it| owner(trace, it.thread).title()));
    let timed = trace.dispatches.iter().filter(|it| matches!(it.timing, Timing::Ran(_)));
    let kernels = counts(
        timed
            .filter(|it| it.origin.flow.is_some())
            .map(|it| owner(trace, it.origin.thread).title()),
    );
    calls
        .into_iter()
        .map(|(title, calls)| (title.clone(), (calls, kernels.get(&title).copied().unwrap_or(0))))
        .collect()
}

fn in_pod(container: &mut Container, pod: &str) {
    container.config["annotations"] = json!({
        "io.kubernetes.cri.container-name": "trainer", "io.kubernetes.cri.image-name": "rocm/train:6.3",
        "io.kubernetes.cri.sandbox-name": pod, "io.kubernetes.cri.sandbox-namespace": "ml",
    });
}

fn holds_a_file_in(tracer: &Running, folder: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", tracer.pid())).unwrap().flatten();
    descriptors.filter_map(|it| it.path().read_link().ok()).any(|it| it.starts_with(folder))
}

#[test]
fn three_containers_and_a_host_process_on_two_rocms_are_told_apart() {
    let stage = Stage::new(Rocm::main());
    let [new, old] = [Rocm::main(), Rocm::V5_2].map(|rocm| Image::new(&stage, rocm));
    let mut first = Container::new(&stage, "runc", "first", &new, "@streams 3");
    in_pod(&mut first, "llm-0");
    for variable in ["RANK=5", "TOKEN=hunter2", "ROCR_VISIBLE_DEVICES=1"] {
        first.push("/process/env", variable.into());
    }
    let mut second = Container::new(&stage, "runc", "second", &old, "@streams 4");
    second.push("/linux/namespaces", json!({"type": "user"}));
    for map in ["uidMappings", "gidMappings"] {
        second.config["linux"][map] = json!([{"containerID": 0, "hostID": 0, "size": 65536}]);
    }
    let mut workloads = vec![first.start_paused(), second.start_paused()];
    workloads.push(Running::paused_at(&mut stage.workload_with_shim("@streams 2"), "ready"));
    let mut tracer = stage.start_tracing("--all-processes -o host -f rpb pftrace");
    workloads.iter_mut().for_each(Running::resume);
    workloads.into_iter().for_each(|it| drop(it.finish().succeeded()));
    let second_title = format!("{}/streams", second.id);
    drop((first, second));
    // Its image's only other container has gone, and it is over in a moment.
    let brief = Container::new(&stage, "runc", "brief", &new, "@hello");
    brief.start().finish().succeeded();
    let brief_title = format!("{}/hello", brief.id);
    drop(brief);
    assert!(holds_a_file_in(&tracer, &new.layer));
    fs::remove_dir_all(&new.layer).unwrap();
    tracer.wait_until("the image let go", |it| !holds_a_file_in(it, &new.layer));
    assert!(holds_a_file_in(&tracer, &old.layer));
    tracer.interrupt();

    let trace = stage.recording("host").complete();
    let expected = [
        ("ml/llm-0/trainer/streams rank 5".to_owned(), 3 * PER_STEP),
        (second_title, 4 * PER_STEP),
        ("streams".into(), 2 * PER_STEP),
        (brief_title, 1),
    ];
    assert_eq!(
        work_by_title(&trace),
        expected.clone().map(|(title, count)| (title, (count, count))).into()
    );
    assert_eq!(trace.calls_to("hipMalloc").len(), 2);
    let first =
        trace.definitions.processes.values().find(|it| it.label(label::POD).is_some()).unwrap();
    assert_eq!(
        (first.pid.inner, first.label(label::IMAGE), first.label(label::USER)),
        (1, Some("rocm/train:6.3"), Some("root"))
    );
    assert!(!format!("{:?}", trace.others).contains("hunter2"));
    // Each used its own first GPU.
    let gpus = counts(trace.dispatches.iter().map(|it| {
        (
            owner(&trace, it.origin.thread).id == first.id,
            trace.definitions.agents[&it.agent.unwrap()].pci.unwrap().to_string(),
        )
    }));
    let [(false, usual), (true, chosen)] = &gpus.into_keys().collect::<Vec<_>>()[..] else {
        panic!("more GPUs")
    };
    assert!(usual < chosen);

    let query = "select p.name, count(*) from slice join process_track t on t.id = track_id \
        join process p using (upid) where category = 'kernel_dispatch' group by 1 order by 1";
    let [shown] = readers::perfetto(&stage, "host", [query]);
    let shown: BTreeMap<String, usize> =
        serde_json::from_value::<Vec<_>>(shown).unwrap().into_iter().collect();
    assert!(expected.iter().all(|(title, count)| shown[title] >= *count), "{shown:?}");
}

#[test]
fn each_selector_traces_only_its_processes_even_from_inside_a_container() {
    let stage = Stage::new(Rocm::main());
    let image = Image::new(&stage, Rocm::main());
    let mut pod = Container::new(&stage, "runc", "pod", &image, "@calls 10");
    in_pod(&mut pod, "llm-0");
    let mut plain = Container::new(&stage, "runc", "plain", &image, "@calls 20");
    plain.config["process"]["user"]["uid"] = 4242.into();
    let mut job = stage.workload("@calls 40");
    let mut workloads = vec![
        pod.start_paused(),
        plain.start_paused(),
        Running::paused_at(job.env("SLURM_JOB_ID", "77"), "ready"),
    ];
    let cases = [
        ("--pod ml/llm-0".into(), 10),
        (format!("--container trainer {}", plain.id), 30),
        (format!("--cgroup /{}", plain.id), 20),
        ("--user 4242".into(), 20),
        ("--slurm-job 77".into(), 40),
        ("--comm calls --user root".to_owned(), 50),
    ];
    let start = |(index, (flags, _)): (usize, &(String, usize))| {
        stage.start_tracing(&format!("{flags} -f rpb -o {index}"))
    };
    let tracers: Vec<_> = cases.iter().enumerate().map(start).collect();

    let output = stage.path("boxed-output");
    fs::create_dir(&output).unwrap();
    let line = format!(
        "{} --cgroup /{} -f rpb -d {} -o boxed",
        paths::product().display(),
        pod.id,
        output.display()
    );
    let mut boxed = Container::new(&stage, "runc", "tracer", &image, &line);
    boxed.share(&output);
    boxed.config["process"]["env"] = json!(["ROCPROF_BPF_CACHE_DIR=/tmp/cache"]);
    boxed.config["linux"]["namespaces"] = json!([{"type": "mount"}]);
    let granted = ["SYS_ADMIN", "BPF", "PERFMON", "SYS_PTRACE", "DAC_READ_SEARCH"]
        .map(|it| format!("CAP_{it}"));
    boxed.config["process"]["capabilities"] =
        json!({"bounding": granted, "effective": granted, "permitted": granted});
    let mut boxed_tracer = boxed.start();
    boxed_tracer.wait_for_stderr("tracing");

    workloads.iter_mut().for_each(Running::resume);
    workloads.into_iter().for_each(|it| drop(it.finish().succeeded()));
    for (index, (tracer, (flags, calls))) in tracers.into_iter().zip(cases).enumerate() {
        tracer.interrupt();
        assert_eq!(stage.recording(&index.to_string()).calls.len(), calls, "{flags}");
    }
    boxed_tracer.interrupt();
    assert_eq!(stage.recording("boxed-output/boxed").calls.len(), 10);
    stage.run("--pod a --pid 1").refused(2, "remove --pid");
    stage.run("--user no-such-user").refused(2, "no such user");
}

#[test]
fn libraries_that_are_deleted_replaced_stripped_or_side_by_side_are_traced() {
    let stage = Stage::new(Rocm::main());
    let path = stage.path("libamdhip64-1a2b3c.so");
    let mut workloads = Vec::new();
    // The second replaces the first, and has no section table. Each program is linked to a third.
    for rocm in [Rocm::V7_2, Rocm::V5_2] {
        let mut bytes = fs::read(rocm.libraries().join("libamdhip64.so")).unwrap();
        if rocm == Rocm::V5_2 {
            bytes[0x28..0x30].fill(0);
            bytes[0x3c..0x40].fill(0);
        }
        fs::write(&path, bytes).unwrap();
        let mut command = stage.workload(&format!("@loads_late {}", path.display()));
        // HIP 5.2 asks for an executable stack, which a newer glibc gives only at the start.
        command.env("GLIBC_TUNABLES", "glibc.rtld.execstack=2");
        workloads.push(Running::paused_at(&mut command, "loaded"));
        fs::remove_file(&path).unwrap();
    }
    let tracer = stage.start_tracing("--all-processes --hip-runtime-trace -o odd -f rpb");
    workloads.iter_mut().for_each(Running::resume);
    workloads.into_iter().for_each(|it| drop(it.finish().succeeded()));
    tracer.interrupt();

    let trace = stage.recording("odd").complete();
    let codes = counts(trace.calls.iter().map(|call| trace.argument(call, "hip_error")));
    assert_eq!(
        codes,
        [("hipErrorInvalidValue".into(), 2), ("hipErrorOutOfMemory".into(), 2)].into()
    );
}
