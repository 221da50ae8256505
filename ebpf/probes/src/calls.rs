//! The entry of API functions. A call leaves as one record, when it ends.

use core::hint::black_box;

use aya_ebpf::{bindings::pt_regs, macros::uprobe, programs::ProbeContext};
use aya_log_ebpf::debug;

use crate::{
    bytes, cookies,
    maps::{
        ARGUMENT_REGISTERS, Frame, FunctionSpec, MAX_DEPTH, Pages, REGISTERS, ThreadState, cookie,
        function_flag,
    },
    numbers,
    output::{self, RING, Share},
    ring::{Call, MAX_ARGUMENTS, call_flag, kind},
    state::FUNCTIONS,
    state::{self, Current},
    task::{Task, now},
    user,
};

#[uprobe]
pub fn call_entry(context: ProbeContext) -> u32 {
    probe_entry::<false, false>(&context)
}

#[cfg(not(feature = "linux-5-10"))]
#[uprobe]
pub fn stack_entry(context: ProbeContext) -> u32 {
    probe_entry::<false, true>(&context)
}

/// For functions that take text. The collector lets it sleep, where the kernel can.
#[uprobe]
pub fn text_entry(context: ProbeContext) -> u32 {
    probe_entry::<true, false>(&context)
}

#[inline(always)]
pub fn cookie_and_registers(context: *mut pt_regs) -> (u64, &'static pt_regs) {
    // SAFETY: this is the program's context, which for a uprobe is the thread's registers.
    (cookies::current(context), unsafe { &*context })
}

#[inline(always)]
pub fn innermost(thread: &ThreadState) -> Option<&Frame> {
    // So that the index itself is tested: Linux 6.1 learns no bound from a depth that is not zero.
    thread.frames.get(black_box(usize::from(thread.depth).wrapping_sub(1)))
}

#[inline(always)]
fn probe_entry<const HAS_TEXT: bool, const HAS_STACK: bool>(context: &ProbeContext) -> u32 {
    let (cookie, registers) = cookie_and_registers(context.regs);
    let return_address = user::read(registers.rsp).unwrap_or(0);
    let is_librarys_own =
        cookie & cookie::BEHIND_STUB != 0 && library_code(cookie, registers).hold(return_address);
    if !is_librarys_own {
        enter::<HAS_TEXT, HAS_STACK>(context, cookie, registers, return_address);
    }
    0
}

#[inline(always)]
fn library_code(cookie: u64, registers: &pt_regs) -> Pages {
    let pages_before = cookie >> cookie::OWN_PAGES_BEFORE_SHIFT & cookie::PAGES_MASK;
    let count = cookie >> cookie::OWN_PAGES_SHIFT & cookie::PAGES_MASK;
    Pages { first: (registers.rip >> 12) - pages_before, count }
}

#[inline(always)]
fn generation_of(cookie: u64) -> u32 {
    ((cookie & !cookie::DEPARTS) >> cookie::GENERATION_SHIFT) as u32
}

/// Whether a call is one that the library of the `outer` call makes to itself.
///
/// An exception may have left `outer`, and its return address may still lie on the stack. So a call
/// that the application makes is never taken for one of these.
#[inline(always)]
fn is_internal(outer: &Frame, spec: &FunctionSpec, return_address: u64) -> bool {
    let may_have_ended = outer.call.flags & call_flag::ENTRY_ONLY != 0;
    let takes_all = spec.flags & function_flag::HSA != 0 || outer.library_code.count == 0;
    outer.call.library == spec.library
        && ((takes_all && !may_have_ended)
            || outer.library_code.hold(return_address)
            || outer.return_address == return_address)
}

