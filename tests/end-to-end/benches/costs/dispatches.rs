//! What the shim adds to a launch, and what a whole trace adds to a job.

use std::time::Duration;

use end_to_end::{Bursts, Running, Stage};
use rustix::process::Signal;
use testbed::programs;

use crate::{
    resources,
    samples::{Samples, interleave},
    table::Table,
};

/// Few enough for HIP never to wait for room in its queue or for its arguments.
const BURST: u64 = 200;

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
fn launch_times(workloads: &mut [Bursts], tracers: &[&Running]) -> Vec<Samples> {
    let launchers = Vec::from_iter(workloads.iter().map(Bursts::pid));
    let all = [launchers.clone(), tracers.iter().map(|it| it.pid()).collect()].concat();
    resources::set_apart(&all, |tid, _| launchers.contains(&tid));
    interleave(401, workloads.len(), |index| {
        std::thread::sleep(Duration::from_millis(1));
        workloads[index].nanoseconds("launch", BURST)
    })
}

fn shims(stage: &Stage, table: &mut Table) {
    let with_shim = || Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let mut workloads = vec![with_tool(stage, ""), with_shim(), with_shim()];
    workloads.extend(std::env::var("BENCH_PEER_SHIM").map(|peer| with_tool(stage, &peer)));
    // This wakes the shim, which then times every dispatch, and probes no call.
    let tracer = stage.start_tracing(&format!(
        "--pid {} --scratch-memory-trace -f rpb -o shim",
        workloads[2].pid()
    ));
    let times = launch_times(&mut workloads, &[&tracer]);
    table.row("`hipLaunchKernel`, plain queue", "ns", times[0].clone());
    table.row("dormant shim, added to that", "ns", times[1].minus(&times[0])).at_most(100.0);
    table.row("active shim, added to that", "ns", times[2].minus(&times[0])).at_most(300.0);
    if let Some(peer) = times.get(3) {
        table.row("the peer's shim, added to that", "ns", peer.minus(&times[0]));
        table
            .row("launch with the active shim, over the peer's", "×", times[2].over(peer))
            .at_most(1.0);
    }
    let allocations =
        |workload: &mut Bursts| Samples::of(21, || workload.measure("launch", BURST).1);
    let added = allocations(&mut workloads[2]).minus(&allocations(&mut workloads[0]));
    table.row("active shim's allocations a launch", "", added).at_most(0.0);
    let added = Samples::of(3, || {
        system_calls_per_launch(stage, &mut workloads[2])
            - system_calls_per_launch(stage, &mut workloads[0])
    });
    table.row("active shim's system calls a launch", "", added).at_most(0.01);
    tracer.interrupt();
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
    let times = launch_times(&mut workloads, &tracers.each_ref());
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
    shims(stage, table);
    not_chosen(stage, table);
    job(stage, table);
}
