//! The module and the line of the model that the calling thread is in.
//!
//! A thread's own frames stand still while it runs an operator, with or without the GIL. The walk
//! goes out only as far as the nearest module's caller, so its cost does not grow with the stack.

use core::{
    ffi::{c_char, c_int},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use bytemuck::Zeroable;
use rocprof_bpf_records::{
    cpython::{self, Reader},
    interpreter,
    operators::{State, is_the_models},
    stacks::{PythonFrame, PythonLayout, Space, Text, mix},
};

use crate::{
    abi::{Lookup, function},
    memory::Live,
    paths,
};

/// A module or a line that is further out than so many frames is not looked for.
const MAX_FRAMES: usize = 32;
/// Each call of a `torch.nn.Module` goes through a method of this name.
const MODULE_CALL: &str = "_wrapped_call_impl";

pub struct Python {
    pub space: Space,
    own_thread_state: extern "C" fn() -> u64,
    line_at: unsafe extern "C" fn(u64, c_int) -> c_int,
    is_initialized: extern "C" fn() -> c_int,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Models,
    Frameworks,
    ModuleCall,
}

/// Where an operator was called.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub innermost_frame: u64,
    /// The identities of the nearest module and of the one that called it. Zero is none.
    pub modules: [u64; 2],
    /// The nearest that is the model's, with the address of its code. That is zero if there is none.
    pub frame: PythonFrame,
    pub code: u64,
}

pub fn string(reader: &impl Reader, layout: &PythonLayout, address: u64) -> Text {
    let mut text = Text::zeroed();
    cpython::copy_string(reader, layout, address, &mut text);
    text
}

impl Code {
    #[cold]
    pub fn of(reader: &impl Reader, layout: &PythonLayout, code: u64) -> Self {
        let name = string(reader, layout, reader.word(code, layout.code_name));
        let file = string(reader, layout, reader.word(code, layout.code_file));
        match () {
            () if is_the_models(file.used()) => Self::Models,
            () if name.used().ends_with(MODULE_CALL.as_bytes()) => Self::ModuleCall,
            () => Self::Frameworks,
        }
    }

    /// Each place has a hash of a code object, with its kind in the lowest two bits.
    #[inline(always)]
    fn remembered(memory: Live, layout: &PythonLayout, code: u64) -> Self {
        const BY_NUMBER: [Code; 3] = [Code::Models, Code::Frameworks, Code::ModuleCall];
        const KIND_BITS: u64 = 3;
        static KNOWN: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
        let parts = memory.word(code, layout.code_file)
            ^ memory.word(code, layout.code_name).rotate_left(32);
        let hash = mix(code, parts.rotate_left(8));
        let Some(place) = KNOWN.get((hash >> 2) as usize % KNOWN.len()) else {
            return Self::Frameworks;
        };
        let mut known = place.load(Relaxed);
        if known & !KIND_BITS != hash & !KIND_BITS {
            known = hash & !KIND_BITS | Self::of(&memory, layout, code) as u64;
            place.store(known, Relaxed);
        }
        BY_NUMBER.get((known & KIND_BITS) as usize).copied().unwrap_or(Self::Frameworks)
    }
}

fn minor_version(find: Lookup<'_>) -> Option<u32> {
    // SAFETY: it takes nothing, and returns a C string that lasts, such as `3.12.1 (main)`.
    let version = unsafe {
        let version: extern "C" fn() -> *const c_char = function(find, c"Py_GetVersion")?;
        Live::new().text(version() as u64, 16)
    };
    let digits = version.strip_prefix(b"3.")?.iter().take_while(|byte| byte.is_ascii_digit());
    Some(digits.take(3).fold(0, |minor, digit| minor * 10 + u32::from(digit - b'0')))
}

impl Python {
    /// `None` without CPython, or with one whose frames cannot be read. Then `state` says which.
    pub fn recognize(find: Lookup<'_>, state: &mut State) -> Option<Self> {
        let minor = minor_version(find)?;
        let is_free_threaded = find(c"_Py_DecRefShared").is_some();
        let Some(layout) = PythonLayout::of(minor).filter(|_| !is_free_threaded) else {
            state.unknown_python = minor;
            state.is_free_threaded = is_free_threaded.into();
            return None;
        };
        // SAFETY: these are the signatures in CPython's headers, and none of them needs the GIL.
        unsafe {
            Some(Self {
                space: Space { python: layout, ..Space::default() },
                own_thread_state: function(find, c"PyGILState_GetThisThreadState")?,
                line_at: function(find, c"PyCode_Addr2Line")?,
                is_initialized: function(find, c"Py_IsInitialized")?,
            })
        }
    }

    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// As the interpreter ends, it frees the states of threads that still run.
    #[inline(always)]
    fn innermost_frame(&self, memory: Live) -> u64 {
        let state = if self.is_running() { (self.own_thread_state)() } else { 0 };
        if state == 0 { 0 } else { cpython::frame_of_state(&memory, &self.space.python, state) }
    }

    #[inline(always)]
    pub fn site(&self, memory: Live) -> Site {
        let layout = &self.space.python;
        let mut site = Site { innermost_frame: self.innermost_frame(memory), ..Site::default() };
        let mut module_count = 0;
        for (frame, code) in interpreter::frames(&memory, layout, site.innermost_frame, MAX_FRAMES)
        {
            match Code::remembered(memory, layout, code) {
                Code::Models if site.code == 0 => {
                    site.code = memory.describe(&self.space, frame, &mut site.frame);
                }
                Code::ModuleCall => {
                    if let Some(place) = site.modules.get_mut(module_count) {
                        *place = paths::identity(&memory, paths::module_of(&memory, layout, frame));
                        module_count += 1;
                    }
                }
                Code::Models | Code::Frameworks => {}
            }
            if site.code != 0 && module_count == site.modules.len() {
                break;
            }
        }
        site
    }

    /// The site has a frame.
    pub fn line_of(&self, site: &Site) -> i64 {
        // SAFETY: the calling thread is running that code, and the function only reads its table of lines.
        unsafe { (self.line_at)(site.code, site.frame.position as c_int) }.into()
    }
}
