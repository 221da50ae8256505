//! The exports of a shared library, and the place to probe each function.

use object::{LittleEndian as LE, elf, read::elf::Sym};
use rustc_hash::{FxHashMap, FxHashSet};

pub use crate::site::Site;
use crate::{
    catalogue::{Role, Signature},
    elf::{Elf, ElfError, Symbol},
    returns::Returns,
    x86_64::{
        hip_table,
        hsa_tables::{Stub, Tables},
        prologue,
    },
};

/// Of the functions that the shim knows, these it passes on every call of, and never calls for
/// itself. The rest can be told from the application's calls only at their stubs.
const PASSED_ON_BY_SHIM: [&str; 3] = ["hsa_signal_load_", "_wait_", "hsa_amd_queue_get_info"];

const MAX_FUNCTION_BYTES: u64 = 256 << 10;
const MAX_NAME_BYTES: usize = 128;
const MAX_SITES: usize = 2048;
const PROLOGUE_BYTES: u64 = 64;

/// One of a function's dynamic symbols.
pub struct Export<'a> {
    /// The same for every symbol at this address.
    pub function: &'a str,
    pub index: usize,
    /// The file's own.
    pub address: u64,
}

pub struct Exports<'a> {
    elf: &'a Elf,
    symbols: Vec<Symbol>,
    names: Vec<u8>,
}

/// The offset and size of the dynamic symbols, and of their names.
type Places = [(u64, u64); 2];

fn tables_by_section(elf: &Elf) -> Option<Places> {
    let sections = elf.sections();
    let symbols = sections.iter().find(|section| section.sh_type.get(LE) == elf::SHT_DYNSYM)?;
    let names = sections.get(symbols.sh_link.get(LE) as usize)?;
    Some([symbols, names].map(|section| (section.sh_offset.get(LE), section.sh_size.get(LE))))
}

/// The hash table's last chain ends at the last symbol.
fn count_by_gnu_hash(elf: &Elf, table: u64) -> Option<u64> {
    let words = |address, count: u64| {
        let bytes = elf.bytes_at(address, 4 * count)?;
        let words =
            bytes.as_chunks::<4>().0.iter().map(|word| u64::from(u32::from_le_bytes(*word)));
        Some(words.collect::<Vec<_>>())
    };
    let [buckets, first, filter_words] = words(table, 3)?[..] else { return None };
    let after_filter = table.checked_add(16 + 8 * filter_words)?;
    let last_chain = words(after_filter, buckets)?.into_iter().max()?;
    let chain = after_filter.checked_add(4 * (buckets + last_chain.checked_sub(first)?))?;
    Some(last_chain + 1 + words(chain, 4096)?.iter().position(|hash| hash & 1 != 0)? as u64)
}

