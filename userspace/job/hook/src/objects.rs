//! The program and the libraries that the loader has loaded.

use core::{
    ffi::{c_char, c_int, c_void},
    sync::atomic::{AtomicU64, Ordering},
};

use rocprof_bpf_pytorch::Export;

use crate::system::{self, Errno, PAGE_BYTES, number, protection, syscall};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;

const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_SONAME: u64 = 14;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
/// So many of the first relocations name no symbol.
const DT_RELACOUNT: u64 = 0x6fff_fff9;

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_bytes: u64,
    bytes: u64,
    alignment: u64,
}

impl Segment {
    fn protection(&self) -> u64 {
        let meanings = [(4, protection::READ), (2, protection::WRITE), (1, protection::EXECUTE)];
        meanings.iter().filter(|(flag, _)| self.flags & flag != 0).map(|(_, bit)| bit).sum()
    }
}

#[repr(C)]
pub struct Symbol {
    pub name: u32,
    pub kind: [u8; 4],
    pub value: u64,
    pub bytes: u64,
}

#[repr(C)]
pub struct Relocation {
    pub place: u64,
    pub kind: u32,
    pub symbol: u32,
    pub addend: u64,
}

/// The beginning of `dl_phdr_info`. It is valid while its library stays loaded.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Object {
    pub base: u64,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    /// How many objects the process has ever loaded, and unloaded.
    pub loads: u64,
    pub unloads: u64,
}

type Visitor = unsafe extern "C" fn(*const Object, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dl_iterate_phdr(visitor: Visitor, data: *mut c_void) -> c_int;
}

/// Returns the first object for which `is_wanted` says yes. Meanwhile none can come or go.
pub fn find<F: FnMut(&Object) -> bool>(is_wanted: F) -> Option<Object> {
    unsafe extern "C" fn visit<F: FnMut(&Object) -> bool>(
        object: *const Object,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a description, and what `find` gave it.
        let (object, (is_wanted, found)) =
            unsafe { (&*object, &mut *search.cast::<(F, Option<Object>)>()) };
        *found = is_wanted(object).then_some(*object);
        found.is_some().into()
    }
    let mut search = (is_wanted, None::<Object>);
    // SAFETY: `visit` takes the data for what it is.
    unsafe { dl_iterate_phdr(visit::<F>, (&raw mut search).cast()) };
    search.1
}

static OWN_PATH: AtomicU64 = AtomicU64::new(0);

