//! Builds the probes into `ebpf/probes.o`, and for older kernels into `ebpf/probes-5.10.o`.
//!
//! Those are committed, so that building the product needs no eBPF toolchain.
//! `ebpf/probes.stamp` names the sources and the compiler that made them.

use anyhow::{Result, ensure};
use object::{LittleEndian, Object, ObjectSection, read::elf::ElfFile64};
use testbed::paths;
use xshell::{Cmd, Shell, cmd};

use crate::setup;

/// Each with its features.
pub const OBJECTS: [(&str, &str); 2] =
    [("ebpf/probes.o", ""), ("ebpf/probes-5.10.o", "linux-5-10")];
const STAMP: &str = "ebpf/probes.stamp";

fn checksum_of_sources(sh: &Shell) -> Result<String> {
    let mut checksum = crc32fast::Hasher::new();
    for folder in ["ebpf/probes", "ebpf/probes/src", "ebpf/records/src"] {
        for file in paths::files_in(&paths::root().join(folder), &["rs", "toml", "lock"])? {
            checksum.update(&sh.read_binary_file(file)?);
        }
    }
    Ok(format!("sources {:08x}\n", checksum.finalize()))
}

fn stamp(sh: &Shell) -> Result<String> {
    Ok(format!("{}{}\n", checksum_of_sources(sh)?, cmd!(sh, "rustc -V").quiet().read()?))
}

fn is_current(sh: &Shell) -> Result<bool> {
    Ok(sh.read_file(STAMP).unwrap_or_default().starts_with(&checksum_of_sources(sh)?))
}

/// `cargo <verb>` on the probes' crate, for the BPF target.
pub fn cargo<'a>(sh: &'a Shell, verb: &str, features: &str) -> Result<Cmd<'a>> {
    Ok(cmd!(sh, "cargo {verb} --release --manifest-path ebpf/probes/Cargo.toml")
        .args(["--target-dir", "target/probes", "--target", "bpfel-unknown-none"])
        .args(["-Zbuild-std=core", "--features", features])
        .env("RUSTC_BOOTSTRAP", "1")
        // An incremental build gives other code.
        .env("CARGO_INCREMENTAL", "0")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", setup::rust_sources(sh)?)
        .env("RUSTFLAGS", r#"--cfg bpf_target_arch="x86_64" -Ctarget-cpu=v3"#))
}

fn build(sh: &Shell, features: &str) -> Result<Vec<u8>> {
    let linker = setup::bpf_linker(sh)?;
    cargo(sh, "build", features)?.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker).run()?;
    Ok(sh.read_binary_file("target/probes/bpfel-unknown-none/release/probes")?)
}

/// Rebuilds the committed objects if their sources changed.
pub fn refresh(sh: &Shell) -> Result<()> {
    if !is_current(sh)? {
        for (object, features) in OBJECTS {
            sh.write_file(object, build(sh, features)?)?;
        }
        sh.write_file(STAMP, stamp(sh)?)?;
    }
    Ok(())
}

/// Every section but the symbols, whose names hash the place of the toolchain's sources.
fn contents(bytes: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut sections = Vec::new();
    for section in ElfFile64::<LittleEndian>::parse(bytes)?.sections() {
        if ![".strtab", ".symtab"].contains(&section.name()?) {
            sections.push((section.name()?.to_owned(), section.data()?.to_vec()));
        }
    }
    Ok(sections)
}

/// Fails unless the committed objects are what their sources give.
pub fn verify(sh: &Shell) -> Result<()> {
    ensure!(is_current(sh)?, "the probes are older than their sources: run cargo xtask build");
    let same_compiler = sh.read_file(STAMP)? == stamp(sh)?;
    for (object, features) in OBJECTS {
        let fresh = build(sh, features)?;
        ensure!(
            !same_compiler || contents(&fresh)? == contents(&sh.read_binary_file(object)?)?,
            "{object} differs from a fresh build: delete {STAMP} and run cargo xtask build"
        );
    }
    Ok(())
}
