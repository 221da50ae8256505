//! Entry and return of API functions. It keeps the rules of the probes, to give the same records.

use core::sync::atomic::{
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

use bytemuck::{Pod, Zeroable};
use rocprof_bpf_records::{
    in_process::{Wrapper, stage, wrapper_flag},
    maps::{self, FunctionSpec, MAX_DEPTH, ThreadState, function_flag},
    regions::Regions,
    ring::{Bytes, Call, MAX_ARGUMENTS, MAX_TEXT_BYTES, bytes_flag, call_flag, kind},
    stacks::Registers,
};

use crate::{
    memory,
    readable::{self, InUse},
    stacks,
    system::{PAGE_BYTES, address_of, now},
    thread::{Share, Thread},
};

/// So many words of the caller's stack are passed on, whatever the function takes. The most that
/// any takes is 24, for a batch of rocBLAS's GEMMs.
const STACK_WORDS: usize = 32;

/// The frame of the routine in `wrappers`, from the stack pointer up.
#[repr(C, align(16))]
pub struct Frame {
    /// Where the function will look for the arguments that are not in registers.
    stack_arguments: [u64; STACK_WORDS],
    pub floats: [[u64; 2]; 8],
    pub integers: [u64; maps::ARGUMENT_REGISTERS as usize],
    /// On the way out, the result.
    pub rax: u64,
    pub wrapper: *const Wrapper,
    pub callers_frame_pointer: u64,
    return_address: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CallRecord {
    call: Call,
    arguments: [u64; MAX_ARGUMENTS],
}

/// It has room for a byte more than the longest text, to show that one was longer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TextRecord {
    header: Bytes,
    text: [u8; MAX_TEXT_BYTES + 8],
}

impl Frame {
    /// As it was at the function's entry.
    fn stack_pointer(&self) -> u64 {
        address_of(&self.return_address)
    }

    fn caller(&self) -> Registers {
        Registers {
            pc: self.return_address,
            sp: self.stack_pointer() + 8,
            bp: self.callers_frame_pointer,
        }
    }

    /// The caller may be near the top of a coroutine's stack. No argument lies beyond that.
    #[inline(always)]
    fn copy_stack_arguments(&mut self, checked_page: &mut u64) {
        let first = self.caller().sp;
        let last_page = (first + size_of_val(&self.stack_arguments) as u64 - 1) / PAGE_BYTES;
        let is_new_page =
            last_page != self.stack_pointer() / PAGE_BYTES && last_page != *checked_page;
        if is_new_page && !readable::is_readable_now(last_page) {
            let addresses = (first..last_page * PAGE_BYTES).step_by(8);
            for (argument, address) in self.stack_arguments.iter_mut().zip(addresses) {
                // SAFETY: it is in the page of the return address.
                *argument = unsafe { (address as *const u64).read_volatile() };
            }
            return;
        }
        if is_new_page {
            *checked_page = last_page;
        }
        // In two halves, each of which the compiler copies without a call.
        let halves = first as *const [u64; STACK_WORDS / 2];
        for (index, half) in self.stack_arguments.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: each of those pages is readable.
            *half = unsafe { halves.add(index).read() };
            compiler_fence(SeqCst);
        }
    }

    #[inline(always)]
    fn word(&self, index: u8) -> Option<u64> {
        let index = usize::from(index);
        let on_stack = || self.stack_arguments.get(index - self.integers.len());
        self.integers.get(index).or_else(on_stack).copied()
    }
}

#[inline(always)]
fn innermost(state: &ThreadState) -> Option<&maps::Frame> {
    state.frames.get(usize::from(state.depth).checked_sub(1)?)
}

pub fn lose_call(thread: &mut Thread) {
    thread.state.lost_last = 1;
    thread.memory.counters().lost_calls.fetch_add(1, Relaxed);
}

/// Sends the call at `depth`, and forgets it.
#[inline(always)]
fn send(thread: &mut Thread, depth: u8, end: u64, flag: u8) {
    let Some(open) = thread.state.frames.get(usize::from(depth)) else { return };
    let after_loss = if thread.state.lost_last != 0 { call_flag::AFTER_LOSS } else { 0 };
    let is_sent = thread.stream.send(Share::Calls, |record: &mut CallRecord| {
        record.call = open.call;
        record.call.end = end;
        record.call.flags |= flag | after_loss;
        record.arguments = open.arguments;
        size_of::<Call>() + 8 * usize::from(open.call.argument_count)
    });
    if is_sent {
        thread.state.lost_last = 0;
        thread.state.sent += 1;
    } else {
        lose_call(thread);
    }
    // The collector takes a lower depth to mean that the record is out.
    compiler_fence(SeqCst);
    thread.state.depth = depth;
}

/// Ends the calls whose frames lie below `stack_pointer`, which a `longjmp` has skipped.
#[cold]
fn close_below(thread: &mut Thread, stack_pointer: u64) {
    let time = now();
    while innermost(thread.state).is_some_and(|open| open.stack_pointer < stack_pointer) {
        send(thread, thread.state.depth - 1, time, call_flag::ABANDONED);
    }
}

fn send_text(thread: &mut Thread, address: u64) -> bool {
    let length = InUse::string_length(address, MAX_TEXT_BYTES + 1);
    thread.stream.send(Share::Calls, |record: &mut TextRecord| {
        let text = length.and_then(|length| record.text.get_mut(..length));
        let copied = text.and_then(|text| InUse::copy(text, address).then_some(text.len()));
        let length = copied.unwrap_or(0);
        record.header = Bytes {
            kind: kind::TEXT,
            flags: if copied.is_none() { bytes_flag::UNREADABLE } else { 0 },
            length: length as u16,
            ..Bytes::default()
        };
        size_of::<Bytes>() + length
    })
}

