//! Walks a thread's CPython frames. The probes, the hook and the collector all do it with this, each
//! with its own way to read the process and to loop.

use bytemuck::Pod;

use crate::{
    ring::kind,
    stacks::{Code, MAX_PYTHON_FRAMES, PythonFrame, PythonLayout, Space, Text, mix},
};

// These offsets are the same in every CPython that is supported.
const THREAD_NEXT: u16 = 8;
const OBJECT_LENGTH: u16 = 16;
const STRING_STATE: u16 = 32;
const BYTES_HEADER: u64 = 32;
/// Of a string's state: where it gives the bytes of each character, and the bit for ASCII.
const WIDTH_SHIFT: u32 = 2;
const WIDTH_BITS: u64 = 7;
const ASCII_SHIFT: u32 = 6;
/// A frame with this owner, or a later one, only marks where C entered the interpreter.
pub const FIRST_OWNER_IN_C: u8 = 3;
/// From 3.14, a frame's references have flags in these.
pub const REFERENCE_TAG_BITS: u64 = 3;

/// A way into the process whose frames are walked.
pub trait Reader {
    fn read<T: Pod>(&self, address: u64) -> Option<T>;

    /// Copies as many of `bytes` as fit, and returns how many. That is none if they cannot be read.
    fn copy<const N: usize>(&self, to: &mut [u8; N], address: u64, bytes: u64) -> u32;

    /// Calls `step` with each index below `TIMES`, until it returns `None`.
    #[inline(always)]
    fn repeat<const TIMES: usize, F: FnMut(usize) -> Option<()>>(step: F) {
        (0..TIMES).try_for_each(step);
    }

    /// Zero where it cannot be read.
    #[inline(always)]
    fn word(&self, base: u64, offset: impl Into<u64>) -> u64 {
        self.read(base.wrapping_add(offset.into())).unwrap_or(0)
    }

    /// Fills in a frame's description. Returns the address of its code object, or zero.
    #[inline(always)]
    fn describe(&self, space: &Space, frame: u64, described: &mut PythonFrame) -> u64 {
        describe_frame(self, space, frame, described)
    }
}

/// The state of the thread with this thread pointer, which is its `pthread_self`. It is zero, or that
/// of another thread, if the first `MOST` have none such.
#[inline(always)]
pub fn thread_state<const MOST: usize, R: Reader>(
    reader: &R,
    space: &Space,
    thread_pointer: u64,
) -> u64 {
    let layout = &space.python;
    let mut state = reader.word(reader.word(space.interpreter, 0u16), layout.interpreter_threads);
    R::repeat::<MOST, _>(|_| {
        let is_anothers = state != 0 && reader.word(state, layout.thread_id) != thread_pointer;
        is_anothers.then(|| state = reader.word(state, THREAD_NEXT))
    });
    state
}

#[inline(always)]
pub fn is_state_of(
    reader: &impl Reader,
    layout: &PythonLayout,
    state: u64,
    thread_pointer: u64,
) -> bool {
    reader.word(state, layout.thread_id) == thread_pointer
}

/// Zero if the thread is not running Python, or the state is not its own.
#[inline(always)]
pub fn innermost_frame(
    reader: &impl Reader,
    layout: &PythonLayout,
    state: u64,
    thread_pointer: u64,
) -> u64 {
    if !is_state_of(reader, layout, state, thread_pointer) {
        return 0;
    }
    frame_of_state(reader, layout, state)
}

/// Zero if the thread with this state is not running Python.
#[inline(always)]
pub fn frame_of_state(reader: &impl Reader, layout: &PythonLayout, state: u64) -> u64 {
    // In these two versions, the thread state points at a structure that points at the frame.
    let pointer = reader.word(state, layout.thread_frame);
    match layout.minor {
        11 => reader.word(pointer, 8u16),
        12 => reader.word(pointer, 0u16),
        _ => pointer,
    }
}

