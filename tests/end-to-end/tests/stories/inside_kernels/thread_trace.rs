//! `--att`: what each wave of a kernel did.

use std::fs;

use end_to_end::{Running, Stage, counts, readers};
use serde_json::{Value, json};

use super::{number, run, stage, trace};

#[test]
fn a_thread_trace_takes_in_the_next_kernels_and_narrows_what_the_gpu_writes() {
    let stage = stage();
    let one = "--att --att-library-path tools --kernel-include-regex copyD -f csv";
    let registers = |flags: &str, name: &str| {
        stage
            .list("device")
            .iter()
            .for_each(|log| fs::remove_file(stage.path("device").join(log)).unwrap());
        trace(&stage, &format!("{one} {flags}"));
        let logs: String =
            stage.list("device").iter().map(|log| stage.read(&format!("device/{log}"))).collect();
        let values = logs.lines().filter_map(|line| line.strip_prefix(name));
        Vec::from_iter(
            counts(values.map(|value| u32::from_str_radix(value.trim(), 16).unwrap())).into_keys(),
        )
    };
    const INSTRUCTIONS: u32 = 1 << 10;
    // Unless all take turns, a kernel of the other queue may run during a trace, and be in it.
    let three = "--att-consecutive-kernels 3 --att-serialize-all 1 -d three -o out";
    let usual = registers(three, "tokens");
    assert_eq!(traced_tags(&stage, "three", 4), [102, 103, 111]);
    let brief = registers("--att-no-detail", "tokens");
    assert_eq!([usual, brief].map(|masks| masks[0] & INSTRUCTIONS), [INSTRUCTIONS, 0]);
    let counted = "--att-perfcounters SQ_WAVES --att-perfcounter-ctrl 8 --att-target-cu 2";
    assert_eq!(
        registers(&format!("{counted} --att-perfcounter-target-only"), "counted-units"),
        [1 << 2]
    );
}

#[test]
fn the_decoder_is_looked_for_where_the_flag_says_or_else_the_variable() {
    let stage = stage();
    fs::write(
        stage.path("job.yaml"),
        "jobs:\n  - advanced_thread_trace: true\n    att_library_path: [rocm]\n",
    )
    .unwrap();
    let echo = |flags: &str| {
        Running::start(
            stage
                .tracer(&format!("{flags} --echo -- true"))
                .env("ROCPROF_ATT_LIBRARY_PATH", "tools"),
        )
        .finish()
    };
    echo("--att").succeeded();
    echo("--att --att-library-path rocm").refused(2, "install AMD's rocprof-trace-decoder");
    echo("-i job.yaml").refused(2, "install AMD's rocprof-trace-decoder");
    run(&stage, "--att -- true").refused(2, "is not under LD_LIBRARY_PATH");
}

/// The tag of each traced dispatch in `folder`, from the cycles of its first instruction.
fn traced_tags(stage: &Stage, folder: &str, waves: u64) -> Vec<u64> {
    let tables =
        stage.list(folder).into_iter().filter(|it| it.starts_with("stats_ui_output_agent_"));
    let tag = |name: String| {
        let rows = readers::csv(stage, &format!("{folder}/{name}"));
        let (first, last) = (&rows[1], rows.iter().rfind(|row| row["Hitcount"] != "0").unwrap());
        assert_eq!(
            ["Hitcount", "Stall", "Idle"].map(|it| number(first, it)),
            [waves, waves, 2 * waves]
        );
        assert_eq!(last["Instruction"], "s_endpgm");
        assert!(rows.iter().any(|row| row["Source"].contains("kernels.h:")), "{rows:?}");
        number(first, "Latency") / waves
    };
    let mut tags: Vec<_> = tables.map(tag).collect();
    tags.sort();
    tags
}

