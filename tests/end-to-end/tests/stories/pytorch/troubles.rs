//! `crash` and `hang`, in a model's words.

use end_to_end::{Running, pytorch};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

fn place(of: &Value) -> Value {
    json!([of["operator"], of["module"]])
}

#[test]
fn a_job_that_is_out_of_memory_names_the_modules_that_held_it() {
    let stage = pytorch::stage().with_state().unprivileged();
    let run = Running::start(&mut pytorch::launcher(
        &stage,
        "-f rpb -o job",
        "runs_out_of_memory plain 1",
    ))
    .finish();
    assert!(run.stderr.contains("made by layers.*.linear1, forward"), "{}", run.stderr);
    let lack = &stage.answer("crash job_results.rpb")["crashes"][0]["out_of_memory"];
    assert_eq!(
        (&lack["asked_bytes"], place(&lack["asked"])),
        (&json!(2048 * MIB), json!(["aten::empty", "layers.1.linear1"]))
    );
    let tensors = &lack["tensors"];
    let mebibytes = |bytes: &Value| bytes.as_u64().unwrap() / MIB;
    let largest = &tensors["at_peak"][0];
    assert_eq!(
        [&tensors["reserved_bytes"], &tensors["in_use_bytes"], &largest["bytes"]].map(mebibytes),
        [420, 400, 400]
    );
    let parts =
        tensors["at_peak"].as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap());
    assert_eq!(json!(parts.sum::<u64>()), tensors["peak_bytes"]);
    testbed::promises::keep("crash-tensors", end_to_end::readers::fields(tensors));
}

#[test]
fn a_fault_names_the_operator_and_module_of_its_kernel() {
    let stage = pytorch::stage().with_state();
    let run =
        Running::start(&mut pytorch::launcher(&stage, "-f rpb -o job", "faults plain 1")).finish();
    assert!(run.stderr.contains("in layers.1.norm2"), "{}", run.stderr);
    let crash = &stage.answer("crash job_results.rpb")["crashes"][0];
    assert_eq!(
        place(&crash["running"][0]),
        json!(["aten::native_layer_norm", "layers.1.norm2"]),
        "{crash:#}"
    );
}

#[test]
fn a_hang_names_the_operator_and_module_with_a_trace_and_without() {
    let stage = pytorch::stage();
    let mut job = Running::paused_at(&mut pytorch::job(&stage, "hangs plain 1"), "ready");
    let tracer = stage.start_tracing(&format!("--pid {} -f rpb -o job", job.pid()));
    job.resume();
    job.wait_for_stdout("hanging");
    let waiting = json!(["aten::_local_scalar_dense", "layers.1.linear2"]);
    let look = &stage.answer(&format!("hang --pid {}", job.pid()))["processes"][0];
    assert_eq!(place(&look["threads"][0]), waiting, "{look:#}");
    tracer.interrupt();
    let traced = &stage.answer("hang job_results.rpb")["processes"][0];
    assert_eq!(place(&traced["threads"][0]), waiting, "{traced:#}");
    assert_eq!(place(&traced["queues"][0]), json!(["aten::sum", "layers.1.linear2"]));
    assert!(stage.run("hang job_results.rpb").stdout.contains("for aten::sum in layers.1.linear2"));
}
