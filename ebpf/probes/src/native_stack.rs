//! Walks the calling thread's stack, and sends it if it is new.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_RB_FORCE_WAKEUP},
    macros::map,
    maps::{HashMap, LruHashMap, PerCpuArray},
};
use core::ptr::null_mut;

use crate::{
    maps::{MAX_PROCESSES, ProcessState, ThreadState, counter},
    numbers,
    output::{self, RING, Share},
    python_stack,
    repeat::repeat,
    ring::kind,
    stacks::{
        MAX_NATIVE_FRAMES, MAX_PAGES, PAGE_BYTES, Page, Registers, Rule, RuleKey, Space, Stack,
        StackHead, base, mix, walk,
    },
    state, user,
};

#[map]
static SPACES: HashMap<u32, Space> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The collector sets the sizes of these two.
#[map]
static RULES: LruHashMap<RuleKey, Rule> = LruHashMap::with_max_entries(1, 0);
#[map]
static WINDOW: PerCpuArray<Window> = PerCpuArray::with_max_entries(1, 0);

/// A copy of one page of the stack. It costs little more than reading one word does.
#[repr(C)]
struct Window {
    /// A program can be preempted by another, which then does without.
    users: u64,
    page: u64,
    words: [u64; PAGE_BYTES / 8],
}

#[inline(never)]
fn stack_word(window: *mut Window, address: u64) -> u64 {
    if window.is_null() {
        return user::read(address).unwrap_or(0);
    }
    // SAFETY: it is a live map value, and this program is its only user.
    let (window, page) = (unsafe { &mut *window }, address & !(PAGE_BYTES as u64 - 1));
    if window.page != page {
        window.page = page;
        user::copy::<PAGE_BYTES>(bytemuck::cast_mut(&mut window.words), page, u64::MAX);
    }
    window.words[address as usize % PAGE_BYTES / 8]
}

/// Returns the hash of the frames. With a `record`, also writes them there.
#[inline(never)]
fn walk_native(head: &mut StackHead, record: *mut Stack, window: *mut Window) -> u64 {
    let mut hash = head.space;
    head.outcome = walk::CUT;
    repeat::<MAX_NATIVE_FRAMES, _>(|index| {
        let pc = head.last.pc;
        hash = mix(hash, pc);
        head.native_count = index as u32 + 1;
        if !record.is_null() {
            // SAFETY: a record that is not null is reserved room for a `Stack`.
            unsafe { (*record).native[index] = pc };
        }
        // SAFETY: the value is copied at once.
        let Some(&rule) = (unsafe { RULES.get(RuleKey { space: head.space, pc }) }) else {
            head.outcome = walk::NEEDS_RULE;
            return None;
        };
        let Some(caller) = rule.caller(head.last, |address| Some(stack_word(window, address)))
        else {
            head.outcome = if rule.base == base::OUTERMOST { walk::WHOLE } else { walk::CUT };
            return None;
        };
        (caller.pc != 0).then(|| head.last = caller)
    });
    hash
}

/// False if there was no room.
#[inline(never)]
fn send_pages(thread: u32, from: u64) -> bool {
    for index in 0..MAX_PAGES {
        let address = (from & !(PAGE_BYTES as u64 - 1)) + index * PAGE_BYTES as u64;
        if user::read::<u8>(address).is_none() {
            break;
        }
        let Some(flags) = output::admit(Share::Stacks, size_of::<Page>() as u64) else {
            return false;
        };
        let Some(mut entry) = RING.reserve::<Page>(0) else { return false };
        // SAFETY: the entry is reserved, and any bytes are a `Page`.
        let page = unsafe { &mut *entry.as_mut_ptr() };
        (page.kind, page.thread, page.address) = (kind::STACK_PAGE.into(), thread, address);
        user::copy(&mut page.bytes, address, u64::MAX);
        entry.submit(flags);
    }
    true
}

/// The thread whose stack is walked, which is the current one.
pub struct Owner<'a> {
    pub serial: u32,
    pub pid: u32,
    pub parent: u32,
    /// Where its CPython thread state was last found.
    pub python_state: &'a mut u64,
    /// The walk met code that had no rule, and so sent the stack's pages.
    pub has_sent_pages: bool,
}

/// A fork has its parent's interpreter, and in any other child no thread is found there.
#[inline(always)]
pub fn python_of(pid: u32, parent: u32) -> Option<&'static Space> {
    // SAFETY: the collector only replaces whole values.
    let (own, inherited) = unsafe { (SPACES.get(pid), SPACES.get(parent)) };
    own.or(inherited).filter(|space| space.interpreter != 0)
}

/// The id of the stack of the function that is being entered. Zero if there was no room to send it.
///
/// Inlined, its variables would count towards the 512 bytes of every other call of the program.
#[inline(never)]
pub fn identify(thread: &mut ThreadState, process: &ProcessState, sp: u64, bp: u64) -> u32 {
    let caller = Registers { pc: user::read(sp).unwrap_or(0), sp: sp + 8, bp };
    let mut owner = Owner {
        serial: thread.serial,
        pid: process.pid,
        parent: process.parent,
        python_state: &mut thread.python_state,
        has_sent_pages: false,
    };
    find_or_send(&mut owner, caller).unwrap_or(0)
}

#[inline(always)]
pub fn find_or_send(owner: &mut Owner<'_>, caller: Registers) -> Option<u32> {
    let mut head = StackHead {
        kind: kind::STACK,
        thread: owner.serial,
        pid: owner.pid,
        // SAFETY: the collector only replaces whole values.
        space: unsafe { SPACES.get(owner.pid) }.map_or(0, |space| space.id),
        last: caller,
        ..StackHead::default()
    };
    let python = python_of(owner.pid, owner.parent);
    let frame = python.map_or(0, |space| python_stack::innermost_frame(space, owner.python_state));

    let window = WINDOW.get_ptr_mut(0)?;
    // SAFETY: it is a live map value, and only its one user writes to it.
    let mut hash = unsafe {
        let is_free = numbers::next(&raw mut (*window).users, 0) == Some(1);
        if is_free {
            (*window).page = u64::MAX;
        }
        let hash = walk_native(&mut head, null_mut(), if is_free { window } else { null_mut() });
        numbers::add(&raw mut (*window).users, 1u64.wrapping_neg());
        hash
    };
    if let Some(space) = python {
        hash = mix(hash, python_stack::hash(space, frame));
    }
    hash = mix(hash, state::counted(counter::STACK_EPOCH));
    if head.outcome == walk::NEEDS_RULE {
        owner.has_sent_pages = true;
        send_pages(owner.serial, head.last.sp).then_some(())?;
    // SAFETY: the value is copied at once.
    } else if let Some(&id) = unsafe { crate::state::SENT.get(hash) } {
        return Some(id);
    }
    head.is_remembered = (head.outcome != walk::NEEDS_RULE).into();

    output::admit(Share::Stacks, size_of::<Stack>() as u64)?;
    let mut entry = RING.reserve::<Stack>(0)?;
    // SAFETY: the entry is reserved, and any bytes are a `Stack`.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    (head.id, head.last) = (state::next_number(counter::LAST_STACK).unwrap_or(0), caller);
    walk_native(&mut head, record, null_mut());
    record.head = head;
    let is_described = python.is_none_or(|space| python_stack::write(space, frame, record));
    if !is_described {
        entry.discard(0);
        return None;
    }
    entry.submit(BPF_RB_FORCE_WAKEUP.into());
    if head.is_remembered != 0 {
        let _ = crate::state::SENT.insert(hash, head.id, BPF_ANY.into());
    }
    Some(head.id)
}
