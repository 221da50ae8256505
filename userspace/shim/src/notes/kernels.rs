//! The code objects that are loaded, and the kernel behind an address.
//!
//! Loading only notes the executable. Its symbols are read when a traced dispatch first needs
//! them, so a dormant shim does no such work and a late collector still gets every name.

use std::{
    ffi::c_void,
    sync::{Arc, LazyLock, Mutex},
};

use hsa_sys::extensions::Loader;
use hsa_sys::types::{
    Executable, KernelDescriptor, LOADER_EXTENSION, SUCCESS, SYMBOL_KERNEL, Status, Symbol,
    symbol_info,
};
use rocprof_bpf_records::shim::{self, MAX_NAME_BYTES};
use rustc_hash::FxHashMap;

use crate::runtime::{self, call};

pub struct Kernel {
    pub description: shim::Kernel,
    pub name: Vec<u8>,
    pub executable: Executable,
}

struct Entry {
    executable: Executable,
    code_object: u32,
    symbol: Symbol,
    kernel: Option<Arc<Kernel>>,
}

#[derive(Default)]
pub struct Kernels {
    unread: Vec<(Executable, u32)>,
    by_address: FxHashMap<u64, Entry>,
    last_code_object: u32,
    last_id: u32,
}

pub static KERNELS: LazyLock<Mutex<Kernels>> = LazyLock::new(Mutex::default);

fn info<T: bytemuck::Pod>(symbol: Symbol, attribute: u32) -> T {
    let mut value = T::zeroed();
    // SAFETY: the symbol's executable is loaded, and each use names its attribute's type.
    unsafe { call!(hsa_executable_symbol_get_info(symbol, attribute, (&raw mut value).cast())) };
    value
}

unsafe extern "C" fn collect(_: Executable, symbol: Symbol, list: *mut c_void) -> Status {
    // SAFETY: `read_next` passes a `Vec` of symbols.
    unsafe { (*list.cast::<Vec<Symbol>>()).push(symbol) };
    SUCCESS
}

impl Kernels {
    pub fn loaded(&mut self, executable: Executable) {
        self.last_code_object += 1;
        self.unread.push((executable, self.last_code_object));
    }

    pub fn unloading(&mut self, executable: Executable) {
        self.unread.retain(|(unread, _)| *unread != executable);
        self.by_address.retain(|_, entry| entry.executable != executable);
    }

    pub fn clear(&mut self) {
        self.unread.clear();
        self.by_address.clear();
    }

    fn read_next(&mut self) -> Option<()> {
        let (executable, code_object) = self.unread.pop()?;
        let mut symbols = Vec::<Symbol>::new();
        // SAFETY: the executable is loaded, since `unloading` has not removed it.
        unsafe {
            call!(hsa_executable_iterate_symbols(executable, collect, (&raw mut symbols).cast()))
        };
        for symbol in symbols {
            if info::<u32>(symbol, symbol_info::KIND) == SYMBOL_KERNEL {
                let entry = Entry { executable, code_object, symbol, kernel: None };
                self.by_address.insert(info(symbol, symbol_info::KERNEL_OBJECT), entry);
            }
        }
        Some(())
    }

    pub fn find(&mut self, address: u64, agent: u32) -> Option<&Arc<Kernel>> {
        while !self.by_address.contains_key(&address) {
            self.read_next()?;
        }
        let entry = self.by_address.get_mut(&address)?;
        Some(entry.kernel.get_or_insert_with(|| {
            self.last_id += 1;
            let (id, code_object) = (self.last_id, entry.code_object);
            let identity = shim::Kernel { id, agent, code_object, address, ..Default::default() };
            Arc::new(describe(entry.symbol, entry.executable, identity))
        }))
    }
}

fn describe(symbol: Symbol, executable: Executable, identity: shim::Kernel) -> Kernel {
    let length = info::<u32>(symbol, symbol_info::NAME_LENGTH) as usize;
    let mut name = vec![0u8; length + 1];
    // SAFETY: `name` has room for the length that the runtime gave.
    unsafe {
        call!(hsa_executable_symbol_get_info(symbol, symbol_info::NAME, name.as_mut_ptr().cast()))
    };
    name.truncate(length.min(MAX_NAME_BYTES));
    let descriptor = descriptor_at(identity.address).unwrap_or_default();
    let description = shim::Kernel {
        argument_bytes: info(symbol, symbol_info::ARGUMENT_BYTES),
        lds_bytes: descriptor.lds_bytes,
        scratch_bytes: descriptor.scratch_bytes,
        resources_1: descriptor.resources_1,
        resources_3: descriptor.resources_3,
        properties: descriptor.properties.into(),
        name_is_cut: (length > MAX_NAME_BYTES).into(),
        ..identity
    };
    Kernel { description, name, executable }
}

/// Reads the loader's copy in host memory: the CPU may not be able to see the GPU's.
fn descriptor_at(address: u64) -> Option<KernelDescriptor> {
    let (loader, mut host): (Loader, _) = (runtime::extension(LOADER_EXTENSION), 0);
    // SAFETY: on success it gives the address of a descriptor in a loaded code object.
    unsafe {
        let found = loader.host_address?(address, &mut host) == SUCCESS && host != 0;
        found.then(|| (host as *const KernelDescriptor).read_unaligned())
    }
}
