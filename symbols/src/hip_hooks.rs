//! Finds, in HIP's file, the two variables through which it reports GPU work to a tracer.

use hsa_sys::hip::{self, Clearings};

use crate::{elf::Elf, exports::Exports};

/// Addresses of the file's own.
#[derive(Clone, Copy, Debug)]
pub struct HipHooks {
    /// See [`hip::callback`].
    pub callback: u64,
    /// See [`Clearings::correlation`].
    pub correlation: u64,
}

impl HipHooks {
    /// The error says why this HIP cannot be used.
    pub fn of(exports: &Exports<'_>, elf: &Elf) -> Result<Self, &'static str> {
        let register = exports.address_of(hip::REGISTER_SYMBOL);
        let register = register.ok_or("its HIP has no activity callback; that came in ROCm 5.3")?;
        // This function came with ROCm 7.1.
        if exports.address_of("hipLibraryLoadData").is_some() {
            return Err("its HIP crashes when a tool registers the activity callback");
        }
        let code = elf.bytes_at(register, hip::REGISTER_BYTES as u64).unwrap_or_default();
        let mut clearings = Clearings::default();
        elf.search_code(&hip::CLEARING, |address, before, store| {
            clearings.note(address, before, store);
        });
        let found = hip::callback(register, &code).zip(clearings.correlation());
        let (callback, correlation) = found.ok_or("its HIP was compiled in an unknown way")?;
        Ok(Self { callback, correlation })
    }
}
