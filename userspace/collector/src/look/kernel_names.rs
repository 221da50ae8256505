//! The kernel at a GPU address, from the list of code objects that ROCr keeps for debuggers.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    iter::successors,
    os::unix::{ffi::OsStrExt, fs::FileExt},
};

use rocprof_bpf_symbols::{files, kernel_handles};

use super::Subject;

const LIST_SYMBOL: &str = "_amdgpu_r_debug";
/// Where that structure points at the first `link_map`.
const FIRST_LINK_OFFSET: u64 = 8;
/// The words of a `link_map`.
type Link = [u64; 4];
const BIAS: usize = 0;
const URI: usize = 1;
const NEXT: usize = 3;

const MAX_CODE_OBJECTS: usize = 1 << 16;
const MAX_CODE_OBJECT_BYTES: u64 = 1 << 30;
const MAX_URI_BYTES: usize = 4096;

pub struct KernelNames<'a> {
    subject: &'a Subject,
    /// Where each code object's URI is, by how far the object was moved in loading.
    uris: BTreeMap<u64, u64>,
    known: BTreeMap<u64, Option<String>>,
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

impl<'a> KernelNames<'a> {
    pub fn of(subject: &'a Subject) -> Self {
        let first = subject
            .addresses_of(LIST_SYMBOL)
            .find_map(|address| subject.read::<Link>(subject.word(address, FIRST_LINK_OFFSET)?));
        let all = successors(first, |link| subject.read(link[NEXT])).take(MAX_CODE_OBJECTS);
        Self {
            subject,
            uris: all.map(|link| (link[BIAS], link[URI])).collect(),
            known: BTreeMap::new(),
        }
    }

    /// From `file://PATH`, perhaps with `#offset=N&size=N`, or from `memory://PID#offset=N&size=N`.
    fn code_object(&self, uri: u64) -> Option<Vec<u8>> {
        let bytes = (0..MAX_URI_BYTES as u64).map_while(|offset| {
            self.subject.read::<u8>(uri.wrapping_add(offset)).filter(|it| *it != 0)
        });
        let uri = String::from_utf8(bytes.collect()).ok()?;
        let (place, range) = uri.split_once(['#', '?']).unwrap_or((&uri, ""));
        let value = |key| range.split('&').find_map(|pair| number(pair.strip_prefix(key)?));
        let file = match place.strip_prefix("file://") {
            Some(path) => {
                let path: Vec<_> = percent_encoding::percent_decode_str(path).collect();
                &files::open_within(
                    self.subject.space.root.as_ref()?,
                    OsStr::from_bytes(&path).as_ref(),
                )
                .ok()?
            }
            None => &self.subject.memory,
        };
        let size = value("size=")
            .or_else(|| Some(file.metadata().ok()?.len()))
            .filter(|it| *it <= MAX_CODE_OBJECT_BYTES)?;
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, value("offset=").unwrap_or(0)).ok().map(|()| bytes)
    }

    pub fn at(&mut self, address: u64) -> Option<String> {
        if !self.known.contains_key(&address) {
            let (bias, uri) = self.uris.range(..=address).next_back()?;
            let name = self
                .code_object(*uri)
                .and_then(|object| kernel_handles::in_code_object(&object, address - bias));
            self.known.insert(address, name);
        }
        self.known[&address].clone()
    }
}