/// The hook's own, as a C string. It takes the loader's lock the first time.
pub fn own_path() -> *const c_char {
    if OWN_PATH.load(Ordering::Relaxed) == 0
        && let Some(hook) = find(|object| object.holds(own_path as *const () as u64))
    {
        OWN_PATH.store(hook.path as u64, Ordering::Relaxed);
    }
    OWN_PATH.load(Ordering::Relaxed) as *const c_char
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        // SAFETY: the loader keeps that many headers there.
        let all = unsafe { core::slice::from_raw_parts(self.segments, self.segment_count.into()) };
        all.iter().filter(move |segment| segment.kind == kind)
    }

    fn start_of(&self, segment: &Segment) -> u64 {
        self.base.wrapping_add(segment.address)
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments(PT_LOAD)
            .find(|segment| address.wrapping_sub(self.start_of(segment)) < segment.bytes)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segment_at(address).is_some()
    }

    pub fn code(&self) -> Option<u64> {
        let is_code = |segment: &&Segment| segment.protection() & protection::EXECUTE != 0;
        self.segments(PT_LOAD).find(is_code).map(|segment| self.start_of(segment))
    }

    fn dynamic_value(&self, wanted: u64) -> Option<u64> {
        let first = self.start_of(self.segments(PT_DYNAMIC).next()?) as *const [u64; 2];
        // SAFETY: the section is a list of tags and values, which ends with the tag zero.
        let entries = (0..).map(|index| unsafe { first.add(index).read() });
        let mut entries = entries.take_while(|[tag, _]| *tag != 0);
        entries.find_map(|[tag, value]| (tag == wanted).then_some(value))
    }

    /// The loader has added the base to some of these addresses, and not to others.
    fn dynamic_address(&self, tag: u64) -> Option<u64> {
        let value = self.dynamic_value(tag)?;
        [value, value.wrapping_add(self.base)].into_iter().find(|address| self.holds(*address))
    }

    pub fn file_name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a C string, which is empty for the program.
        let path = unsafe { system::c_string(self.path) };
        path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    /// A string of the dynamic section's.
    pub fn string(&self, offset: u64) -> Option<*const c_char> {
        Some(self.dynamic_address(DT_STRTAB)?.wrapping_add(offset) as *const c_char)
    }

    pub fn soname(&self) -> &[u8] {
        let name = self.dynamic_value(DT_SONAME).and_then(|offset| self.string(offset));
        // SAFETY: the loader has read it as a C string too.
        name.map_or(&[], |name| unsafe { system::c_string(name) })
    }

    /// `None` unless the place that it would have is inside the object.
    pub fn symbol(&self, index: u64) -> Option<*mut Symbol> {
        let offset = index.checked_mul(size_of::<Symbol>() as u64)?;
        let address = self.dynamic_address(DT_SYMTAB)?.checked_add(offset)?;
        self.holds(address).then_some(address as *mut Symbol)
    }

    /// The numbers of the symbols that share this name's bucket in the hash table.
    fn candidates(&self, name: &[u8]) -> Option<impl Iterator<Item = u64>> {
        let table = self.dynamic_address(DT_GNU_HASH)? as *const u32;
        // SAFETY: the table is a header, a filter, buckets and chains, and no index leaves those.
        let word = move |index: u64| u64::from(unsafe { table.add(index as usize).read() });
        let [buckets, first_symbol, filter_words] = [0, 1, 2].map(word);
        let first_bucket = 4 + 2 * filter_words;
        let hash = name
            .iter()
            .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add((*byte).into()));
        let first = word(first_bucket + u64::from(hash).checked_rem(buckets)?);
        let is_last = move |symbol| word(first_bucket + buckets + symbol - first_symbol) & 1 != 0;
        let first = Some(first).filter(|first| *first != 0 && *first >= first_symbol);
        Some(core::iter::successors(first, move |symbol| (!is_last(*symbol)).then_some(symbol + 1)))
    }

    /// The current version of a symbol of one of these kinds that it exports.
    fn export_among(&self, kinds: &[u8], name: &[u8]) -> Option<Export> {
        const IS_OLD_VERSION: u16 = 1 << 15;
        let versions = self.dynamic_address(DT_VERSYM).map(|address| address as *const u16);
        self.candidates(name)?.find_map(|index| {
            // SAFETY: the hash table names only symbols that have a row, a name and a version.
            unsafe {
                let symbol = &*self.symbol(index)?;
                let [info, _, section @ ..] = symbol.kind;
                let is_old =
                    versions.is_some_and(|all| *all.add(index as usize) & IS_OLD_VERSION != 0);
                let is_it = kinds.contains(&(info & 0xf))
                    && section != [0, 0]
                    && !is_old
                    && system::c_string(self.string(symbol.name.into())?) == name;
                is_it.then_some(Export {
                    address: self.base.wrapping_add(symbol.value),
                    bytes: symbol.bytes,
                })
            }
        })
    }

    pub fn function(&self, name: &[u8]) -> Option<u64> {
        Some(self.export_among(&[STT_FUNC], name)?.address)
    }

    /// A function or a variable.
    pub fn export(&self, name: &[u8]) -> Option<Export> {
        self.export_among(&[STT_FUNC, STT_OBJECT], name)
    }

    fn relocations_at(&self, address_tag: u64, size_tag: u64) -> &[Relocation] {
        let Some(address) = self.dynamic_address(address_tag) else { return &[] };
        let count = self.dynamic_value(size_tag).unwrap_or(0) as usize / size_of::<Relocation>();
        // SAFETY: the loader has read that many there too.
        unsafe { core::slice::from_raw_parts(address as *const Relocation, count) }
    }

    /// Those that may name a symbol.
    pub fn relocations(&self) -> impl Iterator<Item = &Relocation> {
        let unnamed = self.dynamic_value(DT_RELACOUNT).unwrap_or(0) as usize;
        let of_data = self.relocations_at(DT_RELA, DT_RELASZ).iter().skip(unnamed);
        of_data.chain(self.relocations_at(DT_JMPREL, DT_PLTRELSZ))
    }

    fn protection_at(&self, address: u64) -> Option<u64> {
        // After relocating, the loader makes these pages read-only.
        let is_sealed = self.segments(PT_GNU_RELRO).any(|segment| {
            let start = self.start_of(segment);
            let pages = start / PAGE_BYTES..(start + segment.bytes) / PAGE_BYTES;
            pages.contains(&(address / PAGE_BYTES))
        });
        if is_sealed {
            Some(protection::READ)
        } else {
            Some(self.segment_at(address)?.protection())
        }
    }

    /// Changes one word of the object, even if it is read-only. Other threads may be reading it.
    ///
    /// # Safety
    /// The object has been relocated, and the program works as well with the new value.
    pub unsafe fn overwrite(&self, address: u64, value: u64) -> Result<(), Errno> {
        let usual = self.protection_at(address).filter(|_| address.is_multiple_of(8));
        let usual = usual.ok_or(Errno::OUT_OF_RANGE)?;
        let protect = |access: u64| match usual & protection::WRITE {
            // SAFETY: the page is the object's, and never loses any access that it had.
            0 => unsafe {
                syscall(number::MPROTECT, [address & !(PAGE_BYTES - 1), PAGE_BYTES, access])
            },
            _ => Ok(0),
        };
        protect(usual | protection::WRITE)?;
        // SAFETY: the caller promises that the object has been relocated, and the program works as
        // well with the new value, and the word is aligned and writable.
        unsafe { AtomicU64::from_ptr(address as *mut u64) }.store(value, Ordering::Release);
        protect(usual).map(drop)
    }
}
