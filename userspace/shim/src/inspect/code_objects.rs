//! The code object that a kernel is in.

use std::{ffi::c_void, fs::File, ops::Range, os::unix::fs::FileExt, sync::Mutex};

use hsa_sys::{
    extensions::{Loader, code_object_info},
    types::{Executable, LOADER_EXTENSION, SUCCESS, Status},
};

use crate::{runtime, tracked::kernels::Kernel};

const MAX_BYTES: u64 = 1 << 30;

pub struct CodeObject {
    pub id: u32,
    pub loaded: Range<u64>,
    /// What the loader added to its own addresses.
    pub delta: u64,
    /// Until they have been sent.
    pub bytes: Mutex<Option<Vec<u8>>>,
}

unsafe extern "C" fn collect(_: Executable, code_object: u64, list: *mut c_void) -> Status {
    // SAFETY: `of` passes a `Vec` of handles.
    unsafe { (*list.cast::<Vec<u64>>()).push(code_object) };
    SUCCESS
}

/// Through the kernel, since an application that has freed them must not crash for that.
fn stored_bytes(address: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.min(MAX_BYTES) as usize).ok()?;
    bytes.resize(length.min(MAX_BYTES) as usize, 0);
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, address).ok()?;
    bytes.starts_with(b"\x7fELF").then_some(bytes)
}

impl CodeObject {
    /// The kernel is being dispatched, so its executable is loaded.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let (loader, mut all): (Loader, _) =
            (runtime::extension(LOADER_EXTENSION), Vec::<u64>::new());
        // SAFETY: `collect` gets its list.
        unsafe { loader.iterate_code_objects?(kernel.executable, collect, (&raw mut all).cast()) };
        let get = loader.code_object_info?;
        all.into_iter().find_map(|handle| {
            let info = |attribute| {
                let mut value = 0u64;
                // SAFETY: each attribute used here is of eight bytes.
                (unsafe { get(handle, attribute, (&raw mut value).cast()) } == SUCCESS)
                    .then_some(value)
            };
            let base = info(code_object_info::LOAD_BASE)?;
            let loaded = Some(base..base + info(code_object_info::LOAD_BYTES)?)
                .filter(|it| it.contains(&kernel.description.address))?;
            let stored =
                info(code_object_info::STORAGE_BASE).zip(info(code_object_info::STORAGE_BYTES));
            let bytes = Mutex::new(Some(
                stored
                    .and_then(|(address, length)| stored_bytes(address, length))
                    .unwrap_or_default(),
            ));
            Some(Self {
                id: kernel.description.code_object,
                loaded,
                delta: info(code_object_info::LOAD_DELTA)?,
                bytes,
            })
        })
    }
}
