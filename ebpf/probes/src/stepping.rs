//! Runs the one instruction with which HSA's exports begin, which the kernel would single-step at
//! several times the cost of the probe. Only from Linux 6.18 may a program change registers.

use aya_ebpf::bindings::pt_regs;

use crate::{task::setting, user};

/// `mov rax, [rip + …]`, with a breakpoint in place of its first byte.
const PROBED_LOAD: [u8; 3] = [0xcc, 0x8b, 0x05];
const LOAD_BYTES: u64 = 7;

/// The kernel skips an instruction that the program has moved past. If this does nothing, because a
/// page is absent or another tracer came first, the instruction still runs exactly once.
#[inline(always)]
pub fn load_rax(registers: &mut pt_regs) -> Option<()> {
    // The verifier knows this value, so an older one never sees the writes below.
    if setting!(may_set_registers) == 0 {
        return None;
    }
    let [first, second, third, a, b, c, d]: [u8; 7] = user::read(registers.rip)?;
    let is_it = first == PROBED_LOAD[0] && second == PROBED_LOAD[1] && third == PROBED_LOAD[2];
    let next = is_it.then_some(registers.rip + LOAD_BYTES)?;
    registers.rax = user::read(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))?;
    registers.rip = next;
    Some(())
}