/// Around the replacement of a link. Says whether the other link has seen this very call.
#[inline(always)]
fn meet_other_generation(
    thread: &mut ThreadState,
    cookie: u64,
    stack_pointer: u64,
) -> Option<bool> {
    let frame = innermost(thread)?;
    let generation = generation_of(cookie);
    if generation == 0 || frame.generation == generation {
        return None;
    }
    if frame.stack_pointer == stack_pointer && frame.call.function == cookie as u16 {
        return Some(true);
    }
    // Left open, it would hide every later call into its library from deeper in the stack.
    let (open, own) =
        (FUNCTIONS.get(frame.call.function.into())?, FUNCTIONS.get((cookie as u16).into())?);
    if open.flags & function_flag::WAS_DROPPED != 0 && open.library == own.library {
        close_below(thread, frame.stack_pointer + 1, call_flag::ABANDONED);
    }
    None
}

#[inline(always)]
fn enter<const HAS_TEXT: bool, const HAS_STACK: bool>(
    context: &ProbeContext,
    cookie: u64,
    registers: &pt_regs,
    return_address: u64,
) -> Option<()> {
    let spec = FUNCTIONS.get((cookie as u16).into())?;
    let Current { thread, process } = Current::get(1)?;
    if thread.depth != 0 {
        if meet_other_generation(thread, cookie, registers.rsp) == Some(true) {
            return None;
        }
        let is_hsa = spec.flags & function_flag::HSA != 0;
        close_abandoned(thread, registers.rsp, cookie as u16, is_hsa);
    }
    let mut flags = 0;
    if let Some(outer) = innermost(thread) {
        // A library that calls its own exports has still been called once.
        if is_internal(outer, spec, return_address) {
            return None;
        }
        flags = outer.flags_within();
    }

    let switches = spec.flags & (function_flag::PAUSES | function_flag::RESUMES) != 0;
    if switches {
        process.paused = (spec.flags & function_flag::PAUSES != 0).into();
    }
    let is_hidden = (process.paused != 0 && !switches) || state::is_suspended();
    if is_hidden && spec.flags & function_flag::KEEPS_STATE == 0 {
        return None;
    }
    let mut correlation = 0;
    if is_hidden || spec.flags & function_flag::QUIET != 0 {
        flags |= call_flag::QUIET;
    } else {
        let Some(next) = numbers::next(&raw mut process.last_correlation, process.serial) else {
            state::lose_call(thread);
            return None;
        };
        correlation = next;
    }

    if cookie & cookie::DEPARTS != 0 {
        flags |= call_flag::ENTRY_ONLY;
    }
    let depth = usize::from(thread.depth);
    let entry_only = cookie & cookie::ENTRY_ONLY != 0;
    if depth > MAX_DEPTH || (depth == MAX_DEPTH && !entry_only) {
        debug!(context, "thread {} nests its calls too deeply", state::keys().0);
        state::lose_call(thread);
        return None;
    }
    let is_third = spec.flags & function_flag::TEXT_IS_THIRD != 0;
    let [first, third] = [&registers.rdi, &registers.rdx].map(|register| {
        // SAFETY: register is a reference. The verifier refuses a choice between two places in a context.
        unsafe { core::ptr::read_volatile(register) }
    });
    if HAS_TEXT && !bytes::send_text(thread, if is_third { third } else { first }) {
        state::lose_call(thread);
        return None;
    }
    let frame = &mut thread.frames[depth];
    frame.stack_pointer = registers.rsp;
    frame.return_address = return_address;
    frame.library_code = library_code(cookie, registers);
    frame.generation = generation_of(cookie);
    frame.function_flags = spec.flags.into();
    frame.call = Call {
        kind: kind::CALL,
        flags,
        depth: depth as u8,
        thread: thread.serial,
        function: cookie as u16,
        library: spec.library,
        argument_count: spec.argument_count,
        correlation,
        ..Call::default()
    };
    read_arguments(frame, &mut thread.registers, spec, registers);
    // A call inside another has the stack of that one.
    #[cfg(not(feature = "linux-5-10"))]
    if HAS_STACK && depth == 0 && thread.announced != 0 {
        // This late, few paths through the code above still differ, and each is verified anew.
        let stack = crate::native_stack::identify(thread, process, registers.rsp, registers.rbp);
        thread.frames[0].call.stack = stack;
        thread.frames[0].call.flags |= if stack == 0 { call_flag::STACK_LOST } else { 0 };
    }
    let frame = &mut thread.frames[depth];
    frame.call.start = now();
    if entry_only {
        frame.call.end = frame.call.start;
        send(thread, depth, call_flag::ENTRY_ONLY);
    } else {
        thread.depth += 1;
    }
    Some(())
}

