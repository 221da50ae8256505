//! The rule for getting from a return address to its caller's, from a file's `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, Encoding, Expression, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use object::{LittleEndian as LE, elf, read::elf::ProgramHeader};
use rocprof_bpf_records::stacks::{Rule, base};

use crate::elf::{Elf, relative_to};

const MAX_ENTRY_BYTES: u32 = 256 << 10;
/// Version 1, a 32-bit pointer and count, and a table of 32-bit offsets: what every linker writes.
const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

type Bytes<'a> = gimli::EndianSlice<'a, LittleEndian>;

const INDEX_HEADER_BYTES: u64 = 12;

/// The address of the table that lists each function's description, and how many rows it has.
fn index_of(elf: &Elf) -> Option<(u64, u64)> {
    let index = elf.segments(elf::PT_GNU_EH_FRAME).next()?.p_vaddr(LE);
    let header: [u8; 12] = elf.array_at(index).filter(|it| it.starts_with(&USUAL_INDEX))?;
    Some((index, u32::from_le_bytes(*header.last_chunk()?).into()))
}

/// Each function's address and that of its description, in order.
pub(crate) fn whole_index(elf: &Elf) -> Option<Vec<(u64, u64)>> {
    let (index, rows) = index_of(elf)?;
    let bytes = elf.bytes_at(index.checked_add(INDEX_HEADER_BYTES)?, 8 * rows)?;
    let row = |row: &[u8; 8]| relative_to(index, row).zip(relative_to(index, &row[4..]));
    bytes.as_chunks().0.iter().map(row).collect()
}

/// A description begins with its length, the way to its common part, its code's start and its size.
/// This takes those for 32-bit numbers, so the caller compares the start with that in the index.
pub(crate) fn extent_described_at(elf: &Elf, description: u64) -> Option<std::ops::Range<u64>> {
    let head: [u8; 16] = elf.array_at(description)?;
    let start = relative_to(description.checked_add(8)?, &head[8..])?;
    Some(start..start.checked_add(u32::from_le_bytes(*head.last_chunk()?).into())?)
}

/// Where the description of the last function that begins by `address` is.
fn find_description(elf: &Elf, address: u64) -> Option<u64> {
    let (index, rows) = index_of(elf)?;
    let mut rows = 0..rows;
    let mut found = None;
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        let row: [u8; 8] = elf.array_at(index.checked_add(INDEX_HEADER_BYTES + 8 * middle)?)?;
        if relative_to(index, &row)? <= address {
            rows.start = middle + 1;
            found = relative_to(index, &row[4..]);
        } else {
            rows.end = middle;
        }
    }
    found
}

fn entry_at(elf: &Elf, address: u64) -> Option<Vec<u8>> {
    let length = u32::from_le_bytes(elf.array_at(address)?);
    elf.bytes_at(address, 4 + u64::from(length.min(MAX_ENTRY_BYTES)))
}

/// The offset in `*(bp + offset)`, which GCC writes for a function that realigns its stack.
fn offset_through_bp(expression: Expression<Bytes<'_>>, encoding: Encoding) -> Option<i64> {
    let mut operations = expression.operations(encoding);
    match [(); 3].map(|()| operations.next().ok().flatten()) {
        [
            Some(Operation::RegisterOffset { register: X86_64::RBP, offset, .. }),
            Some(Operation::Deref { .. }),
            None,
        ] => Some(offset),
        _ => None,
    }
}

/// `address` is the file's own, of any byte of the call.
pub fn rule_at(elf: &Elf, address: u64) -> Option<Rule> {
    // A section of just the function's entry and the common one that it refers to, so that a
    // library with a hundred megabytes of them costs no more than another.
    let place = find_description(elf, address)?;
    let mut own = entry_at(elf, place)?;
    let way_back = own.get_mut(4..8)?;
    let distance = u32::from_le_bytes(*way_back.first_chunk()?);
    let common = entry_at(elf, place.checked_add(4)?.checked_sub(distance.into())?)?;
    way_back.copy_from_slice(&(common.len() as u32 + 4).to_le_bytes());
    let bytes = [&common[..], &own].concat();
    let section = EhFrame::new(&bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(place.wrapping_sub(common.len() as u64));

    let entry = section
        .fde_from_offset(&bases, EhFrameOffset(common.len()), EhFrame::cie_from_offset)
        .ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    match row.register(X86_64::RA) {
        None | Some(RegisterRule::Undefined) => {
            return Some(Rule { base: base::OUTERMOST, ..Rule::default() });
        }
        Some(RegisterRule::Offset(-8)) => {}
        _ => return None,
    }
    let (base, offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (base::SP, offset),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (base::BP, offset),
        CfaRule::Expression(expression) => (
            base::THROUGH_BP,
            offset_through_bp(expression.get(&section).ok()?, entry.cie().encoding())?,
        ),
        _ => return None,
    };
    let saved_bp = match row.register(X86_64::RBP) {
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok()?,
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
        _ if base == base::THROUGH_BP => 0,
        _ => return None,
    };
    Some(Rule { base, padding: 0, saved_bp, offset: offset.try_into().ok()? })
}