/// What [`Reader::describe`] does.
#[inline(always)]
pub fn describe_frame(
    reader: &(impl Reader + ?Sized),
    space: &Space,
    frame: u64,
    described: &mut PythonFrame,
) -> u64 {
    let layout = &space.python;
    let kind = reader.word(frame, layout.frame_kind) as u8;
    if layout.minor > 11 && kind >= FIRST_OWNER_IN_C {
        *described = PythonFrame { code: 0, position: 0, ends_run: 1 };
        return 0;
    }
    let code = reader.word(frame, layout.frame_code) & !REFERENCE_TAG_BITS;
    let position = reader.word(frame, layout.frame_position);
    // Another code object may later have the same address, but hardly the same parts as well.
    let parts = reader.read::<[u64; 4]>(code.wrapping_add(layout.code_file.into()));
    let [first, second, third, fourth] = parts.unwrap_or_default();
    let first_line = reader.word(code, layout.code_first_line) as u32;
    let place = mix(mix(space.id, code), first_line.into());
    described.code = mix(mix(mix(place, first), second), third ^ fourth.rotate_left(32));
    if layout.minor == 10 {
        // It counts instructions of two bytes, and runs each frame in a call of its own.
        described.position = (position as u32).wrapping_mul(2);
        described.ends_run = 1;
    } else {
        let instructions = code.wrapping_add(layout.code_instructions.into());
        described.position = position.wrapping_sub(instructions) as u32;
        described.ends_run = if layout.minor == 11 { kind.into() } else { 0 };
    }
    code
}

/// From the innermost out, gives `each` a frame's place, its description and the address of its code
/// object, until that returns `None`. Says whether any frames are left.
#[inline(always)]
pub fn each_frame<R: Reader>(
    reader: &R,
    space: &Space,
    mut frame: u64,
    mut each: impl FnMut(usize, PythonFrame, u64) -> Option<()>,
) -> bool {
    R::repeat::<MAX_PYTHON_FRAMES, _>(|place| {
        (frame != 0).then_some(())?;
        let mut described = PythonFrame::default();
        let code = reader.describe(space, frame, &mut described);
        frame = reader.word(frame, space.python.frame_previous);
        each(place, described, code)
    });
    frame != 0
}

/// It is the same for the same frames.
#[inline(always)]
pub fn hash(reader: &impl Reader, space: &Space, innermost: u64) -> u64 {
    let mut hash = space.id;
    each_frame(reader, space, innermost, |_, frame, _| {
        hash = mix(mix(hash, frame.code), frame.position.into());
        Some(())
    });
    hash
}

#[inline(always)]
pub fn copy_string(reader: &impl Reader, layout: &PythonLayout, string: u64, text: &mut Text) {
    let state = reader.word(string, STRING_STATE);
    // This has no branch, since each one multiplies the paths that the verifier follows.
    let is_ascii = state >> ASCII_SHIFT & 1;
    let [ascii_header, other_header] = layout.string_headers.map(u64::from);
    let header = other_header - is_ascii * (other_header - ascii_header);
    text.width = (state >> WIDTH_SHIFT & WIDTH_BITS) as u32;
    let bytes = reader.word(string, OBJECT_LENGTH).wrapping_mul(text.width.into());
    text.length = reader.copy(&mut text.bytes, string.wrapping_add(header), bytes);
}

/// `key` is what its frames' descriptions name it by.
#[inline(always)]
pub fn describe_code(reader: &impl Reader, space: &Space, code: u64, key: u64, record: &mut Code) {
    let layout = &space.python;
    record.kind = kind::PYTHON_CODE;
    record.minor = layout.minor as u8;
    record.key = key;
    record.space = space.id;
    record.first_line = reader.word(code, layout.code_first_line) as u32;
    copy_string(reader, layout, reader.word(code, layout.code_name), &mut record.name);
    copy_string(reader, layout, reader.word(code, layout.code_file), &mut record.file);
    let lines = reader.word(code, layout.code_lines);
    let bytes = reader.word(lines, OBJECT_LENGTH);
    record.lines_length =
        reader.copy(&mut record.lines, lines.wrapping_add(BYTES_HEADER), bytes) as u16;
}
