//! OpenMM, Triton, JAX and rocBLAS's own markers, each in the report that its users would ask for.

use end_to_end::{Running, device_log};
use serde_json::{Value, json};
use testbed::{applications, paths};

use crate::machine::Machine;

/// It has the folders and the names of libraries that AMD's own packages and driver would give. JAX
/// is linked to rocprofiler-sdk, for which a stand-in does nothing.
fn machine() -> Machine {
    let prefix = applications::rocm_libraries();
    let machine = Machine::boot(Some(&prefix));
    let variables = machine.stage.device_variables();
    let (_, sysfs) = variables.iter().find(|(name, _)| *name == "SIM_DEVICE_ROOT").unwrap();
    machine.shell(&format!(
        "mount -t tmpfs tmpfs /sys/class
        ln -s {sysfs}/sys/class/kfd /sys/class/kfd
        mkdir -p /opt/rocm/llvm
        ln -s {0}/lib/llvm-22/bin /opt/rocm/llvm/bin
        ln -s {0}/lib/llvm-22/lib/clang/22/amdgcn /opt/rocm/amdgcn
        ln -s {0}/lib/llvm-22 /usr/lib/llvm-22
        cd /usr/lib/x86_64-linux-gnu
        ln -s librocm_smi64.so.7 librocm_smi64.so.1
        ln -sf libamdhip64.so.7 libamdhip64.so
        echo 'int rocprofiler_force_configure(void) {{ return 0; }}' |
            cc -shared -x c - -o librocprofiler-sdk.so.1",
        prefix.display()
    ));
    machine
}

/// Traces the script, holds the trace to the device's log, and returns the report.
fn report_of(machine: &Machine, script: &str, variables: &[(&str, &str)]) -> Value {
    let stage = &machine.stage;
    let script = applications::sources().join(script);
    let mut tracer = stage
        .tracer(&format!("--cpu --stacks -f rpb -o job -- /usr/bin/python3 {}", script.display()));
    tracer.env("PYTHONPATH", paths::tools().join("frameworks/site-packages"));
    tracer
        .env("HOME", stage.path("home"))
        .env("TMPDIR", stage.path(""))
        .env("ROCM_PATH", "/opt/rocm");
    Running::start(tracer.envs(variables.iter().copied())).finish().succeeded();
    machine.shell("rocprof-bpf report job_results.rpb");
    let trace = stage.recording("job").complete();
    device_log::assert_equals(stage, &trace, trace.only_pid());

    let report = stage.answer("report job_results.rpb");
    let findings = report["findings"].as_array().unwrap();
    let shares = findings.iter().map(|finding| finding["share"].as_f64().unwrap());
    assert!(shares.sum::<f64>() <= 1.0, "{findings:#?}");
    let is_false =
        |finding: &Value| ["compiling", "ignored_errors"].iter().any(|it| finding["kind"] == *it);
    assert!(!findings.iter().any(is_false), "{findings:#?}");
    assert!(!report["findings"].to_string().contains("libstdc++"), "{findings:#?}");
    report
}

/// How many there are of the commonest size, and how many kernels those have.
fn usual_steps(machine: &Machine, flags: &str) -> Value {
    let sql = "SELECT (SELECT count(*) FROM steps), kernels FROM steps GROUP BY 2 ORDER BY count(*) DESC LIMIT 1";
    machine.stage.rows(&format!("{flags} job_results.rpb"), sql)[0].clone()
}

#[test]
fn openmm_has_a_step_for_each_of_its_own_and_its_calls_of_hiprtc() {
    let machine = &machine();
    let report = report_of(machine, "simulates_with_openmm.py", &[]);
    assert_eq!(usual_steps(machine, ""), json!([1000, 15]));
    assert_eq!(usual_steps(machine, "--step-start clearThreeBuffers"), json!([1001, 15]));
    assert_eq!(report["calls"][0]["name"], "hiprtcCompileProgram");
    assert_eq!(report["lines"][0]["function"], "main");
    assert_eq!(report["streams"].as_array().unwrap().len(), 2);
}

#[test]
fn tritons_kernels_have_their_names_and_the_lines_that_launch_them() {
    let machine = &machine();
    let variables = [("TRITON_LIBHIP_PATH", "/usr/lib/x86_64-linux-gnu/libamdhip64.so.7")];
    let report = report_of(machine, "adds_with_triton.py", &variables);
    assert_eq!(usual_steps(machine, ""), json!([50, 2]));
    let kernels =
        machine.stage.rows("job_results.rpb", "SELECT name, count(*) FROM kernels GROUP BY 1");
    assert_eq!(kernels, json!([["add", 50], ["halve", 50]]));
    let lines = report["lines"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(lines.map(|it| json!([it["function"], it["count"]]))),
        vec![json!(["main", 50]); 2]
    );
}

#[test]
fn jax_waits_once_in_each_step_and_compiles_in_its_warm_up() {
    let machine = &machine();
    let variables =
        [("HSA_OVERRIDE_GFX_VERSION", "9.0.8"), ("XLA_PYTHON_CLIENT_PREALLOCATE", "false")];
    let report = report_of(machine, "trains_with_jax.py", &variables);
    assert_eq!(usual_steps(machine, "")[0], 30);
    assert_eq!(report["found_steps"][0]["contents"]["waits"], 1);
    assert_eq!(report["findings"][0]["kind"], "warm_up");
}

#[test]
fn rocblas_markers_keep_their_shapes_and_are_no_steps() {
    let machine = &machine();
    let kernels =
        applications::rocblas_kernels(&applications::rocm_libraries().join("lib")).unwrap();
    let variables =
        [("ROCBLAS_LAYER", "1"), ("ROCBLAS_TENSILE_LIBPATH", kernels.to_str().unwrap())];
    let report = report_of(machine, "multiplies_with_rocblas.py", &variables);
    assert_eq!([usual_steps(machine, ""), report["steps"].clone()], [json!([30, 3]), json!([])]);
    let name = "rocblas_sgemm,N,N,512,256,128,1,#,512,#,128,1,#,512,atomics_not_allowed";
    let marked = report["markers"].as_array().unwrap().iter().find(|it| it["name"] == name);
    assert_eq!(marked.unwrap()["kernels"], 30);
}
