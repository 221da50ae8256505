//! CPython 3.10 to 3.14: where it keeps its frames, and how it encodes their lines.

use std::ops::Range;

use rocprof_bpf_records::stacks::{Code, PythonLayout};

use crate::{elf::Elf, exports::Exports};

/// The function that runs Python frames. Those of a native stack stand for them.
pub const LOOP_FUNCTION: &str = "_PyEval_EvalFrameDefault";

pub struct Interpreter {
    /// The file's own address of the pointer to the main interpreter.
    pub main: u64,
    pub layout: PythonLayout,
    /// The file's own addresses of the interpreter's static state.
    pub runtime: Range<u64>,
}

pub fn may_be_interpreter(file_name: &str) -> bool {
    file_name.strip_prefix("lib").unwrap_or(file_name).starts_with("python")
}

/// From 3.13 the runtime begins with a table of offsets, for debuggers.
fn described_by_itself(
    elf: &Elf,
    runtime: u64,
    usual: PythonLayout,
) -> Option<(u64, PythonLayout)> {
    let word = |offset| elf.array_at(runtime.wrapping_add(offset)).map(u64::from_le_bytes);
    let is_free_threaded = word(16)? != 0;
    let first_interpreter = word(40)?;
    let layout = PythonLayout { interpreter_threads: word(72)? as u32, ..usual };
    (!is_free_threaded).then_some((first_interpreter.wrapping_add(8), layout))
}

/// `None` if the file is no interpreter. The error names a version that is not supported.
pub fn recognize(elf: &Elf) -> Option<Result<Interpreter, String>> {
    let exports = Exports::of(elf).ok()?;
    let runtime = exports.extent_of("_PyRuntime")?;
    let stated = exports.address_of("Py_Version").and_then(|address| elf.array_at::<4>(address));
    // 3.10 does not state its version, and is the first to have this function.
    let minor =
        stated.map(|[_, _, minor, _]| minor).or(exports.address_of("Py_NewRef").map(|_| 10));
    let place_and_layout = match minor.map(|minor| (minor, PythonLayout::of(minor.into()))) {
        Some((10, Some(layout))) => Ok((40, layout)),
        Some((11 | 12, Some(layout))) => Ok((48, layout)),
        Some((minor, Some(layout))) => {
            described_by_itself(elf, runtime.start, layout).ok_or(format!("3.{minor}t"))
        }
        Some((minor, None)) => Err(format!("3.{minor}")),
        None => Err("3.9 or older".into()),
    };
    Some(place_and_layout.map(|(offset, layout)| Interpreter {
        main: runtime.start.wrapping_add(offset),
        layout,
        runtime,
    }))
}

pub struct CodeObject {
    pub name: String,
    pub file: String,
    minor: u8,
    first_line: u32,
    lines: Vec<u8>,
}

/// A run of bytecode: its length, how far the line moves, and whether it has a line at all.
type Run = (u32, i32, bool);

fn runs_of_3_10(table: &[u8]) -> Vec<Run> {
    let run = |&[bytes, step]: &[u8; 2]| match step as i8 {
        i8::MIN => (bytes.into(), 0, false),
        step => (bytes.into(), step.into(), true),
    };
    table.as_chunks().0.iter().map(run).collect()
}

/// Each entry's first byte, and no other, has its top bit set.
fn runs_from_3_11(table: &[u8]) -> Vec<Run> {
    // The forms of entry that matter here, as CPython numbers them.
    const SAME_LINE: u8 = 10;
    const TWO_LINES_ON: u8 = 12;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    const NO_LINE: u8 = 15;
    // A number has six bits in each byte, the lowest first. The next bit says that more follow.
    const DIGIT_BITS: u8 = 63;
    const HAS_MORE: u8 = 64;
    const MAX_DIGITS: usize = 5;
    let run = |entry: &[u8]| {
        let form = (entry[0] >> 3) & 15;
        let instructions = u32::from(entry[0] & 7) + 1;
        let mut numbers = entry[1..].split_inclusive(|byte| byte & HAS_MORE == 0);
        let digits = numbers.next().unwrap_or_default().iter().take(MAX_DIGITS);
        let number = digits.rfold(0, |sum, digit| sum << 6 | i32::from(digit & DIGIT_BITS));
        let is_negative = number & 1 != 0;
        let step = match form {
            SAME_LINE..=TWO_LINES_ON => i32::from(form - SAME_LINE),
            NO_COLUMNS | LONG if is_negative => -(number >> 1),
            NO_COLUMNS | LONG => number >> 1,
            _ => 0,
        };
        (2 * instructions, step, form != NO_LINE)
    };
    table.chunk_by(|_, next| next & 0x80 == 0).map(run).collect()
}

impl CodeObject {
    pub fn new(record: &Code) -> Self {
        let lines = record.lines.get(..record.lines_length.into()).unwrap_or_default().to_vec();
        let Code { minor, first_line, .. } = *record;
        Self {
            name: record.name.characters().collect(),
            file: record.file.characters().collect(),
            minor,
            first_line,
            lines,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + self.lines.len()
    }

    /// `position` is in bytes of bytecode.
    pub fn line_at(&self, position: u32) -> Option<u32> {
        let runs = if self.minor == 10 { runs_of_3_10 } else { runs_from_3_11 }(&self.lines);
        let mut end = 0;
        let mut line = self.first_line;
        for (bytes, step, has_line) in runs {
            end += bytes;
            line = line.wrapping_add_signed(step);
            if position < end {
                return has_line.then_some(line);
            }
        }
        None
    }
}
