//! `--max-overhead`

use end_to_end::{Bursts, Rocm, Running, Stage};
use rocprof_bpf_model::{Ending, Event, GapReason, Span};

#[test]
fn a_spin_loses_its_probe_for_a_while_and_every_other_call_is_still_seen_once() {
    let stage = Stage::new(Rocm::main());
    let mut spinner = Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let mut neighbour = Running::paused_at(&mut stage.workload_with_shim("@steady"), "running");
    let mut bystander = Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let mut tracer =
        stage.start_tracing("--all-processes --max-overhead 10% -o spin -f rpb --log-level info");
    let (mut polls, mut others) = (0, 0);
    tracer.wait_until("the probe dropped", |tracer| {
        spinner.nanoseconds("poll", 50_000);
        spinner.nanoseconds("hip", 10);
        (polls, others) = (polls + 50_000, others + 10);
        tracer.has_said("info: dropped the probe on hipEventQuery")
    });
    spinner.nanoseconds("poll", 1_000_000);
    spinner.nanoseconds("deep", 10);
    // Only the process that spins loses the probe, also where another comes later.
    bystander.nanoseconds("poll", 11);
    let mut newcomer = Bursts::start(&mut stage.workload_with_shim("@bursts"));
    newcomer.nanoseconds("poll", 13);
    tracer.wait_for_stderr("info: restored the probe on hipEventQuery");
    spinner.nanoseconds("poll", 7);
    neighbour.resume();
    let neighbours_pid = neighbour.finish().succeeded().pid;
    let said = tracer.interrupt().stderr;
    assert!(said.contains("hipEventQuery was not traced for a while"), "{said}");

    let trace = stage.recording("spin");
    let reason = GapReason::OverBudget { function: "hipEventQuery".into(), pid: spinner.pid() };
    assert!(trace.gaps.iter().all(|gap| *gap == reason) && trace.lost == 0, "{:?}", trace.gaps);
    let gap: Span = trace
        .others
        .iter()
        .rev()
        .find_map(|it| if let Event::Gap(gap) = it { Some(gap.span) } else { None })
        .unwrap();
    let traced = trace.calls_to("hipEventQuery");
    let polls_of = |job: &Bursts| {
        let pid_of =
            |thread| trace.definitions.processes[&trace.definitions.threads[&thread].process].pid;
        traced.iter().filter(|call| pid_of(call.thread).host == job.pid()).count()
    };
    assert_eq!([&bystander, &newcomer].map(polls_of), [11, 13]);
    assert!(traced.len() < polls + 500_000, "{}", traced.len());
    assert_eq!(traced.iter().filter(|it| it.span.start > gap.end()).count(), 7);
    assert_eq!([others, 10], ["hipSetDevice", "hipFree"].map(|it| trace.calls_to(it).len()));
    // The neighbour ran through both replacements of the links.
    assert!(trace.calls.iter().all(|it| matches!(it.ending, Ending::Returned(_)) || trace.name(it) == "hipEventQuery"));
    let mut steps = std::collections::BTreeMap::<_, Vec<u32>>::new();
    let launches = trace.calls_to("hipLaunchKernel").into_iter();
    for call in launches.filter(|call| trace.pid(call.thread) == neighbours_pid) {
        steps.entry(call.thread).or_default().push(call.arguments[1] as u32);
    }
    assert!(
        steps.len() == 3
            && steps.values().all(|it| it.windows(2).all(|pair| pair[1] == pair[0] + 1))
    );
}

#[test]
fn the_budget_is_off_when_a_domain_or_a_process_is_named() {
    let stage = Stage::new(Rocm::main());
    let mut spinner = Bursts::start(&mut stage.workload_with_shim("@bursts"));
    let lines =
        [format!("--pid {} -o 0", spinner.pid()), "--all-processes --hip-trace -o 1".into()];
    let tracers = lines.map(|line| stage.start_tracing(&format!("{line} -f rpb")));
    for _ in 0..4 {
        spinner.nanoseconds("poll", 25_000);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    for (index, tracer) in tracers.into_iter().enumerate() {
        tracer.interrupt();
        assert_eq!(
            stage.recording(&index.to_string()).complete().calls_to("hipEventQuery").len(),
            100_000
        );
    }
    stage.run("--all-processes --max-overhead 2").refused(2, "such as 2%");
}
