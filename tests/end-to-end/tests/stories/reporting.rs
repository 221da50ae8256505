//! `report` and `diff`.

use anyhow::{Result, ensure};
use end_to_end::{Finished, Rocm, Running, Stage, device_log, readers};
use rocprof_bpf_model::{Event, Loss, Span};
use serde_json::{Value, json};

fn record(stage: &Stage, name: &str, flags: &str, variables: &[(&str, &str)]) -> Finished {
    let mut tracer = stage.tracer(&format!("-f rpb -o {name} {flags}"));
    Running::start(tracer.envs(variables.iter().copied())).finish().succeeded()
}

/// By the device's log, from the process's first kernel to its last: how long its neighbour's
/// kernels ran, or with no neighbour, how long nothing did.
fn idle_ns(stage: &Stage, pid: &Value) -> f64 {
    let of = |pid: &str| {
        let kernels = device_log::kernels(stage, pid.trim_end_matches(".log").parse().unwrap());
        kernels.into_iter().filter(|it| it.tag == 2).collect::<Vec<_>>()
    };
    let own = of(&pid.to_string());
    let is_meanwhile =
        |it: &device_log::Work| (own[0].start..own[own.len() - 1].end).contains(&it.start);
    match stage.list("device").iter().find(|it| **it != format!("{pid}.log")) {
        Some(other) => {
            of(other).into_iter().filter(is_meanwhile).map(|it| it.end - it.start).sum::<u64>()
                as f64
        }
        None => own.windows(2).map(|pair| pair[1].start - pair[0].end).sum::<u64>() as f64,
    }
}

/// How long the GPU idled in gaps so long that the host cannot have been launching all the while.
fn paused_ns(stage: &Stage, pid: u32) -> u64 {
    const LONGEST_BETWEEN_LAUNCHES_NS: u64 = 1_000_000;
    let mut kernels = device_log::kernels(stage, pid);
    kernels.retain(|kernel| kernel.tag == 2);
    let gaps = kernels.windows(2).map(|pair| pair[1].start - pair[0].end);
    gaps.filter(|gap| *gap > LONGEST_BETWEEN_LAUNCHES_NS).sum()
}

fn comes_first_at_its_cost_and_not_in_its_twin(fault: &str, measure: &str) -> Result<()> {
    let stage = Stage::new(Rocm::main());
    let shared: &[_] = if fault == "neighbour" { &[("SIM_DEVICE_SHARED", "gpu")] } else { &[] };
    let said = record(&stage, "bad", &format!("-- @faults {fault}"), shared).stdout;
    let report = stage.answer("report bad_results.rpb");
    let faults = faults_of_the_job(&stage, &report);
    let first = faults.first().copied().unwrap_or(&Value::Null);
    ensure!(first["kind"] == fault, "{:#}", report["findings"]);
    testbed::promises::keep("findings", readers::fields(first));
    let pid = first["pid"].as_u64().unwrap() as u32;
    let planted = Some(said.trim().parse().unwrap()).filter(|it| *it > 0.0);
    // The kernels with which it decodes keep the GPU busy. The first eight come before its steps.
    let kernels = device_log::kernels(&stage, pid).into_iter();
    let decoding = kernels.filter(|it| fault == "decode_bound" && it.tag == 1).skip(8);
    let planted =
        planted.map(|it: f64| it - decoding.map(|it| it.end - it.start).sum::<u64>() as f64);
    let planted = planted.unwrap_or_else(|| idle_ns(&stage, &first["pid"]));
    // A busy host adds pauses to a loop of launches, which may rightly be put down to other things.
    let doubtful = if fault == "launch_bound" { paused_ns(&stage, pid) as f64 } else { 0.0 };
    let found = first[measure].as_f64().unwrap();
    ensure!(
        (0.9 * (planted - doubtful)..1.1 * planted).contains(&found),
        "{planted} was planted: {first:#}\n{:#}",
        report["accounts"]
    );
    println!("{fault}: {:.3} of what was planted", found / planted);

    record(&stage, "good", &format!("-- @faults {fault} repaired"), &[]);
    ensure_no_fault(&stage, &stage.answer("report good_results.rpb"))
}

