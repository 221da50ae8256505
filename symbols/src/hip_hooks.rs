//! Where HIP keeps the two variables through which it reports GPU work to a tracer.

use rustc_hash::FxHashMap;

use crate::{
    elf::{Elf, relative_to},
    exports::Exports,
};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// Each API function clears the correlation id, so nothing else is cleared nearly as often.
const MIN_CLEARINGS: u32 = 100;

/// Addresses of the file's own.
#[derive(Clone, Copy, Debug)]
pub struct HipHooks {
    /// What `hipRegisterTracerCallback` sets. HIP offers no way to ask whether it is taken.
    pub callback: u64,
    /// Holds the offset, from the thread pointer, of the id that HIP copies into each command.
    pub correlation: u64,
}

fn callback(elf: &Elf, function: u64) -> Option<u64> {
    let code = elf.bytes_at(function, 16)?;
    let skipped = if code.starts_with(&ENDBR64) { ENDBR64.len() } else { 0 };
    match code.get(skipped..)? {
        // lea rax, [rip + …]; mov [rax], rdi; ret
        [0x48, 0x8d, 0x05, _, _, _, _, 0x48, 0x89, 0x38, 0xc3, ..]
        // mov [rip + …], rdi; ret
        | [0x48, 0x89, 0x3d, _, _, _, _, 0xc3, ..] => {
            relative_to(function.wrapping_add(skipped as u64 + 7), &code[skipped + 3..])
        }
        _ => None,
    }
}

/// Counts `mov REGISTER, [rip + …]; mov qword fs:[REGISTER], 0`.
fn correlation(elf: &Elf) -> Option<u64> {
    let mut counts = FxHashMap::<u64, u32>::default();
    elf.search_code(&[0x64, 0x48, 0xc7], |address, before, store| {
        if let (Some([0x48, 0x8b, load, offset @ ..]), [_, _, _, register, 0, 0, 0, 0, ..]) =
            (before.last_chunk::<7>(), store)
            && u32::from(*load) == u32::from(*register) << 3 | 5
            && counts.len() < 1024
        {
            *counts.entry(relative_to(address, offset).unwrap_or(0)).or_default() += 1;
        }
    });
    counts.retain(|_, count| *count >= MIN_CLEARINGS);
    counts.keys().next().copied().filter(|_| counts.len() == 1)
}

impl HipHooks {
    /// The error says why this HIP cannot be used.
    pub fn of(exports: &Exports<'_>, elf: &Elf) -> Result<Self, &'static str> {
        let register = exports.address_of("hipRegisterTracerCallback");
        let register = register.ok_or("its HIP has no activity callback; that came in ROCm 5.3")?;
        let found = callback(elf, register).zip(correlation(elf));
        let (callback, correlation) = found.ok_or("its HIP was compiled in an unknown way")?;
        Ok(Self { callback, correlation })
    }
}
