//! Finds PyTorch among the process's libraries. A job may load it at any time.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ptr::null_mut,
};

use rocprof_bpf_pytorch::{Export, LIBRARY, Observer, PyTorch};
use rocprof_bpf_records::operators::State;

use super::recorder;

const BETWEEN_LOOKS_NS: u64 = 200_000_000;
/// Asks `dladdr1` for a symbol's row.
const RTLD_DL_SYMENT: c_int = 1;

pub struct Finder {
    next_look: u64,
    /// Of a PyTorch that must be left alone.
    refusal: Option<State>,
}

unsafe extern "C" fn note_path(
    file: *mut libc::dl_phdr_info,
    _: usize,
    found: *mut c_void,
) -> c_int {
    // SAFETY: the loader describes a loaded file, and passes on the place that `path_of_pytorch` gave it.
    unsafe {
        let path = CStr::from_ptr((*file).dlpi_name);
        let is_it = path.to_bytes().rsplit(|byte| *byte == b'/').next() == Some(LIBRARY);
        if is_it {
            *found.cast() = Some(path.to_owned());
        }
        is_it.into()
    }
}

fn path_of_pytorch() -> Option<CString> {
    let mut found = None;
    // SAFETY: `note_path` takes the place for what it is.
    unsafe { libc::dl_iterate_phdr(Some(note_path), (&raw mut found).cast()) };
    found
}

fn export(library: *mut c_void, name: &CStr) -> Option<Export> {
    // SAFETY: the library is open, `Dl_info` is plain pointers, and a symbol's row lasts as long as its library.
    unsafe {
        let mut places = [library, libc::RTLD_DEFAULT].into_iter();
        let address = places.find_map(|place| {
            Some(libc::dlsym(place, name.as_ptr())).filter(|found| !found.is_null())
        })?;
        let mut description = std::mem::zeroed();
        let mut row = null_mut();
        libc::dladdr1(address, &mut description, &mut row, RTLD_DL_SYMENT);
        let bytes = row.cast::<libc::Elf64_Sym>().as_ref().map_or(0, |row| row.st_size);
        Some(Export { address: address as u64, bytes })
    }
}

impl Finder {
    pub const NEW: Self = Self { next_look: 0, refusal: None };

    /// Once it has succeeded, there is an [`Observer`]. A collector that `is_new` hears of a refusal.
    ///
    /// The child of a fork would inherit the lock on the loader's list, so `keep_from_forking` is held with it.
    pub fn look<Guard>(
        &mut self,
        now: u64,
        is_new: bool,
        keep_from_forking: impl FnOnce() -> Guard,
    ) {
        if let Some(refusal) = self.refusal.filter(|_| is_new) {
            recorder::tell(refusal);
        }
        if Observer::get().is_some() || self.refusal.is_some() || (now < self.next_look && !is_new)
        {
            return;
        }
        self.next_look = now + BETWEEN_LOOKS_NS;
        let guard = keep_from_forking();
        let Some(path) = path_of_pytorch() else { return };
        drop(guard);
        // SAFETY: it loads nothing. It waits for any thread that is still loading the library, and
        // the handle is never closed.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if library.is_null() {
            return;
        }
        // SAFETY: the library has been loaded whole, and stays.
        match unsafe { PyTorch::recognize(&|name| export(library, name)) } {
            Ok(pytorch) => drop(Observer::new(pytorch)),
            Err(refusal) => recorder::tell(*self.refusal.insert(refusal)),
        }
    }
}
