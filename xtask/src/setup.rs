//! Installs what a chore needs and is missing: Debian's packages, and the rest into `.tools`.
//!
//! Installers write to stderr alone, since `sim-env` is read through its stdout.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use testbed::{Rocm, applications, paths, python};
use xshell::{Shell, cmd};

use crate::{
    debian_suites::{self, Packages},
    installer::{as_root, install},
};

const BPF_LINKER_VERSION: &str = "0.13.0";

pub fn debian(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let listing = cmd!(sh, "dpkg-query --show --showformat {format}").quiet().read();
    let listing = listing.with_context(|| {
        format!("this set-up needs Debian 12, for its packages {}", packages.join(", "))
    })?;
    let is_installed = |name: &&&str| listing.lines().any(|l| l == format!("installed {name}"));
    let missing: Vec<_> = packages.iter().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let apt = || as_root(sh, "env").args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    static HAS_UPDATED: AtomicBool = AtomicBool::new(false);
    if !HAS_UPDATED.swap(true, Relaxed) {
        install(apt().arg("update"))?;
    }
    install(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing)).context(
        "if apt lacks a package, add bookworm-security to its sources: debootstrap leaves it out",
    )
}

/// Unpacks packages of this machine's own suite into `root`, without installing them.
pub fn unpack(sh: &Shell, root: &Path, packages: &[&str]) -> Result<()> {
    if root.exists() {
        return Ok(());
    }
    let scratch = root.with_added_extension("partial");
    sh.remove_path(&scratch)?;
    let _inside = sh.push_dir(sh.create_dir(&scratch)?);
    let download = || install(cmd!(sh, "apt-get -qq download {packages...}"));
    // The lists may be out of date, if nothing had to be installed.
    if download().is_err() {
        install(as_root(sh, "apt-get").args(["-qq", "update"]))?;
        download()?;
    }
    for package in paths::files_in(&scratch, &["deb"])? {
        install(cmd!(sh, "dpkg-deb --extract {package} ."))?;
        sh.remove_path(package)?;
    }
    Ok(std::fs::rename(scratch, root)?)
}

/// Not installed, because that would start them on every address.
pub fn servers(sh: &Shell) -> Result<()> {
    debian(sh, &["clickhouse-common", "libpoconetssl80", "openssl"])?;
    unpack(sh, &paths::tools().join("servers"), &["clickhouse-server", "prometheus"])
}

/// Installs one of the lists in `xtask/python` into the project's virtual environment.
pub fn python(sh: &Shell, list: &str) -> Result<()> {
    let environment = paths::tools().join("python");
    let requirements = paths::root().join("xtask/python").join(list);
    let installed = environment.join(list);
    if sh.read_file(&installed).ok() == Some(sh.read_file(&requirements)?) {
        return Ok(());
    }
    debian(sh, &["python3-venv"])?;
    install(cmd!(sh, "/usr/bin/python3 -m venv {environment}"))?;
    install(
        sh.cmd(paths::python())
            .args(["-m", "pip", "install", "--no-compile", "-qr"])
            .arg(&requirements),
    )?;
    Ok(sh.copy_file(requirements, installed)?)
}

/// Installs packages from PyPI into a folder for `PYTHONPATH`.
pub fn python_packages(sh: &Shell, folder: &Path, packages: &[&str]) -> Result<()> {
    let installed = folder.join("installed.txt");
    if sh.read_file(&installed).ok() == Some(packages.join("\n")) {
        return Ok(());
    }
    python(sh, "setup.txt")?;
    sh.remove_path(folder)?;
    let python = paths::python();
    install(cmd!(sh, "{python} -m pip install --quiet --target {folder} {packages...}"))?;
    Ok(sh.write_file(installed, packages.join("\n"))?)
}

pub fn conda(sh: &Shell, prefix: &PathBuf, packages: &[&str]) -> Result<()> {
    let installed = prefix.join("installed.txt");
    if sh.read_file(&installed).ok() == Some(packages.join("\n")) {
        return Ok(());
    }
    python(sh, "setup.txt")?;
    let python = paths::python();
    let cache = paths::tools().join("conda-cache");
    install(cmd!(sh, "{python} xtask/python/conda_install.py {prefix} {cache} {packages...}"))?;
    Ok(sh.write_file(installed, packages.join("\n"))?)
}

fn rocm_from_conda(sh: &Shell, rocm: Rocm, version: &str) -> Result<()> {
    let packages = [format!("rocr-runtime={version}"), format!("hip-runtime-amd={version}")];
    conda(sh, &rocm.prefix(), &[&packages[0], &packages[1]])
}

fn rocm_from_debian(sh: &Shell, rocm: Rocm, packages: &Packages<'_>) -> Result<()> {
    debian_suites::unpack(sh, &rocm.prefix(), packages)?;
    let version = debian_suites::version_of(sh, &rocm.prefix(), "libhsa-runtime64")?;
    eprintln!("ROCm {rocm} is Debian's {version}");
    Ok(())
}

/// ROCm, and a compiler of programs for it.
pub fn rocm(sh: &Shell, rocm: Rocm) -> Result<()> {
    debian(sh, &["hipcc", "libamdhip64-dev", "rocm-device-libs", "g++", "rocminfo"])?;
    rocm_runtime(sh, rocm)
}

