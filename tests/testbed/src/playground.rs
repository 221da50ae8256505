//! The folders in which the demos and the walk-through run jobs on the simulated device.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    Gpus,
    applications::{self, LLAMA_ROCM},
    device,
    pytorch::{self, PYTORCH_ROCM},
    write_gpu_state,
};

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

type Variables = Vec<(&'static str, String)>;

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).context("the path is not UTF-8")
}

fn write_activate(folder: &Path, variables: &Variables) -> Result<()> {
    let mut script = format!("export PATH={}:\"$PATH\"\n", quoted(&text(&folder.join("bin"))?));
    for (name, value) in variables {
        script += &format!("export {name}={}\n", quoted(value));
    }
    Ok(std::fs::write(folder.join("activate"), script)?)
}

/// Makes `bin/rocprof-bpf`, `bin/llama-bench` and `model.gguf`, and a script, `activate`, that puts
/// a shell's programs on one simulated GPU. Returns the variables that the script sets.
pub fn write(folder: &Path, product: &Path) -> Result<Variables> {
    let sh = Shell::new()?;
    let programs = sh.create_dir(folder.join("bin"))?;
    let bench = applications::llama_program("llama-bench")?;
    let model = applications::llama_model()?;
    cmd!(sh, "ln -sf {product} {bench} {programs}").quiet().run()?;
    cmd!(sh, "ln -sf {model} {folder}/model.gguf").quiet().run()?;
    let state = folder.join("gpu");
    write_gpu_state(&state)?;

    let mut variables = device::environment(LLAMA_ROCM, Gpus::Mi60(1))?;
    variables.extend([
        ("SIM_DEVICE_STATE", text(&state)?),
        (
            "ROCBLAS_TENSILE_LIBPATH",
            text(&applications::rocblas_kernels(&LLAMA_ROCM.libraries())?)?,
        ),
    ]);
    write_activate(folder, &variables)?;
    Ok(variables)
}

/// The same, with `bin/python` and `job.py` in place of llama.cpp.
pub fn write_for_pytorch(folder: &Path, product: &Path) -> Result<Variables> {
    let sh = Shell::new()?;
    let programs = sh.create_dir(folder.join("bin"))?;
    let python = pytorch::interpreter(&pytorch::prefix())?;
    let job = pytorch::sources().join("job.py");
    cmd!(sh, "ln -sf {product} {programs}").quiet().run()?;
    cmd!(sh, "ln -sf").arg(&python.line).arg(programs.join("python")).quiet().run()?;
    cmd!(sh, "ln -sf {job} {folder}").quiet().run()?;

    let mut variables = device::environment(PYTORCH_ROCM, Gpus::Mi60(1))?;
    for (name, value) in python.variables {
        variables.push((name, text(&value)?));
    }
    write_activate(folder, &variables)?;
    Ok(variables)
}
