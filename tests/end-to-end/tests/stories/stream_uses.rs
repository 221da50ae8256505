//! Which stream a kernel was on, and what counts as work for a GPU.

use std::collections::{BTreeMap, BTreeSet};

use end_to_end::{Agent, Rocm, Running, Stage, readers};

#[test]
fn each_stream_has_a_number_of_its_own_whatever_its_handle() {
    let stage = Stage::new(Rocm::main());
    for tracer in ["in-process", "uprobes"] {
        for (how, streams) in [("per_thread", 4), ("one_after_another", 21)] {
            stage.run(&format!("--calls {tracer} -f csv -o run -- @stream_uses {how}")).succeeded();
            let mut by_grid = BTreeMap::<_, BTreeSet<_>>::new();
            for row in readers::csv(&stage, "run_kernel_trace.csv") {
                let of_grid = by_grid.entry(row["Grid_Size_X"].clone()).or_default();
                of_grid.insert(row["Stream_Id"].clone());
            }
            let all: BTreeSet<_> = by_grid.values().flatten().collect();
            assert!(by_grid.values().all(|numbers| numbers.len() == 1), "{tracer}: {by_grid:?}");
            assert_eq!((by_grid.len(), all.len()), (streams, streams), "{tracer}: {by_grid:?}");
        }
    }
}

#[test]
fn a_gpu_that_waits_for_an_event_is_not_busy() {
    let stage = Stage::new(Rocm::main());
    let mut command = stage.workload_with_shim("@stream_uses waits_for_an_event");
    let mut job = Running::paused_at(&mut command, "ready");
    let mut agent = Agent::start(&stage, "node", "");
    agent.wait_for("processes", |count| count == 1.0);
    job.resume();
    job.wait_for_stdout("waiting");
    let [working, waiting] =
        [43, 44].map(|bus| format!("gpu_busy_seconds_total{{gpu=\"0000:{bus}"));
    agent.wait_for(&working, |seconds| seconds > 3.0);
    assert!((1e-6..1e-3).contains(&agent.metric(&waiting)), "{}", agent.page());

    job.resume();
    job.finish().succeeded();
    agent.wait_for("processes", |count| count == 0.0);
    assert!((1e-6..1e-3).contains(&agent.metric(&waiting)), "{}", agent.page());
    agent.stop();
}