/// Enough to run a program that is already compiled, on the simulated device.
pub fn rocm_runtime(sh: &Shell, rocm: Rocm) -> Result<()> {
    debian(sh, &["libdrm-dev", "libhsa-runtime-dev", "patchelf"])?;
    if rocm.own_loader().is_none() {
        let roctx = Packages {
            suites: debian_suites::DEBIAN_13,
            alone: &["libroctx64-4"],
            ..Packages::default()
        };
        debian_suites::unpack(sh, &paths::tools().join("roctx"), &roctx)?;
    }
    match rocm {
        Rocm::V5_2 => Ok(()),
        Rocm::V6_1 => rocm_from_conda(sh, rocm, "6.1.0"),
        Rocm::V6_3 => rocm_from_conda(sh, rocm, "6.3.3"),
        Rocm::V6_4 => {
            let packages = Packages {
                suites: debian_suites::DEBIAN_14,
                with_dependencies: &["libamdhip64-6", "libggml0-backend-hip", "llama.cpp-tools"],
                alone: &["libamdhip64-dev", "libhsa-runtime-dev"],
            };
            rocm_from_debian(sh, rocm, &packages)?;
            applications::relocate_llama()
        }
        Rocm::V7_2 => {
            let packages = Packages {
                suites: debian_suites::NEWEST,
                with_dependencies: &[
                    "libamdhip64-7",
                    "libhsa-amd-aqlprofile64-1",
                    "librccl1",
                    "libroctx64-4",
                ],
                alone: &[
                    "libamdhip64-dev",
                    "libhipblas-common-dev",
                    "libhipblas-dev",
                    "libhipblaslt-dev",
                    "libhsa-amd-aqlprofile64-1-dev",
                    "libhsa-runtime-dev",
                    "librccl-dev",
                    "librocblas-dev",
                ],
            };
            rocm_from_debian(sh, rocm, &packages)
        }
    }
}

/// ROCm 7.2 with the libraries and compilers that frameworks need, of which CI can do without.
pub fn rocm_libraries(sh: &Shell) -> Result<()> {
    let libraries = Packages {
        suites: debian_suites::NEWEST,
        with_dependencies: &[
            "libhipblas3",
            "libhipblaslt1",
            "libhipfft0",
            "libhiprand1",
            "libhiprtc7",
            "libmiopen1",
            "librccl1",
            "libroctx64-4",
            "lld-22",
            "rocm-device-libs-22",
        ],
        ..Packages::default()
    };
    debian_suites::unpack(sh, &applications::rocm_libraries(), &libraries)
}

/// Unpacked, since only one version of `libomp` can be installed at a time.
pub fn openmp_and_kokkos(sh: &Shell) -> Result<()> {
    unpack(sh, &applications::openmp_root(), &["libomp5-15", "libomp-15-dev"])?;
    let kokkos = Packages {
        suites: debian_suites::NEWEST,
        with_dependencies: &["libkokkos-dev"],
        ..Packages::default()
    };
    debian_suites::unpack(sh, &applications::kokkos_prefix(), &kokkos)
}

pub fn pythons_and_old_glibc(sh: &Shell) -> Result<()> {
    for version in python::FROM_CONDA {
        conda(sh, &python::prefix(version), &[&format!("python={version}")])?;
    }
    conda(sh, &python::old_glibc_prefix(), &["sysroot_linux-64=2.28"])
}

pub fn compiler_for_old_glibc(sh: &Shell) -> Result<PathBuf> {
    let prefix = paths::tools().join("gcc-for-glibc-2.28");
    conda(sh, &prefix, &["gcc_impl_linux-64=13", "sysroot_linux-64=2.28"])?;
    // It would have each program look for libraries in its own folder.
    for specs in cmd!(sh, "find {prefix}/lib/gcc -name specs").quiet().read()?.lines() {
        sh.remove_path(specs)?;
    }
    Ok(prefix.join("bin/x86_64-conda-linux-gnu-gcc"))
}

pub fn cargo_deny(sh: &Shell) -> Result<PathBuf> {
    let prefix = paths::tools().join("cargo-deny");
    conda(sh, &prefix, &["cargo-deny=0.19"]).map(|()| prefix.join("bin/cargo-deny"))
}

fn rustc_says(sh: &Shell, key: &str) -> Result<String> {
    let text = cmd!(sh, "rustc -vV").quiet().read()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc -vV does not name its {key}"))?.to_owned())
}

/// The sources of `core`: rustup's if it has them, else conda-forge's.
pub fn rust_sources(sh: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = PathBuf::from(cmd!(sh, "rustc --print sysroot").quiet().read()?).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    let prefix = paths::tools().join("rust-src");
    conda(sh, &prefix, &[&format!("rust-src={}", rustc_says(sh, "release")?)])?;
    Ok(prefix.join(LIBRARY))
}

/// The linker reads rustc's bitcode, so it is built on the same major version of LLVM.
pub fn bpf_linker(sh: &Shell) -> Result<PathBuf> {
    let version = rustc_says(sh, "LLVM version")?;
    let llvm = version.split('.').next().unwrap_or(&version);
    let root = paths::tools().join(format!("bpf-linker-llvm-{llvm}"));
    let linker = root.join("bin/bpf-linker");
    debian(sh, &[&format!("llvm-{llvm}-dev")])?;
    if !linker.exists() {
        let path = format!("/usr/lib/llvm-{llvm}/bin:{}", sh.var("PATH")?);
        install(
            cmd!(sh, "cargo install bpf-linker --version {BPF_LINKER_VERSION} --root {root}")
                .args(["--quiet", "--locked", "--debug", "--no-default-features", "--features"])
                .arg(format!("llvm-{llvm}"))
                .env("PATH", path),
        )?;
    }
    Ok(linker)
}
