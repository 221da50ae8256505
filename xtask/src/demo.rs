//! Traces several concurrent workloads host-wide.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use testbed::{Rocm, device, paths, programs};
use xshell::{Shell, cmd};

use crate::{installer, setup};

const WORKLOADS: [(&str, &[&str]); 4] = [
    ("streams", &["20", "0", "900000"]),
    ("graph", &["40", "20"]),
    ("decode", &["more"]),
    ("old_markers", &[]),
];

pub fn run(sh: &Shell) -> Result<()> {
    let rocm = if device::has_real_gpu() { Rocm::V5_2 } else { Rocm::main() };
    // A machine with a GPU uses the ROCm that it has.
    if !device::has_real_gpu() || cmd!(sh, "hipcc --version").quiet().output().is_err() {
        setup::rocm(sh, rocm)?;
    }
    crate::build(sh)?;
    let product = paths::product_in("release");
    let folder = paths::root().join("target/demo");
    let _cache = sh.push_env("ROCPROF_BPF_CACHE_DIR", folder.join("shim"));
    let shim = cmd!(sh, "{product} shim-env").quiet().read()?;
    let on_device = if device::has_real_gpu() {
        Vec::new()
    } else {
        device::environment(rocm, testbed::Gpus::Mi60(1))?
    };
    let mut workloads = Vec::new();
    for (name, arguments) in WORKLOADS {
        let mut command = Command::new(programs::workload(rocm, name)?);
        command.args(arguments).envs(on_device.clone()).stdout(Stdio::null());
        command.envs(shim.lines().filter_map(|line| line.split_once('=')));
        workloads.push(command);
    }

    // Libraries in these folders are probed before the workloads start, so no call is missed.
    let shim_path = shim.lines().find_map(|line| line.strip_prefix("HSA_TOOLS_LIB="));
    let shim_folder = std::path::Path::new(shim_path.context("no shim")?).with_file_name("");
    let folders = std::env::join_paths([programs::folder(rocm), shim_folder])?;
    let tracer = installer::as_root(sh, "env")
        .arg(format!("ROCM_PATH={}", rocm.prefix().display()))
        .arg(format!("LD_LIBRARY_PATH={}", folders.display()))
        .arg(format!("ROCPROF_BPF_CACHE_DIR={}", folder.join("shim").display()))
        .arg(&product)
        .args(["--all-processes", "-o", "demo", "-d"])
        .arg(&folder);
    let mut tracer = Command::from(tracer).stderr(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(tracer.stderr.take().context("no stderr")?).lines();
    for line in said.by_ref().map_while(Result::ok).inspect(|line| println!("{line}")) {
        if line.starts_with("tracing") {
            break;
        }
    }
    let running: Result<Vec<_>, _> = workloads.iter_mut().map(Command::spawn).collect();
    let statuses = running.and_then(|all| all.into_iter().map(|mut it| it.wait()).collect());
    installer::as_root(sh, "kill").args(["-INT", &tracer.id().to_string()]).quiet().run()?;
    said.map_while(Result::ok).for_each(|line| println!("{line}"));
    ensure!(tracer.wait()?.success(), "the tracer failed");
    let statuses: Vec<_> = statuses?;
    ensure!(statuses.iter().all(|status| status.success()), "a workload failed");
    Ok(())
}
