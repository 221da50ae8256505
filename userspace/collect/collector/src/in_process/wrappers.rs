//! Which functions of a library the hook is to wrap.

use std::{io, os::unix::fs::MetadataExt};

use rocprof_bpf_model::Domain;
use rocprof_bpf_records::in_process::{Wrapper, wrapper_flag};
use rocprof_bpf_symbols::{
    elf::Elf,
    exports::{Export, Exports},
    files,
    library::Library,
};
use rustc_hash::FxHashMap;

use crate::{functions::Functions, host::maps};

const MAX_REMEMBERED_FILES: usize = 512;

#[derive(Default)]
pub struct Wrappers {
    /// By device, inode and time of change. The addresses are the file's own.
    files: FxHashMap<(u64, u64, i64, i64), Vec<Wrapper>>,
}

fn plan(elf: &Elf, library: &Library, functions: &mut Functions) -> io::Result<Vec<Wrapper>> {
    let exports = Exports::of(elf).map_err(io::Error::other)?;
    let exports =
        exports.exports(|name| library.domain_of(name).is_some()).map_err(io::Error::other)?;
    let records_stacks = functions.records_stacks;
    let mut wrappers = Vec::new();
    for Export { function, index, address } in exports {
        let Some(function) = functions.select(library, function)? else { continue };
        let flags = [
            (!function.has_duration(), wrapper_flag::ENTRY_ONLY),
            (function.definition.domain == Domain::Operator, wrapper_flag::IS_PYTORCHS),
            (function.takes_text(), wrapper_flag::TAKES_TEXT),
            (records_stacks && function.has_stack(), wrapper_flag::HAS_STACK),
            (
                function.signature.sources.iter().any(|source| source.pointee_bytes != 0),
                wrapper_flag::HAS_POINTEES,
            ),
        ];
        let id = function.definition.id;
        wrappers.push(Wrapper {
            symbol: index as u64,
            address,
            function: id.0 as u16,
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            spec: functions.spec(id),
        });
    }
    Ok(wrappers)
}

impl Wrappers {
    pub fn library_count(&self) -> usize {
        self.files.len()
    }

    /// For the library whose code is at `address`. None if it is not one of ROCm's.
    pub fn for_library(
        &mut self,
        pid: u32,
        address: u64,
        soname: &[u8],
        functions: &mut Functions,
    ) -> io::Result<Vec<Wrapper>> {
        let mapping = maps::code_of(pid).find(|mapping| mapping.addresses.contains(&address));
        let by_path =
            mapping.as_ref().and_then(|mapping| Library::of_file(mapping.path.as_bytes()));
        let library = by_path.or_else(|| Library::of_file(soname));
        let Some(library) =
            library.filter(|library| !library.is_shim() && functions.wants(library))
        else {
            return Ok(Vec::new());
        };
        let mapping = mapping.ok_or_else(|| io::Error::other("its mappings cannot be read"))?;
        let file = files::open_regular(&mapping.location(pid))?;
        let about = file.metadata()?;
        let key = (about.dev(), about.ino(), about.mtime(), about.mtime_nsec());
        let elf = Elf::new(file).map_err(io::Error::other)?;
        let bias =
            elf.bias(mapping.addresses.start, mapping.offset).ok_or(io::ErrorKind::InvalidData)?;
        if !self.files.contains_key(&key) {
            if self.files.len() >= MAX_REMEMBERED_FILES {
                self.files.clear();
            }
            self.files.insert(key, plan(&elf, library, functions)?);
        }
        let placed = |own: &Wrapper| Wrapper { address: own.address.wrapping_add(bias), ..*own };
        Ok(self.files[&key].iter().map(placed).collect())
    }
}
