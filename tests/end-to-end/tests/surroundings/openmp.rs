//! LLVM's OpenMP offloading, whose runtime opens ROCr itself and uses no HIP.

use end_to_end::{Rocm, Running, Stage, device_log};
use testbed::applications;

#[test]
fn an_offloaded_program_is_traced_exactly_both_ways() {
    // On a device that latches the profiling bit, the copies that ROCr makes with kernels are untimed.
    let stage = Stage::new(Rocm::V6_3);
    let mut compiler = stage.command("clang-19");
    compiler.args(["-O2", "-fopenmp", "--offload-arch=gfx906", "-Wl,-rpath,/usr/lib/llvm-19/lib"]);
    compiler.arg("--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode");
    compiler.arg(applications::sources().join("offloads.c")).args(["-o", "offloads"]);
    Running::start(&mut compiler).finish().succeeded();
    for way in ["in-process", "uprobes"] {
        let domains = "--hsa-trace --kernel-trace --memory-copy-trace";
        let mut tracer =
            stage.tracer(&format!("--calls {way} {domains} -f rpb -o {way} -- ./offloads"));
        tracer
            .env("LD_LIBRARY_PATH", stage.rocm.libraries())
            .env("OMP_TARGET_OFFLOAD", "mandatory");
        assert_eq!(Running::start(&mut tracer).finish().succeeded().stdout, "offloaded\n");
        let trace = stage.recording(way).complete();
        let (kernels, copies) = device_log::assert_equals(&stage, &trace, trace.only_pid());
        assert!(kernels == 20 && copies >= 2, "{kernels} kernels, {copies} copies");
        assert!(trace.dispatches.iter().all(|it| trace.kernel_name(it).contains("omp_offloading")));
    }
}
