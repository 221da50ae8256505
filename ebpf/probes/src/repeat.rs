//! Long loops. Most verifiers would follow every turn of a plain one, and give up.

use aya_ebpf::helpers::generated::bpf_loop;

/// Calls `step` with each index below `TIMES`, until it returns `None`.
///
/// Linux 6.1 verifies one turn only, and removes the code that it did not reach. So no branch in
/// `step` may depend on a value that is a known constant in the first turn and changes later.
#[inline(always)]
pub fn repeat<const TIMES: usize, F: FnMut(usize) -> Option<()>>(mut step: F) {
    extern "C" fn turn<const TIMES: usize, F: FnMut(usize) -> Option<()>>(
        index: usize,
        step: &mut F,
    ) -> i64 {
        if index < TIMES && step(index).is_some() { 0 } else { 1 }
    }
    // SAFETY: the helper calls `turn` with `step`, and only before it returns.
    unsafe { bpf_loop(TIMES as u32, turn::<TIMES, F> as *mut _, (&raw mut step).cast(), 0) };
}
