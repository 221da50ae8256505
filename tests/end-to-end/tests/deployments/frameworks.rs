//! OpenMM, Triton, JAX and rocBLAS's own markers, each in the report that its users would ask for.

use end_to_end::{Running, device_log};
use serde_json::Value;
use testbed::{applications, paths};

use crate::machine::Machine;

/// It has a `ROCM_PATH` and the names of libraries that AMD's own packages would give.
fn machine() -> Machine {
    let prefix = applications::rocm_libraries();
    let machine = Machine::boot(Some(&prefix));
    machine.shell(&format!(
        "mkdir -p /opt/rocm/llvm
        ln -s {0}/lib/llvm-22/bin /opt/rocm/llvm/bin
        ln -s {0}/lib/llvm-22/lib/clang/22/amdgcn /opt/rocm/amdgcn
        ln -s {0}/lib/llvm-22 /usr/lib/llvm-22
        cd /usr/lib/x86_64-linux-gnu
        ln -s librocm_smi64.so.7 librocm_smi64.so.1
        cc -shared -x c /dev/null -o librocprofiler-sdk.so.1",
        prefix.display()
    ));
    machine
}

/// Traces the script, holds the trace to the device's log, and returns the report.
fn report_of(machine: &Machine, flags: &str, script: &str, variables: &[(&str, &str)]) -> Value {
    let stage = &machine.stage;
    let script = applications::sources().join(script);
    let mut tracer =
        stage.tracer(&format!("{flags} -f rpb -o job -- /usr/bin/python3 {}", script.display()));
    tracer.env("PYTHONPATH", paths::tools().join("frameworks")).env("HOME", stage.path("home"));
    tracer.env("TMPDIR", stage.path("")).env("ROCM_PATH", "/opt/rocm");
    Running::start(tracer.envs(variables.iter().copied())).finish().succeeded();
    std::fs::copy(
        stage.path("job_results.rpb"),
        format!("/tmp/{}{}.rpb", script.file_stem().unwrap().display(), flags.replace(' ', "")),
    )
    .unwrap();
    println!("{}", stage.run("report job_results.rpb").succeeded().stdout);
    let trace = stage.recording("job").complete();
    let pid = trace.pid(trace.dispatches[0].origin.thread);
    device_log::assert_equals(stage, &trace, pid);
    stage.answer("report job_results.rpb")
}

#[test]
fn openmm() {
    report_of(&machine(), "--cpu --stacks", "simulates_with_openmm.py", &[]);
}

#[test]
fn triton() {
    let variables = [("TRITON_LIBHIP_PATH", "/usr/lib/x86_64-linux-gnu/libamdhip64.so.7")];
    report_of(&machine(), "--cpu --stacks", "adds_with_triton.py", &variables);
}

#[test]
fn jax() {
    let variables =
        [("HSA_OVERRIDE_GFX_VERSION", "9.0.8"), ("XLA_PYTHON_CLIENT_PREALLOCATE", "false")];
    report_of(&machine(), "--cpu --stacks", "trains_with_jax.py", &variables);
}
