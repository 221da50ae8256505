//! Call stacks: what the probes need to walk one, and what they send.
//!
//! The probes walk with rules that the collector has worked out, one for each return address. Where
//! they lack a rule, they send the rest of the stack as it lies, and the collector adds rules from it.

use bytemuck::{Pod, Zeroable};

pub const MAX_NATIVE_FRAMES: usize = 192;
pub const MAX_PYTHON_FRAMES: usize = 96;
pub const PAGE_BYTES: usize = 4096;
pub const MAX_PAGES: u64 = 16;
/// Of the maps of rules and of stacks sent. The least recently used make way.
pub const MAX_REMEMBERED: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// A return address.
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RuleKey {
    pub space: u64,
    pub pc: u64,
}

/// Where a frame begins.
pub mod base {
    pub const UNKNOWN: u8 = 0;
    /// It has no caller.
    pub const OUTERMOST: u8 = 1;
    pub const SP: u8 = 2;
    pub const BP: u8 = 3;
    /// The word at that offset from `bp` says. `bp` itself points at the caller's.
    pub const THROUGH_BP: u8 = 4;
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub base: u8,
    pub padding: u8,
    /// From the frame's beginning to the caller's `bp`. Zero if `bp` is unchanged.
    pub saved_bp: i16,
    pub offset: i32,
}

impl Rule {
    #[inline(always)]
    pub fn caller(self, from: Registers, read: impl Fn(u64) -> Option<u64>) -> Option<Registers> {
        let offset = |address: u64, by: i32| address.wrapping_add_signed(by.into());
        let sp = match self.base {
            base::SP => offset(from.sp, self.offset),
            base::BP => offset(from.bp, self.offset),
            base::THROUGH_BP => read(offset(from.bp, self.offset))?,
            _ => return None,
        };
        let bp = match (self.base, self.saved_bp) {
            (base::THROUGH_BP, _) => read(from.bp)?,
            (_, 0) => from.bp,
            (_, saved) => read(offset(sp, saved.into()))?,
        };
        Some(Registers { pc: read(sp.wrapping_sub(8))?, sp, bp })
    }
}

/// What the probes know of a process's address space, by its id outside any container.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Space {
    /// It changes when an address comes to mean something else.
    pub id: u64,
    /// Where CPython keeps the address of its main interpreter. Zero without CPython.
    pub interpreter: u64,
    pub python: PythonLayout,
    /// Where CPython's static state lies. The GIL is the one lock there that threads sleep on.
    pub runtime: u64,
    pub runtime_bytes: u64,
}

/// Offsets in CPython's structures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PythonLayout {
    pub minor: u32,
    pub interpreter_threads: u32,
    pub thread_id: u16,
    pub thread_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_position: u16,
    /// `is_entry` in 3.11, and `owner` after.
    pub frame_kind: u16,
    pub code_file: u16,
    pub code_name: u16,
    pub code_lines: u16,
    pub code_first_line: u16,
    pub code_instructions: u16,
    /// The size of an ASCII string before its text, and of any other.
    pub string_headers: [u8; 2],
}

/// One step of a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// A way to read the memory of the process whose stack is walked.
pub trait Reader {
    fn read<T: Pod>(address: u64) -> Option<T>;

    /// Zero where it cannot be read.
    #[inline(always)]
    fn word(base: u64, offset: impl Into<u64>) -> u64 {
        Self::read(base.wrapping_add(offset.into())).unwrap_or(0)
    }
}

impl Space {
    /// Describes a CPython frame, and returns the address of its code object, or zero.
    #[inline(always)]
    pub fn describe<R: Reader>(&self, frame: u64, described: &mut PythonFrame) -> u64 {
        let layout = &self.python;
        let kind = R::word(frame, layout.frame_kind) as u8;
        if layout.minor > 11 && kind >= cpython::FIRST_OWNER_IN_C {
            *described = PythonFrame { code: 0, position: 0, ends_run: 1 };
            return 0;
        }
        let code = R::word(frame, layout.frame_code) & !cpython::REFERENCE_TAG_BITS;
        let position = R::word(frame, layout.frame_position);
        // Another code object may later have the same address, but hardly the same parts as well.
        let parts = R::read::<[u64; 4]>(code.wrapping_add(layout.code_file.into()));
        let [first, second, third, fourth] = parts.unwrap_or_default();
        let first_line = R::word(code, layout.code_first_line) as u32;
        let place = mix(mix(self.id, code), first_line.into());
        described.code = mix(mix(mix(place, first), second), third ^ fourth.rotate_left(32));
        (described.position, described.ends_run) = layout.place(code, position, kind);
        code
    }
}

