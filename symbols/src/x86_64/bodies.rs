//! A library's functions as instructions. `.eh_frame` says where each begins and ends.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    elf::{Elf, Symbol, relative_to},
    x86_64::{stores, unwind},
};

const MAX_BODY_BYTES: u64 = 1 << 20;
/// The whole of HIP is about a million. A file that asks for more is not analysed any further.
const MAX_INSTRUCTIONS: usize = 8 << 20;
/// How many calls deep a getter may leave the filling of its table to others.
const FILLING_DEPTH: usize = 3;
const MAX_FILLERS: usize = 64;
const MAX_TABLE_ENTRIES: u64 = 2048;
const LINKAGE_STUB_BYTES: u64 = 16;

/// Where a direct jump or call really leads.
pub enum Target {
    Own(u64),
    AnotherLibrary,
}

pub struct Bodies<'a> {
    elf: &'a Elf,
    /// Each function's address and that of its description, in order.
    index: Vec<(u64, u64)>,
    pointers: FxHashMap<u64, u64>,
    instructions_left: usize,
}

impl<'a> Bodies<'a> {
    pub fn of(elf: &'a Elf, symbols: &[Symbol]) -> Self {
        Self {
            elf,
            index: unwind::whole_index(elf).unwrap_or_default(),
            pointers: stores::pointers(elf, symbols).unwrap_or_default(),
            instructions_left: MAX_INSTRUCTIONS,
        }
    }

    /// Of the function, or the cold part of one, that holds this address.
    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let row = self.index.partition_point(|(start, _)| *start <= address).checked_sub(1)?;
        let (start, description) = self.index[row];
        let extent = unwind::extent_described_at(self.elf, description)?;
        (extent.start == start && extent.contains(&address)).then_some(extent)
    }

    /// `None` unless all of it is instructions: a probe anywhere else would corrupt the process.
    pub fn decode(&mut self, extent: &Range<u64>) -> Option<Vec<Instruction>> {
        let length = Some(extent.end - extent.start).filter(|bytes| *bytes <= MAX_BODY_BYTES)?;
        self.instructions_left.checked_sub(1)?;
        let bytes = self.elf.bytes_at(extent.start, length)?;
        let decoder = Decoder::with_ip(64, &bytes, extent.start, DecoderOptions::NONE);
        let instructions: Vec<_> = decoder.into_iter().collect();
        self.instructions_left = self.instructions_left.saturating_sub(instructions.len());
        (!instructions.iter().any(Instruction::is_invalid)).then_some(instructions)
    }

    /// Of a jump or call through a word that the loader fills.
    pub fn target_through(&self, word: u64) -> Target {
        match self.pointers.get(&word) {
            Some(&address) if address != 0 => Target::Own(address),
            _ => Target::AnotherLibrary,
        }
    }

    /// It looks through the procedure linkage table.
    pub fn target_of(&self, branch: &Instruction) -> Target {
        let address = branch.near_branch_target();
        let bytes = self.elf.bytes_at(address, LINKAGE_STUB_BYTES).unwrap_or_default();
        let mut stub = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).into_iter();
        match stub.find(|instruction| instruction.code() != Code::Endbr64) {
            Some(jump) if jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand() => {
                self.target_through(jump.ip_rel_memory_address())
            }
            _ => Target::Own(address),
        }
    }

    /// The places that a `switch` would jump to, if its table were at this address.
    pub fn switch_targets(&self, table: u64) -> Vec<u64> {
        let bytes = self.elf.bytes_at(table, 4 * MAX_TABLE_ENTRIES).unwrap_or_default();
        bytes.chunks(4).filter_map(|entry| relative_to(table, entry)).collect()
    }

    fn is_function(&self, address: &u64) -> bool {
        self.index.binary_search_by_key(address, |(start, _)| *start).is_ok()
    }

    /// The function whose address `instruction` takes, or those of a table that lies there or is
    /// pointed to from there.
    fn functions_of(&self, instruction: &Instruction) -> Vec<u64> {
        let address = instruction.ip_rel_memory_address();
        let table = |start: u64| {
            let words = (0..MAX_TABLE_ENTRIES).map(move |index| start.wrapping_add(8 * index));
            // A table may begin with its size.
            let first = usize::from(!self.pointers.contains_key(&start));
            words.skip(first).map_while(|word| self.pointers.get(&word).copied())
        };
        let mut found = vec![address];
        match self.pointers.get(&address) {
            Some(&pointee) if !self.is_function(&pointee) => found.extend(table(pointee)),
            _ if instruction.mnemonic() == Mnemonic::Lea => found.extend(table(address)),
            // A load may be from the global offset table, whose next words are no part of it. A
            // probe in one of those, such as `operator delete`, would slow every call down.
            _ => found.extend(table(address).take(instruction.memory_size().size() / 8)),
        }
        found.retain(|address| self.is_function(address));
        found
    }

    /// Every function that may be in the table which `getter` returns: those whose addresses it or
    /// its callees take. It needs to understand nothing of how the table is filled.
    pub fn mentioned_by(&mut self, getter: u64) -> FxHashSet<u64> {
        let mut mentioned = FxHashSet::default();
        let mut fillers = vec![(getter, 0)];
        let mut visited = 0;
        while let Some(&(filler, depth)) = fillers.get(visited).filter(|_| visited < MAX_FILLERS) {
            visited += 1;
            let body = self.extent_at(filler).and_then(|extent| self.decode(&extent));
            let Some(body) = body else { continue };
            for instruction in &body {
                let branches = instruction.near_branch_target() != 0;
                let is_inside = (body[0].ip()..=body[body.len() - 1].ip())
                    .contains(&instruction.near_branch_target());
                if branches && !is_inside && depth < FILLING_DEPTH {
                    if let Target::Own(callee) = self.target_of(instruction)
                        && fillers.iter().all(|(known, _)| *known != callee)
                    {
                        fillers.push((callee, depth + 1));
                    }
                } else if instruction.flow_control() == FlowControl::Next
                    && instruction.is_ip_rel_memory_operand()
                {
                    mentioned.extend(self.functions_of(instruction));
                }
            }
        }
        mentioned
    }
}
