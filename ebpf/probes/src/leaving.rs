//! The return of API functions, as seen from their [`exits`](crate::exits).

use core::hint::black_box;

use aya_ebpf::{bindings::pt_regs, helpers::generated, macros::uprobe, programs::ProbeContext};

use crate::{
    calls::{self, innermost},
    exits::{Exit, form},
    maps::{Frame, FunctionSpec, REGISTERS, ThreadState},
    ring::{MAX_ARGUMENTS, call_flag},
    state::{self, FUNCTIONS},
    task::now,
    user,
};

#[uprobe]
pub fn call_return(context: ProbeContext) -> u32 {
    let (cookie, registers) = calls::cookie_and_registers(context.regs);
    let exit: Exit = bytemuck::cast(cookie);
    if exit.is_taken(registers.eflags) {
        leave(exit, registers);
    }
    0
}

#[inline(always)]
fn on_stack(is_from_bp: bool, offset: i64, registers: &pt_regs) -> u64 {
    let [sp, bp] = [&registers.rsp, &registers.rbp].map(|register| {
        // SAFETY: it is a reference. The verifier refuses a choice between two places in a context.
        unsafe { core::ptr::read_volatile(register) }
    });
    let base = if is_from_bp { bp } else { sp };
    base.wrapping_add_signed(offset)
}

#[inline(always)]
fn result_of(exit: Exit, copies: &mut [u64; REGISTERS], r: &pt_regs) -> u64 {
    let whole = if exit.has(form::RESULT_IN_REGISTER) {
        // In the order of the processor's numbers for them.
        *copies = [
            r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        copies[black_box(exit.result as usize) % REGISTERS]
    } else if exit.has(form::RESULT_ON_STACK) {
        user::read(on_stack(exit.has(form::RESULT_FROM_BP), exit.result.into(), r)).unwrap_or(0)
    } else {
        i64::from(exit.result) as u64
    };
    if exit.has(form::RESULT_IS_NARROW) { whole & u64::from(u32::MAX) } else { whole }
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

/// Whether the open call is the one that returns through the address at `return_slot`.
#[inline(always)]
fn is_ending(frame: &Frame, exit: Exit, return_slot: u64) -> bool {
    if frame.stack_pointer != return_slot {
        // Another tool may stand between the export's stub and its function, as PyTorch's profiler
        // does. The function then returns to that tool, from deeper in the stack.
        let returns_to_a_tool = frame.call.function == exit.function
            && frame.library_code.count != 0
            && user::read(return_slot).is_some_and(|caller| !frame.library_code.hold(caller));
        if !returns_to_a_tool {
            return false;
        }
    }
    calls::is_on_stack(frame)
}

/// Ends the innermost call, if it is the one that returns. Says whether it was.
#[inline(never)]
fn end_innermost(thread: &mut ThreadState, cookie: u64, return_slot: u64, result: u64) -> bool {
    let exit: Exit = bytemuck::cast(cookie);
    let depth = black_box(usize::from(thread.depth).wrapping_sub(1));
    let Some(frame) = thread.frames.get_mut(depth) else { return false };
    // Otherwise this call began before the probes, or was passed over at its entry.
    if !is_ending(frame, exit, return_slot) {
        return false;
    }
    let Some(spec) = FUNCTIONS.get(frame.call.function.into()) else { return false };
    if exit.has(form::DEPARTS) {
        // It stays open, since the code that it jumps to may be another traced function.
        frame.call.flags |= call_flag::ENTRY_ONLY;
        return false;
    }
    frame.call.flags &= !call_flag::ENTRY_ONLY;
    frame.call.end = now();
    frame.call.result = result;
    read_pointees(frame, spec);
    // In this order: the collector takes a lower depth to mean that the record is out.
    calls::send(thread, depth, 0);
    thread.depth = depth as u8;
    true
}

#[inline(always)]
fn leave(exit: Exit, registers: &pt_regs) -> Option<()> {
    let thread = state::thread(state::keys().0)?;
    let offset = 8 * i64::from(exit.stack_words);
    let return_slot = on_stack(exit.has(form::RETURN_FROM_BP), offset, registers);
    if innermost(thread)?.stack_pointer < return_slot {
        calls::close_below(thread, return_slot, call_flag::ABANDONED);
    }
    let result = result_of(exit, &mut thread.registers, registers);
    let cookie = bytemuck::cast(exit);
    if end_innermost(thread, cookie, return_slot, result) {
        // The call around it ends too, if that one jumped here.
        end_innermost(thread, cookie, return_slot, result);
    }
    Some(())
}
