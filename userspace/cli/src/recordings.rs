//! Reads the recordings that a command is given.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, value_parser};
use rocprof_bpf_model::{Event, recording::Reader};

pub fn argument(id: &'static str, name: &'static str) -> Arg {
    Arg::new(id)
        .value_name(name)
        .required(true)
        .value_parser(value_parser!(PathBuf))
        .help("An .rpb file, as `-f rpb` writes")
}

pub fn given<'a>(matches: &'a ArgMatches, id: &str) -> Result<&'a Path> {
    Ok(matches.get_one::<PathBuf>(id).context("no recording")?)
}

pub fn open(path: &Path) -> Result<Reader<BufReader<File>>> {
    let reader = || anyhow::Ok(Reader::new(BufReader::new(File::open(path)?))?);
    reader().with_context(|| format!("cannot read {}", path.display()))
}

pub fn each(path: &Path, mut observe: impl FnMut(&Event)) -> Result<()> {
    open(path)?
        .try_for_each(|event| event.map(|it| observe(&it)))
        .with_context(|| format!("cannot read {}", path.display()))
}
