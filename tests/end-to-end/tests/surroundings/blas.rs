//! CuPy with the real rocBLAS, and the real hipBLASLt, on ROCm 7.2.

use end_to_end::{Rocm, Running, Stage, device_log};
use serde_json::json;
use testbed::{applications, paths, programs};

#[test]
fn cupys_matrix_products_are_traced_exactly() {
    let stage = Stage::new(Rocm::V7_2).awkward().unprivileged();
    let libraries = applications::rocm_libraries().join("lib");
    let stand_in = programs::stand_in(stage.rocm, "roctracer64").unwrap();
    std::fs::copy(stand_in, stage.path("libroctracer64.so.4")).unwrap();
    let loader = format!("{0}/ld-linux-x86-64.so.2 --library-path .:{0}", libraries.display());
    let script = applications::sources().join("multiplies_with_cupy.py");
    let mut tracer =
        stage.tracer(&format!("-f rpb -o cupy -- {loader} /usr/bin/python3 {}", script.display()));
    tracer.env("CUPY_CACHE_DIR", stage.path("kernels"));
    tracer.env("PYTHONPATH", paths::tools().join("cupy"));
    tracer.env("ROCBLAS_TENSILE_LIBPATH", applications::rocblas_kernels(&libraries).unwrap());
    assert_eq!(Running::start(&mut tracer).finish().succeeded().stdout, "multiplied\n");
    let trace = stage.recording("cupy").complete();
    assert_eq!(device_log::assert_equals(&stage, &trace, trace.only_pid()), (10, 3));
    assert!(trace.dispatches.iter().all(|it| trace.kernel_name(it).starts_with("Cijk_")));
    let shapes = "SELECT shapes, count(*) FROM operators WHERE gpu_ns > 0 GROUP BY 1";
    assert_eq!(stage.rows("cupy_results.rpb", shapes), json!([["[[256, 256], [256, 256]]", 10]]));
}

#[test]
fn hipblaslts_products_have_the_sizes_of_their_layouts_by_hook_and_by_probes() {
    let stage = Stage::new(Rocm::V7_2);
    let libraries = applications::rocm_libraries().join("lib");
    let loader = format!("{0}/ld-linux-x86-64.so.2 --library-path {0}", libraries.display());
    let script = applications::sources().join("multiplies_with_hipblaslt.py");
    for calls in ["in-process", "uprobes"] {
        let line = format!(
            "--calls {calls} -f rpb -o job -- {loader} /usr/bin/python3 {}",
            script.display()
        );
        let mut tracer = stage.tracer(&line);
        // It has no kernels for the simulated GPU's own architecture.
        tracer.env("HSA_OVERRIDE_GFX_VERSION", "9.0.8");
        assert_eq!(Running::start(&mut tracer).finish().succeeded().stdout, "multiplied\n");
        stage.recording("job").complete();
        let products =
            "SELECT name, shapes, flops, count(*) FROM operators WHERE gpu_ns > 0 GROUP BY 1, 2, 3";
        let expected = json!([[
            "hipblasLtMatmul",
            "[[3, 512, 128], [3, 128, 256]]",
            2 * 3 * 512 * 256 * 128,
            5
        ]]);
        assert_eq!(stage.rows("job_results.rpb", products), expected, "{calls}");
    }
}