#[inline(always)]
fn read_arguments(
    frame: &mut Frame,
    registers: &mut [u64; REGISTERS],
    spec: &FunctionSpec,
    r: &pt_regs,
) {
    let Some(in_registers) = registers.first_chunk_mut() else { return };
    *in_registers = [r.rdi, r.rsi, r.rdx, r.rcx, r.r8, r.r9];
    let stack = r.rsp + 8;
    for index in 0..MAX_ARGUMENTS {
        if index >= spec.argument_count.into() {
            break;
        }
        let word = spec.arguments[index].word;
        frame.arguments[index] = match in_registers.get(usize::from(word)) {
            Some(value) => *value,
            None => {
                let value = user::read(stack + 8 * u64::from(word - ARGUMENT_REGISTERS));
                frame.call.unread |= u8::from(value.is_none()) << index;
                value.unwrap_or(0)
            }
        };
    }
}

/// Whether the call's return address is still where it was. Another tracer's return probe may have
/// put its own there.
#[inline(always)]
pub fn is_on_stack(frame: &Frame) -> bool {
    let found = user::read(frame.stack_pointer).unwrap_or(0);
    found == frame.return_address || found == Task::current().return_trampoline()
}

/// Ends the calls that a `longjmp` or an exception has left, as a call of `function` begins.
#[inline(never)]
fn close_abandoned(
    thread: &mut ThreadState,
    stack_pointer: u64,
    function: u16,
    is_hsa: bool,
) -> bool {
    close_below(thread, stack_pointer, call_flag::ABANDONED);
    let Some(frame) = innermost(thread) else { return true };
    // A tail call has the stack pointer and the return address of its caller.
    // No function of HSA's makes one to another, so there the same place has made a second call.
    let are_both_hsa = is_hsa && frame.function_flags as u8 & function_flag::HSA != 0;
    let is_next_call =
        frame.stack_pointer == stack_pointer && (frame.call.function == function || are_both_hsa);
    if is_next_call || !is_on_stack(frame) {
        return close_below(thread, frame.stack_pointer + 1, call_flag::ABANDONED);
    }
    false
}

/// Sends and forgets the open calls that lie below `stack_pointer`.
#[inline(never)]
pub fn close_below(thread: &mut ThreadState, stack_pointer: u64, flag: u8) -> bool {
    let time = now();
    for depth in (0..MAX_DEPTH).rev() {
        if depth + 1 == thread.depth.into() && thread.frames[depth].stack_pointer < stack_pointer {
            thread.frames[depth].call.end = time;
            send(thread, depth, flag);
            thread.depth = depth as u8;
        }
    }
    thread.depth == 0
}

#[inline(always)]
pub fn send(thread: &mut ThreadState, depth: usize, flag: u8) {
    let Some(frame) = thread.frames.get_mut(depth) else { return };
    frame.call.flags |= flag | if thread.lost_last != 0 { call_flag::AFTER_LOSS } else { 0 };
    let bytes = size_of::<Call>() + 8 * usize::from(frame.call.argument_count);
    let sent = thread.announced != 0
        && output::admit(Share::Calls, bytes as u64)
            .zip(bytemuck::bytes_of(frame).get(..bytes))
            .is_some_and(|(flags, record)| RING.output::<[u8]>(record, flags).is_ok());
    if sent {
        thread.lost_last = 0;
        thread.sent += 1;
    } else {
        state::lose_call(thread);
    }
}
