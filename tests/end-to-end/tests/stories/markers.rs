//! ROCTx at its edges, and text that must stay text.

use end_to_end::{Rocm, Stage, readers};
use serde_json::json;

const HOSTILE: [&str; 4] =
    ["say \"a, b\"\nthen\x1b[2J", "bad \u{fffd}\u{fffd} bytes", "=1+1", "=cmd|'a',b"];

#[test]
fn odd_markers_and_kernel_names_survive_every_format() {
    let stage = Stage::new(Rocm::main());
    let run = stage.run("--marker-trace --kernel-trace -S --group-by-queue false -f csv json pftrace otf2 rocpd -o odd -- @odd_markers");
    assert!(!run.succeeded().stderr.contains('\x1b'));
    let slices = readers::json_slices(&readers::json(&stage, "odd")[0]);
    let names =
        |slices: &[readers::Slice]| slices.iter().map(|it| it.1.clone()).collect::<Vec<_>>();
    let cut = format!("{}…[cut at 4096 bytes]", "x".repeat(4096));
    for expected in [
        &"u".repeat(4096),
        &cut,
        "handed over",
        "never popped",
        "(end of a range whose start was not seen)",
    ] {
        assert!(names(&slices).iter().any(|name| name == expected), "{expected}");
    }

    let tracks = "select name from thread where name like 'named%' union all select name from track where name like '%named%'";
    let [in_perfetto, tracks] =
        readers::perfetto(&stage, "odd", [readers::PERFETTO_SLICES, tracks]);
    assert_eq!(readers::sorted_slices(in_perfetto), slices);
    let gpu = tracks[1][0].as_str().unwrap();
    assert!(
        tracks[0] == json!(["named thread"])
            && gpu.starts_with("GPU 0 stream 1 (named stream)")
            && gpu.ends_with("named agent)"),
        "{tracks}"
    );
    let in_otf2 = names(&readers::otf2(&stage, "odd"));
    let in_rocpd = readers::sqlite(
        &stage,
        "odd",
        "select name from regions union all select name from kernels",
    );
    let in_csv =
        [("odd_marker_api_trace.csv", "Function"), ("odd_kernel_trace.csv", "Kernel_Name")];
    let in_csv: Vec<_> = in_csv
        .iter()
        .flat_map(|(file, column)| {
            readers::csv(&stage, file).into_iter().map(|row| row[*column].clone())
        })
        .collect();
    for text in HOSTILE.map(String::from) {
        assert!(
            names(&slices).contains(&text)
                && in_otf2.contains(&text)
                && in_rocpd.contains(&json!({"name": text})),
            "{text}"
        );
        assert!(in_csv.contains(&if text.starts_with('=') { format!("'{text}") } else { text }));
    }
    assert!(stage.read("odd_coverage.csv").contains("never popped: unfinished"));
}

#[test]
fn kernels_can_be_named_after_their_range_without_tracing_markers() {
    let stage = Stage::new(Rocm::main());
    stage.run("--kernel-trace --kernel-rename -f csv -o renamed -- @old_markers").succeeded();
    let rows = readers::csv(&stage, "renamed_kernel_trace.csv");
    let found =
        end_to_end::counts(rows.iter().map(|row| (&row["Kernel_Name"][..], &row["Stream_Id"][..])));
    assert_eq!(found, [(("run/iteration", "1"), 500), (("run/iteration", "2"), 500)].into());
    assert_eq!(end_to_end::counts(rows.iter().map(|row| &row["Correlation_Id"])).len(), 1000);
    assert!(!stage.path("renamed_marker_api_trace.csv").exists());

    stage.run("--kernel-trace --kernel-rename -f csv -o started -- @started_range").succeeded();
    let rows = readers::csv(&stage, "started_kernel_trace.csv");
    let are_renamed = Vec::from_iter(rows.iter().map(|row| row["Kernel_Name"] == "started"));
    assert_eq!(are_renamed, [false, true, true, false]);
}

#[test]
fn selected_regions_begin_at_the_first_resume() {
    let stage = Stage::new(Rocm::main());
    stage.run("--selected-regions --hip-runtime-trace --memory-copy-trace -f rpb -o part -- @transpose").succeeded();
    let trace = stage.recording("part");
    assert!(trace.calls.iter().map(|call| trace.name(call)).eq([
        "hipLaunchKernel",
        "hipMemcpy",
        "hipFree",
        "hipFree"
    ]));
    assert_eq!((trace.copies.len(), trace.gaps), (1, vec![rocprof_bpf_model::GapReason::Paused]));
}
