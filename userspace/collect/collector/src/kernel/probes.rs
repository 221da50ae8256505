//! Loads the BPF programs, and reads and writes their maps.

use std::{io, os::fd::AsFd};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, RingBuf},
    programs::RawTracePoint,
};
use aya_log::EbpfLogger;
use rocprof_bpf_records::{
    maps::{FunctionSpec, ProcessState, Settings, ThreadState, counter},
    stacks::{MAX_REMEMBERED, Rule, RuleKey, Space},
};

use super::{
    Capabilities,
    object::{self, Code, Plain, put, ring_bytes, take},
    uprobes::{self, Attaching, Link, Loaded, Target},
};
use crate::{Config, Error, Scope};

fn object_for(attaching: Attaching) -> &'static [u8] {
    if attaching == Attaching::WithoutCookies { object::WITHOUT_COOKIES } else { object::USUAL }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    CallReturn,
    CallEntry,
    TextEntry,
    ShimEmit,
    /// Last, since it takes the verifier a while, and is loaded only if it is needed.
    StackEntry,
}

/// In the order of [`Program`].
const PROGRAM_NAMES: [&str; 5] =
    ["call_return", "call_entry", "text_entry", "shim_emit", "stack_entry"];

pub struct Probes {
    programs: Vec<Loaded>,
    functions: Array<MapData, Plain<FunctionSpec>>,
    counters: Array<MapData, u64>,
    threads: HashMap<MapData, u32, Plain<ThreadState>>,
    processes: HashMap<MapData, u32, Plain<ProcessState>>,
    ignored: HashMap<MapData, u32, u8>,
    /// `None` unless stacks are recorded.
    spaces: Option<HashMap<MapData, u32, Plain<Space>>>,
    rules: Option<HashMap<MapData, Plain<RuleKey>, Plain<Rule>>>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// Holds the tracepoints' links.
    _loaded: Ebpf,
}

fn load_uprobes(
    loaded: &Ebpf,
    with_stacks: bool,
    attaching: Attaching,
) -> Result<Vec<Loaded>, Error> {
    let code = Code::of(object_for(attaching), loaded)?;
    let names = &PROGRAM_NAMES[..Program::StackEntry as usize + usize::from(with_stacks)];
    let mut programs = object::load_together(names, |name| {
        let may_sleep = *name == "text_entry" && attaching != Attaching::WithoutCookies;
        uprobes::load(name, code.of_program(name), may_sleep, attaching).map_err(Error::refused)
    })?;
    if let Some(Map::ProgramArray(table)) = loaded.map("PROGRAMS") {
        for (index, program) in (0..).zip(&mut programs) {
            program
                .reach_through(code.of_program("pass_cookie"), table.fd().as_fd(), index)
                .map_err(Error::refused)?;
        }
    }
    Ok(programs)
}

impl Probes {
    pub fn load(config: &Config) -> Result<(Self, RingBuf<MapData>), Error> {
        let attaching = Capabilities::detect().attaching(&config.scope);
        if config.records_stacks && attaching == Attaching::WithoutCookies {
            return Err(Error::KernelLacks(
                "cannot walk stacks in a probe: remove --stacks, use Linux 6.0 or later",
            ));
        }
        let settings = Plain(Settings {
            start_paused: config.starts_paused.into(),
            may_ignore: (config.scope == Scope::Host).into(),
            ..object::settings(false)?
        });
        let remembered = if config.records_stacks { MAX_REMEMBERED } else { 1 };
        let mut loaded = EbpfLoader::new()
            .map_max_entries("RULES", remembered)
            .map_max_entries("SENT", remembered)
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("RING", ring_bytes())
            .load(object_for(attaching))
            .map_err(Error::refused)?;
        let programs = load_uprobes(&loaded, config.records_stacks, attaching)?;
        for (name, event) in
            [("thread_exit", "sched_process_exit"), ("process_exec", "sched_process_exec")]
        {
            let program = loaded.program_mut(name).ok_or_else(|| Error::Refused(name.into()))?;
            let program: &mut RawTracePoint = program.try_into().map_err(Error::refused)?;
            program.load().and_then(|()| program.attach(event)).map_err(Error::refused)?;
        }
        let ring = take(&mut loaded, "RING")?;
        let probes = Self {
            programs,
            functions: take(&mut loaded, "FUNCTIONS")?,
            counters: take(&mut loaded, "COUNTERS")?,
            threads: take(&mut loaded, "THREADS")?,
            processes: take(&mut loaded, "PROCESSES")?,
            ignored: take(&mut loaded, "IGNORED")?,
            spaces: config.records_stacks.then(|| take(&mut loaded, "SPACES")).transpose()?,
            rules: config.records_stacks.then(|| take(&mut loaded, "RULES")).transpose()?,
            logger: EbpfLogger::init(&mut loaded).map_err(Error::refused)?,
            _loaded: loaded,
        };
        Ok((probes, ring))
    }

    pub fn attach(&self, program: Program, target: Target<'_>) -> io::Result<Link> {
        uprobes::attach(&self.programs[program as usize], target)
    }

    pub fn define_function(&mut self, index: u32, spec: FunctionSpec) -> io::Result<()> {
        self.functions.set(index, Plain(spec), 0).map_err(io::Error::other)
    }

    pub fn counter(&self, index: u32) -> u64 {
        self.counters.get(&index, 0).unwrap_or(0)
    }

    pub fn suspend(&mut self, suspended: bool) -> io::Result<()> {
        self.counters.set(counter::SUSPENDED, u64::from(suspended), 0).map_err(io::Error::other)
    }

    pub fn thread(&self, key: u32) -> Option<ThreadState> {
        self.threads.get(&key, 0).ok().map(|state| state.0)
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadState> {
        self.threads.iter().filter_map(|entry| Some(entry.ok()?.1.0))
    }

    pub fn process(&self, key: u32) -> Option<ProcessState> {
        self.processes.get(&key, 0).ok().map(|state| state.0)
    }

    /// If the map is full, the process's records still arrive, and are dropped here instead.
    pub fn set_ignored(&mut self, serial: u32, ignored: bool) {
        put(&mut self.ignored, serial, ignored.then_some(1));
    }

    /// If the map is full, the process's stacks are sent raw.
    pub fn set_space(&mut self, pid: u32, space: Option<Space>) {
        if let Some(spaces) = &mut self.spaces {
            put(spaces, pid, space.map(Plain));
        }
    }

    pub fn add_rule(&mut self, key: RuleKey, rule: Rule) {
        if let Some(rules) = &mut self.rules {
            put(rules, Plain(key), Some(Plain(rule)));
        }
    }

    pub fn flush_log(&mut self) {
        self.logger.flush();
    }
}
