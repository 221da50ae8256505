//! The functions behind HSA's exports.
//!
//! Each export is a stub that jumps through a table, and begins with a load that the kernel must
//! single-step. The function that it jumps to mostly begins with a `push`. The tables are filled
//! as the library loads, after it must be probed, so this follows the code that fills them.

use std::collections::BTreeMap;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use object::{LittleEndian as LE, elf};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::{Elf, Symbol};

const CORE_ENTRIES: usize = 125;
/// A table's version and size, which come before its entries.
const HEADER_BYTES: u64 = 16;

/// Where a stub gets its table, and the entry that it jumps through.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stub {
    pub table: u64,
    pub index: usize,
}

impl Stub {
    pub fn of(code: &[u8], address: u64) -> Option<Self> {
        let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
        let mut instructions = instructions.filter(|it| it.code() != Code::Endbr64);
        let (load, jump) = (instructions.next()?, instructions.next()?);
        let is_stub = load.code() == Code::Mov_r64_rm64
            && load.is_ip_rel_memory_operand()
            && jump.code() == Code::Jmp_rm64
            && (jump.memory_base(), jump.memory_index()) == (load.op0_register(), Register::None);
        let index = (jump.memory_displacement64().checked_sub(HEADER_BYTES)? / 8) as usize;
        is_stub.then_some(Self { table: load.ip_rel_memory_address(), index })
    }
}

/// The two words of a register, where they are addresses in the library.
type Lanes = [Option<u64>; 2];

/// What a stretch of code with no branch in it has done so far.
#[derive(Default)]
struct Stretch {
    registers: FxHashMap<Register, Lanes>,
    /// By base register and displacement.
    stores: BTreeMap<(Register, u64), Option<u64>>,
}

impl Stretch {
    fn step(&mut self, it: &Instruction, pointers: &FxHashMap<u64, u64>) {
        let lanes = |register: Register| {
            self.registers.get(&register.full_register()).copied().unwrap_or_default()
        };
        let source = match it.op1_kind() {
            OpKind::Register => lanes(it.op1_register()),
            OpKind::Memory if it.is_ip_rel_memory_operand() => {
                [0, 8].map(|at| pointers.get(&it.ip_rel_memory_address().wrapping_add(at)).copied())
            }
            _ => [None; 2],
        };
        let moves_both = matches!(
            it.mnemonic(),
            Mnemonic::Movups | Mnemonic::Movaps | Mnemonic::Movdqu | Mnemonic::Movdqa
        );
        let value = match it.code() {
            _ if moves_both => source,
            Code::Lea_r64_m if it.is_ip_rel_memory_operand() => {
                [Some(it.ip_rel_memory_address()), None]
            }
            Code::Mov_r64_rm64
            | Code::Mov_rm64_r64
            | Code::Movq_xmm_rm64
            | Code::Movq_xmm_xmmm64 => [source[0], None],
            Code::Movhps_xmm_m64 | Code::Punpcklqdq_xmm_xmmm128 => {
                [lanes(it.op0_register())[0], source[0]]
            }
            _ => [None; 2],
        };
        match it.op0_kind() {
            OpKind::Register => _ = self.registers.insert(it.op0_register().full_register(), value),
            OpKind::Memory
                if it.memory_base() != Register::RSP && it.memory_index() == Register::None =>
            {
                for (at, word) in [0, 8].into_iter().zip(value).take(1 + usize::from(moves_both)) {
                    self.stores.insert(
                        (it.memory_base(), it.memory_displacement64().wrapping_add(at)),
                        word,
                    );
                }
            }
            _ => {}
        }
    }

    /// Each run of function addresses that it stored right after a header.
    fn tables(&self, is_code: impl Fn(&u64) -> bool) -> impl Iterator<Item = Vec<u64>> {
        self.stores.keys().filter_map(move |&(base, start)| {
            let function = |at: u64| {
                self.stores.get(&(base, start.wrapping_add(at))).map(|it| it.filter(&is_code))
            };
            // One entry of AMD's table is filled later, by an extension.
            let entry = |at| function(at).unwrap_or_else(|| function(at + 8).flatten().map(|_| 0));
            let entries = (HEADER_BYTES..).step_by(8).map_while(entry);
            ([0, 8].map(&function) == [Some(None); 2]).then(|| entries.collect())
        })
    }
}

pub struct Tables {
    candidates: FxHashSet<Vec<u64>>,
    /// Every place that a jump in the library leads to.
    jump_targets: FxHashSet<u64>,
}

/// What the loader writes into the library's own pointers, less its bias.
fn pointers(elf: &Elf, symbols: &[Symbol]) -> Option<FxHashMap<u64, u64>> {
    let place = elf.place_of(elf.dynamic_value(elf::DT_RELA)?)?;
    let relocations: Vec<elf::Rela64<LE>> =
        elf.read(place.start, elf.dynamic_value(elf::DT_RELASZ)?).ok()?;
    let pointer = |it: &elf::Rela64<LE>| match it.r_type(LE, false) {
        elf::R_X86_64_RELATIVE => Some((it.r_offset.get(LE), it.r_addend.get(LE) as u64)),
        elf::R_X86_64_GLOB_DAT => {
            Some((it.r_offset.get(LE), symbols.get(it.r_sym(LE, false) as usize)?.st_value.get(LE)))
        }
        _ => None,
    };
    Some(relocations.iter().filter_map(pointer).collect())
}

impl Tables {
    pub fn of(elf: &Elf, symbols: &[Symbol]) -> Option<Self> {
        let (code, pointers) = (elf.code()?, pointers(elf, symbols)?);
        let bytes = elf.bytes_at(code.start, code.end - code.start)?;
        let (mut candidates, mut jump_targets, mut stretch) =
            (FxHashSet::default(), FxHashSet::default(), Vec::new());
        for it in Decoder::with_ip(64, &bytes, code.start, DecoderOptions::NONE) {
            if it.flow_control() == FlowControl::Next {
                stretch.extend((stretch.len() < 8 * CORE_ENTRIES).then_some(it));
                continue;
            }
            if it.flow_control() != FlowControl::Call {
                jump_targets.insert(it.near_branch_target());
            }
            // Nothing shorter could fill a table.
            if stretch.len() > 40 {
                let mut effect = Stretch::default();
                stretch.iter().for_each(|it| effect.step(it, &pointers));
                candidates.extend(
                    effect.tables(|address| code.contains(address)).filter(|it| it.len() > 20),
                );
            }
            stretch.clear();
        }
        Some(Self { candidates, jump_targets })
    }

    /// The one table that stubs with indices below `entries` can be of.
    pub fn with_room_for(&self, entries: usize) -> Option<&[u64]> {
        let is_core = |length| length >= CORE_ENTRIES;
        let mut fitting = self
            .candidates
            .iter()
            .filter(|it| it.len() >= entries && is_core(it.len()) == is_core(entries));
        fitting.next().filter(|_| fitting.next().is_none()).map(Vec::as_slice)
    }

    /// Whether only calls, and the table, lead to a function and to its first `bytes`. A jump from
    /// within the library would keep the application's return address, and pass for its call.
    pub fn is_only_called(&self, function: u64, bytes: u64) -> bool {
        let uses = self.candidates.iter().flatten().filter(|entry| **entry == function).count();
        uses == 1
            && (function..=function + bytes).all(|address| !self.jump_targets.contains(&address))
    }
}
