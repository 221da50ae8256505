//! Regenerates the API catalogue from ROCm's headers.

use std::path::PathBuf;

use anyhow::Result;
use testbed::{Rocm, paths};
use xshell::{Shell, cmd};

use crate::setup;

const CATALOGUE: &str = "symbols/catalogue.tsv";

pub fn run(sh: &Shell, include: &[PathBuf]) -> Result<()> {
    setup::python(sh, "catalogue.txt")?;
    setup::rocm(sh, Rocm::V7_2)?;
    let python = paths::python();
    let mut folders: Vec<_> = include.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    folders.push(Rocm::V7_2.prefix().join("include"));
    let table = cmd!(sh, "{python} xtask/python/catalogue.py {CATALOGUE} {folders...}").read()?;
    Ok(sh.write_file(CATALOGUE, table + "\n")?)
}
