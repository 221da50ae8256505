//! Counters, thread trace and PC sampling, with the real aqlprofile and a stand-in decoder.
//!
//! On the simulated device, a counter's instance gains tag × (event + instance) from each kernel.
//! There is an SQ block in each of its four shader engines.
//! A kernel of `hsa_kernels` has 64 work-items for each unit of its tag.

mod counters;
mod thread_trace;

use std::{collections::BTreeMap, fs, process::Command};

use end_to_end::{Finished, Rocm, Running, Stage, counts, readers};
use testbed::{paths, programs};

const SAMPLING: &str =
    "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit time";
const SUM_OF_TAGS: &str = "1884\n";

/// With a ROCm of its own in `rocm`, and the decoder somewhere under `tools`.
pub fn stage() -> Stage {
    testbed::device::needs("the simulated device's counts");
    let stage = Stage::new(Rocm::V7_2).awkward();
    let decoder = programs::stand_in(stage.rocm, "rocprof-trace-decoder").unwrap();
    fs::create_dir_all(stage.path("rocm/lib")).unwrap();
    fs::create_dir_all(stage.path("tools/deep/lib")).unwrap();
    fs::copy(decoder, stage.path("tools/deep/lib/librocprof-trace-decoder.so")).unwrap();
    let definitions = stage.path("rocm/share/rocprofiler-sdk");
    fs::create_dir_all(&definitions).unwrap();
    fs::copy(
        paths::root().join("tests/stand-ins/counter_defs.yaml"),
        definitions.join("counter_defs.yaml"),
    )
    .unwrap();
    fs::copy(programs::bare_code_object().unwrap(), stage.path("code")).unwrap();
    stage
}

pub fn equipped<'a>(stage: &Stage, command: &'a mut Command) -> &'a mut Command {
    // The workloads find ROCm 7.2 by themselves. Its disassembler needs a newer glibc than the
    // tracer runs on here, so the tracer is given an older one.
    let folders = std::env::join_paths([stage.path("rocm/lib"), Rocm::V6_3.libraries()]).unwrap();
    command.env("LD_LIBRARY_PATH", folders).env("SIM_DEVICE_SAMPLING", "1")
}

fn run(stage: &Stage, line: &str) -> Finished {
    Running::start(equipped(stage, &mut stage.tracer(line))).finish()
}

#[track_caller]
fn trace(stage: &Stage, flags: &str) -> Finished {
    let finished = run(stage, &format!("{flags} -- @hsa_kernels code")).succeeded();
    assert!(finished.stdout.starts_with(SUM_OF_TAGS), "{finished:?}");
    finished
}

fn number(row: &readers::Row, column: &str) -> u64 {
    row[column].parse().unwrap()
}

/// By dispatch.
fn tags(stage: &Stage, name: &str) -> BTreeMap<u64, u64> {
    let kernels = readers::csv(stage, &format!("{name}_kernel_trace.csv"));
    kernels
        .iter()
        .map(|row| (number(row, "Dispatch_Id"), number(row, "Grid_Size_X") / 64))
        .collect()
}

#[test]
fn what_the_gpu_cannot_do_fails_by_name_and_the_application_runs_on() {
    let stage = stage();
    for (flags, words) in [
        (
            "--pmc GRBM_COUNT GRBM_GUI_ACTIVE GRBM_CP_BUSY",
            "GRBM_COUNT, GRBM_GUI_ACTIVE, GRBM_CP_BUSY do not fit one pass",
        ),
        ("--pmc SQ_WAVES ONLY_ON_MI300", "gfx906 has no ONLY_ON_MI300"),
        ("--att --att-library-path tools --att-gpu-index 0,9999", "Invalid GPU Device Index"),
        (&format!("{SAMPLING} --pc-sampling-interval 1"), "must be a number from 10 to 1000000"),
    ] {
        let finished = run(&stage, &format!("{flags} -- @hsa_kernels code"));
        assert_eq!(
            (finished.status.code(), &finished.stdout[..]),
            (Some(1), SUM_OF_TAGS),
            "{finished:?}"
        );
        assert!(finished.stderr.lines().last().unwrap().contains(words), "{}", finished.stderr);
    }
    // This ROCm has no aqlprofile.
    let mut stage = stage;
    stage.rocm = Rocm::V6_3;
    for (flags, words) in [
        ("--rocm-root rocm --pmc SQ_WAVES".into(), "install ROCm's hsa-amd-aqlprofile"),
        (format!("{SAMPLING} --pc-sampling-interval 10"), "gfx906 offers no PC sampling"),
    ] {
        let finished = stage.run(&format!("{flags} -- @hsa_kernels code"));
        assert!(
            finished.status.code() == Some(1)
                && finished.stdout == SUM_OF_TAGS
                && finished.stderr.contains(words),
            "{finished:?}"
        );
    }
    let att = "--att --att-library-path tools";
    for (flags, words) in [
        ("--pmc SQ_WAVS".into(), "no counter SQ_WAVS; did you mean SQ_WAVES?"),
        (format!("{att} --att-activity 8 --pmc SQ_WAVES"), "cannot be used with --pmc"),
        (
            format!("{att} --att-activity 8 --att-perfcounter-ctrl 8"),
            "cannot be used with --att-perfcounter-ctrl",
        ),
        (
            format!("{att} --att-activity 8 --att-perfcounters SQ_WAVES"),
            "cannot be used with --att-perfcounters",
        ),
        (format!("{att} --att-perfcounters SQ_WAVES --pmc SQ_WAVES"), "cannot be used with --pmc"),
        (SAMPLING.into(), "needs all of"),
    ] {
        run(&stage, &format!("{flags} -- true")).refused(2, words);
    }
}

