//! Compiles workloads and stand-in libraries.
//!
//! Only ROCm 5.2 comes with a HIP compiler here. Its objects link and run against every version.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{Rocm, device, paths, python};

/// Where a test's container has its own copy of ROCm. Programs look there first.
pub const ROCM_IN_IMAGE: &str = "/image/rocm";

pub fn workload_sources() -> PathBuf {
    paths::root().join("tests/workloads")
}

pub fn stand_in_sources() -> PathBuf {
    paths::root().join("tests/stand-ins")
}

/// Holds the workloads and stand-in libraries linked for `rocm`.
pub fn folder(rocm: Rocm) -> PathBuf {
    paths::built().join(format!("rocm-{rocm}"))
}

pub fn compiler_flags() -> Vec<String> {
    let includes = [device::sources(), workload_sources(), stand_in_sources()];
    let includes = includes.iter().map(|folder| format!("-I{}", folder.display()));
    includes.chain(["-std=c++17", "-D__HIP_PLATFORM_AMD__"].map(String::from)).collect()
}

/// A line `// Links: a b` names a source's stand-ins, or the real `roctx64` or `rccl`.
fn links_of(source: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(source)
        .with_context(|| format!("there is no {}", source.display()))?;
    let links = text.lines().filter_map(|line| line.strip_prefix("// Links: "));
    Ok(links.flat_map(str::split_whitespace).map(String::from).collect())
}

fn uses_rccl(source: &Path) -> Result<bool> {
    Ok(links_of(source)?.iter().any(|library| library == "rccl"))
}

fn link_flags(rocm: Rocm, source: &Path) -> Result<Vec<String>> {
    let mut flags = vec!["-Wl,-rpath,$ORIGIN".to_owned()];
    for library in links_of(source)? {
        if library == "roctx64" {
            let folder = rocm.roctx().with_file_name("");
            flags.push(format!("-Wl,-rpath,{}", folder.display()));
            flags.push(rocm.roctx().display().to_string());
        } else if library == "rccl" {
            flags.push(format!("-Wl,--no-as-needed,{},--as-needed", rocm.rccl().display()));
        } else {
            flags.push(stand_in(rocm, &library)?.display().to_string());
        }
    }
    Ok(flags)
}

fn compile(source: &Path, object: &Path, mode: &str) -> Result<()> {
    let is_real = device::Kind::chosen() == device::Kind::Real;
    let gpus: &[_] = match () {
        () if is_real => &[],
        () if uses_rccl(source)? => &["gfx906", "gfx908"],
        () => &["gfx906"],
    };
    compile_for(gpus, source, object, mode)
}

/// With no `gpus`, for those that the machine has.
fn compile_for(gpus: &[&str], source: &Path, object: &Path, mode: &str) -> Result<()> {
    let sh = Shell::new()?;
    let target = gpus.iter().map(|gpu| format!("--offload-arch={gpu}"));
    let flags = compiler_flags();
    cmd!(sh, "hipcc {target...} {flags...} -O2 -g -fPIC {mode} {source} -o {object}")
        // Without this, hipcc asks the machine which GPUs it has, and complains if none.
        .envs(gpus.first().map(|gpu| ("HCC_AMDGPU_TARGET", gpu)))
        .quiet()
        .run()?;
    Ok(())
}

pub(crate) fn link(rocm: Rocm, object: &Path, output: &Path, extra: &[String]) -> Result<()> {
    let sh = Shell::new()?;
    let libraries = rocm.libraries();
    let mut search = vec![format!("-Wl,-rpath,{ROCM_IN_IMAGE}:{}", libraries.display())];
    if let Some(loader) = rocm.own_loader() {
        // The older tag also holds for the libraries that those libraries need.
        search.push(format!("-Wl,--disable-new-dtags,--dynamic-linker={}", loader.display()));
    }
    // By their paths, so that the linker still takes this machine's glibc.
    let runtimes = ["libamdhip64.so", "libhsa-runtime64.so"].map(|name| libraries.join(name));
    cmd!(sh, "c++ {object} -o {output} -Wl,--as-needed {extra...} {search...} {runtimes...}")
        .args(["-pthread", "-Wl,--allow-shlib-undefined"])
        .quiet()
        .run()?;
    Ok(())
}

/// A program that was not linked here, ready to use `rocm`. If that takes another loader, this is a
/// copy with the same name, in a prefix whose `lib` is the original's.
pub fn adapted(rocm: Rocm, program: &Path) -> Result<PathBuf> {
    let Some(loader) = rocm.own_loader() else { return Ok(program.into()) };
    let name = program.file_name().context("a program has no name")?;
    let original_prefix = program.ancestors().nth(2).context("a program has no prefix")?;
    let label = original_prefix.file_name().context("a program's prefix has no name")?;
    let prefix = folder(rocm).join("adapted").join(label).join(name);
    let copy = prefix.join("bin").join(name);
    if paths::is_stale(&copy, &[program.into()]) {
        let sh = Shell::new()?;
        sh.remove_path(&prefix)?;
        sh.create_dir(prefix.join("bin"))?;
        std::os::unix::fs::symlink(original_prefix.join("lib"), prefix.join("lib"))?;
        // Debian keeps llama.cpp's private libraries in a folder of their own.
        let search = format!("{0}:{0}/llama:$ORIGIN/../lib", rocm.libraries().display());
        cmd!(sh, "patchelf --set-interpreter {loader} --force-rpath --set-rpath {search}")
            .args([Path::new("--output"), &copy, program])
            .quiet()
            .run()?;
    }
    Ok(copy)
}

