//! The links of one file for one audience.
//!
//! A link's probes cannot be changed. To drop a function, links without it are made, and then the
//! old ones closed. The probes tell by the generation in their cookies when both see one call.

use std::{
    io,
    os::fd::BorrowedFd,
    sync::atomic::{AtomicU16, Ordering},
};

use rocprof_bpf_model::FunctionId;
use rocprof_bpf_records::maps::cookie;

use rocprof_bpf_symbols::exports::Site;

use crate::kernel::{Link, Probes, Program, Target};

pub struct Probe {
    pub offset: u64,
    pub cookie: u64,
    pub entry: Program,
    pub may_be_dropped: bool,
}

/// What the cookie says of the code around a site that the library calls itself.
pub fn own_code_bits(site: &Site) -> u64 {
    let Some((before, after)) = site.own_code else { return 0 };
    // A file's offsets and its addresses lie alike within a page.
    let page = site.offset >> 12;
    let first = (site.offset - before) >> 12;
    let last = (site.offset + after - 1) >> 12;
    (last - first + 1) << cookie::OWN_PAGES_SHIFT | (page - first) << cookie::OWN_PAGES_BEFORE_SHIFT
}

impl Probe {
    pub fn is_of(&self, function: FunctionId) -> bool {
        self.may_be_dropped && u32::from(self.cookie as u16) == function.0
    }
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub file: BorrowedFd<'a>,
    pub semaphore: Option<u64>,
    pub process: Option<u32>,
    pub with_returns: bool,
}

/// Entries before returns, which is the order in which they must go, or a call would stay open.
pub fn make<'a>(
    probes: impl Iterator<Item = &'a Probe> + Clone,
    place: Place<'_>,
    kernel: &Probes,
) -> io::Result<Vec<Link>> {
    use Program::{CallEntry, CallReturn, ShimEmit, StackEntry, TextEntry};
    static LAST_GENERATION: AtomicU16 = AtomicU16::new(0);
    let generation = (u64::from(LAST_GENERATION.fetch_add(1, Ordering::Relaxed)) + 1)
        << cookie::GENERATION_SHIFT;
    let Place { file, semaphore, process, with_returns } = place;
    let mut links = Vec::new();
    for program in [CallReturn, CallEntry, TextEntry, StackEntry, ShimEmit] {
        let all = probes.clone().filter_map(|probe| {
            let cookie = probe.cookie
                | if with_returns { 0 } else { cookie::ENTRY_ONLY }
                | if probe.may_be_dropped { generation } else { 0 };
            let returns = cookie & cookie::ENTRY_ONLY == 0 && probe.entry != ShimEmit;
            (program == probe.entry || (program == CallReturn && returns))
                .then_some((probe.offset, cookie))
        });
        let probes = &all.collect::<Vec<_>>();
        if !probes.is_empty() {
            let link = kernel.attach(program, Target { file, probes, semaphore, process });
            links.insert(0, link.map_err(gone_is_not_found)?);
        }
    }
    Ok(links)
}

fn gone_is_not_found(error: io::Error) -> io::Error {
    if error.raw_os_error() == Some(libc::ESRCH) { io::ErrorKind::NotFound.into() } else { error }
}

/// Each link takes the kernel a tenth of a second, which the ring buffer cannot wait for.
pub fn close_meanwhile(links: Vec<Link>) {
    if !links.is_empty() {
        let _ = std::thread::Builder::new().name("closing".into()).spawn(move || drop(links));
    }
}

/// In any order.
pub fn close_side_by_side(links: impl Iterator<Item = Link>) {
    std::thread::scope(|scope| {
        for link in links {
            let _ = std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, move || drop(link));
        }
    });
}
