//! Entry and return of API functions. A call leaves as one record, when it ends.

use core::hint::black_box;

use aya_ebpf::{
    bindings::pt_regs,
    helpers::generated,
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use aya_log_ebpf::debug;

use crate::{
    bytes, cookies,
    maps::{
        ARGUMENT_REGISTERS, Frame, FunctionSpec, MAX_DEPTH, ThreadState, cookie, function_flag,
    },
    numbers,
    output::{self, RING, Share},
    ring::{Call, MAX_ARGUMENTS, call_flag, kind},
    state::FUNCTIONS,
    state::{self, Current},
    tallies,
    task::{Task, now, setting},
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

#[uretprobe]
pub fn call_return(context: RetProbeContext) -> u32 {
    leave(context.regs);
    0
}

#[inline(always)]
fn cookie_and_registers(context: *mut pt_regs) -> (u64, &'static pt_regs) {
    // SAFETY: this is the program's context, which for a uprobe is the thread's registers.
    (cookies::current(context), unsafe { &*context })
}

#[inline(always)]
fn innermost(thread: &ThreadState) -> Option<&Frame> {
    // So that the index itself is tested: Linux 6.1 learns no bound from a depth that is not zero.
    thread.frames.get(black_box(usize::from(thread.depth).wrapping_sub(1)))
}

#[inline(always)]
fn probe_entry<const HAS_TEXT: bool, const HAS_STACK: bool>(context: &ProbeContext) -> u32 {
    let (cookie, registers) = cookie_and_registers(context.regs);
    if !is_librarys_own(cookie, registers) {
        enter::<HAS_TEXT, HAS_STACK>(context, cookie, registers);
    }
    0
}

#[inline(always)]
fn is_librarys_own(cookie: u64, registers: &pt_regs) -> bool {
    let [pages, before] = [cookie::OWN_PAGES_SHIFT, cookie::OWN_PAGES_BEFORE_SHIFT]
        .map(|at| cookie >> at & cookie::PAGES_MASK);
    let first_page = (registers.rip >> 12) - before;
    pages != 0
        && user::read::<u64>(registers.rsp)
            .is_some_and(|caller| (caller >> 12).wrapping_sub(first_page) < pages)
}

/// Around the replacement of a link. Says whether the other link has seen this very call.
#[inline(always)]
fn meet_other_generation(
    thread: &mut ThreadState,
    cookie: u64,
    stack_pointer: u64,
) -> Option<bool> {
    let frame = innermost(thread)?;
    let generation = (cookie >> cookie::GENERATION_SHIFT) as u32;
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
) -> Option<()> {
    let spec = FUNCTIONS.get((cookie as u16).into())?;
    let Current { thread, process } = Current::get(1)?;
    if thread.depth != 0 {
        if meet_other_generation(thread, cookie, registers.rsp) == Some(true) {
            return None;
        }
        close_abandoned(thread, registers.rsp);
    }
    let mut flags = 0;
    if let Some(outer) = innermost(thread) {
        // A library that calls its own exports has still been called once.
        if outer.call.library == spec.library {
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

    let depth = usize::from(thread.depth);
    let entry_only = cookie & cookie::ENTRY_ONLY != 0;
    if depth > MAX_DEPTH || (depth == MAX_DEPTH && !entry_only) {
        debug!(context, "thread {} nests its calls too deeply", state::keys().0);
        state::lose_call(thread);
        return None;
    }
    let is_third = spec.flags & function_flag::TEXT_IS_THIRD != 0;
    let [first, third] = [&registers.rdi, &registers.rdx].map(|it| {
        // SAFETY: it is a reference. The verifier refuses a choice between two places in a context.
        unsafe { core::ptr::read_volatile(it) }
    });
    if HAS_TEXT && !bytes::send_text(thread, if is_third { third } else { first }) {
        state::lose_call(thread);
        return None;
    }
    let frame = &mut thread.frames[depth];
    frame.stack_pointer = registers.rsp;
    frame.generation = (cookie >> cookie::GENERATION_SHIFT) as u32;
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
    // Inside another call, the way out is hidden behind that call's return probe.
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
    in_registers: &mut [u64; 6],
    spec: &FunctionSpec,
    r: &pt_regs,
) {
    // In a map, since Linux 5.10 refuses a variable index into the program's stack.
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

#[inline(always)]
fn read_pointees(frame: &mut Frame, spec: &FunctionSpec) {
    for index in 0..MAX_ARGUMENTS {
        if index >= spec.argument_count.into() {
            break;
        }
        let bytes = u32::from(spec.arguments[index].pointee_bytes);
        if (1..=8).contains(&bytes) {
            // The verifier of Linux 6.1 does not follow the test above, which is made on a copy.
            let bytes = (black_box(bytes - 1) & 7) + 1;
            let slot = &mut frame.arguments[index];
            let address = core::mem::take(slot) as *const _;
            // SAFETY: the slot holds eight bytes, and the helper checks the address.
            let failed =
                unsafe { generated::bpf_probe_read_user((&raw mut *slot).cast(), bytes, address) };
            frame.call.unread |= u8::from(failed != 0) << index;
        }
    }
}

#[inline(always)]
fn leave(context: *mut pt_regs) -> Option<()> {
    let end = now();
    let (cookie, registers) = cookie_and_registers(context);
    let thread = state::thread(state::keys().0)?;
    let stack_at_entry = registers.rsp - 8;
    if innermost(thread)?.stack_pointer < stack_at_entry {
        close_below(thread, stack_at_entry, call_flag::ABANDONED);
    }
    let depth = usize::from(thread.depth).wrapping_sub(1);
    let frame = thread.frames.get_mut(depth)?;
    // Otherwise this call began before the probes, or was passed over at its entry.
    if frame.stack_pointer == stack_at_entry && frame.call.function == cookie as u16 {
        frame.call.end = end;
        frame.call.result = registers.rax;
        read_pointees(frame, FUNCTIONS.get((cookie as u16).into())?);
        // In this order: the collector takes a lower depth to mean that the record is out.
        send(thread, depth, 0);
        thread.depth = depth as u8;
    }
    Some(())
}

/// Ends the calls that a `longjmp` or an exception skipped the return of.
#[inline(always)]
fn close_abandoned(thread: &mut ThreadState, stack_pointer: u64) {
    let Some(frame) = innermost(thread) else { return };
    if frame.stack_pointer <= stack_pointer {
        // A tail call keeps its caller's stack pointer, and its caller's return probe with it.
        let is_tail_call = user::read(stack_pointer) == Some(Task::current().return_trampoline());
        close_below(thread, stack_pointer + u64::from(!is_tail_call), call_flag::ABANDONED);
    }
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
fn send(thread: &mut ThreadState, depth: usize, flag: u8) {
    let Some(frame) = thread.frames.get_mut(depth) else { return };
    if setting!(only_counts) != 0 {
        if flag == 0 && frame.call.flags & call_flag::QUIET == 0 && !tallies::count(&frame.call) {
            state::lose_call(thread);
        }
        return;
    }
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
