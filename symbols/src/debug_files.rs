//! Finds the separate file that holds a program's debug information, as GDB does.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use object::{
    LittleEndian as LE, elf,
    read::elf::{NoteIterator, ProgramHeader},
};

use crate::{elf::Elf, files};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A larger file is trusted only by its build id.
const MAX_CHECKED_BYTES: u64 = 2 << 30;

fn build_id(elf: &Elf) -> Option<String> {
    elf.segments(elf::PT_NOTE).find_map(|segment| {
        let bytes: Vec<u8> = elf.read(segment.p_offset(LE), segment.p_filesz(LE)).ok()?;
        let notes = NoteIterator::<elf::FileHeader64<LE>>::new(LE, segment.p_align(LE), &bytes);
        let mut notes = notes.ok()?.map_while(Result::ok);
        let id =
            notes.find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
        Some(id.desc().iter().take(64).map(|byte| format!("{byte:02x}")).collect())
    })
}

fn checksum(file: &File) -> Option<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 20];
    let mut file = file.take(MAX_CHECKED_BYTES);
    while let count @ 1.. = file.read(&mut buffer).ok()? {
        hasher.update(&buffer[..count]);
    }
    Some(hasher.finalize())
}

/// `path` is the program's own, under one of `roots`. No link is followed out of a root.
pub fn find(elf: &Elf, path: &Path, roots: &[&File]) -> Option<File> {
    let id = build_id(elf);
    let link = elf.section_named(".gnu_debuglink").unwrap_or_default();
    let by_id = id.as_ref().and_then(|id| id.split_at_checked(2));
    let mut paths: Vec<PathBuf> = by_id
        .map(|(first, rest)| format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into())
        .into_iter()
        .collect();
    let name = String::from_utf8_lossy(link.split(|byte| *byte == 0).next()?);
    if !name.is_empty() {
        let beside = path.with_file_name(&*name);
        let mirrored = Path::new(DEBUG_FOLDER).join(beside.strip_prefix("/").ok()?);
        paths.extend([path.with_file_name(".debug").join(&*name), beside, mirrored]);
    }
    let belongs = |file: &File| match id {
        Some(_) => file.try_clone().ok().and_then(|copy| build_id(&Elf::new(copy).ok()?)) == id,
        None => checksum(file) == link.last_chunk().copied().map(u32::from_le_bytes),
    };
    let opened = |root| paths.iter().filter_map(move |path| files::open_within(root, path).ok());
    roots.iter().copied().flat_map(opened).find(belongs)
}
