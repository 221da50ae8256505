//! Reads the recordings that a command is given.

use std::{
    fs::File,
    io::{BufReader, Seek},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use rocprof_bpf_analysis::{
    Profile,
    crash::Crashes,
    filter::{Filter, NoMatch, Planner},
};
use rocprof_bpf_model::{
    Event,
    names::printable,
    recording::{Reader, Writer},
};

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn open(path: &Path) -> Result<Reader<BufReader<File>>> {
    let reader = || anyhow::Ok(Reader::new(BufReader::new(File::open(path)?))?);
    reader().with_context(|| cannot_read(path))
}

/// From its beginning, unless it is a pipe.
fn read(mut file: &File, mut take: impl FnMut(Event) -> Result<()>) -> Result<()> {
    if file.metadata()?.is_file() {
        file.rewind()?;
    }
    Reader::new(BufReader::new(file))?.try_for_each(|event| take(event?))
}

fn each(file: &File, mut observe: impl FnMut(&Event)) -> Result<()> {
    read(file, |event| {
        observe(&event);
        Ok(())
    })
}

/// Writes what the filter matches as a recording of its own.
pub fn write_filtered(whole: &File, filter: &Filter, into: &File) -> Result<()> {
    // It quotes names from the recording.
    let safe = |error: NoMatch| anyhow!(printable(&error.to_string()));
    let mut planner = Planner::new(filter);
    each(whole, |event| planner.observe(event))?;
    let mut sieve = planner.finish().map_err(safe)?;
    let mut writer = Writer::new(into)?;
    read(whole, |event| Ok(sieve.pass(event).map_or(Ok(()), |event| writer.write(event))?))?;
    sieve.finish().map_err(safe)?.into_iter().try_for_each(|event| writer.write(event))?;
    Ok(writer.flush()?)
}

/// A recording, or the part of it that a filter matches.
pub struct Input<'a> {
    pub file: File,
    pub path: &'a Path,
}

impl<'a> Input<'a> {
    pub fn whole(path: &'a Path) -> Result<Self> {
        Ok(Self { file: File::open(path).with_context(|| cannot_read(path))?, path })
    }

    pub fn open(path: &'a Path, filter: &Filter) -> Result<Self> {
        let whole = Self::whole(path)?;
        if filter.is_empty() {
            return Ok(whole);
        }
        let file = tempfile::tempfile().context("cannot make a temporary file: set TMPDIR")?;
        write_filtered(&whole.file, filter, &file).with_context(|| path.display().to_string())?;
        Ok(Self { file, path })
    }

    pub fn each(&self, observe: impl FnMut(&Event)) -> Result<()> {
        each(&self.file, observe).with_context(|| cannot_read(self.path))
    }

    pub fn profile(&self) -> Result<Profile> {
        let mut profile = Profile::default();
        self.each(|event| profile.observe(event))?;
        Ok(profile)
    }

    pub fn crashes(&self) -> Result<Crashes> {
        let is_file = self.file.metadata()?.is_file();
        ensure!(
            is_file,
            "{} is read twice, so it cannot be a pipe: save it first",
            self.path.display()
        );
        Crashes::of(|observe| self.each(observe))
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }
}
