//! Reads the recordings that a command is given.

use std::{fs::File, io::BufReader, path::Path};

use anyhow::{Context, Result};
use rocprof_bpf_analysis::Profile;
use rocprof_bpf_model::{Event, recording::Reader};

pub fn open(path: &Path) -> Result<Reader<BufReader<File>>> {
    let reader = || anyhow::Ok(Reader::new(BufReader::new(File::open(path)?))?);
    reader().with_context(|| format!("cannot read {}", path.display()))
}

pub fn each(path: &Path, mut observe: impl FnMut(&Event)) -> Result<()> {
    open(path)?
        .try_for_each(|event| event.map(|it| observe(&it)))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn profile(path: &Path) -> Result<Profile> {
    let mut profile = Profile::default();
    each(path, |event| profile.observe(event))?;
    Ok(profile)
}
