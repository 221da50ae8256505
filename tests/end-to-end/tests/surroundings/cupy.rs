//! CuPy with the real rocBLAS, on ROCm 7.2.

use end_to_end::{Rocm, Running, Stage, device_log};
use testbed::{applications, paths, programs};

#[test]
fn matrix_products_are_traced_exactly() {
    let stage = Stage::new(Rocm::V7_2).awkward().unprivileged();
    let prefix = paths::tools().join("cupy-rocm");
    let libraries = prefix.join("lib");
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
}
