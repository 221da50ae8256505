//! Holds a launched process until its ROCm libraries are probed, so that no call is missed.
//!
//! As `LD_AUDIT`, it hears of each library before any of that library's code runs. As
//! `LD_PRELOAD`, it hears of each fork, since probes are attached process by process. Either way
//! it connects to the collector, and waits until the collector hangs up.
//!
//! It uses no libc: an audit library would get a second copy, in a namespace of its own.

#![no_std]

use core::arch::asm;

const VARIABLE: &[u8] = b"ROCPROF_BPF_HOOK=";
/// Each ROCm library's file name has one of these in it.
const NAME_PARTS: [&[u8]; 4] = [b"hip", b"hsa", b"roc", b"rccl"];
/// A collector that has stopped answering holds a process no longer than this.
const PATIENCE: [u64; 2] = [10, 0];

#[repr(C)]
struct SocketAddress {
    family: u16,
    /// A zero, for an abstract name, and then the name.
    path: [u8; 108],
}

static mut ADDRESS: SocketAddress = SocketAddress { family: 1, path: [0; 108] };
static mut NAME_BYTES: usize = 0;

/// # Safety
/// The arguments are valid for the system call.
unsafe fn syscall(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: by this function's contract.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

extern "C" fn wait_for_collector() {
    const READ: usize = 0;
    const CLOSE: usize = 3;
    const SOCKET: usize = 41;
    const CONNECT: usize = 42;
    const SETSOCKOPT: usize = 54;
    const UNIX_STREAM_CLOEXEC: [usize; 5] = [1, 1 | 0o2000000, 0, 0, 0];
    const RECEIVE_AND_SEND_TIMEOUTS: [usize; 2] = [20, 21];
    const INTERRUPTED: isize = -4;
    // SAFETY: the statics are written once, before any thread exists, and each call gets memory
    // of the size that it is told.
    unsafe {
        let socket = if NAME_BYTES == 0 { -1 } else { syscall(SOCKET, UNIX_STREAM_CLOEXEC) };
        let Ok(socket) = usize::try_from(socket) else { return };
        for option in RECEIVE_AND_SEND_TIMEOUTS {
            syscall(
                SETSOCKOPT,
                [socket, 1, option, PATIENCE.as_ptr() as usize, size_of_val(&PATIENCE)],
            );
        }
        if syscall(CONNECT, [socket, &raw const ADDRESS as usize, 3 + NAME_BYTES, 0, 0]) == 0 {
            let mut byte = 0u8;
            while syscall(READ, [socket, &raw mut byte as usize, 1, 0, 0]) == INTERRUPTED {}
        }
        syscall(CLOSE, [socket, 0, 0, 0, 0]);
    }
}

/// The bytes of a C string. The reads are volatile, or the compiler would call libc's `strlen`.
///
/// # Safety
/// `text` is a C string that outlives the result.
unsafe fn bytes(text: *const u8) -> impl Iterator<Item = u8> {
    // SAFETY: by this function's contract, and nothing is read past the terminator.
    (0..).map(move |index| unsafe { text.add(index).read_volatile() }).take_while(|byte| *byte != 0)
}

/// # Safety
/// `text` is a C string.
unsafe fn starts_with(text: *const u8, prefix: &[u8]) -> bool {
    // SAFETY: by this function's contract.
    unsafe { bytes(text) }.zip(prefix).take_while(|(found, wanted)| found == *wanted).count()
        == prefix.len()
}

#[used]
#[unsafe(link_section = ".init_array")]
static INITIALIZER: unsafe extern "C" fn(i32, *const *const u8, *const *const u8) = initialize;

unsafe extern "C" fn initialize(_: i32, _: *const *const u8, environment: *const *const u8) {
    type Handler = Option<extern "C" fn()>;
    type Register = extern "C" fn(Handler, Handler, Handler, usize) -> i32;
    let address: usize;
    // SAFETY: glibc passes the environment, which ends with a null pointer, and no other thread
    // exists yet. The weak symbol is null in the audit namespace, where there is no libc.
    unsafe {
        let mut variables =
            (0..).map(|index| *environment.add(index)).take_while(|it| !it.is_null());
        let Some(variable) = variables.find(|entry| starts_with(*entry, VARIABLE)) else { return };
        for (index, byte) in bytes(variable.add(VARIABLE.len())).take(100).enumerate() {
            (&raw mut ADDRESS.path).cast::<u8>().add(1 + index).write_volatile(byte);
            NAME_BYTES = index + 1;
        }
        asm!(".weak __register_atfork", "mov {}, [rip + __register_atfork@GOTPCREL]",
            out(reg) address, options(nostack, readonly));
        if let Some(register) = core::mem::transmute::<usize, Option<Register>>(address) {
            register(None, None, Some(wait_for_collector), 0);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn la_version(_: u32) -> u32 {
    1
}

#[repr(C)]
pub struct LinkMap {
    base: usize,
    path: *const u8,
}

/// # Safety
/// `library` is the loader's own record of the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(library: *const LinkMap, _: isize, _: *mut usize) -> u32 {
    // SAFETY: by this function's contract, its path is a C string.
    let may_be_rocm = unsafe {
        let path = (*library).path;
        bytes(path).enumerate().fold(false, |found, (index, byte)| {
            byte != b'/'
                && (found || NAME_PARTS.iter().any(|part| starts_with(path.add(index), part)))
        })
    };
    if may_be_rocm {
        wait_for_collector();
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only traps.
    unsafe { asm!("ud2", options(noreturn)) }
}
