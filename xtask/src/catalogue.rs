//! Regenerates the API catalogue from ROCm's headers.

use std::path::PathBuf;

use anyhow::Result;
use testbed::paths;
use xshell::{Shell, cmd};

use crate::setup;

pub fn run(sh: &Shell, include: &[PathBuf]) -> Result<()> {
    setup::python(sh, "catalogue.txt")?;
    let python = paths::python();
    let folders: Vec<_> = include.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    let table = cmd!(sh, "{python} xtask/python/catalogue.py {folders...}").read()?;
    Ok(sh.write_file("symbols/catalogue.tsv", table + "\n")?)
}
