//! What a stochastic sample says of its wave, in the layout of the MI300 and MI350.

use std::ops::Range;

// The fields of the first word.
const IS_VALID: u32 = 1 << 0;
const HAS_ISSUED: u32 = 1 << 1;
const TYPE_BITS: Range<u32> = 3..7;
const REASON_BITS: Range<u32> = 7..10;
const HAS_ERROR: u32 = 1 << 26;
/// Of the second word.
const WAVES_BITS: Range<u32> = 0..6;

const TYPES: [&str; 14] = [
    "VALU",
    "MATRIX",
    "SCALAR",
    "TEX",
    "LDS",
    "FLAT",
    "EXPORT",
    "MESSAGE",
    "BARRIER",
    "BRANCH_NOT_TAKEN",
    "BRANCH_TAKEN",
    "JUMP",
    "OTHER",
    "NO_INST",
];
const REASONS: [&str; 8] = [
    "NO_INSTRUCTION_AVAILABLE",
    "ALU_DEPENDENCY",
    "WAITCNT",
    "INTERNAL_INSTRUCTION",
    "BARRIER_WAIT",
    "ARBITER_NOT_WIN",
    "ARBITER_WIN_EX_STALL",
    "OTHER_WAIT",
];

fn field(word: u32, bits: Range<u32>) -> u32 {
    let mask = (1 << bits.len()) - 1;
    (word >> bits.start) & mask
}

#[derive(Debug, PartialEq)]
pub struct Snapshot {
    pub has_issued: bool,
    pub instruction_type: String,
    pub stall_reason: String,
    pub waves: u32,
}

impl Snapshot {
    /// `None` if the GPU marked it as not valid.
    pub fn of([first, second]: [u32; 2]) -> Option<Self> {
        if first & IS_VALID == 0 || first & HAS_ERROR != 0 {
            return None;
        }
        let kind = TYPES.get(field(first, TYPE_BITS) as usize).unwrap_or(&"NONE");
        let reason = REASONS[field(first, REASON_BITS) as usize];
        Some(Self {
            has_issued: first & HAS_ISSUED != 0,
            instruction_type: format!("ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_{kind}"),
            stall_reason: format!("ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason}"),
            waves: field(second, WAVES_BITS),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_wave_that_waits_for_memory() {
        let snapshot = Snapshot::of([2 << 7 | 13 << 3 | 1, 0x148]).unwrap();
        assert!(
            snapshot.instruction_type.ends_with("_NO_INST")
                && snapshot.stall_reason.ends_with("_WAITCNT")
        );
        assert_eq!((snapshot.has_issued, snapshot.waves), (false, 8));
        assert_eq!([Snapshot::of([0, 0]), Snapshot::of([1 << 26 | 1, 0])], [None, None]);
    }
}
