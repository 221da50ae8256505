//! The scenarios of the output contract, as a user who has no root.

mod checks;

use end_to_end::{Rocm, Stage, on_each_rocm};

on_each_rocm!(
    csv_of_a_transpose,
    legacy_text_of_hip_calls,
    legacy_text_of_hsa_copies,
    a_decode_is_tied_to_its_gpu_work
);

fn csv_of_a_transpose(stage: Stage) {
    checks::csv_of_a_transpose(stage.unprivileged());
}

fn legacy_text_of_hip_calls(stage: Stage) {
    checks::legacy_text_of_hip_calls(stage.unprivileged());
}

fn legacy_text_of_hsa_copies(stage: Stage) {
    checks::legacy_text_of_hsa_copies(stage.unprivileged());
}

fn a_decode_is_tied_to_its_gpu_work(stage: Stage) {
    checks::a_decode_is_tied_to_its_gpu_work(stage.unprivileged());
}

#[test]
fn markers_through_the_old_library() {
    checks::markers_through_the_old_library(Stage::new(Rocm::main()).unprivileged());
}

#[test]
fn rocjpeg_in_every_format() {
    checks::rocjpeg_in_every_format(Stage::new(Rocm::main()).unprivileged());
}

#[test]
fn they_hold_with_uprobes_too() {
    let stage = || Stage::new(Rocm::main()).through("env ROCPROF_BPF_CALLS=uprobes");
    checks::csv_of_a_transpose(stage());
    checks::legacy_text_of_hip_calls(stage());
    checks::legacy_text_of_hsa_copies(stage());
    checks::a_decode_is_tied_to_its_gpu_work(stage());
}
