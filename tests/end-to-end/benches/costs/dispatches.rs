//! What each way of tracing adds to a launch, and what a whole trace adds to a job.

use std::time::Duration;

use end_to_end::{Bursts, Running, Stage};
use rustix::process::Signal;
use testbed::programs;

use crate::{
    calls, resources,
    samples::{Samples, interleave},
    table::Table,
};

/// Few enough for HIP never to wait for room in its queue or for its arguments.
const BURST: u64 = 200;
const ROUNDS: usize = 1001;
const KERNELS_IN_GRAPH: f64 = 100.0;

fn with_tool(stage: &Stage, library: &str) -> Bursts {
    // rocm-trace-lite times every dispatch only in this mode.
    Bursts::start(
        stage.workload("@bursts").env("HSA_TOOLS_LIB", library).env("RTL_MODE", "standard"),
    )
}

/// Those of the launching thread, other than for its orders and its waits between bursts.
fn system_calls_per_launch(stage: &Stage, workload: &mut Bursts) -> f64 {
    let [many, one] = [BURST, 1].map(|count| {
        let mut strace = Running::start(stage.command("strace").args([
            "-o",
            "calls",
            "-p",
            &workload.pid().to_string(),
        ]));
        strace.wait_for_stderr("strace: Process");
        (0..50).for_each(|_| _ = workload.nanoseconds("launch", count));
        strace.signal(Signal::INT);
        strace.finish();
        stage.read("calls").lines().count() as f64
    });
    (many - one) / (50 * BURST) as f64
}

/// Each launching thread has a core to itself, as on a host with cores to spare.
fn burst_times(
    workloads: &mut [Bursts],
    collectors: &[u32],
    what: &str,
    count: u64,
) -> Vec<Samples> {
    let launchers = Vec::from_iter(workloads.iter().map(Bursts::pid));
    resources::set_apart(&[&launchers, collectors].concat(), |tid, _| launchers.contains(&tid));
    interleave(ROUNDS, workloads.len(), |index| {
        std::thread::sleep(Duration::from_millis(1));
        workloads[index].nanoseconds(what, count)
    })
}

/// The places of the contenders.
mod contender {
    pub const PLAIN: usize = 0;
    pub const DORMANT: usize = 1;
    pub const LAUNCHED: usize = 2;
    pub const LAUNCHED_KERNELS: usize = 3;
    pub const PROBED: usize = 4;
    pub const PROBED_KERNELS: usize = 5;
    pub const SHIM_ALONE: usize = 6;
    pub const FLOOR: usize = 7;
    pub const PEER: usize = 8;
}

/// The nanoseconds that the collector and the shim's thread spend on each of a steady run of launches.
fn time_on_other_cores(workload: &mut Bursts, collector: u32) -> Samples {
    const BURSTS: u64 = 500;
    let pid = workload.pid();
    let spent = || {
        resources::cpu_seconds(collector) + resources::cpu_seconds_of_threads(pid, "rocprof-bpf")
    };
    Samples::of(7, || {
        let before = spent();
        (0..BURSTS).for_each(|_| _ = workload.nanoseconds("launch", BURST));
        std::thread::sleep(Duration::from_millis(50));
        (spent() - before) * 1e9 / (BURSTS * BURST) as f64
    })
}