#[test]
fn scenario_e_thread_trace() {
    let stage = stage();
    let job = json!({"jobs": [{
        "advanced_thread_trace": true, "att_library_path": ["tools"], "att_target_cu": 1, "att_shader_engine_mask": "0x11",
        "kernel_include_regex": "copyD", "att_buffer_size": "0x6000000", "att_simd_select": "0x3", "att_serialize_all": 1,
        "output_format": ["json"], "output_directory": "json_input", "output_file": "out",
    }]});
    fs::write(stage.path("job.json"), job.to_string()).unwrap();
    let flags = "--att --att-library-path tools --att-target-cu 1 --att-shader-engine-mask 0x11 --kernel-include-regex copyD \
        --att-buffer-size 0x6000000 --att-simd-select 0x3 --att-serialize-all 1 --log-level env -f json -d %argt%-trace/cmd_input -o out";
    for (flags, folder) in
        [(flags, "hsa_kernelscode-trace/cmd_input"), ("-i job.json", "json_input")]
    {
        trace(&stage, flags);
        let strings = &readers::json(&stage, &format!("{folder}/out"))[0]["strings"];
        let bytes =
            |name: &Value| fs::read(stage.path(folder).join(name.as_str().unwrap())).unwrap();
        assert!(
            strings["att_filenames"].as_array().unwrap().len() == 1
                && bytes(&strings["att_filenames"][0]).len() > 300_000
        );
        let code = &strings["code_object_snapshot_filenames"][1];
        assert!(
            code.as_str().unwrap().contains("gfx906")
                && bytes(code) == fs::read(stage.path("code")).unwrap()
        );
        assert_eq!(traced_tags(&stage, folder, 2), [102]);

        let viewer =
            stage.list(folder).into_iter().find(|it| it.starts_with("ui_output_agent_")).unwrap();
        assert!(viewer.ends_with("001_dispatch_2"), "{viewer}");
        let read = |name: &str| {
            serde_json::from_str::<Value>(&stage.read(&format!("{folder}/{viewer}/{name}")))
                .unwrap()
        };
        let wave =
            read(read("filenames.json")["wave_filenames"]["0"]["1"]["0"]["0"][0].as_str().unwrap());
        let last = wave["wave"]["instructions"].as_array().unwrap().last().unwrap();
        assert_eq!(
            (
                &wave["wave"]["cu"],
                &read("code.json")["code"][last[4].as_u64().unwrap() as usize][0]
            ),
            (&json!(1), &json!("s_endpgm"))
        );
        assert_eq!(read("occupancy.json")["dispatches"]["1"], "copyD");
    }
}

#[test]
fn thread_trace_goes_with_counters_sampling_and_chosen_gpus() {
    let stage = stage();
    let att =
        "--att --att-library-path tools --att-serialize-all --kernel-include-regex addD -o out";
    trace(&stage, &format!("{att} --pmc SQ_WAVES -d counted"));
    assert_eq!(traced_tags(&stage, "counted", 4), [101]);
    assert_eq!(
        counts(
            readers::csv(&stage, "counted/out_counter_collection.csv")
                .iter()
                .map(|row| row["Counter_Value"].clone())
        ),
        counts([101, 111, 201, 211].map(|tag| format!("{}.000000", 16 * tag)))
    );
    trace(&stage, &format!("{att} --att-gpu-index 0,1 --kernel-iteration-range 1-4 -d both"));
    assert_eq!(traced_tags(&stage, "both", 4), [101, 111, 201, 211]);
    trace(
        &stage,
        &format!(
            "{att} --att-gpu-index 1 --att-perfcounters SQ_WAVES:0x3 --att-perfcounter-ctrl 8 -d second"
        ),
    );
    assert_eq!(traced_tags(&stage, "second", 4), [201]);
    let viewer = stage.list("second").pop().unwrap();
    let counted: Value =
        serde_json::from_str(&stage.read(&format!("second/{viewer}/se0_perfcounter.json")))
            .unwrap();
    assert_eq!([&counted["data"][0][1], &counted["data"][0][2]], [4, 3]);
    let stochastic = "--pc-sampling-beta-enabled --pc-sampling-method stochastic --pc-sampling-unit cycles --pc-sampling-interval 16384";
    assert!(
        trace(&stage, &format!("{att} {stochastic} -d sampled"))
            .stderr
            .contains("does not offer that sampling method")
    );
    let full = run(
        &stage,
        &format!("{att} --att-buffer-size 0x100000 -d full -- @hsa_kernels code 2000000"),
    )
    .succeeded();
    assert!(
        full.stderr.contains("dispatch 1: its thread trace filled the buffer"),
        "{}",
        full.stderr
    );
}
