//! A module's path in its model, as `named_modules()` spells it.
//!
//! The stack says which modules have called which. Each is then looked for among the children of
//! the one that called it, and among their children, since a `ModuleList` is never called itself.

use arrayvec::{ArrayString, ArrayVec};
use rocprof_bpf_records::{
    cpython::{self, Reader},
    interpreter,
    stacks::{PythonLayout, mix},
};

use crate::python::{self, Code};

pub type Path = ArrayString<512>;

const MAX_FRAMES: usize = 1024;
const MAX_MODULES: usize = 32;
/// A module is looked for so many levels below its caller, and in the children of so many modules.
const MAX_LEVELS: usize = 3;
const MAX_SEARCHED: u32 = 256;
const MAX_ENTRIES: u64 = 1 << 14;
const CHILDREN: &[u8] = b"_modules";

// These offsets are the same in every CPython that is supported.
const OBJECT_TYPE: u16 = 8;
const STRING_LENGTH: u16 = 16;
const TYPE_NAME: u16 = 24;
const TYPE_FLAGS: u16 = 168;
const TYPE_DICTIONARY_OFFSET: u16 = 288;
const DICTIONARY_KEYS: u16 = 32;
const DICTIONARY_VALUES: u16 = 40;
/// From 3.11, an object whose type has this flag keeps its dictionary so far before itself.
const HAS_MANAGED_DICTIONARY: u64 = 1 << 4;
const MANAGED_DICTIONARY_BEFORE: u64 = 24;
const IS_DICTIONARY: u64 = 1 << 29;

/// The `self` of a frame that calls a module.
#[inline(always)]
pub fn module_of(reader: &impl Reader, layout: &PythonLayout, frame: u64) -> u64 {
    let first_local: u16 = match layout.minor {
        10 => 352,
        11..=13 => 72,
        _ => 80,
    };
    reader.word(frame, first_local) & !cpython::REFERENCE_TAG_BITS
}

#[inline(always)]
fn dictionary_of(reader: &impl Reader, object: u64, class: u64) -> u64 {
    if reader.word(class, TYPE_FLAGS) & HAS_MANAGED_DICTIONARY != 0 {
        return reader.word(object.wrapping_sub(MANAGED_DICTIONARY_BEFORE), 0u16);
    }
    let offset = reader.word(class, TYPE_DICTIONARY_OFFSET);
    if offset as i64 > 0 { reader.word(object, offset) } else { 0 }
}

/// Another module may later have the same address, but hardly the same class and dictionary as well.
#[inline(always)]
pub fn identity(reader: &impl Reader, module: u64) -> u64 {
    if module == 0 {
        return 0;
    }
    let class = reader.word(module, OBJECT_TYPE);
    mix(mix(mix(0, module), class), dictionary_of(reader, module, class))
}

/// Where a dictionary keeps its entries.
struct Entries {
    first_key: u64,
    entry_bytes: u64,
    count: u64,
    /// Zero unless it shares its keys, as the attributes of one class's objects do.
    values: u64,
}

struct Objects<'a, R> {
    reader: &'a R,
    layout: &'a PythonLayout,
}

