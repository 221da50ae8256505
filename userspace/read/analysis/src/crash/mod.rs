//! How a process died. A recording is read twice: for the `deaths`, and then for their `scene`s.
//!
//! - `memory`: whose an address was, and who held a GPU that was full. `tensors`: the same within PyTorch.

mod deaths;
mod memory;
mod scene;
mod tensors;

use deaths::{Death, Deaths};
pub use memory::{Held, Lack, Memory, Place, Relation};
use rocprof_bpf_model::{Event, FaultKind, Happening};
use rocprof_bpf_view::View;
use scene::Scene;
pub use scene::{InGraph, LastCall, Suspect, Thread};
use serde::Serialize;
pub use tensors::{HeldByModule, Tensors};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    MemoryFault,
    QueueError,
    HardwareException,
    OutOfMemory,
    Signal,
    /// It failed, or was asked to end, and nothing in the recording says why.
    Exit,
}

#[derive(Debug, Serialize)]
pub struct Crash {
    pub pid: u32,
    pub process: String,
    pub cause: Cause,
    pub summary: String,
    pub unix_ns: u64,
    pub gpu: Option<String>,
    /// Both are `None` if it outlived the recording, or its end is not known.
    pub signal: Option<u16>,
    pub exit_code: Option<u16>,
    pub address: Option<u64>,
    /// What the address is in or near. The likeliest is first.
    pub memory: Vec<Memory>,
    /// With no `memory`, the address was then never allocated.
    pub knows_all_memory: bool,
    /// The kernels and copies that may have been running. Any of them may be at fault.
    pub running: Vec<Suspect>,
    /// The first of those that had not begun.
    pub queued: Vec<Suspect>,
    pub queued_count: usize,
    pub out_of_memory: Option<Lack>,
    pub threads: Vec<Thread>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Crashes {
    pub host: String,
    /// The earliest first, since the other ranks of a job die of the first.
    pub crashes: Vec<Crash>,
}

impl Crash {
    fn of(death: &Death, scene: Scene, view: &View) -> Self {
        let definitions = view.definitions();
        let process = definitions.processes.get(&death.process);
        let what = death.incident.as_ref().map(|incident| &incident.what);
        let fault = death.fault();
        let signal = death.end.as_ref().and_then(|end| end.signal());
        let cause = match (fault.map(|fault| fault.kind), what) {
            (Some(FaultKind::Memory { .. }), _) => Cause::MemoryFault,
            (Some(FaultKind::Queue { .. }), _) => Cause::QueueError,
            (Some(FaultKind::Hardware { .. }), _) => Cause::HardwareException,
            (None, Some(_)) => Cause::OutOfMemory,
            _ if death.end.as_ref().is_some_and(|end| end.crash_signal().is_some()) => {
                Cause::Signal
            }
            _ => Cause::Exit,
        };
        let exit_code =
            death.end.as_ref().filter(|_| signal.is_none()).map(|end| end.wait_status >> 8);
        let summary = match (what, signal) {
            (Some(what), _) => what.to_string(),
            (None, Some(signal)) => format!("ended by signal {signal}"),
            (None, None) => format!("exited with status {}", exit_code.unwrap_or(0)),
        };
        let gpu = death.incident.as_ref().and_then(|incident| incident.gpu);
        let mut notes = scene.notes(death, view);
        let (running, mut queued) = scene.suspects(death, view);
        let queued_count = queued.len();
        queued.truncate(scene::MAX_QUEUED_NAMED);
        let out_of_memory = if let Some(Happening::OutOfMemory(exhaustion)) = what {
            notes.extend(exhaustion.caveat.clone());
            Some(Lack::of(exhaustion, death.time, view))
        } else {
            None
        };
        Self {
            pid: process.map_or(0, |process| process.pid.host),
            process: process.map(|process| process.title()).unwrap_or_default(),
            cause,
            summary,
            unix_ns: definitions.start.unix(death.time),
            gpu: gpu.map(|gpu| view.gpu_address(Some(gpu)).to_string()),
            signal,
            exit_code,
            address: fault.and_then(|fault| fault.kind.address()),
            memory: fault.map(|fault| Memory::around(fault, death.time, view)).unwrap_or_default(),
            knows_all_memory: fault.is_some_and(|fault| fault.knows_all_blocks),
            running,
            queued,
            queued_count,
            out_of_memory,
            threads: scene.threads(death, view),
            notes,
        }
    }
}

impl Crashes {
    /// `read` shows each event of the recording to the function that it is given.
    pub fn of<E>(mut read: impl FnMut(&mut dyn FnMut(&Event)) -> Result<(), E>) -> Result<Self, E> {
        let mut view = View::default();
        let mut deaths = Deaths::default();
        read(&mut |event| {
            view.observe(event);
            deaths.observe(&view.entry(event));
        })?;
        let mut scenes: Vec<_> =
            deaths.finish().into_iter().map(|death| (death, Scene::default())).collect();
        if !scenes.is_empty() {
            read(&mut |event| {
                let owner = view.definitions().owner(event);
                let concerned =
                    scenes.iter_mut().filter(|(it, _)| owner.is_none_or(|id| id == it.process));
                concerned.for_each(|(death, scene)| scene.observe(event, death, &view));
            })?;
        }
        let crashes = scenes.into_iter().map(|(death, scene)| Crash::of(&death, scene, &view));
        Ok(Self { host: view.definitions().start.hostname.clone(), crashes: crashes.collect() })
    }

    /// Leaves out the processes whose end nothing explains.
    pub fn only_explained(mut self) -> Self {
        self.crashes.retain(|crash| crash.cause != Cause::Exit);
        self
    }
}