/// Compiles any HIP program.
pub fn build(rocm: Rocm, source: &Path, executable: &Path) -> Result<()> {
    let scratch = Shell::new()?.create_temp_dir()?;
    let object = scratch.path().join("program.o");
    compile(source, &object, "-c")?;
    link(rocm, &object, executable, &[])
}

fn object_of(source: &Path) -> Result<PathBuf> {
    let name = source.file_name().context("a source file has no name")?;
    let object = paths::built().join("objects").join(name).with_added_extension("o");
    let mut inputs = vec![source.to_owned()];
    inputs.extend(["job.h", "trace_format.h"].map(|header| device::sources().join(header)));
    for folder in [workload_sources(), stand_in_sources()] {
        inputs.extend(paths::files_in(&folder, &["h"])?);
    }
    if paths::is_stale(&object, &inputs) {
        std::fs::create_dir_all(paths::built().join("objects"))?;
        compile(source, &object, "-c")?;
    }
    Ok(object)
}

fn build_cached(rocm: Rocm, source: &Path, name: &str, extra: &[String]) -> Result<PathBuf> {
    let object = object_of(source)?;
    let output = folder(rocm).join(name);
    if paths::is_stale(&output, std::slice::from_ref(&object)) {
        std::fs::create_dir_all(folder(rocm))?;
        link(rocm, &object, &output, extra)?;
    }
    Ok(output)
}

/// Builds `tests/stand-ins/<name>.cpp` as `lib<name>.so`, if it changed.
pub fn stand_in(rocm: Rocm, name: &str) -> Result<PathBuf> {
    let source = stand_in_sources().join(format!("{name}.cpp"));
    let mut flags = vec!["-shared".to_owned(), format!("-Wl,-soname,lib{name}.so")];
    if uses_rccl(&source)? {
        flags.extend(link_flags(rocm, &source)?);
    }
    build_cached(rocm, &source, &format!("lib{name}.so"), &flags)
}

/// Builds `tests/workloads/<name>.cpp`, if it changed.
pub fn workload(rocm: Rocm, name: &str) -> Result<PathBuf> {
    let source = workload_sources().join(format!("{name}.cpp"));
    build_cached(rocm, &source, name, &link_flags(rocm, &source)?)
}

/// Relabels each code object for gfx940 as one for gfx942. The compiler here knows only the first.
fn relabel_as_gfx942(bytes: &mut [u8]) {
    const EM_AMDGPU: u8 = 224;
    const MACHINE_OFFSET: usize = 18;
    const FLAGS_OFFSET: usize = 48;
    const GFX942: u8 = 0x4c;
    for start in 0..bytes.len().saturating_sub(FLAGS_OFFSET) {
        let rest = &mut bytes[start..];
        if rest.starts_with(b"gfx940") {
            rest[..6].copy_from_slice(b"gfx942");
        } else if rest.starts_with(b"\x7fELF") && rest[MACHINE_OFFSET] == EM_AMDGPU {
            rest[FLAGS_OFFSET] = GFX942;
        }
    }
}

/// A workload that links no stand-in, for the simulated MI300X on ROCm 7.2.
pub fn for_mi300x(name: &str) -> Result<PathBuf> {
    let source = workload_sources().join(format!("{name}.cpp"));
    let output = folder(Rocm::V7_2).join(format!("{name}-gfx942"));
    if paths::is_stale(&output, &[object_of(&source)?]) {
        let object = output.with_added_extension("o");
        compile_for(&["gfx940"], &source, &object, "-c")?;
        let mut bytes = std::fs::read(&object)?;
        relabel_as_gfx942(&mut bytes);
        std::fs::write(&object, bytes)?;
        link(Rocm::V7_2, &object, &output, &[])?;
    }
    Ok(output)
}

/// The kernels of `streams`, for loading as a module.
pub fn code_object() -> Result<PathBuf> {
    let source = workload_sources().join("streams.cpp");
    let output = paths::built().join("streams.hsaco");
    if paths::is_stale(&output, &[object_of(&source)?]) {
        compile(&source, &output, "--genco")?;
    }
    Ok(output)
}

/// The same, as the bare ELF file that HSA loads.
pub fn bare_code_object() -> Result<PathBuf> {
    let bundle = std::fs::read(code_object()?)?;
    let output = paths::built().join("streams.elf");
    let start = bundle.windows(4).position(|it| it == b"\x7fELF").context("the bundle is empty")?;
    std::fs::write(&output, &bundle[start..])?;
    Ok(output)
}

pub fn build_all(rocm: Rocm) -> Result<()> {
    bare_code_object()?;
    for library in [
        "other-table",
        "rocprof-trace-decoder",
        "rocprofiler-sdk-intercepting",
        "rocprofiler-sdk-interposing",
    ] {
        stand_in(rocm, library)?;
    }
    adapted(rocm, Path::new("/usr/bin/rocminfo"))?;
    for version in python::VERSIONS {
        adapted(rocm, &python::interpreter(version))?;
    }
    for source in paths::files_in(&workload_sources(), &["cpp"])? {
        if rocm.rccl().exists() || !uses_rccl(&source)? {
            workload(rocm, &source.file_stem().unwrap_or_default().to_string_lossy())?;
        }
    }
    Ok(())
}
