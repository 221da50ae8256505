//! Other tools' traces, wherever a recording is taken.

use end_to_end::{Rocm, Running, Stage, readers};
use serde_json::json;
use testbed::{applications, pytorch};

#[test]
fn a_trace_from_pytorchs_profiler_has_operators_modules_and_steps() {
    let stage = Stage::new(Rocm::main());
    let mut train = stage.command(pytorch::python(&pytorch::prefix()));
    train.arg(applications::sources().join("profiles_with_pytorch.py")).arg("trace.json.gz");
    Running::start(&mut train).finish().succeeded();

    let gemms = "SELECT module, phase, count(*), shapes, flops, gpu_ns FROM operators
        WHERE name = 'aten::addmm' AND source LIKE 'forward (%profiles_with_pytorch.py:15)' GROUP BY 1, 2";
    let row = |module, phase| {
        json!([
            module,
            phase,
            3,
            "[[32], [8, 32], [32, 32], [], []]",
            2 * 8 * 32 * 32 + 8 * 32,
            null
        ])
    };
    let expected = json!([
        row("Model_0.Block_0.Linear_0", "forward"),
        row("Model_0.Block_1.Linear_1", "forward"),
        row("Model_0.Block_1.Linear_1", "recomputation"),
    ]);
    assert_eq!(stage.rows("trace.json.gz", gemms), expected);
    let tied =
        "SELECT DISTINCT b.module, f.name FROM operators b JOIN operators f ON f.call = b.forward
        WHERE b.name = 'aten::mm' AND b.phase = 'backward' AND b.module = f.module ORDER BY 1";
    let linears = json!([
        ["Model_0.Block_0.Linear_0", "aten::addmm"],
        ["Model_0.Block_1.Linear_1", "aten::addmm"]
    ]);
    assert_eq!(stage.rows("trace.json.gz", tied), linears);
    let others = "SELECT (SELECT count(*) FROM steps),
        (SELECT count(*) FROM operators WHERE phase = 'optimizer' AND name = 'aten::add_'),
        (SELECT min(flops) FROM operators WHERE name LIKE '%attention%')";
    assert_eq!(stage.rows("trace.json.gz", others), json!([[3, 12, 4 * 2 * 8 * 8 * 16]]));
    assert!(
        stage.run("report trace.json.gz").succeeded().stdout.contains("kernels were not traced")
    );

    stage.run("convert trace.json.gz -o out -f kineto pftrace parquet rpb").succeeded();
    stage.run("merge trace.json.gz -o merged -f rpb").succeeded();
    for copy in ["out_results.pt.trace.json", "out_results.rpb", "merged_results.rpb"] {
        assert_eq!(stage.rows(copy, gemms), expected, "{copy}");
    }
    assert_eq!(stage.rows("merged_results.rpb", tied), linears);
    // Two ranks in containers have one pid, and their files need name no host.
    let rank = stage.read("out_results.pt.trace.json");
    let host = format!(
        "\"host_name\":\"{}",
        stage.answer("report trace.json.gz")["host"].as_str().unwrap()
    );
    assert!(rank.contains(&host));
    let nameless = rank.replace(&host, "\"other\":\"");
    std::fs::write(stage.path("a.json"), &nameless).unwrap();
    std::fs::write(
        stage.path("b.json"),
        nameless.replace("\"baseTimeNanoseconds\":1", "\"baseTimeNanoseconds\":2"),
    )
    .unwrap();
    stage.run("merge a.json b.json -o ranks -f rpb").succeeded();
    assert_eq!(
        stage.rows("ranks_results.rpb", "SELECT count(DISTINCT pid) FROM operators"),
        json!([[2]])
    );
    let counted = "select count(*) from operators where name = 'aten::addmm'";
    assert_eq!(readers::parquet(&stage, "out", counted), json!([[9]]));
    assert_eq!(
        readers::perfetto(&stage, "out", [&counted.replace("operators", "slice")]),
        [json!([[9]])]
    );

    let whole = std::fs::read(stage.path("trace.json.gz")).unwrap();
    std::fs::write(stage.path("cut.json.gz"), &whole[..whole.len() / 2]).unwrap();
    assert!(
        stage.run("report cut.json.gz").succeeded().stdout.contains("cut.json.gz is cut short")
    );
}

#[test]
fn each_of_our_own_exports_reads_back_as_its_recording() {
    let stage = Stage::new(Rocm::main());
    stage.run("-r -f rpb -o run -- @streams 3").succeeded();
    let questions = [
        "SELECT name, pid, start, end, grid_x, workgroup_x FROM kernels WHERE name NOT LIKE '__amd%' ORDER BY 3, 1",
        "SELECT k.name, r.name, r.start, r.end FROM kernels k JOIN regions r ON r.corr_id = k.corr_id
            WHERE k.name NOT LIKE '__amd%' ORDER BY 3, 1",
    ];
    let expected = questions.map(|sql| stage.rows("run_results.rpb", sql));
    assert!(expected.iter().all(|rows| rows.as_array().unwrap().len() > 3), "{expected:?}");
    let copies = "SELECT name, start, end FROM memory_copies ORDER BY 2";
    for (format, dialect) in [
        ("json", "6.2"),
        ("json", "2026"),
        ("rocpd", "6.2"),
        ("rocpd", "2026"),
        ("csv", "6.2"),
        ("csv", "7.0"),
        ("kineto", "6.2"),
    ] {
        let folder = format!("{format}-{dialect}");
        stage
            .run(&format!(
                "convert run_results.rpb -f {format} --dialect {dialect} -d {folder} -o run"
            ))
            .succeeded();
        assert_eq!(questions.map(|sql| stage.rows(&folder, sql)), expected, "{folder}");
        // PyTorch's format does not tell a kernel that copies from a copy.
        if format != "kineto" {
            assert_eq!(
                stage.rows(&folder, copies),
                stage.rows("run_results.rpb", copies),
                "{folder}"
            );
        }
    }
    stage.run("diff json-6.2 rocpd-6.2/run_results.db").succeeded();
    stage.run("hang csv-6.2/run_kernel_trace.csv").succeeded();
    stage.run("report run_results.rpb --capture json-6.2").refused(1, "--capture is only for");

    // Without a name of its own, an export must not replace the file that it was made from.
    stage.run("convert json-6.2/run_results.json -f json -d json-6.2").succeeded();
    assert_eq!(stage.list("json-6.2"), ["run-imported_results.json", "run_results.json"]);
    let whole = std::fs::read(stage.path("rocpd-6.2/run_results.db")).unwrap();
    std::fs::write(stage.path("cut.db"), &whole[..whole.len() - 4096]).unwrap();
    let cut = stage.run("report cut.db");
    assert!((cut.stdout + &cut.stderr).contains("is cut short"));
}
