//! These run on every release of PyTorch. Only the main one has Hugging Face's transformers.

use end_to_end::{Running, Stage, pytorch};
use serde_json::json;

/// A model, and the path of a linear layer in its second block with the sizes of its GEMM's FLOPs.
fn model() -> (&'static str, &'static str, u64) {
    match std::env::var_os("TEST_PYTORCH") {
        None => ("llama", "model.layers.1.mlp.down_proj", 2 * 32 * 160 * 64),
        Some(_) => ("plain", "layers.1.linear2", 2 * 32 * 64 * 32),
    }
}

fn assert_is_as_profiled(stage: &Stage) {
    pytorch::assert_equals_profile(stage, &stage.recording("job").complete());
    let (_, layer, flops) = model();
    let backward = format!(
        "SELECT DISTINCT b.flops, f.module, f.phase FROM operators b JOIN operators f ON f.call = b.forward
        WHERE b.module = '{layer}' AND b.phase = 'backward' AND b.name = 'aten::mm' AND b.gpu_ns > 0"
    );
    assert_eq!(stage.rows("job_results.rpb", &backward), json!([[flops, layer, "forward"]]));
    let report = stage.answer("report job_results.rpb");
    assert!(
        report["utilization"]["flops_per_second"].as_f64() > Some(0.0),
        "{}",
        report["utilization"]
    );
}

#[test]
fn a_launch_without_root_has_what_pytorchs_profiler_has() {
    let stage = pytorch::stage().unprivileged();
    let task = format!("beside_profiler {} 3", model().0);
    Running::start(&mut pytorch::launcher(&stage, "-f rpb -o job", &task)).finish().succeeded();
    assert_is_as_profiled(&stage);
}

fn attach(stage: &Stage, flags: &str, job: &mut std::process::Command) {
    let mut job = Running::paused_at(job, "ready");
    let tracer = stage.start_tracing(&format!("--pid {} {flags} -f rpb -o job", job.pid()));
    job.resume();
    job.wait_for_stdout("done");
    tracer.interrupt();
    job.finish().succeeded();
}

#[test]
fn a_running_job_has_what_pytorchs_profiler_has() {
    let stage = pytorch::stage();
    attach(&stage, "", &mut pytorch::job(&stage, &format!("beside_profiler {} 3", model().0)));
    assert_is_as_profiled(&stage);
}

#[test]
fn a_running_job_without_the_shim_has_them_once_it_is_injected() {
    let stage = pytorch::stage();
    attach(
        &stage,
        "--inject",
        pytorch::job(&stage, "beside_profiler plain 3").env_remove("HSA_TOOLS_LIB"),
    );
    pytorch::assert_equals_profile(&stage, &stage.recording("job").complete());
}

#[test]
fn a_backward_pass_on_another_thread_has_the_forward_calls_module_and_line() {
    let stage = pytorch::stage();
    Running::start(&mut pytorch::launcher(&stage, "-f rpb -o job", "on_two_threads plain 1"))
        .finish()
        .succeeded();
    let source = std::fs::read_to_string(testbed::pytorch::sources().join("models.py")).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with("# at head")).unwrap();
    let tied = format!(
        "SELECT b.name, f.name, b.tid != f.tid, b.source LIKE 'Plain.forward (%models.py:{line})' OR b.source LIKE 'forward (%models.py:{line})'
        FROM operators b JOIN operators f ON f.call = b.forward WHERE b.module = 'head' AND b.flops > 0"
    );
    let row = json!(["aten::mm", "aten::addmm", 1, 1]);
    assert_eq!(stage.rows("job_results.rpb", &tied), json!([row, row]));
}

#[test]
fn torch_compile_compiles_the_same_and_its_regions_keep_their_names() {
    let stage = pytorch::stage();
    let task = "compiled plain 3";
    let jobs = [pytorch::job(&stage, task), pytorch::launcher(&stage, "-f rpb -o job", task)];
    let [untraced, traced] =
        jobs.map(|mut it| Running::start(&mut it)).map(|it| it.finish().succeeded().stdout);
    assert!(untraced.contains("def forward") && untraced == traced, "{untraced}\n{traced}");
    let regions = "SELECT count(*) >= 3 FROM operators WHERE name LIKE 'Torch-Compiled Region%'";
    assert_eq!(stage.rows("job_results.rpb", regions), json!([[1]]));
}

#[test]
fn attaching_again_and_again_changes_no_loss() {
    pytorch::assert_attaching_changes_nothing(&pytorch::stage().unprivileged(), 5);
}
