//! The folder in which the demo and the walk-through run llama.cpp on the simulated device.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    Gpus,
    applications::{self, LLAMA_ROCM},
    device, write_gpu_state,
};

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Makes `bin/rocprof-bpf`, `bin/llama-bench` and `model.gguf`, and a script, `activate`, that puts
/// a shell's programs on one simulated GPU. Returns the variables that the script sets.
pub fn write(folder: &Path, product: &Path) -> Result<Vec<(&'static str, String)>> {
    let sh = Shell::new()?;
    let programs = sh.create_dir(folder.join("bin"))?;
    let bench = applications::llama_program("llama-bench")?;
    let model = applications::llama_model()?;
    cmd!(sh, "ln -sf {product} {bench} {programs}").quiet().run()?;
    cmd!(sh, "ln -sf {model} {folder}/model.gguf").quiet().run()?;
    let state = folder.join("gpu");
    write_gpu_state(&state)?;

    let text = |path: &Path| path.to_str().map(String::from).context("the path is not UTF-8");
    let mut variables = device::environment(LLAMA_ROCM, Gpus::Mi60(1))?;
    variables.extend([
        ("SIM_DEVICE_STATE", text(&state)?),
        (
            "ROCBLAS_TENSILE_LIBPATH",
            text(&applications::rocblas_kernels(&LLAMA_ROCM.libraries())?)?,
        ),
    ]);
    let mut script = format!("export PATH={}:\"$PATH\"\n", quoted(&text(&programs)?));
    for (name, value) in &variables {
        script += &format!("export {name}={}\n", quoted(value));
    }
    sh.write_file(folder.join("activate"), script)?;
    Ok(variables)
}
