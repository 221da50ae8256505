//! Jobs of several ranks, under the launchers that people start them with.

use end_to_end::{Rocm, Running, readers};
use rocprof_bpf_model::label;
use testbed::paths;

#[test]
fn one_tracer_follows_every_rank_of_torchrun() {
    let (stage, torchrun) =
        (crate::secluded_stage(Rocm::main()), paths::tools().join("pytorch/bin/torchrun"));
    let job = format!("{} --nproc-per-node 3 --no-python @streams 2", torchrun.display());
    stage.run(&format!("-f rpb -o job -- {job}")).succeeded();
    let trace = stage.recording("job").complete();
    let owner = |thread| &trace.definitions.processes[&trace.definitions.threads[thread].process];
    let ranks = trace.dispatches.iter().map(|it| owner(&it.origin.thread).label(label::RANK));
    assert_eq!(end_to_end::counts(ranks), ["0", "1", "2"].map(|it| (Some(it), 33)).into());
}

#[test]
fn each_rank_of_mpirun_has_a_tracer_and_files_of_its_own() {
    let stage = crate::secluded_stage(Rocm::main());
    let tracer =
        format!("{} --kernel-trace -f csv -o rank%rank% -- @streams 2", paths::product().display());
    Running::start(
        &mut stage.workload(&format!("mpirun --allow-run-as-root --oversubscribe -n 3 {tracer}")),
    )
    .finish()
    .succeeded();
    for rank in 0..3 {
        assert_eq!(readers::csv(&stage, &format!("rank{rank}_kernel_trace.csv")).len(), 33);
    }
}