/// The flags that a call begins with, or `None` if it is not to be recorded.
#[inline(always)]
fn flags_of_new_call(thread: &Thread, spec: &FunctionSpec) -> Option<u8> {
    let mut flags = 0;
    if let Some(outer) = innermost(thread.state) {
        // A library that calls its own exports has still been called once.
        if outer.call.library == spec.library {
            return None;
        }
        flags = outer.flags_within();
    }
    let switches = thread.memory.switches();
    let is_switch = spec.flags & (function_flag::PAUSES | function_flag::RESUMES) != 0;
    if is_switch {
        let pauses = spec.flags & function_flag::PAUSES != 0;
        let change = |regions| Some(Regions(regions).after(pauses).0);
        let _ = switches.regions.fetch_update(Relaxed, Relaxed, change);
    }
    let is_paused = Regions(switches.regions.load(Relaxed)).is_paused() && !is_switch;
    let stage = switches.stage.load(Relaxed);
    let is_hidden = is_paused || stage != stage::RECORDING;
    if is_hidden && (stage == stage::OVER || spec.flags & function_flag::KEEPS_STATE == 0) {
        return None;
    }
    let is_quiet = is_hidden || spec.flags & function_flag::QUIET != 0;
    Some(if is_quiet { flags | call_flag::QUIET } else { flags })
}

/// Says whether [`leave`] is to be called.
#[inline(always)]
pub fn enter(frame: &mut Frame, wrapper: &Wrapper) -> bool {
    let has = |flag| wrapper.flags & flag != 0;
    if has(wrapper_flag::IS_PYTORCHS) && memory::if_shared().is_none() {
        return false;
    }
    let Some(mut thread) = Thread::entering() else { return false };
    let spec = &wrapper.spec;
    if innermost(thread.state).is_some_and(|open| open.stack_pointer <= frame.stack_pointer()) {
        close_below(&mut thread, frame.stack_pointer() + 1);
    }
    let Some(mut flags) = flags_of_new_call(&thread, spec) else { return false };
    let correlation = match flags & call_flag::QUIET {
        0 => thread.memory.counters().last_correlation.fetch_add(1, Relaxed) + 1,
        _ => 0,
    };
    let depth = thread.state.depth;
    let is_too_deep = usize::from(depth) >= MAX_DEPTH && !has(wrapper_flag::ENTRY_ONLY);
    let [first, _, third, ..] = frame.integers;
    let text = if spec.flags & function_flag::TEXT_IS_THIRD != 0 { third } else { first };
    if is_too_deep || (has(wrapper_flag::TAKES_TEXT) && !send_text(&mut thread, text)) {
        lose_call(&mut thread);
        return false;
    }
    let mut stack = 0;
    if has(wrapper_flag::HAS_STACK) && depth == 0 {
        stack = stacks::identify(&mut thread, frame.caller()).unwrap_or(0);
        flags |= if stack == 0 { call_flag::STACK_LOST } else { 0 };
    }
    frame.copy_stack_arguments(thread.stream.checked_stack_page());

    let Some(open) = thread.state.frames.get_mut(usize::from(depth)) else { return false };
    open.stack_pointer = frame.stack_pointer();
    open.function_flags = spec.flags.into();
    let sources = spec.arguments.iter().take(spec.argument_count.into());
    for (argument, source) in open.arguments.iter_mut().zip(sources) {
        *argument = frame.word(source.word).unwrap_or(0);
    }
    open.call = Call {
        kind: kind::CALL,
        flags,
        depth,
        function: wrapper.function,
        library: spec.library,
        argument_count: spec.argument_count,
        stack,
        correlation,
        ..Call::default()
    };
    let start = now();
    open.call.start = start;
    if has(wrapper_flag::ENTRY_ONLY) {
        send(&mut thread, depth, start, call_flag::ENTRY_ONLY);
        return false;
    }
    compiler_fence(SeqCst);
    thread.state.depth = depth + 1;
    true
}

#[inline(never)]
fn read_pointees(open: &mut maps::Frame, spec: &FunctionSpec) {
    let has_failed = open.call.result as u32 != 0;
    let sources = spec.arguments.iter().take(spec.argument_count.into());
    for (index, (argument, source)) in open.arguments.iter_mut().zip(sources).enumerate() {
        if source.pointee_bytes != 0 {
            let pointee = InUse::number(*argument, source.pointee_bytes, has_failed);
            open.call.unread |= u8::from(pointee.is_none()) << index;
            *argument = pointee.unwrap_or(0);
        }
    }
}

#[inline(always)]
pub fn leave(frame: &Frame, wrapper: &Wrapper) {
    let end = now();
    let Some(mut thread) = Thread::leaving() else { return };
    if innermost(thread.state).is_some_and(|open| open.stack_pointer < frame.stack_pointer()) {
        close_below(&mut thread, frame.stack_pointer());
    }
    let Some(depth) = thread.state.depth.checked_sub(1) else { return };
    let Some(open) = thread.state.frames.get_mut(usize::from(depth)) else { return };
    // Otherwise a coroutine has moved to another thread or stack, and the call has been abandoned.
    if open.stack_pointer == frame.stack_pointer() {
        open.call.result = frame.rax;
        if wrapper.flags & wrapper_flag::HAS_POINTEES != 0 {
            read_pointees(open, &wrapper.spec);
        }
        send(&mut thread, depth, end, 0);
    }
}

/// An exception or a cancellation is leaving the innermost call.
pub fn unwind(flag: u8) {
    if let Some(mut thread) = Thread::leaving()
        && let Some(depth) = thread.state.depth.checked_sub(1)
    {
        send(&mut thread, depth, now(), flag);
    }
}
