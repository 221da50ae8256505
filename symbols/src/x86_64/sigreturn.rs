//! Finds the code with which libc returns from a signal handler. It has no exported name.

use crate::elf::Elf;

/// `mov rax, 15; syscall`
const CODE: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// An address of the file's own.
pub fn find(libc: &Elf) -> Option<u64> {
    let mut found = None;
    libc.search_code(&CODE, |address, _, _| found = Some(address));
    found
}
