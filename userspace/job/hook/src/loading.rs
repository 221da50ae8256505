//! Hears of libraries after they have been relocated, and before their constructors run.
//!
//! Each library's `_init` calls `__gmon_start__` if anything defines that, as a hook for gprof. So
//! the first library of each `dlopen` to start, and the first of the program, comes here.
//!
//! `LD_AUDIT` would tell of libraries too, but it makes glibc allocate the program's thread-local
//! variables late. That crashes HIP now and then, and keeps a preloaded jemalloc from loading.

use core::{
    ffi::{c_char, c_int},
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use rocprof_bpf_records::in_process::purpose;

use crate::{
    binding,
    collector::{self, PROBER, RECORDER},
    heritage::{self, Environment},
    memory,
    objects::{self, Object},
    operators, programs,
    system::{self, optional_function},
};

/// The name of each library that may be wrapped has one of these in it. The last is PyTorch's.
const NAME_PARTS: [&[u8]; 5] = [b"hip", b"hsa", b"roc", b"rccl", b"libc10.so"];
const MAX_MET: usize = 1024;

// The loader's lock is held around constructors, so one thread at a time uses these.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static LOADS: AtomicU64 = AtomicU64::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);
/// The bases of the libraries that have been dealt with.
static MET: [AtomicU64; MAX_MET] = [const { AtomicU64::new(0) }; MAX_MET];
static MET_COUNT: AtomicUsize = AtomicUsize::new(0);

fn may_be_wrapped(object: &Object) -> bool {
    let has_a_part = |name: &[u8]| {
        NAME_PARTS.iter().any(|part| name.windows(part.len()).any(|window| window == *part))
    };
    let is_the_hook = object.holds(may_be_wrapped as *const () as u64);
    !is_the_hook && (has_a_part(object.file_name()) || has_a_part(object.soname()))
}

fn next_new_library() -> Option<Object> {
    let count = MET_COUNT.load(Relaxed);
    let is_met =
        |object: &Object| MET.iter().take(count).any(|base| base.load(Relaxed) == object.base);
    let place = MET.get(count)?;
    let library = objects::find(|object| may_be_wrapped(object) && !is_met(object))?;
    place.store(library.base, Relaxed);
    MET_COUNT.store(count + 1, Relaxed);
    Some(library)
}

extern "C" fn await_probes() {
    if let Ok(connection) = PROBER.connect() {
        connection.await_hang_up();
    }
}

/// Probes are attached process by process, so each fork needs its own.
fn await_probes_after_forks() {
    type Handler = Option<extern "C" fn()>;
    type Register = extern "C" fn(Handler, Handler, Handler, usize) -> c_int;
    let address = optional_function!("__register_atfork");
    // SAFETY: that is glibc's signature for it.
    if let Some(register) = unsafe { core::mem::transmute::<usize, Option<Register>>(address) } {
        register(None, None, Some(await_probes), 0);
    }
}

fn meet_new_libraries() {
    let Some(Object { loads, unloads, .. }) = objects::find(|_| true) else { return };
    if LOADS.swap(loads, Relaxed) == loads {
        return;
    }
    // A library may now lie where another did.
    if UNLOADS.swap(unloads, Relaxed) != unloads {
        MET_COUNT.store(0, Relaxed);
    }
    let mut has_met_any = false;
    while let Some(library) = next_new_library() {
        has_met_any = true;
        if RECORDER.is_named()
            && let Err(failure) = binding::wrap(&library)
        {
            collector::report(failure);
        }
    }
    operators::look_for_pytorch();
    if has_met_any && PROBER.is_named() {
        await_probes();
    }
    let records_stacks = memory::if_shared()
        .is_some_and(|memory| memory.switches().records_stacks.load(Relaxed) != 0);
    if records_stacks && let Ok(connection) = collector::ask(purpose::MAPPINGS, 0, &[]) {
        connection.await_hang_up();
    }
}

/// # Safety
/// `environment` is null, or the program's.
unsafe fn before_constructors(environment: *const *const c_char) {
    if !environment.is_null() && !HAS_STARTED.swap(true, Relaxed) {
        // SAFETY: the caller promises that `environment` is null, or the program's.
        let environment = unsafe { Environment::new(environment) };
        collector::find_sockets(environment);
        heritage::remember(environment);
        programs::find_libcs_own();
        objects::own_path();
        if PROBER.is_named() {
            await_probes_after_forks();
        }
    }
    if RECORDER.is_named() || PROBER.is_named() {
        meet_new_libraries();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    // SAFETY: it is null until libc has started, and is read only the first time that it is not.
    unsafe { before_constructors(system::environ) };
}

/// For a program that is built for gprof, and so has its own `__gmon_start__`.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        // SAFETY: as above.
        unsafe { before_constructors(system::environ) };
    }
    construct
};
