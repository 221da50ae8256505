//! Walks the calling thread's CPython frames.

use aya_ebpf::bindings::BPF_ANY;

use crate::{
    output::{self, RING, Share},
    repeat::repeat,
    ring::kind,
    stacks::{
        Code, MAX_PYTHON_FRAMES, PythonFrame, PythonLayout, Reader, Space, Stack, Text, cpython::*,
        mix,
    },
    state::SENT,
    task::Task,
    user::{self, User},
};

const MAX_THREADS: usize = 256;

#[inline(always)]
fn word(base: u64, offset: impl Into<u64>) -> u64 {
    User::word(base, offset)
}

/// Zero if the thread is not running Python. It need not hold the interpreter's lock.
#[inline(never)]
pub fn innermost_frame(space: &Space, last_state: &mut u64) -> u64 {
    // CPython knows a thread by `pthread_self`, which is its thread pointer.
    let (layout, own_id) = (&space.python, Task::current().thread_pointer());
    if *last_state != 0 {
        let frame = layout.frame_of::<User>(*last_state, own_id);
        if frame != 0 {
            return frame;
        }
    }
    let mut state = word(word(space.interpreter, 0u16), layout.interpreter_threads);
    repeat::<MAX_THREADS, _>(|_| {
        (state != 0 && word(state, layout.thread_id) != own_id)
            .then(|| state = word(state, THREAD_NEXT))
    });
    *last_state = state;
    layout.frame_of::<User>(state, own_id)
}

/// Returns the address of its code object.
#[inline(never)]
fn describe(space: &Space, frame: u64, described: &mut PythonFrame) -> u64 {
    space.describe::<User>(frame, described)
}

#[inline(never)]
pub fn hash(space: &Space, mut frame: u64) -> u64 {
    let mut hash = 0;
    repeat::<MAX_PYTHON_FRAMES, _>(|_| {
        (frame != 0).then(|| {
            let mut described = PythonFrame::default();
            describe(space, frame, &mut described);
            hash = mix(mix(hash, described.code), described.position.into());
            frame = word(frame, space.python.frame_previous);
        })
    });
    hash
}

/// False if there was no room for a code object.
#[inline(never)]
pub fn write(space: &Space, mut frame: u64, record: &mut Stack) -> bool {
    let mut is_sent = true;
    repeat::<MAX_PYTHON_FRAMES, _>(|index| {
        (frame != 0).then_some(())?;
        let code = describe(space, frame, &mut record.python[index]);
        is_sent = code == 0 || send_code(space, code, record.python[index].code);
        record.head.python_count = index as u32 + 1;
        frame = word(frame, space.python.frame_previous);
        is_sent.then_some(())
    });
    record.head.python_is_cut = (frame != 0).into();
    is_sent
}

#[inline(always)]
fn copy_string(text: &mut Text, string: u64, layout: &PythonLayout) {
    let (address, bytes) = layout.characters_of::<User>(string, text);
    text.length = user::copy(&mut text.bytes, address, bytes);
}

/// It is copied now, since the process may have ended by the time the collector could look.
#[inline(never)]
fn send_code(space: &Space, code: u64, key: u64) -> bool {
    if SENT.get_ptr(key).is_some() {
        return true;
    }
    let Some(flags) = output::admit(Share::Stacks, size_of::<Code>() as u64) else { return false };
    let Some(mut entry) = RING.reserve::<Code>(0) else { return false };
    // SAFETY: the entry is reserved, and any bytes are a `Code`.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    let layout = &space.python;
    (record.kind, record.minor) = (kind::PYTHON_CODE, layout.minor as u8);
    (record.key, record.space) = (key, space.id);
    record.first_line = word(code, layout.code_first_line) as u32;
    copy_string(&mut record.name, word(code, layout.code_name), layout);
    copy_string(&mut record.file, word(code, layout.code_file), layout);
    let lines = word(code, layout.code_lines);
    record.lines_length =
        user::copy(&mut record.lines, lines + BYTES_HEADER, word(lines, OBJECT_LENGTH)) as u16;
    entry.submit(flags);
    let _ = SENT.insert(key, 0, BPF_ANY.into());
    true
}