pub fn launches(stage: &Stage, table: &mut Table) {
    use contender::*;
    let with_shim = || Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let launched =
        |flags: &str| Bursts::start(&mut stage.tracer(&format!("{flags} -f rpb -- @bursts")));
    let mut workloads = vec![
        with_tool(stage, ""),
        with_shim(),
        launched("-o launched"),
        launched("-o launched-kernels --kernel-trace"),
        with_shim(),
        with_shim(),
        with_shim(),
        with_tool(stage, ""),
    ];
    workloads.extend(std::env::var("BENCH_PEER_SHIM").map(|peer| with_tool(stage, &peer)));
    let attached = [
        (PROBED, ""),
        (PROBED_KERNELS, "--kernel-trace"),
        (SHIM_ALONE, "--kernel-trace --calls in-process"),
    ];
    let tracers = attached.map(|(place, flags)| {
        stage.start_tracing(&format!("--pid {} {flags} -f rpb -o {place}", workloads[place].pid()))
    });
    let hip = stage.rocm.libraries().join("libamdhip64.so");
    let _floor = calls::empty_probes(&hip, "hipLaunchKernel", workloads[FLOOR].pid());
    let mut collectors = Vec::from_iter(tracers.iter().map(Running::pid));
    let [of_launched, of_kernels] = [LAUNCHED, LAUNCHED_KERNELS]
        .map(|place| end_to_end::collector_of(workloads[place].launcher_pid()));
    collectors.extend([of_launched, of_kernels]);

    let times = burst_times(&mut workloads, &collectors, "launch", BURST);
    let added = |place: usize| times[place].minus(&times[PLAIN]);
    table.row("`hipLaunchKernel`, untraced", "ns", times[PLAIN].clone());
    table.row("added by a dormant shim", "ns", added(DORMANT)).at_most(20.0);
    table.row("added in a launch, default domains", "ns", added(LAUNCHED)).at_most(400.0);
    table.row("added in a launch, `--kernel-trace`", "ns", added(LAUNCHED_KERNELS)).at_most(250.0);
    table.row("added by one pair of empty probes", "ns", added(FLOOR));
    table
        .row(
            "added beyond those by uprobes, default domains",
            "ns",
            times[PROBED].minus(&times[FLOOR]),
        )
        .at_most(300.0);
    table.row("added by uprobes, `--kernel-trace`", "ns", added(PROBED_KERNELS)).at_most(250.0);
    table.row("added by the shim alone, with no probe", "ns", added(SHIM_ALONE)).at_most(250.0);
    if times.len() > PEER {
        table.row("added by the peer's shim", "ns", added(PEER));
        table
            .row("added in a launch, less the peer's", "ns", times[LAUNCHED].minus(&times[PEER]))
            .at_most(0.0);
    }
    let graphs = burst_times(&mut workloads[..=LAUNCHED], &collectors, "graph", 1);
    let each = graphs[LAUNCHED].minus(&graphs[PLAIN]).map(|time| time / KERNELS_IN_GRAPH);
    table.row("added in a launch to each kernel of a graph", "ns", each).at_most(100.0);
    let elsewhere = time_on_other_cores(&mut workloads[LAUNCHED], of_launched);
    table.row("a launch's time in the collector and the shim's thread", "ns", elsewhere);

    let allocations =
        |workload: &mut Bursts| Samples::of(21, || workload.measure("launch", BURST).1);
    let added = allocations(&mut workloads[LAUNCHED]).minus(&allocations(&mut workloads[PLAIN]));
    table.row("allocations added to a launch", "", added).at_most(0.0);
    let added = Samples::of(3, || {
        system_calls_per_launch(stage, &mut workloads[LAUNCHED])
            - system_calls_per_launch(stage, &mut workloads[PLAIN])
    });
    table.row("system calls added to a launch", "", added).at_most(0.01);
    tracers.into_iter().for_each(|tracer| drop(tracer.interrupt()));
    drop(workloads);
    assert!(stage.recording("launched").complete().dispatches.len() as u64 > ROUNDS as u64 * BURST);
}

/// Both are traced alike, and one has its kernels compared with a filter that takes none.
fn not_chosen(stage: &Stage, table: &mut Table) {
    let definitions = programs::stand_in_sources().join("counter_defs.yaml");
    let mut workloads = [(); 2].map(|()| Bursts::start(&mut stage.workload_with_shim("@bursts")));
    let filter =
        &format!("-E {} --pmc SQ_WAVES --kernel-include-regex nothing", definitions.display());
    let tracers = [(0, ""), (1, filter)].map(|(index, flags)| {
        let pid = workloads[index].pid();
        stage.start_tracing(&format!("--pid {pid} --kernel-trace {flags} -f rpb -o filter{index}"))
    });
    let times = burst_times(&mut workloads, &tracers.each_ref().map(Running::pid), "launch", BURST);
    tracers.into_iter().for_each(|tracer| drop(tracer.interrupt()));
    table
        .row(
            "a launch that `--pmc` passes over, over one with no `--pmc`",
            "×",
            times[1].over(&times[0]),
        )
        .at_most(1.02);
}

fn job(stage: &Stage, table: &mut Table) {
    let mut workloads = [stage.workload("@bursts"), stage.workload_with_shim("@bursts")]
        .map(|mut it| Bursts::start(it.env("SIM_DEVICE_SPIN_NS", "1000000")));
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o job", workloads[1].pid()));
    // A GPU does not wait for a core.
    let all = [workloads[0].pid(), workloads[1].pid(), tracer.pid()];
    resources::set_apart(&all, |_, name| name == "sim-device");
    let times = interleave(101, 2, |index| workloads[index].nanoseconds("job", 2000));
    tracer.interrupt();
    assert!(stage.recording("job").complete().dispatches.len() >= 102 * 2000);
    let longer = times[1].over(&times[0]).map(|ratio| 100.0 * (ratio - 1.0));
    table.row("job of 10,000 kernels a second, longer by", "%", longer).at_most(1.0);
}

pub fn run(stage: &Stage, table: &mut Table) {
    not_chosen(stage, table);
    job(stage, table);
}
