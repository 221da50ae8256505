//! HIP's activity callback: the source of GPU times in a process whose queues are not intercepted.

use std::{
    ffi::{CStr, c_char},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use rocprof_bpf_records::shim::{self, MAX_NAME_BYTES, Origin};
use rustc_hash::FxHashMap;

use crate::notes::{self, Event, kernels::Kernel, lock};

const DOMAIN_OPERATIONS: u32 = 2;
const DOMAIN_API: u32 = 3;
const DISPATCH: u32 = 0;
const COPY: u32 = 1;
const WANTED: i32 = 0;
const NOT_WANTED: i32 = -1;
/// A correlation id is a thread's id above this many bits of the time, which last 73 minutes.
const TIME_BITS: u32 = 42;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

/// From the thread pointer to the id that HIP copies into each command.
static CORRELATION_OFFSET: AtomicUsize = AtomicUsize::new(0);
static KERNELS: LazyLock<Mutex<FxHashMap<Vec<u8>, Arc<Kernel>>>> = LazyLock::new(Mutex::default);

/// `activity_record_t`
#[repr(C)]
pub struct Record {
    domain: u32,
    command: u32,
    operation: u32,
    correlation: u64,
    start: u64,
    end: u64,
    node: u32,
    queue: u64,
    bytes_or_name: u64,
}

/// HIP would set the id itself for a tracer that wanted its API calls. But it would then follow
/// pointers at an offset that differs between releases, and nothing says what that offset is.
fn set_correlation(id: u64) {
    // SAFETY: by the contract of `take`, HIP has this variable on every thread.
    unsafe {
        core::arch::asm!("mov fs:[{}], {}", in(reg) CORRELATION_OFFSET.load(Ordering::Relaxed), in(reg) id);
    }
}

fn kernel_named(name: &[u8], agent: u32) -> Arc<Kernel> {
    let mut kernels = lock(&KERNELS);
    if let Some(known) = kernels.get(name) {
        return known.clone();
    }
    let (id, name_is_cut) = (kernels.len() as u32 + 1, (name.len() > MAX_NAME_BYTES).into());
    let description = shim::Kernel { id, agent, name_is_cut, ..shim::Kernel::default() };
    let kernel = Kernel {
        description,
        name: name[..name.len().min(MAX_NAME_BYTES)].to_vec(),
        executable: Default::default(),
    };
    kernels.entry(name.to_vec()).or_insert(Arc::new(kernel)).clone()
}

unsafe fn note(record: &Record) {
    let now = notes::now();
    let time = now.wrapping_sub(now.wrapping_sub(record.correlation) & TIME_MASK);
    let origin = Origin { time, tid: (record.correlation >> TIME_BITS) as u32, is_certain: 1 };
    let is_kernel = record.operation == DISPATCH;
    let kernel = (is_kernel && record.bytes_or_name != 0).then(|| {
        // SAFETY: a dispatch's name lasts until the callback returns.
        kernel_named(
            unsafe { CStr::from_ptr(record.bytes_or_name as *const c_char) }.to_bytes(),
            record.node,
        )
    });
    let reported = shim::Reported {
        origin,
        start: record.start,
        end: record.end,
        agent: record.node,
        queue: (record.queue as u32).wrapping_add(1),
        kernel: kernel.as_ref().map_or(0, |kernel| kernel.description.id),
        copy_command: if is_kernel { 0 } else { record.command },
        bytes: if is_kernel { 0 } else { record.bytes_or_name },
    };
    notes::add_event(Event::Reported(reported, kernel));
}

/// Says whether the shim has the callback. Another tool's is never displaced.
///
/// # Safety
/// `place` is HIP's variable for it, and `correlation` the offset of HIP's thread-local id.
pub unsafe fn take(place: &AtomicUsize, correlation: usize) -> bool {
    let own = callback as *const () as usize;
    CORRELATION_OFFSET.store(correlation, Ordering::Release);
    let before = place.compare_exchange(0, own, Ordering::AcqRel, Ordering::Acquire);
    before.is_ok() || before == Err(own)
}

/// HIP calls it as each API call begins, to ask what is wanted, and with each finished command.
unsafe extern "C" fn callback(domain: u32, operation: u32, record: *const Record) -> i32 {
    let is_active = notes::is_active();
    if domain == DOMAIN_API {
        let here = is_active.then(notes::here_and_now);
        set_correlation(here.map_or(0, |it| u64::from(it.tid) << TIME_BITS | it.time & TIME_MASK));
        return NOT_WANTED;
    }
    if !is_active || domain != DOMAIN_OPERATIONS || ![DISPATCH, COPY].contains(&operation) {
        return NOT_WANTED;
    }
    // Null is the question, and newer releases pass 1 to say that a record will follow. A command
    // whose id names no thread is from a call that began before anyone listened, or under another tool.
    // SAFETY: anything else is a record.
    unsafe {
        if record as usize > 1 && (*record).correlation >> TIME_BITS != 0 {
            note(&*record);
        }
    }
    WANTED
}
