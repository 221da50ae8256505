//! What jobs shaped like those on hardware keep of their speed.
//!
//! The job's thread has one core. The device, the shim's thread and the collector share the other, on
//! which the device comes first. Host work lasts a fixed time, so the machine's own speed hardly matters.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use end_to_end::{Agent, Bursts, Stage, loads::Load};

use crate::{
    resources, sample_loads,
    samples::{Samples, interleave},
    table::Table,
};

/// Each round of a contender lasts about so long.
const ROUND_NS: u64 = 100_000_000;
const ROUNDS: usize = 31;
/// By then the budget has dropped what it will.
const SETTLING: Duration = Duration::from_secs(3);
/// One of the agent's long periods, and the time for which the host's trace first drops a function.
const UNDER_AGENT: Duration = Duration::from_secs(60);
const HOST_WIDE: Duration = Duration::from_secs(10);
const PLANTED_SHARE: f64 = 0.005;

struct Job {
    workload: Bursts,
    steps_in_round: u64,
    steps: u64,
}

/// The nanoseconds of a step, and those in its calls other than waits.
type Times = (f64, f64);

impl Job {
    fn start(mut command: Command, load: &Load) -> Self {
        command.env("SIM_DEVICE_HABITS", "punctual").env("SIM_DEVICE_SPIN_NS", "0");
        let mut job = Self {
            workload: Bursts::start(&mut command),
            steps_in_round: ROUND_NS.div_ceil(load.step_ns),
            steps: 0,
        };
        job.round();
        let pid = job.workload.pid();
        resources::set_apart(&[pid], |tid, _| tid == pid);
        job
    }

    fn round(&mut self) -> Times {
        self.steps += self.steps_in_round;
        self.workload.measure("steps", self.steps_in_round)
    }

    /// The mean, so that windows count. A round in which the machine itself stalled counts as a
    /// tenth slower than the median, with or without a tracer.
    fn run_for(&mut self, length: Duration) -> Times {
        let began = Instant::now();
        let rounds =
            Vec::from_iter(std::iter::from_fn(|| (began.elapsed() < length).then(|| self.round())));
        let longest = 1.1 * Samples(rounds.iter().map(|times| times.0).collect()).quartiles()[1];
        let step: f64 = rounds.iter().map(|times| times.0.min(longest)).sum();
        let in_calls: f64 = rounds.iter().map(|times| times.1).sum();
        (step / rounds.len() as f64, in_calls / rounds.len() as f64)
    }
}

/// Runs the job while `collector` traces it. Returns its times, and the collector's share of a core in percent.
fn beside_collector(job: &mut Job, collector: u32, length: Duration) -> (Times, f64) {
    job.run_for(SETTLING);
    resources::set_apart(&[collector], |_, _| false);
    let (began, before) = (Instant::now(), resources::cpu_seconds(collector));
    let times = job.run_for(length);
    (times, 100.0 * (resources::cpu_seconds(collector) - before) / began.elapsed().as_secs_f64())
}

fn add_rows(
    table: &mut Table,
    way: &str,
    (traced, core): (Times, f64),
    untraced: Times,
    target: f64,
) {
    table.row(&format!("speed {way}"), "%", 100.0 * untraced.0 / traced.0).at_least(target);
    table.row(
        "added to its thread's calls, of a step",
        "%",
        100.0 * (traced.1 - untraced.1) / untraced.0,
    );
    table.row("the collector, of a core", "%", core);
}

/// Two untraced jobs, and one with more host work, take turns.
fn resolution(stage: &Stage, table: &mut Table) {
    let load = Load::small_batches();
    let mut slower = Load::small_batches();
    slower.add(slower.step_ns + (PLANTED_SHARE * slower.step_ns as f64) as u64, "query", 0);
    let mut jobs =
        [&load, &load, &slower].map(|load| Job::start(stage.workload(load.write(stage)), load));
    let times = interleave(ROUNDS, jobs.len(), |index| jobs[index].round().0);
    let slower_by = |index: usize| times[index].over(&times[0]).map(|ratio| 100.0 * (ratio - 1.0));
    table
        .row("by turns: one untraced job slower than another", "%", slower_by(1))
        .within(-0.1, 0.1);
    table.row("by turns: a job with a planted 0.5% slower", "%", slower_by(2)).within(0.4, 0.6);
    let [first, second, planted] = jobs.each_mut().map(|job| job.run_for(HOST_WIDE).0);
    table
        .row("one after the other: the untraced jobs", "%", 100.0 * (second / first - 1.0))
        .within(-0.2, 0.2);
    table
        .row("one after the other: the planted 0.5%", "%", 100.0 * (planted / first - 1.0))
        .within(0.3, 0.7);
}

