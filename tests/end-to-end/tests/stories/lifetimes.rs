//! Jobs whose streams and graphs do not outlive their work by long. HIP 7.2 crashes in these, or
//! gives wrong names, when a tool registers its activity callback.

use end_to_end::{Rocm, Running, Stage, device_log};

fn ends_as_it_does_untraced(job: &str) {
    let stage = Stage::new(Rocm::V7_2);
    let line = format!("@lifetimes {job}");
    let untraced = Running::start(&mut stage.workload(&line)).finish().succeeded().stdout;

    let launched = stage.run(&format!("-f rpb -o launched -- {line}")).succeeded();
    assert_eq!(launched.stdout, untraced);
    let trace = stage.recording("launched").complete();
    device_log::assert_equals(&stage, &trace, trace.only_pid());

    let mut job = Running::paused_at(&mut stage.workload(&line), "ready");
    let tracer = stage.start_tracing(&format!("--pid {} --inject -f rpb -o late", job.pid()));
    job.resume();
    assert!(job.finish().succeeded().stdout.ends_with(&untraced));
    tracer.finish().succeeded();
    let trace = stage.recording("late").complete();
    device_log::assert_equals(&stage, &trace, trace.only_pid());
}

#[test]
fn streams_are_destroyed_as_soon_as_they_are_idle() {
    ends_as_it_does_untraced("destroys_streams");
}

#[test]
fn graphs_are_destroyed_while_they_run() {
    ends_as_it_does_untraced("destroys_running_graphs");
}

#[test]
fn a_graph_is_updated_between_its_launches() {
    ends_as_it_does_untraced("updates_a_graph");
}

#[test]
fn a_graph_is_captured_from_two_streams() {
    ends_as_it_does_untraced("forks_a_graph");
}

#[test]
fn kernels_run_on_the_cooperative_queue() {
    ends_as_it_does_untraced("cooperates");
}

/// HIP 7 races with itself at such an exit, so this is of an earlier release.
#[test]
fn a_job_that_exits_straight_after_a_wait_is_traced_whole() {
    let stage = Stage::new(Rocm::V6_3).hasty();
    for tracer in ["in-process"; 18].into_iter().chain(["uprobes"; 2]) {
        let said = stage.run(&format!("--calls {tracer} -f rpb -o run -- @hello")).succeeded();
        assert!(!said.stderr.contains("warning"), "{said:?}");
        assert_eq!(stage.recording("run").complete().dispatches.len(), 1);
    }
}