#[test]
fn each_pc_sample_is_tied_to_its_dispatch_and_instruction() {
    let stage = stage();
    trace(
        &stage,
        &format!(
            "{SAMPLING} --pc-sampling-interval 40 --kernel-include-regex copyD -f csv json -o out"
        ),
    );
    let (rows, tags) = (readers::csv(&stage, "out_pc_sampling_host_trap.csv"), tags(&stage, "out"));
    let kernels = readers::csv(&stage, "out_kernel_trace.csv");
    for row in &rows {
        assert_eq!(number(row, "Exec_Mask"), tags[&number(row, "Dispatch_Id")]);
        assert!(
            row["Instruction"].starts_with(['s', 'v']) && row["Instruction_Comment"].contains(':'),
            "{row:?}"
        );
        assert!(
            kernels
                .iter()
                .any(|it| ["Dispatch_Id", "Correlation_Id"].iter().all(|id| it[*id] == row[*id]))
        );
    }
    let of_copies = [102, 103, 112, 113, 202, 203, 212, 213].map(|tag| (tag, 300 / 40));
    assert_eq!(counts(rows.iter().map(|row| number(row, "Exec_Mask"))), of_copies.into());
    let process = &readers::json(&stage, "out")[0];
    let sample = &process["buffer_records"]["pc_sample_host_trap"][0];
    assert_eq!(
        process["strings"]["pc_sample_instructions"]
            [sample["inst_index"].as_u64().unwrap() as usize],
        rows[0]["Instruction"]
    );
}

#[test]
fn a_running_process_gives_its_next_dispatches_again_and_again() {
    let stage = stage();
    let job =
        Running::paused_at(equipped(&stage, &mut stage.workload_with_shim("@steady")), "running");
    let attach = |flags: &str| run(&stage, &format!("--pid {} -o out {flags}", job.pid()));
    for _ in 0..2 {
        attach("--pmc SQ_WAVES --dispatch-count 5").succeeded();
        assert_eq!(readers::csv(&stage, "out_counter_collection.csv").len(), 5);
    }
    attach("--att --att-library-path tools --att-serialize-all -d traced").succeeded();
    assert_eq!(stage.list("traced").iter().filter(|it| it.starts_with("stats_")).count(), 1);
    attach(&format!("{SAMPLING} --pc-sampling-interval 30 --dispatch-count 3")).succeeded();
    assert_eq!(readers::csv(&stage, "out_pc_sampling_host_trap.csv").len(), 3 * (200 / 30));

    let mut first = Running::start(equipped(
        &stage,
        &mut stage.tracer(&format!("--pid {} --pmc SQ_WAVES", job.pid())),
    ));
    first.wait_for_stderr("tracing");
    attach("--pmc SQ_WAVES").refused(1, "another rocprof-bpf is looking inside");
    drop(first);
    assert!(job.finish().succeeded().stdout.ends_with("right\n"));

    let plain = Running::paused_at(&mut stage.workload("@steady"), "running");
    run(&stage, &format!("--pid {} --pmc SQ_WAVES", plain.pid())).refused(1, "it has no shim");
    let flags = "--inject --pmc SQ_WAVES --dispatch-count 5 -o late";
    run(&stage, &format!("--pid {} {flags}", plain.pid())).succeeded();
    assert_eq!(readers::csv(&stage, "late_counter_collection.csv").len(), 5);
}
