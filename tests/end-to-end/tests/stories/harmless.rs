//! A traced process behaves as it would untraced.

use end_to_end::{Running, Stage, Witness, on_each_rocm};
use rocprof_bpf_model::Ending;
use rustix::process::Signal;

on_each_rocm!(
    results_are_the_same_traced_untraced_and_with_the_tracer_killed,
    no_probe_stays_in_a_job_that_began_during_the_trace,
    an_exception_through_a_traced_call_is_caught,
    a_stopped_collector_loses_calls_and_counts_them_exactly,
);

fn results_are_the_same_traced_untraced_and_with_the_tracer_killed(stage: Stage) {
    const WORKLOAD: &str = "@streams 60 0 2000000 7";
    let outcome =
        |it: end_to_end::Finished| (it.status.code(), it.stdout.lines().last().map(String::from));
    let untraced = outcome(Running::start(&mut stage.workload(WORKLOAD)).finish());
    assert_eq!(untraced.0, Some(7));
    assert_eq!(outcome(stage.run(&format!("--sys-trace -o all -f rpb -- {WORKLOAD}"))), untraced);

    let mut workload = Running::paused_at(&mut stage.workload_with_shim(WORKLOAD), "ready");
    let witness = Witness::start(&stage);
    let tracer = stage.start_tracing("--all-processes --sys-trace -o killed -f rpb");
    let log = stage.path(format!("device/{}.log", workload.pid()));
    workload.resume();
    workload
        .wait_until("it get halfway", |_| log.metadata().map_or(true, |log| log.len() > 50_000));
    assert!(witness.has_probes());
    tracer.signal(Signal::KILL);
    witness.sees_the_probes_go();
    assert!(!tracer.finish().status.success());
    assert_eq!(outcome(workload.finish()), untraced);
    let converted = stage.run("convert killed_results.rpb -f json").succeeded();
    assert!(converted.stderr.contains("cut short"), "{}", converted.stderr);
}

/// The kernel plants these probes while the loader maps each library, a piece at a time.
fn no_probe_stays_in_a_job_that_began_during_the_trace(stage: Stage) {
    let earlier = Witness::start(&stage);
    let tracer = stage.start_tracing("--all-processes --sys-trace -o late -f rpb");
    let later = Witness::start(&stage);
    assert!(later.has_probes());
    tracer.interrupt();
    [earlier, later].iter().for_each(Witness::sees_the_probes_go);
}

fn an_exception_through_a_traced_call_is_caught(stage: Stage) {
    let run = stage.run("--hsa-trace -o thrown -f rpb -- @callback_throws").succeeded();
    assert_eq!(run.stdout, "caught from the callback\n".repeat(3));
    let trace = stage.recording("thrown").complete();
    let calls: Vec<_> = trace
        .calls
        .iter()
        .map(|call| (trace.name(call), call.ending == Ending::EntryOnly))
        .collect();
    let each_time = [("hsa_iterate_agents", true), ("hsa_agent_get_info", false)];
    assert_eq!(
        calls,
        [&[("hsa_init", false)][..], &each_time.repeat(3), &[("hsa_shut_down", false)]].concat()
    );
}

fn a_stopped_collector_loses_calls_and_counts_them_exactly(stage: Stage) {
    // More than the ring holds, at 56 bytes each and 2 MiB for each core.
    let calls = 40_000
        * std::thread::available_parallelism().unwrap().get().next_power_of_two().clamp(8, 128)
            as u64;
    let mut workload = Running::paused_at(&mut stage.workload(&format!("@calls {calls}")), "ready");
    let tracer = stage.start_tracing("--all-processes --hip-runtime-trace -o stopped -f rpb");
    tracer.signal(Signal::STOP);
    workload.resume();
    workload.finish().succeeded();
    tracer.signal(Signal::CONT);
    let said = tracer.interrupt().stderr;
    let trace = stage.recording("stopped");
    assert!(
        trace.lost > 0 && said.contains(&format!("{} records were lost", trace.lost)),
        "{said}"
    );
    assert_eq!(trace.calls.len() as u64 + trace.lost, calls);
}
