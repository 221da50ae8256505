//! Where HIP keeps the two variables through which it reports GPU work to a tracer. It exports
//! neither, so they are read off its machine code.

use alloc::collections::BTreeMap;

/// It sets the callback. HIP offers no way to ask whether that is taken.
pub const REGISTER_SYMBOL: &str = "hipRegisterTracerCallback";
/// How much of that function [`callback`] needs.
pub const REGISTER_BYTES: usize = 16;
/// The start of `mov qword fs:[REGISTER], 0`.
pub const CLEARING: [u8; 3] = [0x64, 0x48, 0xc7];

/// In a process's memory, a probe's breakpoint may stand for an instruction's first byte.
const PROBED: u8 = 0xcc;
/// Each API function clears the correlation id, so nothing else is cleared nearly as often.
const MIN_CLEARINGS: u32 = 100;
const MAX_CANDIDATES: usize = 1024;

fn relative_to(next: u64, displacement: [u8; 4]) -> u64 {
    next.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}

/// The variable that `code`, at the address `function`, stores its argument in.
pub fn callback(function: u64, code: &[u8]) -> Option<u64> {
    let endbr64 = if matches!(code, [0xf3 | PROBED, 0x0f, 0x1e, 0xfa, ..]) { 4 } else { 0 };
    match *code.get(endbr64..)? {
        // lea rax, [rip + …]; mov [rax], rdi; ret
        [0x48 | PROBED, 0x8d, 0x05, a, b, c, d, 0x48, 0x89, 0x38, 0xc3, ..]
        // mov [rip + …], rdi; ret
        | [0x48 | PROBED, 0x89, 0x3d, a, b, c, d, 0xc3, ..] => {
            Some(relative_to(function.wrapping_add(endbr64 as u64 + 7), [a, b, c, d]))
        }
        _ => None,
    }
}

/// Counts `mov REGISTER, [rip + …]; mov qword fs:[REGISTER], 0`, by what is loaded.
#[derive(Default)]
pub struct Clearings(BTreeMap<u64, u32>);

impl Clearings {
    /// `store` begins with [`CLEARING`], at `address`.
    pub fn note(&mut self, address: u64, before: &[u8], store: &[u8]) {
        if let (Some(&[0x48, 0x8b, load, a, b, c, d]), [_, _, _, register, 0, 0, 0, 0, ..]) =
            (before.last_chunk(), store)
            && u32::from(load) == u32::from(*register) << 3 | 5
            && self.0.len() < MAX_CANDIDATES
        {
            *self.0.entry(relative_to(address, [a, b, c, d])).or_default() += 1;
        }
    }

    /// The word that holds the offset, from the thread pointer, of the id that HIP copies into each
    /// command.
    pub fn correlation(mut self) -> Option<u64> {
        self.0.retain(|_, count| *count >= MIN_CLEARINGS);
        self.0.keys().next().copied().filter(|_| self.0.len() == 1)
    }
}
