//! What a process says of PyTorch's operators. The hook sends each of these records by itself, and
//! the shim sends it inside a message, so these layouts only ever grow at the end.
//!
//! Each record is whole words, and begins with one of [`tag`]. Its carrier gives its thread and time.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

pub const MAX_RECORD_WORDS: usize = 2000;
/// A process repeats whatever it uses after it has sent so many definitions. So a collector that
/// keeps more than that many of the latest has all that it needs.
pub const DEFINITIONS_PER_ROUND: u64 = 1 << 16;
/// The first and the last minor version of PyTorch 2 whose layouts have been checked.
pub const KNOWN_MINORS: [u32; 2] = [4, 16];

pub mod tag {
    pub const STATE: u32 = 1;
    pub const MODULE: u32 = 2;
    pub const DEFINITION: u32 = 3;
    pub const BEGIN: u32 = 4;
    pub const END: u32 = 5;
}

pub mod state {
    pub const OFF: u32 = 0;
    pub const ON: u32 = 1;
    /// Its layouts are not known, so it has been left alone.
    pub const UNKNOWN_PYTORCH: u32 = 2;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct State {
    pub tag: u32,
    /// One of [`state`].
    pub state: u32,
    /// PyTorch's major and minor number, or zeros if it does not tell them.
    pub version: [u32; 2],
    /// The minor number of a CPython whose frames cannot be read, or zero.
    pub unknown_python: u32,
    pub is_free_threaded: u32,
}

/// Followed by the module's path.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Module {
    pub tag: u32,
    pub path_bytes: u32,
    /// A [`Definition`] names it by either: the module under this caller, and the module alone.
    pub keys: [u64; 2],
}

/// The values of PyTorch's `RecordScope` that are more than a plain operator.
pub mod scope {
    pub const BACKWARD_NODE: u8 = 1;
    pub const USER: u8 = 7;
}

/// What many calls have in common. Its inputs follow it, and then its name, its file and its function.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Definition {
    pub tag: u32,
    /// One of [`scope`], or any other number for a plain operator.
    pub scope: u8,
    /// It may end on another thread, and encloses nothing.
    pub is_asynchronous: u8,
    /// They were too many to send.
    pub lacks_inputs: u8,
    pub padding: u8,
    pub key: u64,
    /// It is the same for the same name and inputs.
    pub signature: u64,
    /// Zero for none.
    pub module: u64,
    pub input_words: u16,
    pub name_bytes: u16,
    pub file_bytes: u16,
    pub function_bytes: u16,
    pub line: i64,
}

/// What follows an [`InputHead`].
pub mod input {
    /// Nothing follows. It is `None`, a string, a device or the like.
    pub const OTHER: u16 = 0;
    /// So many sizes, and then as many strides.
    pub const TENSOR: u16 = 1;
    /// So many sizes.
    pub const TENSOR_WITHOUT_STRIDES: u16 = 2;
    /// Nothing follows. Only running PyTorch's code would tell its sizes.
    pub const TENSOR_WITHOUT_SIZES: u16 = 3;
    /// So many inputs, each with its own head.
    pub const TENSORS: u16 = 4;
    /// Its value, unless the count is zero.
    pub const INTEGER: u16 = 5;
    pub const BOOL: u16 = 6;
    /// So many values.
    pub const INTEGERS: u16 = 7;
    pub const BOOLS: u16 = 8;
    /// Nothing follows. It is a list of numbers that are not told.
    pub const NUMBERS: u16 = 9;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct InputHead {
    /// One of [`input`].
    pub kind: u16,
    /// Of a tensor: PyTorch's `ScalarType`.
    pub element: u16,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Begin {
    pub tag: u32,
    /// PyTorch's own number for the thread that made autograd's node with this `sequence`.
    pub node_thread: u32,
    pub definition: u64,
    /// No other call that is open has it.
    pub handle: u64,
    /// Negative if autograd does not follow the call.
    pub sequence: i64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct End {
    pub tag: u32,
    pub padding: u32,
    pub handle: u64,
}

pub const MAX_LEASES: usize = 8;

/// How collectors ask a shim for operators. It lies in the shim's outbox, and its times are those
/// of the process's own clock.
#[repr(C)]
pub struct Leases {
    /// Each is a collector's own number, and until when it wants them. For a new number, the shim
    /// repeats its definitions.
    pub each: [[AtomicU64; 2]; MAX_LEASES],
    /// The shim has done what the leases said at this time.
    pub heeded: AtomicU64,
    /// For [`windows`](crate::windows): the bits of the budget, or zero for the usual one.
    pub budget: AtomicU64,
    /// A window opens at once whenever this changes.
    pub opening: AtomicU64,
}

/// PyTorch's profiler cuts the folder of packages off a path, and leaves these at its start.
const FRAMEWORK_STARTS: [&[u8]; 4] = [b"torch/", b"triton/", b"aiter/", b"<"];
const FRAMEWORK_FOLDERS: [&[u8]; 6] = [
    b"-packages/torch/",
    b"/pytorch/torch/",
    b"-packages/triton/",
    b"-packages/aiter/",
    b"/torchinductor_",
    b"/torch_compile_cache/",
];
const FRAMEWORK_FILES: [&[u8]; 4] =
    [b"contextlib.py", b"functools.py", b"threading.py", b"typing.py"];

/// Whether a file of Python is the model's own, and not PyTorch's, Python's or a generated one.
pub fn is_the_models(path: &[u8]) -> bool {
    let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let is_in_path = |folder: &&[u8]| path.windows(folder.len()).any(|part| part == *folder);
    !FRAMEWORK_STARTS.iter().any(|start| path.starts_with(start))
        && !FRAMEWORK_FOLDERS.iter().any(is_in_path)
        && !FRAMEWORK_FILES.contains(&file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_folder_that_is_called_torch_is_the_models() {
        for own in
            ["/home/ada/torch/train.py", "train.py", "transformers/models/llama/modeling_llama.py"]
        {
            assert!(is_the_models(own.as_bytes()), "{own}");
        }
        for other in [
            "/venv/lib/python3.12/site-packages/torch/nn/modules/linear.py",
            "torch/nn/functional.py",
            "/usr/lib/python3.12/contextlib.py",
            "/tmp/torchinductor_root/ab/cabc.py",
            "<eval_with_key>.3",
        ] {
            assert!(!is_the_models(other.as_bytes()), "{other}");
        }
    }
}