/// On a busy host the device's thread wakes late, and the GPU then does idle between kernels that
/// are queued. That finding is right, so long as the device's own log has that much idle time. This
/// returns the other findings.
pub fn faults_of_the_job<'a>(stage: &Stage, report: &'a Value) -> Vec<&'a Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    let (late, others): (Vec<_>, _) = findings.partition(|it| it["kind"] == "queued_kernels");
    for finding in late {
        let kernels = device_log::kernels(stage, finding["pid"].as_u64().unwrap() as u32);
        let gaps = kernels.windows(2).map(|pair| pair[1].start.saturating_sub(pair[0].end));
        let logged: u64 = gaps.sum();
        assert!(finding["cost_ns"].as_u64().unwrap() <= logged + logged / 10, "{finding:#}");
    }
    others
}

pub fn ensure_no_fault(stage: &Stage, report: &Value) -> Result<()> {
    ensure!(faults_of_the_job(stage, report).is_empty(), "{:#}", report["findings"]);
    Ok(())
}

macro_rules! planted {
    ($($fault:ident in $measure:literal),*) => {$(
        #[test]
        fn $fault() {
            end_to_end::despite_noise(|| {
                comes_first_at_its_cost_and_not_in_its_twin(stringify!($fault), $measure)
            });
        }
    )*};
}

planted! {
    launch_bound in "cost_ns", sync_every_launch in "cost_ns", pageable_copies in "cost_ns",
    tiny_copies in "cost_ns", allocation_in_loop in "cost_ns", decode_bound in "cost_ns",
    neighbour in "cost_ns", ignored_errors in "count", never_freed in "bytes"
}

const HOSTILE: &str =
    "gemm</script></title><img src=x onerror=alert(1)>\"'&amp;\x1b[2J\u{9b}\u{202e}";

#[test]
fn the_page_works_offline_keeps_hostile_names_as_text_and_opens_perfetto() {
    let stage = Stage::new(Rocm::main());
    record(&stage, "run", "--stacks -- @faults steps", &[]);
    let report = stage.answer("report run_results.rpb");
    let steps = &report["steps"][0];
    assert_eq!(
        [&steps["name"], &steps["count"], &steps["outliers"][0]["number"]],
        [&json!("step #"), &json!(30), &json!(13)]
    );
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
fn diff_is_silent_on_two_runs_of_one_program_and_fails_on_a_slower_gpu() {
    let stage = Stage::new(Rocm::main());
    for (name, slowdown) in [("one", "1"), ("two", "1"), ("slow", "2")] {
        record(&stage, name, "-- @faults steps", &[("SIM_DEVICE_SLOWDOWN", slowdown)]);
    }
    let same = stage.run("diff one_results.rpb two_results.rpb --fail-over 5%").succeeded().stdout;
    assert!(same.contains("No kernel, call or range changed"), "{same}");
    let diff = stage.answer("diff slow_results.rpb one_results.rpb --fail-over 5%");
    testbed::promises::keep("diff", readers::fields(&diff));
    let changes = &diff["changes"];
    let of = |kind| changes.as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap();
    let names = ["kernel", "call", "marker"].map(|kind| of(kind)["name"].as_str().unwrap());
    assert_eq!(names, ["void model::gemm<float, 64>(job)", "hipDeviceSynchronize", "step #"]);
    assert!((of("kernel")["change"].as_f64().unwrap() + 0.5).abs() < 0.01);
    assert_eq!(
        stage.run("diff one_results.rpb slow_results.rpb --fail-over 5%").status.code(),
        Some(3)
    );
    stage.run("diff one_results.rpb slow_results.rpb --fail-over 500%").succeeded();
    record(&stage, "brief", "-- @hello", &[]);
    stage
        .run("diff one_results.rpb brief_results.rpb --fail-over 5%")
        .refused(1, "nothing occurs five times");
}