impl PythonLayout {
    /// The innermost frame of a thread state, or zero if that is not the thread `own_id`'s.
    #[inline(always)]
    pub fn frame_of<R: Reader>(&self, state: u64, own_id: u64) -> u64 {
        if R::word(state, self.thread_id) != own_id {
            return 0;
        }
        // In these two versions, the thread state points at a structure that points at the frame.
        let pointer = R::word(state, self.thread_frame);
        match self.minor {
            11 => R::word(pointer, 8u16),
            12 => R::word(pointer, 0u16),
            _ => pointer,
        }
    }

    /// Sets the width of `text`, and returns the address and the size of a string's characters.
    #[inline(always)]
    pub fn characters_of<R: Reader>(&self, string: u64, text: &mut Text) -> (u64, u64) {
        let state = R::word(string, cpython::STRING_STATE);
        let is_ascii = state >> 6 & 1;
        let [ascii_header, other_header] = self.string_headers.map(u64::from);
        let header = other_header - is_ascii * (other_header - ascii_header);
        text.width = (state >> 2 & 7) as u32;
        let length = R::word(string, cpython::OBJECT_LENGTH);
        (string.wrapping_add(header), length.wrapping_mul(text.width.into()))
    }

    /// A frame's `position` and `ends_run`, from its fields as they lie.
    #[inline(always)]
    pub fn place(&self, code: u64, position: u64, kind: u8) -> (u32, u32) {
        match self.minor {
            10 => ((position as u32).wrapping_mul(2), 1),
            minor => (
                position.wrapping_sub(code.wrapping_add(self.code_instructions.into())) as u32,
                if minor == 11 { kind.into() } else { 0 },
            ),
        }
    }
}

/// What is the same in every CPython that is supported.
pub mod cpython {
    pub const THREAD_NEXT: u16 = 8;
    pub const OBJECT_LENGTH: u16 = 16;
    pub const STRING_STATE: u16 = 32;
    pub const BYTES_HEADER: u64 = 32;
    /// A frame with this owner, or a later one, only marks where C entered the interpreter.
    pub const FIRST_OWNER_IN_C: u8 = 3;
    /// From 3.14, a frame's reference to its code has flags in these.
    pub const REFERENCE_TAG_BITS: u64 = 3;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PythonFrame {
    /// The key of a [`Code`]. Zero if this only ends a run.
    pub code: u64,
    /// In bytes of bytecode.
    pub position: u32,
    /// It is the outermost that one call of the interpreter's loop is running.
    pub ends_run: u32,
}

pub mod walk {
    pub const WHOLE: u8 = 0;
    pub const CUT: u8 = 1;
    /// There is no rule for the last frame. The thread's pages have been sent.
    pub const NEEDS_RULE: u8 = 2;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct StackHead {
    pub kind: u8,
    pub outcome: u8,
    pub python_is_cut: u8,
    /// Later calls will name it too.
    pub is_remembered: u8,
    pub thread: u32,
    /// What calls name it by.
    pub id: u32,
    pub pid: u32,
    pub native_count: u32,
    pub python_count: u32,
    pub space: u64,
    /// Of the last native frame.
    pub last: Registers,
}

/// Innermost frames first. It precedes the first call that names it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub head: StackHead,
    pub native: [u64; MAX_NATIVE_FRAMES],
    pub python: [PythonFrame; MAX_PYTHON_FRAMES],
}

/// Part of the thread's next [`Stack`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Page {
    pub kind: u32,
    pub thread: u32,
    pub address: u64,
    pub bytes: [u8; PAGE_BYTES],
}

/// A CPython string, in characters of `width` bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    pub width: u32,
    pub length: u32,
    pub bytes: [u8; 1024],
}

/// A CPython code object. It follows the first [`Stack`] that names it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    pub kind: u8,
    pub minor: u8,
    pub lines_length: u16,
    pub first_line: u32,
    pub key: u64,
    pub space: u64,
    pub name: Text,
    pub file: Text,
    pub lines: [u8; 30 << 10],
}
