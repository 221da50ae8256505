//! Two ways to read the process's own memory.

use core::{cell::Cell, marker::PhantomData};

use bytemuck::Pod;
use rocprof_bpf_records::{cpython::Reader, stacks::PAGE_BYTES};

use crate::Recorder;

const PAGE: u64 = PAGE_BYTES as u64;

/// For what the calling thread keeps alive: its operator, that operator's inputs, and its frames.
#[derive(Clone, Copy)]
pub struct Live(());

impl Live {
    /// # Safety
    /// Only what the calling thread keeps alive is read with it.
    pub unsafe fn new() -> Self {
        Self(())
    }

    #[inline(always)]
    pub fn at<T: Pod>(self, address: u64) -> T {
        // SAFETY: by the contract of `new` the address is readable, and any bytes are a `T`.
        unsafe { (address as *const T).read_unaligned() }
    }

    /// So many bytes of a C string at most.
    #[inline(always)]
    pub fn text<'a>(self, address: u64, limit: usize) -> &'a [u8] {
        let start = address as *const u8;
        // SAFETY: by the contract of `new` it is readable up to its end. The reads are volatile, or
        // they would become `strlen`, which the hook may not call.
        unsafe {
            let length =
                (0..limit).take_while(|index| start.add(*index).read_volatile() != 0).count();
            core::slice::from_raw_parts(start, length)
        }
    }
}

impl Reader for Live {
    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        Some(self.at(address))
    }

    fn copy<const N: usize>(&self, to: &mut [u8; N], address: u64, bytes: u64) -> u32 {
        let count = N.min(bytes as usize);
        // SAFETY: by the contract of `new` they are readable, and `to` has room for that many.
        unsafe { (address as *const u8).copy_to_nonoverlapping(to.as_mut_ptr(), count) };
        count as u32
    }
}

/// For dictionaries, which another thread may change, so that a word of one is no longer an address.
/// It asks the kernel about each page, and remembers the answers for the moment that it is used.
pub struct Checked<R> {
    readable: [Cell<u64>; 32],
    recorder: PhantomData<R>,
}

impl<R: Recorder> Checked<R> {
    pub fn new() -> Self {
        Self { readable: [const { Cell::new(u64::MAX) }; 32], recorder: PhantomData }
    }

    fn is_readable(&self, page: u64) -> bool {
        self.readable.get(page as usize % self.readable.len()).is_some_and(|known| {
            if known.get() != page && R::is_readable(page) {
                known.set(page);
            }
            known.get() == page
        })
    }

    fn within(&self, address: u64, bytes: usize) -> Option<Live> {
        let end = address.checked_add(bytes as u64)?;
        let mut pages = address / PAGE..end.div_ceil(PAGE);
        (address != 0 && pages.all(|page| self.is_readable(page))).then_some(Live(()))
    }
}

impl<R: Recorder> Reader for Checked<R> {
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        self.within(address, size_of::<T>())?.read(address)
    }

    fn copy<const N: usize>(&self, to: &mut [u8; N], address: u64, bytes: u64) -> u32 {
        self.within(address, N.min(bytes as usize)).map_or(0, |live| live.copy(to, address, bytes))
    }
}
