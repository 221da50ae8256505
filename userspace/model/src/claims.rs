//! Which calls give a process a range of addresses, and which give one back.

use crate::{Function, Parameter};

/// A release or a registration has its address first.
const ADDRESS_WORD: usize = 0;

/// What a function does to a range, and which of a call's words say so.
#[derive(Clone, Copy, Debug)]
pub enum Claim {
    /// With `is_registration`, the memory was the process's already, and only becomes usable.
    Takes {
        address_word: usize,
        bytes_word: usize,
        is_registration: bool,
    },
    Releases {
        address_word: usize,
    },
}

impl Function {
    pub fn word_where(&self, is_it: impl Fn(&Parameter) -> bool) -> Option<usize> {
        let parameter = self.parameters.iter().find(|parameter| is_it(parameter))?;
        Some(parameter.word.into())
    }

    /// The word with the number of bytes that it acts on.
    pub fn bytes_word(&self) -> Option<usize> {
        self.word_where(|parameter| ["size", "sizeBytes"].contains(&&parameter.name[..]))
    }

    pub fn claim(&self) -> Option<Claim> {
        let has = |part| self.name.contains(part);
        if !self.name.starts_with("hip") || has("Graph") {
            return None;
        }
        if has("Free") || has("Unregister") || self.name == "hipMemUnmap" {
            return Some(Claim::Releases { address_word: ADDRESS_WORD });
        }
        let bytes_word = self.bytes_word()?;
        if has("HostRegister") || self.name == "hipMemMap" {
            let address_word = ADDRESS_WORD;
            return Some(Claim::Takes { address_word, bytes_word, is_registration: true });
        }
        let address_word = self.word_where(|parameter| parameter.is_output)?;
        let allocates = has("Malloc") || has("Alloc");
        allocates.then_some(Claim::Takes { address_word, bytes_word, is_registration: false })
    }
}
