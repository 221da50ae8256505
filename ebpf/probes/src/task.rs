//! Reads the kernel's own structures, at offsets that the collector found in its BTF.

use core::mem::MaybeUninit;

use aya_ebpf::{
    Global,
    helpers::{bpf_get_current_task, bpf_ktime_get_boot_ns, generated::bpf_probe_read_kernel},
};
use bytemuck::Pod;

use crate::{maps::Settings, ring::Ids};

/// The kernel's limit on nested PID namespaces.
const MAX_PID_LEVELS: u32 = 32;
/// `struct upid` is an `int` and then a pointer to its namespace.
const UPID_BYTES: u32 = 16;

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> = Global::new(
    // SAFETY: `Settings` is plain integers.
    unsafe { core::mem::zeroed() },
);

/// Reads one setting. The read is volatile, or the compiler would fold in the zero above.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = $crate::task::settings();
        // SAFETY: `Global<Settings>` has the layout of `Settings`, and is static.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

#[inline(always)]
pub fn settings() -> *const Settings {
    (&raw const SETTINGS).cast()
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_boot_ns() }
}

#[cfg(not(feature = "linux-5-10"))]
#[inline(always)]
pub fn core() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { aya_ebpf::helpers::bpf_get_smp_processor_id() }
}

/// It is zero if it cannot be read. The helper sees to that itself, and a branch on its result would
/// double the paths that a verifier follows, at every field.
#[inline(always)]
pub fn field<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let address = (base + u64::from(offset)) as *const _;
    // SAFETY: the helper checks the address and writes every byte, and any bytes are a valid `T`.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address);
        value.assume_init()
    }
}

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, setting!(offsets.task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(field(self.0, setting!(offsets.task_parent))).leader()
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        field(self.0, setting!(offsets.task_start))
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        field(self.0, setting!(offsets.task_name))
    }

    #[inline(always)]
    pub fn wait_status(self) -> u16 {
        field(self.0, setting!(offsets.task_exit_code))
    }

    #[inline(always)]
    pub fn process_is_dead(self) -> bool {
        let signal = field(self.0, setting!(offsets.task_signal));
        field::<u32>(signal, setting!(offsets.signal_live)) == 0
    }

    #[cfg(not(feature = "linux-5-10"))]
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.0, setting!(offsets.task_thread_pointer))
    }

    /// What the kernel puts in place of a return address to catch the return.
    #[inline(always)]
    pub fn return_trampoline(self) -> u64 {
        let memory = field(self.0, setting!(offsets.task_memory));
        let area = field(memory, setting!(offsets.memory_trampolines));
        field(area, setting!(offsets.trampolines_address))
    }

    /// `outer` is zero for a task outside the collector's PID namespace.
    #[inline(always)]
    pub fn ids(self) -> Ids {
        let pid: u64 = field(self.0, setting!(offsets.task_pid));
        let innermost: u32 = field(pid, setting!(offsets.pid_level));
        let numbers = pid + u64::from(setting!(offsets.pid_numbers));
        Ids { outer: outer_id(numbers, innermost), inner: field(numbers, innermost * UPID_BYTES) }
    }
}

#[inline(never)]
fn outer_id(numbers: u64, innermost: u32) -> u32 {
    for level in 0..MAX_PID_LEVELS {
        let namespace = field(numbers, level * UPID_BYTES + 8);
        if field::<u32>(namespace, setting!(offsets.namespace_inode)) == setting!(pid_namespace) {
            return field(numbers, level * UPID_BYTES);
        }
        if level >= innermost {
            break;
        }
    }
    0
}
