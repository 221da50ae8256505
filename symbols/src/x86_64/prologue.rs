//! The cheapest safe place for a function's probe.
//!
//! The kernel emulates a `push` or a direct jump that a probe displaced. Anything else it
//! single-steps, at about ten times the cost. So the probe moves forward to such an instruction
//! when nothing before it changes what the probe reads, and nothing can jump in between.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Register,
    UsedMemory,
};

use super::epilogue::writes;

const MAX_SKIPPED: usize = 8;
const READ_BY_PROBE: [Register; 7] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
    Register::RSP,
];

fn is_emulated(instruction: &Instruction) -> bool {
    instruction.code() == Code::Push_r64 && instruction.len() <= 2
        || instruction.is_jmp_short_or_near()
        || instruction.is_jcc_short_or_near()
}

/// It may write to the `frame_bytes` at the top of the stack, which hold no argument.
fn is_harmless(instruction: &Instruction, frame_bytes: u64) -> bool {
    let is_in_frame = |used: &UsedMemory| {
        let end = used.displacement().saturating_add(used.memory_size().size() as u64);
        (used.segment(), used.base(), used.index()) == (Register::SS, Register::RSP, Register::None)
            && (1..=frame_bytes).contains(&end)
    };
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    let mut written = info.used_registers().iter().filter(|used| writes(used.access()));
    instruction.flow_control() == FlowControl::Next
        && !written.any(|used| READ_BY_PROBE.contains(&used.register().full_register()))
        && info.used_memory().iter().all(|used| !writes(used.access()) || is_in_frame(used))
}

/// Of `sub rsp, BYTES`.
fn frame_made_by(instruction: &Instruction) -> Option<u64> {
    let is_it = matches!(instruction.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32)
        && instruction.op0_register() == Register::RSP;
    is_it.then(|| u32::try_from(instruction.immediate(1)).ok())?.map(u64::from)
}

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, 0, DecoderOptions::NONE).into_iter()
}

/// The offset of an emulated instruction that the probe could move to. Only a probe that needs no
/// return address `may_follow_frame`: it sees a stack pointer that the function has lowered.
pub fn candidate(start_of_function: &[u8], may_follow_frame: bool) -> Option<u64> {
    let mut frame_bytes = 0;
    for instruction in decode(start_of_function).take(MAX_SKIPPED + 1) {
        match frame_made_by(&instruction).filter(|_| may_follow_frame) {
            Some(bytes) => frame_bytes += bytes,
            None if is_emulated(&instruction) => return Some(instruction.ip()),
            None if is_harmless(&instruction, frame_bytes) => {}
            None => break,
        }
    }
    None
}

/// Whether the function runs the instruction at `offset` just once, on its way in.
pub fn is_reached_only_from_entry(function: &[u8], offset: u64) -> bool {
    decode(function).all(|instruction| {
        !instruction.is_invalid() && !(1..=offset).contains(&instruction.near_branch_target())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP: &[u8] = &[0x55];

    #[test]
    fn moves_past_what_changes_no_argument() {
        let mov_rax_rdi = &[0x48, 0x89, 0xf8][..];
        assert_eq!(candidate(PUSH_RBP, false), Some(0));
        assert_eq!(candidate(&[ENDBR64, PUSH_RBP].concat(), false), Some(4));
        assert_eq!(candidate(&[ENDBR64, mov_rax_rdi, &[0x41, 0x57]].concat(), false), Some(7));
    }

    #[test]
    fn stops_at_what_changes_an_argument_or_the_stack() {
        let xor_esi_esi = &[0x31, 0xf6][..];
        let sub_rsp_8 = &[0x48, 0x83, 0xec, 8][..];
        let ret = &[0xc3][..];
        let store_over_stack_argument = &[0x48, 0x89, 0x44, 0x24, 0x08][..];
        for first in [xor_esi_esi, sub_rsp_8, ret, store_over_stack_argument] {
            assert_eq!(candidate(&[ENDBR64, first, PUSH_RBP].concat(), false), None);
        }
    }

    #[test]
    fn follows_a_new_frame_only_if_allowed_and_only_for_stores_inside_it() {
        let sub_rsp_16 = &[0x48, 0x83, 0xec, 16][..];
        for (place, expected) in [(8, Some(13)), (9, None), (0xf8, None)] {
            let code = [ENDBR64, sub_rsp_16, &[0x48, 0x89, 0x44, 0x24, place], PUSH_RBP].concat();
            assert_eq!([true, false].map(|may| candidate(&code, may)), [expected, None]);
        }
    }

    #[test]
    fn refuses_a_site_that_a_loop_returns_to() {
        let pop_rbp = &[0x5d][..];
        let jump_back_to_push = &[0xeb, 0xfc][..];
        assert!(is_reached_only_from_entry(&[ENDBR64, PUSH_RBP, pop_rbp].concat(), 4));
        assert!(!is_reached_only_from_entry(
            &[ENDBR64, PUSH_RBP, pop_rbp, jump_back_to_push].concat(),
            4
        ));
    }
}
