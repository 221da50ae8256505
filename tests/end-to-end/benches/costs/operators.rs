//! The time added to one of PyTorch's operators, with its shapes, module and line.

use std::time::Duration;

use end_to_end::{Bursts, Stage, pytorch};

use crate::{resources, samples::interleave, table::Table};

const ROUNDS: usize = 101;
const BURST: u64 = 5000;

pub fn run(_: &Stage, table: &mut Table) {
    let stage = pytorch::stage().without_log();
    let script = testbed::pytorch::script("bursts.py").unwrap();
    let with_shim = || Bursts::start(&mut stage.application(&script, ""));
    let launched = Bursts::start(&mut stage.launcher("-f rpb -o launched", &script, ""));
    let mut jobs = [with_shim(), with_shim(), launched, with_shim(), with_shim()];
    let [untraced, profiled, launched, attached, left] = [0, 1, 2, 3, 4];
    let attach =
        |job: &Bursts, name| stage.start_tracing(&format!("--pid {} -f rpb -o {name}", job.pid()));
    let tracer = attach(&jobs[attached], "attached");
    let visit = attach(&jobs[left], "left");
    jobs[left].nanoseconds("plain", BURST);
    visit.interrupt();

    // Each job's Python has a core to itself, as on a host with cores to spare.
    let pythons = jobs.each_ref().map(Bursts::pid);
    let collectors = [tracer.pid(), end_to_end::collector_of(jobs[launched].launcher_pid())];
    resources::set_apart(&[&pythons[..], &collectors].concat(), |tid, _| pythons.contains(&tid));

    let cases = [
        (untraced, "plain"),
        (profiled, "profiled"),
        (launched, "plain"),
        (attached, "plain"),
        (left, "plain"),
        (untraced, "deep"),
        (launched, "deep"),
    ];
    let measured = interleave(ROUNDS, cases.len(), |case| {
        let (job, what) = cases[case];
        // So that no collector is still at work on the burst before.
        std::thread::sleep(Duration::from_millis(20));
        jobs[job].nanoseconds(what, BURST)
    });
    let time = |case| &measured[cases.iter().position(|it| *it == case).unwrap()];
    let added = |job, what| time((job, what)).minus(time((untraced, what)));
    let by_profiler = time((profiled, "profiled")).minus(time((untraced, "plain")));
    table.row("`aten::add_` from Python, untraced", "ns", time((untraced, "plain")).clone());
    table.row("added by `torch.profiler`, with shapes", "ns", by_profiler.clone());
    for (job, how) in [(launched, "in a launch"), (attached, "with `--pid`")] {
        table.row(&format!("added {how}"), "ns", added(job, "plain"));
        let share = added(job, "plain").over(&by_profiler);
        table.row("that, over `torch.profiler`", "×", share).at_most(0.5);
    }
    table.row("added in a launch, under 500 more Python frames", "ns", added(launched, "deep"));
    let afterwards = time((left, "plain")).over(time((untraced, "plain")));
    table.row("its time once a trace has ended, over untraced", "×", afterwards).at_most(1.02);

    tracer.interrupt();
    drop(jobs);
    for (name, bursts) in [("launched", 2 * (ROUNDS + 1)), ("attached", ROUNDS + 1), ("left", 1)] {
        let count = format!(
            "SELECT count(*) / {BURST} FROM operators WHERE name = 'aten::add_' AND module = '0'"
        );
        assert_eq!(stage.rows(&format!("{name}_results.rpb"), &count)[0][0], bursts, "{name}");
    }
}
