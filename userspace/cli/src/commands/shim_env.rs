//! `rocprof-bpf shim-env`

use std::{io::Write, process::ExitCode};

use anyhow::Result;

use crate::{embedded, invoker::Invoker};

pub fn run(invoker: &Invoker) -> Result<ExitCode> {
    let shim = embedded::unpack(invoker)?.shim;
    for (key, value) in embedded::shim_variables(&shim, invoker.variable("HSA_TOOLS_LIB")) {
        writeln!(std::io::stdout(), "{key}={}", value.display())?;
    }
    Ok(ExitCode::SUCCESS)
}
