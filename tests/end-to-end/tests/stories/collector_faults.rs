//! Whatever happens to the collector or the host, the job is unharmed and no loss goes unsaid.

use std::{fs, time::Duration};

use end_to_end::{Agent, Rocm, Running, Stage, Witness, device_log};
use rocprof_bpf_model::{Event, GapReason, Time};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use testbed::paths;

const JOB: &str = "@streams 20";
const LAUNCHES: usize = 20 * 16;

struct Scene {
    stage: Stage,
    witness: Witness,
    job: Option<Running>,
    result: String,
}

impl Scene {
    fn new() -> Self {
        let stage = Stage::new(Rocm::main());
        let result = Running::start(&mut stage.workload(JOB)).finish().succeeded().stdout;
        let job = Some(Running::paused_at(&mut stage.workload_with_shim(JOB), "ready"));
        Self { witness: Witness::start(&stage), stage, job, result }
    }

    fn run_job(&mut self) {
        assert!(self.witness.has_probes());
        assert!(self.job.take().unwrap().finish().succeeded().stdout.ends_with(&self.result));
    }

    fn has_it_all(&self, name: &str) {
        let trace = self.stage.recording(name).complete();
        assert_eq!(
            (trace.calls_to("hipLaunchKernel").len(), trace.dispatches.len()),
            (LAUNCHES, LAUNCHES)
        );
        assert!(
            trace
                .dispatches
                .iter()
                .all(|it| it.timing.caveat().is_none() && it.origin.flow.is_some())
        );
        self.witness.sees_the_probes_go();
    }
}

#[test]
fn it_is_stopped_for_ten_seconds() {
    let mut scene = Scene::new();
    let tracer = scene.stage.start_tracing("--all-processes -r -f rpb -o stopped");
    // The job ends while the collector is stopped, so the collector must have heard of it by then.
    scene.stage.wait_until_recorded("stopped", |event| matches!(event, Event::Process(_)));
    tracer.signal(Signal::STOP);
    scene.run_job();
    // This waits for nothing. It is the fault itself, and outlasts each timeout of the collector's.
    std::thread::sleep(Duration::from_secs(10));
    tracer.signal(Signal::CONT);
    tracer.interrupt();
    scene.has_it_all("stopped");
}

#[test]
fn three_run_at_once() {
    let mut scene = Scene::new();
    let own = format!("--pid {}", scene.job.as_ref().unwrap().pid());
    let tracers = [
        ("first", "--all-processes -r"),
        ("second", "--all-processes -s --stacks"),
        ("third", &own),
    ]
    .map(|(name, flags)| (name, scene.stage.start_tracing(&format!("{flags} -f rpb -o {name}"))));
    scene.run_job();
    let names = tracers.map(|(name, tracer)| (name, tracer.interrupt()).0);
    names.into_iter().for_each(|name| scene.has_it_all(name));
}

#[test]
fn its_disk_fills() {
    let mut scene = Scene::new();
    let (stage, product) = (&scene.stage, paths::product());
    fs::create_dir(stage.path("small")).unwrap();
    let script = format!(
        "mount -t tmpfs -o size=64k none small; {} --all-processes -r -f rpb -d small -o full; echo $?; cp small/* .",
        product.display()
    );
    let mut tracer = Running::start(stage.command("unshare").args(["-m", "sh", "-c", &script]));
    tracer.wait_for_stderr("tracing");
    let mut flood = Running::paused_at(&mut stage.workload("@calls 1000000"), "ready");
    scene.run_job();
    tracer.wait_until("its first chunk", |it| {
        let sizes = fs::read_dir(format!("/proc/{}/cwd/small", it.pid()))
            .unwrap()
            .flatten()
            .map(|it| it.metadata().unwrap().len());
        sizes.sum::<u64>() > 10_000
    });
    flood.resume();
    flood.finish().succeeded();
    let said = tracer.finish();
    assert!(said.stdout == "1\n" && said.stderr.contains("No space left"), "{said:?}");
    scene.witness.sees_the_probes_go();
    assert!(!scene.stage.recording("full").calls_to("hipLaunchKernel").is_empty());
    assert!(
        scene
            .stage
            .run("convert full_results.rpb -f json")
            .succeeded()
            .stderr
            .contains("cut short")
    );
}

