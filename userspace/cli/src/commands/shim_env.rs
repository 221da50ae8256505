//! `rocprof-bpf shim-env`

use std::process::ExitCode;

use anyhow::Result;

use crate::{embedded, invoker::Invoker, output::stdout};

pub fn run(invoker: &Invoker) -> Result<ExitCode> {
    let shim = embedded::unpack(invoker)?.shim;
    for (key, value) in embedded::shim_variables(&shim, invoker.variable("HSA_TOOLS_LIB")) {
        stdout::print(&format!("{key}={}", value.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
