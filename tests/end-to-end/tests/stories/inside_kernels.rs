//! Counters, thread trace and PC sampling, with the real aqlprofile and a stand-in decoder.
//!
//! On the simulated device, a counter's instance gains tag × (event + instance) from each kernel.
//! There is an SQ block in each of its four shader engines.
//! A kernel of `hsa_kernels` has 64 work-items for each unit of its tag.

use std::{collections::BTreeMap, fs, process::Command};

use end_to_end::{Finished, Rocm, Running, Stage, counts, readers};
use serde_json::{Value, json};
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
fn each_dispatch_gets_its_own_counters_in_every_format() {
    let stage = stage();
    trace(&stage, "--pmc SQ_WAVES TCC_HIT_sum,wavespercu -f csv json pftrace rocpd -o out");
    let (rows, tags) = (readers::csv(&stage, "out_counter_collection.csv"), tags(&stage, "out"));
    assert_eq!((rows.len(), tags.len()), (36, 12));
    for row in &rows {
        let tag = tags[&number(row, "Dispatch_Id")];
        let per_tag = BTreeMap::from([
            ("SQ_WAVES", 16.0),
            ("TCC_HIT_sum", (17..33).sum::<u32>().into()),
            ("WavesPerCU", 16.0 / 60.0),
        ]);
        assert_eq!(
            row["Counter_Value"],
            format!("{:.6}", tag as f64 * per_tag[&row["Counter_Name"][..]])
        );
        assert_eq!((number(row, "Grid_Size"), number(row, "Agent_Id")), (64 * tag, tag / 100));
    }
    let query = "select extract_arg(arg_set_id, 'debug.dispatch_id'), extract_arg(arg_set_id, 'debug.SQ_WAVES') from slice where category = 'kernel_dispatch' order by 1";
    let expected: Value = tags.iter().map(|(dispatch, tag)| json!([dispatch, 16 * tag])).collect();
    assert_eq!(readers::perfetto(&stage, "out", [query])[0], expected);
    let process = &readers::json(&stage, "out")[0];
    assert_eq!(
        (&process["counters"][0]["name"], &process["counters"][0]["id"]["handle"]),
        (&json!("SQ_WAVES"), &json!(1))
    );
    let counted = process["callback_records"]["counter_collection"].as_array().unwrap();
    let waves = counted.iter().map(|it| {
        (
            it["dispatch_data"]["dispatch_info"]["dispatch_id"].as_u64().unwrap(),
            it["records"][0]["value"].as_f64().unwrap() as u64 / 16,
        )
    });
    assert_eq!(waves.collect::<BTreeMap<_, _>>(), tags);
    let query = "select dispatch_id, cast(value as integer) as waves from counters_collection \
        where counter_name = 'SQ_WAVES' order by 1";
    let expected = tags.iter().map(|(id, tag)| json!({"dispatch_id": id, "waves": 16 * tag}));
    assert_eq!(readers::sqlite(&stage, "out", query), Vec::from_iter(expected));
}

#[test]
fn each_pmc_flag_is_a_pass_with_the_definitions_under_their_newer_name() {
    let stage = stage();
    let folder = stage.path("rocm/share/rocprofiler-sdk");
    fs::rename(folder.join("counter_defs.yaml"), folder.join("config.yaml")).unwrap();
    let counters = |file: &str| {
        let rows = readers::csv(&stage, &format!("{file}_counter_collection.csv"));
        Vec::from_iter(counts(rows.iter().map(|row| row["Counter_Name"].clone())).into_keys())
    };
    let flags = "--pmc SQ_WAVES,GRBM_COUNT --pmc TCC_HIT_sum -f csv -o out";
    trace(&stage, &format!("{flags} --replay-mode application"));
    assert_eq!(counters("pass_1/out"), ["GRBM_COUNT", "SQ_WAVES"]);
    assert_eq!(counters("pass_2/out"), ["TCC_HIT_sum"]);
    trace(&stage, flags);
    assert_eq!(counters("out"), ["GRBM_COUNT", "SQ_WAVES", "TCC_HIT_sum"]);
}