impl<R: Reader> Objects<'_, R> {
    fn entries_of(&self, dictionary: u64) -> Entries {
        let word = |base: u64, offset: u16| self.reader.word(base, offset);
        let keys = word(dictionary, DICTIONARY_KEYS);
        let values = word(dictionary, DICTIONARY_VALUES);
        // The entries follow a header and a table of indices. One that has a hash begins with that.
        let (header_bytes, index_bytes, has_hashes, count) = if self.layout.minor == 10 {
            let size = word(keys, 8);
            let width = if size <= 0xff { 1 } else { 2 };
            (40, size.wrapping_mul(width), true, word(keys, 32))
        } else {
            let [_, log_index_bytes, kind, ..] = word(keys, 8).to_le_bytes();
            (32, 1u64.wrapping_shl(log_index_bytes.into()), kind == 0, word(keys, 24))
        };
        let hash_bytes = if has_hashes { 8 } else { 0 };
        let values_header_bytes = if values != 0 && self.layout.minor >= 13 { 8 } else { 0 };
        let is_dictionary = word(word(dictionary, OBJECT_TYPE), TYPE_FLAGS) & IS_DICTIONARY != 0;
        Entries {
            first_key: keys.wrapping_add(index_bytes).wrapping_add(header_bytes + hash_bytes),
            entry_bytes: 16 + hash_bytes,
            count: if is_dictionary { count.min(MAX_ENTRIES) } else { 0 },
            values: values.wrapping_add(values_header_bytes),
        }
    }

    /// Each key, with its value.
    fn items(&self, dictionary: u64) -> impl Iterator<Item = (u64, u64)> {
        let entries = self.entries_of(dictionary);
        (0..entries.count).map(move |index| {
            let entry = entries.first_key.wrapping_add(index * entries.entry_bytes);
            let value = match entries.values {
                0 => self.reader.word(entry, 8u16),
                values => self.reader.word(values, 8 * index),
            };
            (self.reader.word(entry, 0u16), value)
        })
    }

    fn children(&self, module: u64) -> impl Iterator<Item = (u64, u64)> {
        let attributes = dictionary_of(self.reader, module, self.reader.word(module, OBJECT_TYPE));
        let is_children = |key: u64| {
            self.reader.word(key, STRING_LENGTH) == CHILDREN.len() as u64
                && python::string(self.reader, self.layout, key).used() == CHILDREN
        };
        let children = self.items(attributes).find(|(key, _)| is_children(*key));
        self.items(children.map_or(0, |(_, children)| children))
    }

    /// Says whether `wanted` is so many levels below `module`. If so, `keys` lead to it, the last first.
    fn search(&self, module: u64, wanted: u64, levels: usize, search: &mut Search) -> bool {
        if search.searched == MAX_SEARCHED {
            return false;
        }
        search.searched += 1;
        let found = self.children(module).find(|(_, child)| match levels {
            1 => *child == wanted,
            _ => self.search(*child, wanted, levels - 1, search),
        });
        found.is_some_and(|(key, _)| search.keys.try_push(key).is_ok())
    }

    fn class_name(&self, module: u64) -> impl Iterator<Item = char> {
        let name = self.reader.word(self.reader.word(module, OBJECT_TYPE), TYPE_NAME);
        let bytes =
            (0..128).map_while(move |index| self.reader.read::<u8>(name.wrapping_add(index)));
        let character = |byte: u8| if byte.is_ascii() { byte.into() } else { '?' };
        bytes.take_while(|byte| *byte != 0).map(character)
    }

    /// One that its caller does not hold goes by the name of its class.
    fn add_name(&self, caller: u64, module: u64, path: &mut Path) {
        let mut search = Search::default();
        if !(1..=MAX_LEVELS).any(|levels| self.search(caller, module, levels, &mut search)) {
            return add_part(self.class_name(module), path);
        }
        for key in search.keys.iter().rev() {
            add_part(python::string(self.reader, self.layout, *key).characters(), path);
        }
    }
}

#[derive(Default)]
struct Search {
    searched: u32,
    keys: ArrayVec<u64, MAX_LEVELS>,
}

fn add_part(part: impl Iterator<Item = char>, path: &mut Path) {
    let dot = (!path.is_empty()).then_some('.');
    let _ = dot.into_iter().chain(part).try_for_each(|character| path.try_push(character));
}

/// Of the innermost module around this frame. The outermost goes by the name of its class, which is
/// no part of the others' paths. It is empty outside any module.
pub fn module_path(reader: &impl Reader, layout: &PythonLayout, innermost_frame: u64) -> Path {
    let mut outwards = ArrayVec::<u64, MAX_MODULES>::new();
    for (frame, code) in interpreter::frames(reader, layout, innermost_frame, MAX_FRAMES) {
        if Code::of(reader, layout, code) == Code::ModuleCall {
            let module = module_of(reader, layout, frame);
            // One that calls itself is still the same part of the model.
            if outwards.last() != Some(&module) {
                let _ = outwards.try_push(module);
            }
        }
    }
    let objects = Objects { reader, layout };
    let mut path = Path::new();
    if let [outermost] = outwards[..] {
        add_part(objects.class_name(outermost), &mut path);
    }
    for [module, caller] in outwards.array_windows().rev() {
        objects.add_name(*caller, *module, &mut path);
    }
    path
}
