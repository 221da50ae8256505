//! What only user space needs of CPython: each version's layout, and its frames and text as iterators.

use crate::{
    cpython::{FIRST_OWNER_IN_C, REFERENCE_TAG_BITS, Reader},
    stacks::{PythonLayout, Text},
};

const V3_10: PythonLayout = PythonLayout {
    minor: 10,
    interpreter_threads: 8,
    thread_id: 176,
    thread_frame: 24,
    frame_previous: 24,
    frame_code: 32,
    frame_position: 96,
    frame_kind: 0,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_first_line: 40,
    code_instructions: 0,
    string_headers: [48, 72],
};
const V3_11: PythonLayout = PythonLayout {
    minor: 11,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    frame_previous: 48,
    frame_position: 56,
    frame_kind: 68,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_first_line: 72,
    code_instructions: 184,
    ..V3_10
};
const V3_12: PythonLayout = PythonLayout {
    minor: 12,
    interpreter_threads: 72,
    thread_id: 136,
    frame_previous: 8,
    frame_code: 0,
    frame_kind: 70,
    code_first_line: 68,
    code_instructions: 192,
    string_headers: [40, 56],
    ..V3_11
};
const V3_13: PythonLayout =
    PythonLayout { minor: 13, thread_id: 152, thread_frame: 72, code_instructions: 200, ..V3_12 };
const V3_14: PythonLayout =
    PythonLayout { minor: 14, frame_kind: 74, code_instructions: 208, ..V3_13 };

impl PythonLayout {
    /// For a build with the GIL.
    pub fn of(minor: u32) -> Option<Self> {
        [V3_10, V3_11, V3_12, V3_13, V3_14].into_iter().find(|layout| layout.minor == minor)
    }
}

impl Text {
    pub fn used(&self) -> &[u8] {
        self.bytes.get(..self.length as usize).unwrap_or_default()
    }

    pub fn characters(&self) -> impl Iterator<Item = char> {
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, byte| sum << 8 | u32::from(*byte));
        let numbers = self.used().chunks_exact(self.width.clamp(1, 4) as usize).map(number);
        numbers.map(|number| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

/// Zero for a frame that only marks where C entered the interpreter.
#[inline(always)]
fn code_of(reader: &(impl Reader + ?Sized), layout: &PythonLayout, frame: u64) -> u64 {
    if layout.minor > 11 && reader.word(frame, layout.frame_kind) as u8 >= FIRST_OWNER_IN_C {
        return 0;
    }
    reader.word(frame, layout.frame_code) & !REFERENCE_TAG_BITS
}

/// Among so many frames from `innermost` out: each that runs code, and the address of that.
#[inline(always)]
pub fn frames(
    reader: &impl Reader,
    layout: &PythonLayout,
    innermost: u64,
    limit: usize,
) -> impl Iterator<Item = (u64, u64)> {
    let if_any = |frame: u64| (frame != 0).then_some(frame);
    let outwards = core::iter::successors(if_any(innermost), move |frame| {
        if_any(reader.word(*frame, layout.frame_previous))
    });
    outwards
        .take(limit)
        .map(|frame| (frame, code_of(reader, layout, frame)))
        .filter(|(_, code)| *code != 0)
}
