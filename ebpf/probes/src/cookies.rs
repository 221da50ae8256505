//! The cookie of the probe that has fired.
//!
//! Before Linux 5.15 a probe has none. There, each probe gets its own copy of `pass_cookie`, which
//! leaves the cookie in a map and jumps to the real program.

use aya_ebpf::bindings::pt_regs;

#[cfg(not(feature = "linux-5-10"))]
#[inline(always)]
pub fn current(context: *mut pt_regs) -> u64 {
    // SAFETY: it is the program's context.
    unsafe { aya_ebpf::helpers::bpf_get_attach_cookie(context.cast()) }
}

#[cfg(feature = "linux-5-10")]
#[inline(always)]
pub fn current(_: *mut pt_regs) -> u64 {
    passed::COOKIE.get(0).copied().unwrap_or(0)
}

#[cfg(feature = "linux-5-10")]
mod passed {
    use core::hint::black_box;

    use aya_ebpf::{
        macros::{map, uprobe},
        maps::{PerCpuArray, ProgramArray},
        programs::ProbeContext,
    };

    use crate::maps::cookie::{PLACEHOLDER, PROGRAM_PLACEHOLDER};

    /// Those kernels run one tracing program at a time on a core, from its start to its end.
    #[map]
    pub static COOKIE: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
    #[map]
    static PROGRAMS: ProgramArray = ProgramArray::with_max_entries(8, 0);

    /// The collector replaces the two placeholders.
    #[uprobe]
    pub fn pass_cookie(context: ProbeContext) -> u32 {
        if let Some(place) = COOKIE.get_ptr_mut(0) {
            // SAFETY: the place is this core's own, and the programs are all uprobes.
            unsafe {
                *place = black_box(PLACEHOLDER);
                PROGRAMS.tail_call(&context, black_box(PROGRAM_PLACEHOLDER) as u32);
            }
        }
        0
    }
}
