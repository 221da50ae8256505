//! Where intercept queues are unsafe, HIP's activity callback gives the GPU times instead.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    sync::{OnceLock, atomic::AtomicUsize},
};

use hsa_sys::hip::{self, Clearings};
use rocprof_bpf_records::shim::state;

use crate::hooks::hip_activity;

/// The process's one HIP, which stays loaded for good.
struct Hip {
    register: usize,
    /// The segment that `register` is in.
    code: &'static [u8],
}

static HIP: OnceLock<Hip> = OnceLock::new();

/// The path of each loaded HIP, and where each piece of its code is.
type Found = Vec<(CString, Vec<std::ops::Range<usize>>)>;

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded file, and passes on what `find` gave it.
    let (path, bias, segments, found) = unsafe {
        let libc::dl_phdr_info { dlpi_name, dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *info;
        let segments = std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into());
        (CStr::from_ptr(dlpi_name), dlpi_addr, segments, &mut *found.cast::<Found>())
    };
    let name = path.to_bytes().rsplit(|it| *it == b'/').next().unwrap_or_default();
    if name.starts_with(b"libamdhip64") {
        let code = segments
            .iter()
            .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags == libc::PF_R | libc::PF_X)
            .map(|it| (bias + it.p_vaddr) as usize..(bias + it.p_vaddr + it.p_filesz) as usize);
        found.push((path.into(), code.collect()));
    }
    0
}

/// It takes the loader's lock, so it is not for the reporting thread: the application may hold that
/// lock while it waits for the thread to end.
pub fn find() -> Option<()> {
    let (mut found, symbol) = (Found::new(), CString::new(hip::REGISTER_SYMBOL).ok()?);
    // SAFETY: `visit` gets the type that it expects. The library is never closed, so its code lasts.
    unsafe {
        libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast());
        let [(path, pieces)] = &found[..] else { return None };
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let register =
            (!library.is_null()).then(|| libc::dlsym(library, symbol.as_ptr()))? as usize;
        let piece = pieces.iter().find(|it| it.contains(&register))?;
        let code = std::slice::from_raw_parts(piece.start as *const u8, piece.len());
        HIP.set(Hip { register, code }).ok()
    }
}

/// The addresses of [`hip::callback`] and [`Clearings::correlation`].
fn variables(Hip { register, code }: &Hip) -> Option<(u64, u64)> {
    let (start, mut clearings) = (code.as_ptr() as usize, Clearings::default());
    for at in memchr::memmem::find_iter(code, &hip::CLEARING) {
        let (before, store) = code.split_at_checked(at)?;
        clearings.note((start + at) as u64, before, store);
    }
    hip::callback(*register as u64, code.get(register - start..)?).zip(clearings.correlation())
}

/// Takes the callback if it is free. HIP is left as it is until a collector listens.
pub fn state() -> u8 {
    static VARIABLES: OnceLock<Option<(u64, u64)>> = OnceLock::new();
    let found = HIP.get().and_then(|hip| *VARIABLES.get_or_init(|| variables(hip)));
    let is_ours = found.is_some_and(|(callback, correlation)| {
        // SAFETY: HIP's own code uses these two words, and HIP stays loaded.
        unsafe {
            hip_activity::take(&*(callback as *const AtomicUsize), *(correlation as *const usize))
        }
    });
    if is_ours { state::THROUGH_HIP } else { state::UNSAFE_QUEUES }
}
