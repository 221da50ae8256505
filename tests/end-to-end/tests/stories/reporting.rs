//! `report` and `diff`.

use end_to_end::{Finished, Rocm, Running, Stage, readers};
use rocprof_bpf_model::{Event, Loss, Span};
use serde_json::{Value, json};

fn record(stage: &Stage, name: &str, flags: &str, variables: &[(&str, &str)]) -> Finished {
    let mut tracer = stage.tracer(&format!("-f rpb -o {name} {flags}"));
    Running::start(tracer.envs(variables.iter().copied())).finish().succeeded()
}

pub fn finding<'a>(report: &'a Value, kind: &str) -> Option<&'a Value> {
    report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind)
}

/// Its rank and its cost in time depend on what else the host does. `cargo xtask bench findings`
/// measures those, and the analysis's own tests fix them on built traces.
fn is_found_and_not_in_its_twin(fault: &str, counted: Option<&str>) {
    let stage = Stage::new(Rocm::main());
    let shared: &[_] = if fault == "neighbour" { &[("SIM_DEVICE_SHARED", "gpu")] } else { &[] };
    let said = record(&stage, "bad", &format!("-- @faults {fault}"), shared).stdout;
    let report = stage.answer("report bad_results.rpb");
    let found = finding(&report, fault).unwrap_or_else(|| panic!("{:#}", report["findings"]));
    testbed::promises::keep("findings", readers::fields(found));
    if let Some(measure) = counted {
        // What the first and the last step did lies outside the span of its kernels.
        let ratio = found[measure].as_f64().unwrap() / said.trim().parse::<f64>().unwrap();
        assert!((0.9..=1.0).contains(&ratio), "{said} was planted: {found:#}");
    }

    record(&stage, "good", &format!("-- @faults {fault} repaired"), &[]);
    assert_eq!(finding(&stage.answer("report good_results.rpb"), fault), None);
}

macro_rules! planted {
    ($($fault:ident: $counted:expr),*) => {$(
        #[test]
        fn $fault() {
            is_found_and_not_in_its_twin(stringify!($fault), $counted);
        }
    )*};
}

planted! {
    launch_bound: None, sync_every_launch: None, pageable_copies: None, tiny_copies: None,
    allocation_in_loop: None, decode_bound: None, neighbour: None,
    ignored_errors: Some("count"), never_freed: Some("bytes")
}

const HOSTILE: &str =
    "gemm</script></title><img src=x onerror=alert(1)>\"'&amp;\x1b[2J\u{9b}\u{202e}";

#[test]
fn the_page_works_offline_keeps_hostile_names_as_text_and_opens_perfetto() {
    let stage = Stage::new(Rocm::main());
    record(&stage, "run", "--stacks -- @faults steps", &[]);
    let report = stage.answer("report run_results.rpb");
    let steps = &report["steps"][0];
    assert_eq!([&steps["name"], &steps["count"]], [&json!("step #"), &json!(30)]);
    assert!(steps["outliers"].as_array().unwrap().iter().any(|step| step["number"] == 13));
    testbed::promises::keep(
        "report",
        readers::fields(&report).into_iter().filter(|it| !it.contains("findings[]")),
    );
    let account = &report["accounts"][0];
    let uses = account["uses_ns"].as_object().unwrap().values();
    assert_eq!(account["length_ns"], uses.map(|it| it.as_u64().unwrap()).sum::<u64>());

    stage.rewrite("run_results.rpb", "<b>.rpb", |event| match event {
        Event::Kernel(it) if it.symbol.contains("gemm") => {
            it.symbol = HOSTILE.to_owned() + &"x".repeat(5000)
        }
        Event::Marker(it) => it.message = HOSTILE.replace("gemm", "").into(),
        Event::Process(it) => it.name = HOSTILE.into(),
        Event::Stack(it) => {
            it.frames.iter_mut().take(1).for_each(|it| it.function = HOSTILE.into())
        }
        Event::Coverage(it) => {
            *event = Event::Loss(Loss {
                process: Some(it.process),
                span: Span::default(),
                calls: 0,
                activities: 7,
            })
        }
        _ => {}
    });
    for flags in ["--json", "--html page.html"] {
        let text = stage.run(&format!("report <b>.rpb {flags}")).succeeded().stdout;
        assert!(text.contains("onerror") && !text.contains(['\x1b', '\u{9b}']), "{text}");
    }
    let seen = Running::start(&mut readers::python(&stage, "report_page.py", "page.html"))
        .finish()
        .succeeded();
    let seen: Value = serde_json::from_str(&seen.stdout).unwrap();
    let (text, elements) = (seen["text"].as_str().unwrap(), seen["elements"].as_array().unwrap());
    assert!(
        text.contains("gemm</script></title><img src=x onerror=alert(1)>\"'&amp;\\u{1b}[2J"),
        "{text}"
    );
    assert!(
        !elements.contains(&json!("img"))
            && !elements.contains(&json!("b"))
            && elements.contains(&json!("svg"))
    );
    let facts = ["title", "scripts", "requests", "problems", "overflows", "gemms_in_perfetto"]
        .map(|it| seen[it].clone());
    assert_eq!(json!(facts), json!(["<b>.rpb", 1, 1, [], false, 30]));
    assert!(seen["zoom"][0].as_f64() < seen["zoom"][1].as_f64());
    assert_eq!(text.matches("[1] 7 kernels, copies or allocations were lost").count(), 1, "{text}");
    assert!(text.contains("Kernels (incomplete: [1])"), "{text}");
    stage
        .run("report run_results.rpb --html run_results.rpb")
        .refused(2, "would replace a recording");
}

#[test]
fn diff_passes_the_same_run_and_fails_on_a_slower_gpu() {
    let stage = Stage::new(Rocm::main());
    for (name, slowdown) in [("one", "1"), ("slow", "8")] {
        record(&stage, name, "-- @faults steps", &[("SIM_DEVICE_SLOWDOWN", slowdown)]);
    }
    let twice = "one_results.rpb one_results.rpb";
    let same = stage.run(&format!("diff --before {twice} --after {twice} --fail-over 5%"));
    assert!(same.succeeded().stdout.contains("No kernel, call or range changed"));
    let diff = stage.answer("diff slow_results.rpb one_results.rpb");
    testbed::promises::keep("diff", readers::fields(&diff));
    let changes = &diff["changes"];
    let of = |kind| changes.as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap();
    let names = ["kernel", "call", "marker"].map(|kind| of(kind)["name"].as_str().unwrap());
    assert_eq!(names, ["void model::gemm<float, 64>(job)", "hipDeviceSynchronize", "step #"]);
    assert!((of("kernel")["change"].as_f64().unwrap() + 0.875).abs() < 0.01);
    assert_eq!(
        stage.run("diff one_results.rpb slow_results.rpb --fail-over 5%").status.code(),
        Some(3)
    );
    stage.run("diff one_results.rpb slow_results.rpb --fail-over 100000%").succeeded();
    record(&stage, "brief", "-- @hello", &[]);
    stage
        .run("diff one_results.rpb brief_results.rpb --fail-over 5%")
        .refused(1, "nothing occurs five times");
}
