//! Follows the code that fills a table with the addresses of a library's functions.

use std::collections::BTreeMap;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use crate::elf::{Elf, Symbol};

/// The two words of a register, where they are addresses in the library.
type Lanes = [Option<u64>; 2];

/// What a stretch of code with no branch in it has done so far.
#[derive(Default)]
pub struct Stretch {
    registers: FxHashMap<Register, Lanes>,
    /// By base register and displacement.
    pub stores: BTreeMap<(Register, u64), Option<u64>>,
}

impl Stretch {
    pub fn of(instructions: &[Instruction], pointers: &FxHashMap<u64, u64>) -> Self {
        let mut stretch = Self::default();
        instructions.iter().for_each(|instruction| stretch.step(instruction, pointers));
        stretch
    }

    fn step(&mut self, instruction: &Instruction, pointers: &FxHashMap<u64, u64>) {
        let lanes = |register: Register| {
            self.registers.get(&register.full_register()).copied().unwrap_or_default()
        };
        let source = match instruction.op1_kind() {
            OpKind::Register => lanes(instruction.op1_register()),
            OpKind::Memory if instruction.is_ip_rel_memory_operand() => [0, 8].map(|at| {
                pointers.get(&instruction.ip_rel_memory_address().wrapping_add(at)).copied()
            }),
            _ => [None; 2],
        };
        let moves_both = matches!(
            instruction.mnemonic(),
            Mnemonic::Movups | Mnemonic::Movaps | Mnemonic::Movdqu | Mnemonic::Movdqa
        );
        let value = match instruction.code() {
            _ if moves_both => source,
            Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => {
                [Some(instruction.ip_rel_memory_address()), None]
            }
            Code::Mov_r64_rm64
            | Code::Mov_rm64_r64
            | Code::Movq_xmm_rm64
            | Code::Movq_xmm_xmmm64 => [source[0], None],
            Code::Movhps_xmm_m64 | Code::Punpcklqdq_xmm_xmmm128 => {
                [lanes(instruction.op0_register())[0], source[0]]
            }
            _ => [None; 2],
        };
        match instruction.op0_kind() {
            OpKind::Register => {
                _ = self.registers.insert(instruction.op0_register().full_register(), value)
            }
            OpKind::Memory
                if instruction.memory_base() != Register::RSP
                    && instruction.memory_index() == Register::None =>
            {
                for (at, word) in [0, 8].into_iter().zip(value).take(1 + usize::from(moves_both)) {
                    self.stores.insert(
                        (
                            instruction.memory_base(),
                            instruction.memory_displacement64().wrapping_add(at),
                        ),
                        word,
                    );
                }
            }
            _ => {}
        }
    }
}

/// What the loader writes into the library's own pointers, less its bias.
pub fn pointers(elf: &Elf, symbols: &[Symbol]) -> Option<FxHashMap<u64, u64>> {
    let table = |address, bytes| -> Option<Vec<elf::Rela64<LE>>> {
        let place = elf.place_of(elf.dynamic_value(address)?)?;
        elf.read(place.start, elf.dynamic_value(bytes)?).ok()
    };
    let mut relocations = table(elf::DT_RELA, elf::DT_RELASZ)?;
    relocations.extend(table(elf::DT_JMPREL, elf::DT_PLTRELSZ).unwrap_or_default());
    let pointer = |relocation: &elf::Rela64<LE>| match relocation.r_type(LE, false) {
        elf::R_X86_64_RELATIVE => {
            Some((relocation.r_offset.get(LE), relocation.r_addend.get(LE) as u64))
        }
        elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_64 => Some((
            relocation.r_offset.get(LE),
            symbols.get(relocation.r_sym(LE, false) as usize)?.st_value.get(LE),
        )),
        _ => None,
    };
    Some(relocations.iter().filter_map(pointer).collect())
}
