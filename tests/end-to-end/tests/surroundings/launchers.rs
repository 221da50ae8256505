//! Jobs of several ranks, under the launchers that people start them with.

use end_to_end::{Rocm, Running, readers};
use rocprof_bpf_model::label;
use testbed::{paths, pytorch};

#[test]
fn one_tracer_follows_every_rank_of_torchrun() {
    let (stage, torchrun) =
        (end_to_end::Stage::new(Rocm::main()).secluded(), pytorch::prefix().join("bin/torchrun"));
    let job = format!("{} --nproc-per-node 3 --no-python @streams 2", torchrun.display());
    stage.run(&format!("-f rpb -o job -- {job}")).succeeded();
    let trace = stage.recording("job").complete();
    let owner = |thread| &trace.definitions.processes[&trace.definitions.threads[thread].process];
    let ranks = trace.dispatches.iter().map(|it| owner(&it.origin.thread).label(label::RANK));
    assert_eq!(end_to_end::counts(ranks), ["0", "1", "2"].map(|it| (Some(it), 33)).into());
}

#[test]
fn each_rank_of_mpirun_has_a_tracer_and_files_of_its_own() {
    let stage = end_to_end::Stage::new(Rocm::main()).secluded().unprivileged();
    let tracer =
        format!("{} --kernel-trace -f csv -o rank%rank% -- @streams 2", paths::product().display());
    Running::start(
        &mut stage
            .workload(&format!("/usr/bin/mpirun --mca plm isolated --oversubscribe -n 3 {tracer}")),
    )
    .finish()
    .succeeded();
    for rank in 0..3 {
        assert_eq!(readers::csv(&stage, &format!("rank{rank}_kernel_trace.csv")).len(), 33);
    }
}

#[test]
fn the_scenarios_hold_under_mpirun_for_a_user_without_root() {
    use crate::scenarios::*;
    for scenario in [
        csv_of_a_transpose,
        markers_through_the_old_library,
        rocjpeg_in_every_format,
        a_decode_is_tied_to_its_gpu_work,
        legacy_text_of_hip_calls,
        legacy_text_of_hsa_copies,
    ] {
        let mpirun = "/usr/bin/mpirun --mca plm isolated --bind-to none -n 1";
        scenario(end_to_end::Stage::new(Rocm::main()).secluded().unprivileged().through(mpirun));
    }
}
