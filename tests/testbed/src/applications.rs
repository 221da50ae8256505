//! Real applications: llama.cpp on ROCm 6.4, tinygrad on 7.2, and programs of OpenMP and Kokkos.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{Rocm, paths, programs, python};

/// Debian builds llama.cpp on this one.
pub const LLAMA_ROCM: Rocm = Rocm::V6_4;
pub const TINYGRAD_ROCM: Rocm = Rocm::V7_2;

/// A program with its first arguments, and the variables that it needs beside the device's.
pub struct Application {
    pub line: String,
    pub variables: Vec<(&'static str, PathBuf)>,
}

pub fn sources() -> PathBuf {
    paths::root().join("tests/applications")
}

pub(crate) fn llama_model() -> Result<PathBuf> {
    let script = sources().join("random_llama.py");
    let model = paths::built().join("random-llama.gguf");
    if paths::is_stale(&model, std::slice::from_ref(&script)) {
        let sh = Shell::new()?;
        let python = paths::python();
        cmd!(sh, "{python} -B {script} {model}").quiet().run()?;
    }
    Ok(model)
}

/// llama.cpp's libraries name the folder where Debian installs them. A library that names a folder
/// is not given those of its program, so they would not find each other where they were unpacked.
pub fn relocate_llama() -> Result<()> {
    let sh = Shell::new()?;
    let folder = LLAMA_ROCM.libraries();
    let names = ["(", "-name", "libllama*", "-o", "-name", "libmtmd*", ")"];
    Ok(cmd!(sh, "find {folder} -type f {names...} -exec patchelf --remove-rpath '{}' +")
        .quiet()
        .run()?)
}

/// Debian keeps them in a folder that is named for rocBLAS's version.
pub fn rocblas_kernels(libraries: &Path) -> Result<PathBuf> {
    let version = libraries.join("rocblas").read_dir()?.next().context("rocBLAS has no kernels")?;
    Ok(version?.path().join("library"))
}

pub(crate) fn llama_program(tool: &str) -> Result<PathBuf> {
    let program = programs::adapted(LLAMA_ROCM, &LLAMA_ROCM.prefix().join("bin").join(tool))?;
    // ggml looks for its backends where Debian installs them, and beside the program.
    for backend in ["libggml-hip.so", "libggml-cpu-x64.so"] {
        let link = program.with_file_name(backend);
        if !link.exists() {
            let original = LLAMA_ROCM.libraries().join("ggml/backends0").join(backend);
            std::os::unix::fs::symlink(original, link)?;
        }
    }
    Ok(program)
}

/// `llama-bench` or `llama-server`, with a small model of random weights, all of it on the GPU.
pub fn llama(tool: &str) -> Result<Application> {
    let program = llama_program(tool)?;
    Ok(Application {
        line: format!("{} -m {} -ngl 99 -t 1", program.display(), llama_model()?.display()),
        variables: vec![("ROCBLAS_TENSILE_LIBPATH", rocblas_kernels(&LLAMA_ROCM.libraries())?)],
    })
}

/// Trains a small network. Its argument is the number of steps.
pub fn tinygrad() -> Result<Application> {
    let interpreter = programs::adapted(TINYGRAD_ROCM, &python::interpreter("3.11"))?;
    let script = sources().join("trains_with_tinygrad.py");
    let libraries = TINYGRAD_ROCM.libraries();
    Ok(Application {
        line: format!("{} {}", interpreter.display(), script.display()),
        variables: vec![
            ("DEV", "HIP".into()),
            ("CACHELEVEL", "0".into()),
            ("HIP_PATH", libraries.join(TINYGRAD_ROCM.hip_soname())),
            ("COMGR_PATH", libraries.join("libamd_comgr.so.3")),
            ("COMGR_3_PATH", libraries.join("libamd_comgr.so.3")),
            ("PYTHONPATH", paths::tools().join("python/lib/python3.11/site-packages")),
        ],
    })
}

/// Holds the OpenMP runtime of the LLVM that compiles HIP here, as it would lie under the root.
pub fn openmp_root() -> PathBuf {
    paths::tools().join("openmp")
}

/// A prefix with ROCm 7.2, its glibc, and its libraries for mathematics.
pub fn rocm_libraries() -> PathBuf {
    paths::tools().join("rocm-libraries")
}

pub fn kokkos_prefix() -> PathBuf {
    paths::tools().join("kokkos")
}

pub fn shares_work_with_openmp() -> Result<PathBuf> {
    let source = sources().join("shares_work.c");
    let program = paths::built().join("shares_work");
    if paths::is_stale(&program, std::slice::from_ref(&source)) {
        let libraries = openmp_root().join("usr/lib/llvm-15/lib");
        let sh = Shell::new()?;
        cmd!(sh, "clang-15 -fopenmp {source} -o {program} -L{libraries} -Wl,-rpath,{libraries}")
            .quiet()
            .run()?;
    }
    Ok(program)
}

/// The compiler's flags for finding them.
pub fn kokkos_flags() -> Vec<String> {
    let headers = format!("-isystem{}", kokkos_prefix().join("include/kokkos").display());
    vec!["-std=c++20".into(), "-fopenmp".into(), headers]
}

/// For ROCm 7.2, whose newer glibc Kokkos needs too.
pub fn uses_kokkos() -> Result<PathBuf> {
    let source = sources().join("uses_kokkos.cpp");
    let program = programs::folder(Rocm::V7_2).join("uses_kokkos");
    if paths::is_stale(&program, std::slice::from_ref(&source)) {
        let object = program.with_added_extension("o");
        let flags = kokkos_flags();
        let sh = Shell::new()?;
        cmd!(sh, "c++ {flags...} -c {source} -o {object}").quiet().run()?;
        let libraries = kokkos_prefix().join("lib");
        let extra = [
            programs::stand_in(Rocm::V7_2, "rocshmem")?.display().to_string(),
            libraries.join("libkokkoscore.so").display().to_string(),
            format!(
                "-Wl,-rpath,$ORIGIN:{}:{}",
                Rocm::V7_2.libraries().display(),
                libraries.display()
            ),
            "-fopenmp".into(),
        ];
        programs::link(Rocm::V7_2, &object, &program, &extra)?;
    }
    Ok(program)
}

pub fn prepare() -> Result<()> {
    shares_work_with_openmp()?;
    uses_kokkos()?;
    llama("llama-bench")?;
    llama("llama-server")?;
    tinygrad().map(drop)
}
