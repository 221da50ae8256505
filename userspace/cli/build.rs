//! Builds the libraries that the program carries and puts into other processes.

use std::{env, path::PathBuf, process::Command};

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn main() {
    // With the unwinder linked in, libc is the only library needed.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo did not set {name}"));
    let out = PathBuf::from(variable("OUT_DIR"));
    for source in ["../job", "../../ebpf/records/src"] {
        println!("cargo::rerun-if-changed={source}");
    }

    // Beside the profiles' folders, so that every profile shares one build.
    let nested = out.ancestors().nth(4).unwrap_or(&out).join("embedded");
    run(Command::new(variable("CARGO"))
        .args(["build", "--package", "rocprof-bpf-shim", "--profile", "shim", "--target-dir"])
        .arg(&nested)
        // A folder that is set for all builds is locked by the one that runs this script.
        .env("CARGO_BUILD_BUILD_DIR", &nested)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_TARGET"));
    let shim = nested.join("shim/librocprof_bpf_shim.so");
    std::fs::copy(&shim, out.join("shim.so")).expect("cargo left no shim");

    // These are no members of the workspace, whose features would bring them the standard library.
    run(Command::new(variable("CARGO"))
        .args([
            "build",
            "--locked",
            "--release",
            "--workspace",
            "--manifest-path",
            "../job/hook/Cargo.toml",
        ])
        .arg("--target-dir")
        .arg(nested.join("hook"))
        .env("CARGO_BUILD_BUILD_DIR", nested.join("hook"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_TARGET"));
    for name in ["hook", "adapter"] {
        let built = nested.join(format!("hook/release/lib{name}.so"));
        std::fs::copy(built, out.join(format!("{name}.so"))).expect("cargo left no library");
    }
}
