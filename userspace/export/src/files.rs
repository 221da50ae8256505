//! Creates output files, safely even as root in a folder that others can write to.

use std::{
    cell::RefCell,
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::folders;

#[derive(Debug, Default)]
pub struct Files {
    /// The user and group to give them to.
    pub owner: Option<(u32, u32)>,
    /// Readable by their owner alone.
    pub are_private: bool,
    created: RefCell<Vec<PathBuf>>,
}

fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

impl Files {
    pub fn new(owner: Option<(u32, u32)>, are_private: bool) -> Self {
        Self { owner, are_private, created: RefCell::default() }
    }

    pub fn create_folder(&self, folder: &Path) -> io::Result<()> {
        folders::open(folder, self.owner).map(drop).map_err(naming(folder))
    }

    fn place<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::IsADirectory.into())
            .map_err(naming(path))?;
        Ok((folders::open(folder, self.owner).map_err(naming(folder))?, name))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old, new) = (self.place(from)?, self.place(to)?);
        rustix::fs::renameat(old.0, old.1, new.0, new.1).map_err(|error| naming(to)(error.into()))
    }

    /// Replaces whatever has the name. It never writes through a link.
    pub fn create_unlisted(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = self.place(path)?;
        let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
        let mode = if self.are_private { 0o600 } else { 0o666 };
        let file = rustix::fs::openat(
            folder,
            name,
            OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::from(mode),
        );
        let file = File::from(file.map_err(|error| naming(path)(error.into()))?);
        self.owner
            .map_or(Ok(()), |(user, group)| fchown(&file, Some(user), Some(group)))
            .map_err(naming(path))?;
        Ok(file)
    }

    pub fn create(&self, path: &Path) -> io::Result<File> {
        let file = self.create_unlisted(path)?;
        self.note_created(path.to_owned());
        Ok(file)
    }

    pub fn note_created(&self, path: PathBuf) {
        self.created.borrow_mut().push(path);
    }

    /// A nameless file beside `path`, where there is known to be room for output.
    pub fn scratch_beside(&self, path: &Path) -> io::Result<File> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        self.create_folder(folder)?;
        tempfile::tempfile_in(folder).map_err(naming(folder))
    }

    pub fn take_created(&self) -> Vec<PathBuf> {
        self.created.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn replaces_a_planted_link_and_leaves_its_target_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (victim, output) = (folder.path().join("victim"), folder.path().join("out.csv"));
        fs::write(&victim, "precious").unwrap();
        std::os::unix::fs::symlink(&victim, &output).unwrap();
        io::Write::write_all(&mut Files::default().create(&output).unwrap(), b"trace").unwrap();
        assert_eq!(fs::read_to_string(victim).unwrap(), "precious");
        assert_eq!(fs::read_to_string(output).unwrap(), "trace");
    }
}