#[test]
fn groups_take_turns_on_each_gpu_and_a_formula_selects_instances() {
    let stage = stage();
    let select = "select(TCC_HIT,[DIMENSION_INSTANCE=[2,3]])";
    let extra = format!("Two:\n  architectures:\n    gfx906: {{expression: '{select}'}}\n");
    fs::write(stage.path("extra.yaml"), extra).unwrap();
    let job =
        "jobs:\n  - pmc_groups: [[SQ_WAVES, TCC_HIT_sum], [Two]]\n    pmc_group_interval: 2\n";
    fs::write(stage.path("job.yaml"), job).unwrap();
    trace(&stage, "-i job.yaml -E extra.yaml -f csv -o out");

    let mut expected = Vec::new();
    let mut counted = BTreeMap::<u64, u64>::new();
    for (dispatch, tag) in tags(&stage, "out") {
        let on_its_gpu = counted.entry(tag / 100).or_default();
        let group = match *on_its_gpu / 2 % 2 {
            0 => vec![("SQ_WAVES", 16), ("TCC_HIT_sum", (17..33).sum())],
            _ => vec![("Two", 19 + 20)],
        };
        *on_its_gpu += 1;
        expected
            .extend(group.into_iter().map(|(name, each)| (dispatch, name, (each * tag) as f64)));
    }
    let rows = readers::csv(&stage, "out_counter_collection.csv");
    let mut found: Vec<_> = rows
        .iter()
        .map(|row| {
            (
                number(row, "Dispatch_Id"),
                &row["Counter_Name"][..],
                row["Counter_Value"].parse().unwrap(),
            )
        })
        .collect();
    found.sort_by_key(|(dispatch, name, _)| (*dispatch, *name));
    assert_eq!(found, expected);
}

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
    let usual = registers("--att-consecutive-kernels 3 -d three -o out", "tokens");
    assert_eq!(traced_tags(&stage, "three", 4), [102, 103, 111]);
    let brief = registers("--att-no-detail", "tokens");
    assert_eq!([usual, brief].map(|masks| masks[0] & INSTRUCTIONS), [INSTRUCTIONS, 0]);
    let counted = "--att-perfcounters SQ_WAVES --att-perfcounter-ctrl 8 --att-target-cu 2";
    assert_eq!(
        registers(&format!("{counted} --att-perfcounter-target-only"), "counted-units"),
        [1 << 2]
    );
}

/// aqlprofile's static objects may be gone by the time that ROCr shuts down.
#[test]
fn a_job_under_counters_exits_cleanly_50_times_in_50() {
    let stage = stage();
    for _ in 0..50 {
        run(&stage, "--pmc SQ_WAVES -f csv -o out -- @hello").succeeded();
        assert!(!readers::csv(&stage, "out_counter_collection.csv").is_empty());
    }
}

#[test]
fn filters_choose_dispatches_and_each_pmc_line_is_a_pass() {
    let stage = stage();
    fs::write(
        stage.path("passes.txt"),
        "\u{feff}# two\r\npmc: SQ_WAVES\r\n\r\nPMC: Twice GRBM_COUNT\r\n",
    )
    .unwrap();
    fs::write(
        stage.path("more.yaml"),
        "Twice:\n  architectures:\n    gfx906:\n      expression: 2*SQ_WAVES\n",
    )
    .unwrap();
    trace(
        &stage,
        "-i passes.txt -E more.yaml --kernel-include-regex D$ --kernel-exclude-regex add --kernel-iteration-range [2,5-6] -o out",
    );
    for (pass, names) in [(1, &["SQ_WAVES"][..]), (2, &["Twice", "GRBM_COUNT"])] {
        let rows = readers::csv(&stage, &format!("pmc_{pass}/out_counter_collection.csv"));
        let expected =
            [103, 202, 203].into_iter().flat_map(|tag| names.iter().map(move |name| (tag, *name)));
        assert_eq!(
            counts(
                rows.iter().map(|row| (number(row, "Grid_Size") / 64, &row["Counter_Name"][..]))
            ),
            counts(expected)
        );
    }
    assert!(
        trace(&stage, "--pmc SQ_WAVES --kernel-include-regex none")
            .stderr
            .contains("no dispatch was looked into")
    );
    let listed = Running::start(equipped(
        &stage,
        stage.tracer("--list-avail").envs(stage.device_variables()),
    ))
    .finish()
    .succeeded()
    .stdout;
    assert_eq!(
        ["\tgfx906\n", "\tSQ_WAVES\n", "ONLY_ON_MI300"].map(|it| listed.matches(it).count()),
        [2, 2, 0]
    );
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
