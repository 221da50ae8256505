//! The exported functions of a shared library, and the place to probe each.
//!
//! The file may come from any user, and is read as root: it is never mapped, and each read is
//! bounded.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use object::{
    LittleEndian as LE, elf,
    pod::{Pod, slice_from_all_bytes},
    read::elf::{FileHeader, ProgramHeader, Sym},
};
use rustc_hash::FxHashSet;

use crate::prologue;

const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
const MAX_NAME_BYTES: usize = 128;
const MAX_SITES: usize = 2048;
const PROLOGUE_BYTES: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    #[error("it is not an x86-64 shared library")]
    NotALibrary,
    #[error("it has no table of dynamic symbols")]
    NoSymbols,
    #[error("it has a table over {} MiB, or over {MAX_SITES} API functions", MAX_TABLE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub function: String,
    /// In the file.
    pub offset: u64,
    /// Whether the kernel emulates the instruction there.
    pub is_fast: bool,
}

pub struct SharedLibrary<'a> {
    file: &'a File,
    segments: Vec<elf::ProgramHeader64<LE>>,
    symbols: Vec<elf::Sym64<LE>>,
    names: Vec<u8>,
}

fn read<T: Pod>(file: &File, offset: u64, bytes: u64) -> Result<Vec<T>, ElfError> {
    if bytes > MAX_TABLE_BYTES {
        return Err(ElfError::TooLarge);
    }
    let mut buffer = vec![0; bytes as usize];
    file.read_exact_at(&mut buffer, offset).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => ElfError::NotALibrary,
        _ => error.into(),
    })?;
    Ok(slice_from_all_bytes(&buffer).map_err(|()| ElfError::NotALibrary)?.to_vec())
}

fn read_array<T: Pod>(file: &File, offset: u64, count: u16) -> Result<Vec<T>, ElfError> {
    read(file, offset, u64::from(count) * size_of::<T>() as u64)
}

/// `hipExtModuleLaunchKernel` and its twin are exported under their C++ names.
fn plain_name(symbol: &str) -> Option<&str> {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return Some(symbol) };
    let (length, rest) = mangled.split_at(mangled.find(|c: char| !c.is_ascii_digit())?);
    rest.get(..length.parse().ok()?)
}

impl<'a> SharedLibrary<'a> {
    pub fn read(file: &'a File) -> Result<Self, ElfError> {
        let header = read_array::<elf::FileHeader64<LE>>(file, 0, 1)?[0];
        if !header.is_supported() || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(ElfError::NotALibrary);
        }
        let segments = read_array(file, header.e_phoff(LE), header.e_phnum(LE))?;
        let sections: Vec<elf::SectionHeader64<LE>> =
            read_array(file, header.e_shoff(LE), header.e_shnum(LE))?;
        let symbols = sections.iter().find(|section| section.sh_type.get(LE) == elf::SHT_DYNSYM);
        let symbols = symbols.ok_or(ElfError::NoSymbols)?;
        let names = sections.get(symbols.sh_link.get(LE) as usize).ok_or(ElfError::NoSymbols)?;
        Ok(Self {
            file,
            segments,
            symbols: read(file, symbols.sh_offset.get(LE), symbols.sh_size.get(LE))?,
            names: read(file, names.sh_offset.get(LE), names.sh_size.get(LE))?,
        })
    }

    fn defined(&self) -> impl Iterator<Item = (&str, &elf::Sym64<LE>)> {
        self.symbols.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(|symbol| {
            let from_start = self.names.get(symbol.st_name(LE) as usize..)?;
            let length = from_start.iter().take(MAX_NAME_BYTES).position(|byte| *byte == 0)?;
            Some((str::from_utf8(&from_start[..length]).ok()?, symbol))
        })
    }

    /// The bytes of the file from `address` to the end of its segment.
    fn place_of(&self, address: u64) -> Option<Range<u64>> {
        let mut loaded = self.segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD).take(64);
        loaded.find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(LE))?;
            let (start, bytes) = segment.file_range(LE);
            (inside < bytes).then_some(start.checked_add(inside)?..start.checked_add(bytes)?)
        })
    }

    pub fn offset_of(&self, name: &str) -> Option<u64> {
        let (_, symbol) = self.defined().find(|(known, _)| *known == name)?;
        Some(self.place_of(symbol.st_value(LE))?.start)
    }

    /// One site for each address: where several names share one, the shortest is kept.
    pub fn sites(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Site>, ElfError> {
        let is_identifier =
            |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let mut functions: Vec<_> = self
            .defined()
            .filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC)
            .filter_map(|(name, symbol)| Some((plain_name(name)?, symbol)))
            .filter(|(name, _)| is_identifier(name) && is_wanted(name))
            .take(MAX_SITES + 1)
            .collect();
        if functions.len() > MAX_SITES {
            return Err(ElfError::TooLarge);
        }
        functions.sort_by_key(|(name, _)| (name.len(), *name));
        let mut addresses = FxHashSet::default();
        functions.retain(|(_, symbol)| addresses.insert(symbol.st_value(LE)));
        functions
            .into_iter()
            .filter_map(|(name, symbol)| self.site(name, symbol).transpose())
            .collect()
    }

    fn site(&self, name: &str, symbol: &elf::Sym64<LE>) -> Result<Option<Site>, ElfError> {
        let Some(place) = self.place_of(symbol.st_value(LE)) else { return Ok(None) };
        let bytes = symbol.st_size(LE).min(place.end - place.start);
        let code = |bytes| read::<u8>(self.file, place.start, bytes);
        let moved = match prologue::candidate(&code(bytes.min(PROLOGUE_BYTES))?) {
            Some(0) => Some(0),
            Some(offset) if bytes <= MAX_FUNCTION_BYTES => {
                prologue::is_reached_only_from_entry(&code(bytes)?, offset).then_some(offset)
            }
            _ => None,
        };
        let (offset, is_fast) = (place.start + moved.unwrap_or(0), moved.is_some());
        Ok(Some(Site { function: name.to_owned(), offset, is_fast }))
    }
}