fn launched(stage: &Stage, load: &Load, untraced: &mut Job, table: &mut Table) {
    let mut job = Job::start(
        stage.tracer(&format!("--no-operators -f rpb -o launched -- {}", load.write(stage))),
        load,
    );
    let collector = end_to_end::collector_of(job.workload.launcher_pid());
    resources::set_apart(&[collector], |_, _| false);
    let before = resources::cpu_seconds(collector);
    let mut in_calls = [0.0; 2];
    let times = interleave(ROUNDS, 2, |index| {
        let (step, calls) = if index == 0 { untraced.round() } else { job.round() };
        in_calls[index] += calls / (ROUNDS + 1) as f64;
        step
    });
    let seconds = times[1].quartiles()[1] * (job.steps - job.steps_in_round) as f64 / 1e9;
    let share = |ratio: f64| 100.0 * ratio;
    table.row("speed in a launch", "%", times[0].over(&times[1]).map(share)).at_least(99.0);
    table.row(
        "added to its thread's calls, of a step",
        "%",
        share((in_calls[1] - in_calls[0]) / times[0].quartiles()[1]),
    );
    table.row(
        "the collector, of a core",
        "%",
        share((resources::cpu_seconds(collector) - before) / seconds),
    );
}

fn under_agent(stage: &Stage, load: &Load, untraced: &mut Job, table: &mut Table) {
    let before = untraced.run_for(HOST_WIDE / 2);
    let agent = Agent::start(stage, "node", "");
    let mut job = Job::start(stage.workload_with_shim(load.write(stage)), load);
    let measured = beside_collector(&mut job, agent.running.pid(), UNDER_AGENT);
    std::thread::sleep(SETTLING);
    let truths = [
        ("kernels_total", load.kernels as f64),
        ("kernel_seconds_total", load.kernel_ns as f64 / 1e9),
        ("steps_total", 1.0),
    ];
    let errors =
        truths.map(|(name, each)| (name, agent.metric(name) / (each * job.steps as f64) - 1.0));
    agent.stop();
    drop(job);
    let after = untraced.run_for(HOST_WIDE / 2);
    add_rows(
        table,
        "under the agent",
        measured,
        (before.0.midpoint(after.0), before.1.midpoint(after.1)),
        99.5,
    );
    table.at_most(2.0);
    for (name, error) in errors {
        table.row(&format!("`{name}` is off by"), "%", 100.0 * error).within(-2.0, 2.0);
    }

    let tracer = stage.start_tracing(&format!(
        "--all-processes -f rpb -o host --rocm-root {}",
        stage.rocm.prefix().display()
    ));
    let mut job = Job::start(stage.workload_with_shim(load.write(stage)), load);
    let measured = beside_collector(&mut job, tracer.pid(), HOST_WIDE);
    tracer.interrupt();
    add_rows(table, "host-wide", measured, after, 97.0);
}

pub fn run(stage: &Stage, table: &mut Table) {
    resolution(stage, table);
    let loads = match std::env::var_os("BENCH_SAMPLES") {
        Some(folder) => sample_loads::all_in(stage, folder.as_ref()),
        None => vec![Load::training(), Load::small_batches(), Load::decoding()],
    };
    for load in loads {
        let mut untraced = Job::start(stage.workload(load.write(stage)), &load);
        let of_hardware = 100.0 * untraced.run_for(SETTLING).0 / load.step_ns as f64;
        table
            .row(
                &format!("**{}**: an untraced step, of the hardware's", load.name),
                "%",
                of_hardware,
            )
            .within(90.0, 110.0);
        launched(stage, &load, &mut untraced, table);
        under_agent(stage, &load, &mut untraced, table);
    }
}
