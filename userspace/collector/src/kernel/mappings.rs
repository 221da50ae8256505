//! News from the kernel of each file that any process maps as code.
//!
//! This is perf's side band: it never holds a process up.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering},
};

use bytemuck::{Pod, Zeroable};
use perf_event_open_sys::bindings as perf;
use rocprof_bpf_model::Time;
use rocprof_bpf_symbols::library::Library;
use rustix::mm;

const PAGE_BYTES: usize = 4096;
const DATA_BYTES: usize = 16 * PAGE_BYTES;

/// A file that a process has mapped as code.
#[derive(Debug)]
pub struct Mapped {
    pub pid: u32,
    pub time: Time,
    pub inode: u64,
    pub path: String,
    pub library: Option<&'static Library>,
}

/// `PERF_RECORD_MMAP2`. The path follows, and the time ends the record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    header: u64,
    pid: u32,
    tid: u32,
    place_and_device: [u64; 4],
    inode: u64,
    generation_and_flags: [u64; 2],
}

struct CpuRing {
    event: OwnedFd,
    pages: NonNull<perf::perf_event_mmap_page>,
}

impl CpuRing {
    fn open(cpu: u32) -> io::Result<Self> {
        let mut attributes = perf::perf_event_attr {
            size: size_of::<perf::perf_event_attr>() as u32,
            type_: perf::PERF_TYPE_SOFTWARE,
            config: perf::PERF_COUNT_SW_DUMMY.into(),
            sample_type: perf::PERF_SAMPLE_TIME.into(),
            clockid: libc::CLOCK_BOOTTIME,
            ..Default::default()
        };
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_sample_id_all(1);
        attributes.set_use_clockid(1);
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes state their own size; the result is a new descriptor, and the
        // mapping is a new one of it.
        unsafe {
            let event = match perf_event_open_sys::perf_event_open(
                &mut attributes,
                -1,
                cpu as i32,
                -1,
                flags,
            ) {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            };
            let access = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
            let bytes = PAGE_BYTES + DATA_BYTES;
            let pages =
                mm::mmap(std::ptr::null_mut(), bytes, access, mm::MapFlags::SHARED, &event, 0)?;
            Ok(Self { event, pages: NonNull::new_unchecked(pages.cast()) })
        }
    }

    /// Takes the records that have arrived.
    fn take(&mut self) -> Vec<u8> {
        let page = self.pages.as_ptr();
        // SAFETY: the kernel writes the head, and leaves the bytes from tail to head alone.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*page).data_head).load(Ordering::Acquire);
            let tail = AtomicU64::from_ptr(&raw mut (*page).data_tail);
            let data = page.cast::<u8>().add(PAGE_BYTES);
            let offsets = tail.load(Ordering::Relaxed)..head;
            let bytes = offsets.map(|offset| *data.add(offset as usize % DATA_BYTES)).collect();
            tail.store(head, Ordering::Release);
            bytes
        }
    }
}

impl Drop for CpuRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing refers to it.
        let _ = unsafe { mm::munmap(self.pages.as_ptr().cast(), PAGE_BYTES + DATA_BYTES) };
    }
}

pub struct MappingWatch {
    rings: Vec<CpuRing>,
}

impl MappingWatch {
    pub fn start() -> io::Result<Self> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let rings = cpus.into_iter().map(CpuRing::open).collect::<io::Result<Vec<_>>>()?;
        Ok(Self { rings })
    }

    /// One becomes readable when there is news.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.event.as_fd())
    }

    /// The news, and whether the kernel had to drop some.
    pub fn take(&mut self) -> (Vec<Mapped>, bool) {
        let mut news = Vec::new();
        let mut dropped = false;
        for bytes in self.rings.iter_mut().map(CpuRing::take) {
            let mut rest = &bytes[..];
            while let Some(&[kind, _, _, _, _, _, low, high]) = rest.first_chunk() {
                let length = usize::from(u16::from_le_bytes([low, high])).max(8);
                let Some(record) = rest.split_off(..length) else { break };
                match kind.into() {
                    perf::PERF_RECORD_MMAP2 => news.extend(parse(record)),
                    perf::PERF_RECORD_LOST => dropped = true,
                    _ => {}
                }
            }
        }
        (news, dropped)
    }
}

fn parse(record: &[u8]) -> Option<Mapped> {
    let (fixed, rest) = record.split_at_checked(size_of::<Record>())?;
    let Record { pid, inode, .. } = bytemuck::pod_read_unaligned(fixed);
    let (padded_path, time) = rest.split_last_chunk()?;
    let path = padded_path.split(|byte| *byte == 0).next()?;
    let library = Library::of_file(path);
    let time = Time(u64::from_le_bytes(*time));
    let path = String::from_utf8_lossy(path).into_owned();
    (inode != 0).then_some(Mapped { pid, time, inode, path, library })
}
