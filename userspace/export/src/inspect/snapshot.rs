//! What a stochastic sample says of its wave, in the layout of the MI300 and MI350.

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
        let kind = TYPES.get((first >> 3 & 0xf) as usize).unwrap_or(&"NONE");
        (first & 1 != 0 && first >> 26 & 1 == 0).then(|| Self {
            has_issued: first & 2 != 0,
            instruction_type: format!("ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_{kind}"),
            stall_reason: format!(
                "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{}",
                REASONS[(first >> 7 & 7) as usize]
            ),
            waves: second & 0x3f,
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