/// As the loader finds them, for a file whose section table was stripped.
fn tables_by_segment(elf: &Elf) -> Option<Places> {
    let value = |tag| elf.dynamic_value(tag);
    let place = |tag| Some(elf.place_of(value(tag)?)?.start);
    let count = match value(elf::DT_HASH) {
        Some(table) => u32::from_le_bytes(elf.array_at(table.checked_add(4)?)?).into(),
        None => count_by_gnu_hash(elf, value(elf::DT_GNU_HASH)?)?,
    };
    let symbols = (place(elf::DT_SYMTAB)?, count * size_of::<Symbol>() as u64);
    Some([symbols, (place(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)])
}

/// The name at the start of a part of a C++ symbol.
fn first_name(mangled: &str) -> Option<&str> {
    let (length, rest) = mangled.split_at(mangled.find(|c: char| !c.is_ascii_digit())?);
    rest.get(..length.parse().ok()?)
}

/// `hipExtModuleLaunchKernel` and its twin are exported under their C++ names. So is all of
/// rocSHMEM, of which only the calls on a stream are traced. PyTorch's keep their whole symbols.
fn plain_name(symbol: &str) -> Option<&str> {
    if symbol.starts_with("_ZN3c10") {
        return Some(symbol);
    }
    if let Some(mangled) = symbol.strip_prefix("_ZN8rocshmem") {
        return first_name(mangled).filter(|name| name.ends_with("_on_stream"));
    }
    symbol.strip_prefix("_Z").map_or(Some(symbol), first_name)
}

impl<'a> Exports<'a> {
    pub fn of(elf: &'a Elf) -> Result<Self, ElfError> {
        let tables = tables_by_section(elf).or_else(|| tables_by_segment(elf));
        let [symbols, names] = tables.ok_or(ElfError::NoSymbols)?;
        Ok(Self {
            elf,
            symbols: elf.read(symbols.0, symbols.1)?,
            names: elf.read(names.0, names.1)?,
        })
    }

    fn name_of(&self, symbol: &Symbol) -> Option<&str> {
        let from_start = self.names.get(symbol.st_name(LE) as usize..)?;
        let length = from_start.iter().take(MAX_NAME_BYTES).position(|byte| *byte == 0)?;
        str::from_utf8(&from_start[..length]).ok()
    }

    fn defined(&self) -> impl Iterator<Item = (&str, &Symbol)> {
        let symbols = self.symbols.iter().filter(|symbol| !symbol.is_undefined(LE));
        symbols.filter_map(|symbol| Some((self.name_of(symbol)?, symbol)))
    }

    /// The file's own.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.defined().find(|(known, _)| *known == name)?.1.st_value(LE))
    }

    /// The file's own addresses of a variable.
    pub fn extent_of(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let (_, symbol) = self.defined().find(|(known, _)| *known == name)?;
        let start = symbol.st_value(LE);
        Some(start..start.saturating_add(symbol.st_size(LE)))
    }

    pub fn offset_of(&self, name: &str) -> Option<u64> {
        Some(self.elf.place_of(self.address_of(name)?)?.start)
    }

    /// The variable that points at the table through which this export of ROCr's jumps.
    pub fn table_behind_stub(&self, name: &str) -> Option<u64> {
        let (_, symbol) = self.defined().find(|(known, _)| *known == name)?;
        Some(self.stub(symbol)?.table)
    }

    /// The function that begins at most `bytes` before `address`, and is long enough to hold it.
    pub fn function_just_before(&self, address: u64, bytes: u64) -> Option<&str> {
        let holds = |symbol: &Symbol| {
            let inside = address.wrapping_sub(symbol.st_value(LE));
            symbol.st_type() == elf::STT_FUNC && inside <= bytes && inside < symbol.st_size(LE)
        };
        self.defined().find(|(_, symbol)| holds(symbol)).and_then(|(name, _)| plain_name(name))
    }

    /// One for each address: where several names share one, the shortest current one is kept.
    fn functions(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(&str, &Symbol)>, ElfError> {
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
            return Err(ElfError::TooManyFunctions(MAX_SITES));
        }
        let is_deprecated = |name: &str| {
            ["_acquire", "_release", "_acq_rel"].iter().any(|ending| name.ends_with(ending))
        };
        functions.sort_by_key(|(name, _)| (is_deprecated(name), name.len(), *name));
        let mut addresses = FxHashSet::default();
        functions.retain(|(_, symbol)| addresses.insert(symbol.st_value(LE)));
        Ok(functions)
    }

    /// Every symbol of each wanted function, under whichever name or version.
    pub fn exports(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Export<'_>>, ElfError> {
        let functions = self.functions(is_wanted)?.into_iter();
        let names: FxHashMap<_, _> =
            functions.map(|(name, symbol)| (symbol.st_value(LE), name)).collect();
        let symbols = self.symbols.iter().enumerate();
        let defined = symbols
            .filter(|(_, symbol)| !symbol.is_undefined(LE) && symbol.st_type() == elf::STT_FUNC);
        let exports = defined.filter_map(|(index, symbol)| {
            let address = symbol.st_value(LE);
            Some(Export { function: names.get(&address)?, index, address })
        });
        Ok(exports.collect())
    }

    /// The file's own address of the word from which the loader learns where the export is.
    pub fn place_of_value(&self, export: &Export<'_>) -> Option<u64> {
        let offset = export.index * size_of::<Symbol>() + std::mem::offset_of!(Symbol, st_value);
        self.elf.dynamic_value(elf::DT_SYMTAB)?.checked_add(offset as u64)
    }

    /// One for each wanted function.
    pub fn sites(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Site>, ElfError> {
        let mut sites = Vec::new();
        for (name, symbol) in self.functions(is_wanted)? {
            sites.extend(self.site(name, symbol)?.map(|site| (site, symbol)));
        }
        self.look_behind_hsas_stubs(&mut sites);
        self.look_behind_hips_stubs(&mut sites);
        Ok(sites.into_iter().map(|(site, _)| site).collect())
    }

    /// `sites` are all that the library has.
    pub fn returns(&self, sites: &[Site]) -> Returns<'a> {
        Returns::new(self.elf, &self.symbols, sites)
    }

    fn own_code_around(&self, address: u64) -> Option<(u64, u64)> {
        let code = self.elf.code()?;
        Some((address.checked_sub(code.start)?, code.end.checked_sub(address)?))
    }

    /// `address` is that of a fast site in the function that the stub jumps to.
    fn move_behind_stub(&self, site: &mut Site, address: u64) -> Option<()> {
        let offset = self.elf.place_of(address)?.start;
        site.own_code = Some(self.own_code_around(address)?);
        site.offset = offset;
        site.address = address;
        site.is_fast = true;
        site.is_behind_stub = true;
        Some(())
    }

    fn look_behind_hips_stubs(&self, sites: &mut [(Site, &Symbol)]) {
        let stub = |symbol: &Symbol| {
            let address = symbol.st_value(LE);
            let bytes = symbol.st_size(LE);
            let code = self.elf.bytes_at(address, bytes.min(hip_table::STUB_BYTES))?;
            hip_table::Stub::of(&code, address)
        };
        let is_hips = |site: &Site| site.function.starts_with("hip");
        let stubs: Vec<_> =
            sites.iter().map(|(site, symbol)| is_hips(site).then(|| stub(symbol))?).collect();
        if stubs.iter().all(Option::is_none) {
            return;
        }
        let is_hips = |name: &str| plain_name(name).is_some_and(|name| name.starts_with("hip"));
        let all = self.defined().filter(|(name, _)| is_hips(name)).take(MAX_SITES);
        let by_address: FxHashMap<_, _> =
            all.map(|(_, symbol)| (symbol.st_value(LE), symbol)).collect();
        let all = by_address.into_values().filter_map(stub).collect();
        let Some(table) = hip_table::Table::of(self.elf, &self.symbols, all) else { return };
        let fast_addresses = table.sites(&stubs);
        for (((site, _), stub), fast) in sites.iter_mut().zip(stubs).zip(fast_addresses) {
            site.body = stub.and_then(|stub| table.function_of(stub)).unwrap_or(site.body);
            if let Some(address) = fast.filter(|_| !site.is_fast) {
                self.move_behind_stub(site, address);
            }
        }
    }

    fn stub(&self, symbol: &Symbol) -> Option<Stub> {
        Stub::of(&self.elf.bytes_at(symbol.st_value(LE), PROLOGUE_BYTES)?, symbol.st_value(LE))
    }

    fn look_behind_hsas_stubs(&self, sites: &mut [(Site, &Symbol)]) -> Option<()> {
        sites.iter().find(|(site, _)| site.function.starts_with("hsa_"))?;
        let all = self.defined().filter(|(name, _)| name.starts_with("hsa_")).take(MAX_SITES);
        let stubs: Vec<_> = all.filter_map(|(_, symbol)| self.stub(symbol)).collect();
        let tables = Tables::of(self.elf, &self.symbols)?;
        let mut taken = FxHashSet::default();
        let mut look_behind = |site: &mut Site, symbol| {
            let stub = self.stub(symbol)?;
            let siblings = stubs.iter().filter(|sibling| sibling.table == stub.table);
            let entries = siblings.map(|sibling| sibling.index + 1).max()?;
            let function =
                *tables.with_room_for(entries)?.get(stub.index).filter(|entry| **entry != 0)?;
            site.body = function;
            // Of two stubs for one entry, the other keeps its probe, inside which this one is silent.
            taken.insert(stub).then_some(())?;
            let name = &site.function;
            let is_the_shims = hsa_sys::slot::ALL.iter().any(|(known, _)| known == name);
            (!is_the_shims || PASSED_ON_BY_SHIM.iter().any(|part| name.contains(part)))
                .then_some(())?;
            let inside = prologue::candidate(&self.elf.bytes_at(function, PROLOGUE_BYTES)?, false)?;
            tables.is_only_called(function, inside).then_some(())?;
            self.move_behind_stub(site, function + inside)
        };
        for (site, symbol) in sites {
            look_behind(site, symbol);
        }
        Some(())
    }

    fn site(&self, name: &str, symbol: &Symbol) -> Result<Option<Site>, ElfError> {
        let Some(place) = self.elf.place_of(symbol.st_value(LE)) else { return Ok(None) };
        let bytes = symbol.st_size(LE).min(place.end - place.start);
        let code = |bytes| self.elf.read::<u8>(place.start, bytes);
        let is_an_instant =
            name.starts_with("roctx") && Signature::of(name).role.is_some_and(Role::is_an_instant);
        let moved = match prologue::candidate(&code(bytes.min(PROLOGUE_BYTES))?, is_an_instant) {
            Some(0) => Some(0),
            Some(offset) if bytes <= MAX_FUNCTION_BYTES => {
                prologue::is_reached_only_from_entry(&code(bytes)?, offset).then_some(offset)
            }
            _ => None,
        };
        let inside = moved.unwrap_or(0);
        let body = symbol.st_value(LE);
        let address = body.wrapping_add(inside);
        Ok(Some(Site {
            function: name.to_owned(),
            offset: place.start + inside,
            is_fast: moved.is_some(),
            is_behind_stub: false,
            own_code: self.own_code_around(address),
            address,
            body,
        }))
    }
}
