//! Reads the recordings that a command is given. Another tool's trace is made into one first.

use std::{
    fs::File,
    io::Seek,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rocprof_bpf_analysis::{Profile, crash::Crashes, filter::Filter};
use rocprof_bpf_import::Import;
use rocprof_bpf_model::{
    Event,
    recording::{Index, Reader, Recording, Writer, is_recording},
};

use walkdir::WalkDir;

use crate::request::filter::FilterFlags;

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn temporary_file() -> Result<File> {
    tempfile::tempfile().context("cannot make a temporary file: set TMPDIR")
}

/// A pipe cannot be looked into without taking from it, so it must carry a recording.
fn needs_import(file: &File) -> Result<bool> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(metadata.is_dir());
    }
    let mut beginning = [0; 16];
    let length = file.read_at(&mut beginning, 0)?;
    Ok(!is_recording(&beginning[..length]))
}

fn imported(path: &Path, captures: &[PathBuf]) -> Result<File> {
    let import = Import::read(path, captures)?;
    for file in &import.passed_over {
        log::warn!("{} holds no trace, and is left out", file.display());
    }
    let file = temporary_file()?;
    let mut writer = Writer::new(&file)?;
    import
        .write(|event| writer.write(event))
        .and_then(|()| writer.flush())
        .context("cannot write a temporary file: set TMPDIR")?;
    Ok(file)
}

/// The `.rpb` files in a folder, in order. A job may give each host and each rank a folder within it.
pub fn in_folder(path: &Path) -> Result<Vec<PathBuf>> {
    const MAX_DEPTH: usize = 3;
    let mut files = Vec::new();
    for entry in WalkDir::new(path)
        .min_depth(1)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .take_while(|_| path.is_dir())
    {
        let file = entry.with_context(|| cannot_read(path))?.into_path();
        let is_recording =
            file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("rpb"));
        files.extend((is_recording && file.is_file()).then_some(file));
    }
    Ok(files)
}

#[derive(clap::Args)]
#[group(skip)]
pub struct InputFlags {
    /// A trace of PyTorch's in which the graphs were captured, which gives their kernels operators
    #[arg(long, value_name = "FILE")]
    capture: Vec<PathBuf>,
    #[command(flatten)]
    pub filters: FilterFlags,
}

fn rereadable(file: &File) -> Result<Recording<'_>> {
    ensure!(file.metadata()?.is_file(), "it is read twice, so it cannot be a pipe: save it first");
    Ok(Recording::new(file))
}

fn read_filtered(
    whole: &File,
    filter: &Filter,
    take: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    filter.read(rereadable(whole)?, &Index::of(whole), take)
}

pub fn write_filtered(whole: &File, filter: &Filter, into: &File) -> Result<()> {
    let mut writer = Writer::new(into)?;
    read_filtered(whole, filter, |event| Ok(writer.write(event.clone())?))?;
    Ok(writer.flush()?)
}

/// A recording, or the part of it that a filter matches.
pub struct Input<'a> {
    file: File,
    filter: Filter,
    pub path: &'a Path,
    pub is_imported: bool,
}

impl<'a> Input<'a> {
    pub fn of_file(file: File, path: &'a Path) -> Self {
        Self { file, filter: Filter::default(), path, is_imported: false }
    }

    fn with_captures(path: &'a Path, captures: &[PathBuf]) -> Result<Self> {
        let file = File::open(path)?;
        if needs_import(&file)? {
            return Ok(Self {
                is_imported: true,
                ..Self::of_file(imported(path, captures)?, path)
            });
        }
        ensure!(
            captures.is_empty(),
            "--capture is only for a trace of PyTorch's profiler: leave it out"
        );
        Ok(Self::of_file(file, path))
    }

    pub fn whole(path: &'a Path) -> Result<Self> {
        Self::with_captures(path, &[]).with_context(|| cannot_read(path))
    }

    pub fn open(path: &'a Path, flags: &InputFlags) -> Result<Self> {
        let whole = Self::with_captures(path, &flags.capture).with_context(|| cannot_read(path))?;
        Ok(Self { filter: flags.filters.filter(), ..whole })
    }

    /// All its events, whatever its filter.
    pub fn reader(&self) -> Result<Reader<File>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Reader::new(file).with_context(|| cannot_read(self.path))
    }

    /// Writes what is wanted as a recording of its own.
    pub fn save(&self, mut into: &File) -> Result<()> {
        if !self.filter.is_empty() {
            return write_filtered(&self.file, &self.filter, into);
        }
        (&self.file).rewind()?;
        Ok(std::io::copy(&mut &self.file, &mut into).map(drop)?)
    }

    /// A file with just what is wanted, for whoever reads it more than once.
    pub fn file(&self) -> Result<File> {
        rereadable(&self.file).with_context(|| cannot_read(self.path))?;
        if self.filter.is_empty() {
            return Ok(self.file.try_clone()?);
        }
        let part = temporary_file()?;
        self.save(&part).with_context(|| self.path.display().to_string())?;
        Ok(part)
    }

    /// The same in a file of its own, so that it is filtered once however often it is read.
    pub fn filtered(&self) -> Result<Self> {
        let filter = Filter { step_start: self.filter.step_start.clone(), ..Filter::default() };
        Ok(Self { file: self.file()?, filter, ..*self })
    }

    pub fn each(&self, mut observe: impl FnMut(&Event)) -> Result<()> {
        if self.filter.is_empty() {
            return Recording::new(&self.file)
                .for_each(observe)
                .with_context(|| cannot_read(self.path));
        }
        let take = |event: &Event| {
            observe(event);
            Ok(())
        };
        read_filtered(&self.file, &self.filter, take)
            .with_context(|| self.path.display().to_string())
    }

    pub fn profile(&self) -> Result<Profile> {
        let mut profile = Profile::new(self.filter.step_start.clone());
        self.each(|event| profile.observe(event))?;
        profile.check_step_start()?;
        Ok(profile)
    }

    pub fn crashes(&self) -> Result<Crashes> {
        rereadable(&self.file).with_context(|| cannot_read(self.path))?;
        Crashes::of(|observe| self.each(observe))
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }
}