#[test]
fn it_runs_out_of_descriptors() {
    let mut scene = Scene::new();
    let mut tracer =
        scene.stage.start_tracing("--all-processes -r -f rpb -o starved --log-level info");
    let (pid, limit) =
        (Pid::from_raw(tracer.pid() as i32), rustix::process::getrlimit(Resource::Nofile));
    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    scene.run_job();
    let copy = scene.stage.path("libamdhip64-0.so");
    fs::copy(scene.stage.rocm.libraries().join("libamdhip64.so"), &copy).unwrap();
    let late = Running::paused_at(
        &mut scene.stage.workload(&format!("@loads_late {}", copy.display())),
        "loaded",
    );
    tracer.wait_until("its complaint", |it| it.stderr().contains("libamdhip64-0.so"));
    prlimit(pid, Resource::Nofile, before).unwrap();
    late.finish().succeeded();
    let said = tracer.interrupt().stderr;
    let warning =
        said.lines().find(|it| it.starts_with("warning") && it.contains("libamdhip64-0.so"));
    assert!(warning.is_some_and(|line| line.contains("Too many open files")), "{said}");
    assert_eq!(scene.stage.recording("starved").calls_to("hipLaunchKernel").len(), LAUNCHES);
    scene.witness.sees_the_probes_go();
}

#[test]
fn the_wall_clock_steps() {
    let stage = Stage::new(Rocm::main());
    let set_clock = |offset: &str| fs::write(stage.path("clock"), offset).unwrap();
    let variables = [
        ("LD_PRELOAD", "/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1"),
        ("FAKETIME_TIMESTAMP_FILE", "clock"),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("NO_FAKE_STAT", "1"),
    ];
    set_clock("+0");
    let mut job = Running::paused_at(&mut stage.workload_with_shim(JOB), "ready");
    let mut agent = Agent::start_with(&stage, "node", "recorder.keep = '1d'", &variables);
    agent.wait_for("processes", |it| it == 1.0);
    job.resume();
    let logged = device_log::kernels(&stage, job.finish().succeeded().pid);
    agent.wait_for("processes", |it| it == 0.0);
    for offset in ["+3600", "-3600"] {
        set_clock(offset);
        // The agent goes round its loop under the new clock to see a process come and go.
        let visitor = Running::paused_at(&mut stage.workload("@calls 1"), "ready");
        agent.wait_for("processes", |it| it == 1.0);
        visitor.finish().succeeded();
        agent.wait_for("processes", |it| it == 0.0);
        Running::start(
            stage.tracer("dump --last 5m --state-dir node -f rpb -o stepped").envs(variables),
        )
        .finish()
        .succeeded();
        let trace = stage.recording("stepped");
        let last =
            trace.dispatches.iter().map(|it| it.timing.span_or(Time(0)).end().0).max().unwrap();
        assert_eq!(trace.dispatches.len(), LAUNCHES);
        assert!(last.abs_diff(logged.iter().map(|it| it.end).max().unwrap()) < 10_000);
        assert!(!trace.gaps.iter().any(|it| matches!(it, GapReason::NotKept { .. })));
    }
}

#[test]
fn the_gpus_clock_drifts() {
    let stage = Stage::new(Rocm::main());
    for parts_per_million in ["2000", "-2000"] {
        let mut tracer = stage.tracer("-f rpb -o drifting -- @streams 4 0 100000000");
        Running::start(tracer.env("SIM_DEVICE_SKEW_PPM", parts_per_million)).finish().succeeded();
        let trace = stage.recording("drifting").complete();
        let logged = device_log::kernels(&stage, trace.pid(trace.dispatches[0].origin.thread));
        for dispatch in &trace.dispatches {
            let span = dispatch.timing.span_or(Time(0));
            let error = logged
                .iter()
                .map(|it| it.start.abs_diff(span.start.0) + it.end.abs_diff(span.end().0))
                .min()
                .unwrap();
            assert!(
                span.start >= dispatch.origin.submitted && error < 50_000,
                "{error}: {dispatch:?}"
            );
        }
    }
}
