//! `--pmc`: hardware counters of each dispatch.

use std::collections::BTreeMap;
use std::fs;

use end_to_end::{Running, counts, readers};
use serde_json::{Value, json};

use super::{equipped, number, run, stage, tags, trace};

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
