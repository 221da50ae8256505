//! PyTorch for the CPU, with the stand-in for its device layer in `tests/pytorch`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    Rocm,
    applications::{self, Application},
    device, paths, programs,
};

/// The one that has rocBLAS here.
pub const PYTORCH_ROCM: Rocm = Rocm::V6_4;
/// The release that CI runs.
pub const MAIN_RELEASE: &str = "2.14";

pub fn sources() -> PathBuf {
    paths::root().join("tests/pytorch")
}

/// Holds a Python with that release of PyTorch.
pub fn prefix_of(release: &str) -> PathBuf {
    paths::tools().join(format!("pytorch-{release}"))
}

/// That of the main release, unless `TEST_PYTORCH` names another.
pub fn prefix() -> PathBuf {
    prefix_of(&std::env::var("TEST_PYTORCH").unwrap_or(MAIN_RELEASE.into()))
}

pub fn python(prefix: &Path) -> PathBuf {
    prefix.join("bin/python3")
}

fn package(prefix: &Path) -> Result<PathBuf> {
    let interpreter = python(prefix).canonicalize()?;
    let version = interpreter.file_name().context("a Python has no name")?;
    Ok(prefix.join("lib").join(version).join("site-packages/torch"))
}

/// A wheel has its headers in the package, and conda-forge's build has them in the prefix.
pub fn compiler_flags(prefix: &Path) -> Result<Vec<String>> {
    let includes = [package(prefix)?, prefix.into()]
        .map(|folder| format!("-isystem{}/include", folder.display()));
    let library = std::fs::read(package(prefix)?.join("lib/libc10.so"))?;
    let constructor = b"ErrorC2ENS_14SourceLocationENSt7__cxx11";
    let has_new_strings = library.windows(constructor.len()).any(|bytes| bytes == constructor);
    let own = [
        format!("-I{}", programs::stand_in_sources().display()),
        format!("-D_GLIBCXX_USE_CXX11_ABI={}", u8::from(has_new_strings)),
        "-std=c++20".into(),
    ];
    Ok(includes.into_iter().chain(own).collect())
}

fn device_layer(prefix: &Path) -> Result<PathBuf> {
    let source = sources().join("device_layer.cpp");
    let gpu = programs::stand_in(PYTORCH_ROCM, "torch-gpu")?;
    let name = prefix.file_name().context("a prefix has no name")?;
    let layer = programs::folder(PYTORCH_ROCM).join(name).with_added_extension("so");
    if paths::is_stale(&layer, &[source.clone(), gpu.clone(), prefix.join("installed.txt")]) {
        let flags = compiler_flags(prefix)?;
        let blas = PYTORCH_ROCM.libraries().join("librocblas.so.4");
        let torch = package(prefix)?.join("lib");
        let sh = Shell::new()?;
        cmd!(sh, "c++ {flags...} -O1 -fPIC -shared {source} -o {layer} -Wl,--no-as-needed")
            .args([gpu, blas, torch.join("libc10.so"), torch.join("libtorch_cpu.so")])
            .arg(format!("-Wl,-rpath,$ORIGIN:{}", PYTORCH_ROCM.libraries().display()))
            .quiet()
            .run()?;
    }
    Ok(layer)
}

/// Its Python, with no script yet.
pub fn interpreter(prefix: &Path) -> Result<Application> {
    Ok(Application {
        line: programs::adapted(PYTORCH_ROCM, &python(prefix))?.display().to_string(),
        variables: vec![
            ("TORCH_DEVICE_LAYER", device_layer(prefix)?),
            ("ROCBLAS_TENSILE_LIBPATH", applications::rocblas_kernels(&PYTORCH_ROCM.libraries())?),
            // The oldest releases need an executable stack, which this ROCm's glibc no longer makes.
            ("GLIBC_TUNABLES", "glibc.rtld.execstack=2".into()),
            // An ordinary user of the tests has no name and no home.
            ("TORCHINDUCTOR_CACHE_DIR", "inductor".into()),
            ("USER", "tester".into()),
        ],
    })
}

/// One of the scripts in `tests/pytorch`.
pub fn script(name: &str) -> Result<Application> {
    let python = interpreter(&prefix())?;
    Ok(Application {
        line: format!("{} {}", python.line, sources().join(name).display()),
        ..python
    })
}

/// `torchrun` with so many ranks of `ranks.py`, on the ROCm that has RCCL.
pub fn ranks(count: usize) -> Result<Application> {
    let python = programs::adapted(Rocm::V7_2, &python(&prefix_of(MAIN_RELEASE)))?;
    let script = sources().join("ranks.py");
    let mut variables = vec![
        ("LAYERS", programs::stand_in(Rocm::V7_2, "layers")?),
        ("GLOO_SOCKET_IFNAME", "lo".into()),
    ];
    variables.extend(device::RCCL_VARIABLES.map(|(name, value)| (name, value.into())));
    let line = format!(
        "{} -m torch.distributed.run --nproc-per-node {count} {}",
        python.display(),
        script.display()
    );
    Ok(Application { line, variables })
}

/// Builds the stand-in. Python compiles these modules too, which it may not do during a test.
pub fn prepare(prefix: &Path, modules: &str) -> Result<()> {
    interpreter(prefix)?;
    let sh = Shell::new()?;
    Ok(sh.cmd(python(prefix)).args(["-c", &format!("import {modules}")]).quiet().run()?)
}
