//! Loads the BPF programs of `--cpu`. They have maps and a ring of their own, so that they work
//! beside either way of tracing calls, and cannot crowd a call out.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use aya::{
    EbpfLoader,
    maps::{Array, HashMap, MapData, RingBuf},
};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};
use rocprof_bpf_records::{
    cpu::{Followed, FollowedThread, Turn},
    maps::{MAX_PROCESSES, MAX_THREADS, Settings, counter},
    stacks::{MAX_REMEMBERED, Rule, RuleKey, Space},
    windows::PERIOD_NS,
};

use super::{
    now,
    object::{self, Code, Plain, put, take},
    perf,
    programs::{self, Kind},
};
use crate::{Error, host::clock};

/// Each with its tracepoint. The one with none runs on a timer.
const PROGRAMS: [(&str, Option<&CStr>); 4] = [
    ("thread_switch", Some(c"sched_switch")),
    ("thread_waking", Some(c"sched_waking")),
    ("thread_start", Some(c"sched_wakeup_new")),
    ("thread_sample", None),
];

pub struct SchedulerProbes {
    links: Vec<OwnedFd>,
    counters: Array<MapData, u64>,
    followed: HashMap<MapData, u32, Plain<Followed>>,
    threads: HashMap<MapData, u64, Plain<FollowedThread>>,
    spaces: HashMap<MapData, u32, Plain<Space>>,
    rules: HashMap<MapData, Plain<RuleKey>, Plain<Rule>>,
}

fn attach_to_tracepoint(program: &OwnedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: `bpf_attr` is plain integers, and the name outlives the call.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        attributes.raw_tracepoint.name = tracepoint.as_ptr() as u64;
        attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        programs::bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes)
    }
}

fn attach_to_timers(program: &OwnedFd, period_nanoseconds: u32) -> io::Result<Vec<OwnedFd>> {
    let attach = |core: u32| {
        let timer = perf::open(perf::timer(period_nanoseconds), perf::ANY, core as i32)?;
        perf::set_program(&timer, program).map(|()| timer)
    };
    perf::online_cores()?.into_iter().map(attach).collect()
}

fn load_and_attach(code: &Code, period_nanoseconds: u32) -> Result<Vec<OwnedFd>, Error> {
    let links = object::load_together(&PROGRAMS, |(name, tracepoint)| {
        let program_type = match tracepoint {
            Some(_) => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            None => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
        };
        let kind = Kind { program_type, attach_type: 0, may_sleep: false };
        let program = programs::load(name, code.of_program(name), kind).map_err(Error::refused)?;
        let links = match tracepoint {
            Some(tracepoint) => attach_to_tracepoint(&program, tracepoint).map(|link| vec![link]),
            None => attach_to_timers(&program, period_nanoseconds),
        };
        links.map_err(Error::system("watch the scheduler"))
    })?;
    Ok(links.into_iter().flatten().collect())
}

impl SchedulerProbes {
    /// `budget` is the share of a thread's time that following it may take.
    pub fn start(
        period_nanoseconds: u32,
        budget: Option<f64>,
    ) -> Result<(Self, RingBuf<MapData>), Error> {
        let (time, since_1970) = clock::both();
        let settings = Plain(Settings {
            thread_allowance_ns: budget.map_or(u64::MAX, |share| (share * PERIOD_NS as f64) as u64),
            wall_clock_lead_ns: since_1970.wrapping_sub(time.0),
            ..object::settings(true)?
        });
        let mut loaded = EbpfLoader::new()
            .map_max_entries("FOLLOWED", MAX_PROCESSES)
            .map_max_entries("FOLLOWED_THREADS", MAX_THREADS)
            .map_max_entries("RULES", MAX_REMEMBERED)
            .map_max_entries("SENT", MAX_REMEMBERED)
            .map_max_entries("RING", object::ring_bytes())
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .load(object::USUAL)
            .map_err(Error::refused)?;
        let probes = Self {
            links: load_and_attach(&Code::of(object::USUAL, &loaded)?, period_nanoseconds)?,
            counters: take(&mut loaded, "COUNTERS")?,
            followed: take(&mut loaded, "FOLLOWED")?,
            threads: take(&mut loaded, "FOLLOWED_THREADS")?,
            spaces: take(&mut loaded, "SPACES")?,
            rules: take(&mut loaded, "RULES")?,
        };
        Ok((probes, take(&mut loaded, "RING")?))
    }

    pub fn follow(&mut self, pid: u32) -> io::Result<()> {
        let followed = Followed { since: now().0, traced: pid, padding: 0 };
        self.followed.insert(pid, Plain(followed), 0).map_err(io::Error::other)
    }

    pub fn unfollow(&mut self, pid: u32) {
        put(&mut self.followed, pid, None);
    }

    pub fn set_space(&mut self, pid: u32, space: Option<Space>) {
        put(&mut self.spaces, pid, space.map(Plain));
    }

    pub fn add_rule(&mut self, key: RuleKey, rule: Rule) {
        put(&mut self.rules, Plain(key), Some(Plain(rule)));
    }

    pub fn open_turns(&self) -> Vec<Turn> {
        self.threads.iter().flatten().map(|(_, thread)| thread.0.turn).collect()
    }

    pub fn losses(&self) -> u64 {
        self.counters.get(&counter::LOSSES, 0).unwrap_or(0)
    }

    /// Every stack is sent again, under a new id.
    pub fn begin_epoch(&mut self, epoch: u64) {
        let _ = self.counters.set(counter::STACK_EPOCH, epoch, 0);
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }
}
