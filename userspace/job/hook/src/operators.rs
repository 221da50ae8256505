//! Has PyTorch's operators recorded among the calls of their threads.

use core::{
    ffi::CStr,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use rocprof_bpf_pytorch::{Export, LIBRARY, Observer, PyTorch, Recorder};
use rocprof_bpf_records::{
    in_process::stage,
    operators::MAX_RECORD_WORDS,
    regions::Regions,
    ring::{Bytes, bytes_flag, kind},
};

use crate::{
    calls, memory, objects, readable,
    system::now,
    thread::{Share, Thread},
};

const HEADER_WORDS: usize = size_of::<Bytes>() / 8;
/// The beginning and the end of a call each fit into so many.
const SHORT_WORDS: usize = 6;

static HAS_MET_PYTORCH: AtomicBool = AtomicBool::new(false);
/// Of the callbacks, while PyTorch has them.
static HANDLE: AtomicU64 = AtomicU64::new(0);

/// PyTorch is running an operator, so it is still there.
#[cold]
fn stop() {
    let handle = HANDLE.swap(0, Relaxed);
    if let Some(observer) = Observer::get().filter(|_| handle != 0) {
        // SAFETY: as said above, and only one thread gets the handle.
        unsafe { observer.stop(handle) };
    }
}

#[inline(always)]
fn send<const WORDS: usize>(thread: &mut Thread, record: &[u64]) -> bool {
    let header = Bytes {
        kind: kind::OPERATOR,
        flags: if thread.state.lost_last != 0 { bytes_flag::AFTER_LOSS } else { 0 },
        length: size_of_val(record) as u16,
        thread: 0,
        time: now(),
    };
    thread.stream.send(Share::Stacks, |places: &mut [u64; WORDS]| {
        let words = bytemuck::cast::<_, [u64; HEADER_WORDS]>(header)
            .into_iter()
            .chain(record.iter().copied());
        places.iter_mut().zip(words).for_each(|(place, word)| *place = word);
        size_of::<Bytes>() + size_of_val(record)
    })
}

impl Recorder for Thread {
    /// The child of a fork has no shared memory until it calls ROCm. So a loader's workers are left out.
    #[inline(always)]
    fn at_begin() -> Option<Self> {
        let memory = memory::if_shared()?;
        let switches = memory.switches();
        let stage = switches.stage.load(Relaxed);
        if stage == stage::OVER || memory.is_abandoned() {
            stop();
            return None;
        }
        let is_paused = Regions(switches.regions.load(Relaxed)).is_paused();
        if stage == stage::RECORDING && !is_paused { Self::entering() } else { None }
    }

    #[inline(always)]
    fn at_end() -> Option<Self> {
        memory::if_shared().and_then(|_| Self::entering())
    }

    #[inline(always)]
    fn audience(&self) -> u64 {
        self.memory.generation
    }

    #[inline(always)]
    fn send(&mut self, record: &[u64]) -> bool {
        let is_sent = match record.len() + HEADER_WORDS {
            ..=SHORT_WORDS => send::<SHORT_WORDS>(self, record),
            _ => send::<{ HEADER_WORDS + MAX_RECORD_WORDS }>(self, record),
        };
        if is_sent {
            self.state.lost_last = 0;
        } else {
            calls::lose_call(self);
        }
        is_sent
    }

    fn is_readable(page: u64) -> bool {
        readable::is_readable_now(page)
    }
}

fn export(name: &CStr) -> Option<Export> {
    let mut found = None;
    objects::find(|object| {
        found = object.export(name.to_bytes());
        found.is_some()
    });
    found
}

/// The loader's lock is held, and every object has been relocated. PyTorch makes its list of
/// callbacks at the first use, so its constructors need not have run.
pub fn look_for_pytorch() {
    let is_wanted = memory::if_shared()
        .is_some_and(|memory| memory.switches().records_operators.load(Relaxed) != 0);
    if !is_wanted
        || HAS_MET_PYTORCH.load(Relaxed)
        || objects::find(|object| object.soname() == LIBRARY).is_none()
    {
        return;
    }
    HAS_MET_PYTORCH.store(true, Relaxed);
    // SAFETY: every object has been relocated. PyTorch has unique symbols, so it is never unloaded.
    let state = match unsafe { PyTorch::recognize(&export) } {
        Ok(pytorch) => {
            let observer = Observer::new(pytorch);
            // SAFETY: a library is being loaded, so the process is not exiting.
            HANDLE.store(unsafe { observer.start::<Thread>() }, Relaxed);
            Some(observer.state()).filter(|state| state.unknown_python != 0)
        }
        Err(refusal) => Some(refusal),
    };
    if let Some((state, mut thread)) = state.and_then(|state| Some((state, Thread::entering()?))) {
        thread.send(&bytemuck::cast::<_, [u64; 3]>(state));
    }
}
