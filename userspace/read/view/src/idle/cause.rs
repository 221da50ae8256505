//! Why a GPU was idle, and whose code that was.

use rocprof_bpf_model::{AgentId, Frame, Party, ProcessId, StackId};
use serde::Serialize;

use super::code;
use crate::{View, flames::outermost_first, heading};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Computing,
    Gil,
    Loader,
    OtherThread,
    File,
    Network,
    Sleeping,
    Compiling,
    Core,
    Throttled,
    Blocked,
    RocmCall,
    Launched,
    Requests,
    Unknown,
    Evicted,
    Peer,
    GarbageCollection,
}

impl Cause {
    /// Its name in JSON and in metrics, and the same in words.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Computing => ("computing", "computing"),
            Self::Gil => ("gil", "waiting for the GIL"),
            Self::Loader => ("loader", "waiting for another process"),
            Self::OtherThread => ("other_thread", "waiting for another thread"),
            Self::File => ("file", "reading or writing a file"),
            Self::Network => ("network", "waiting for the network"),
            Self::Sleeping => ("sleeping", "asleep"),
            Self::Compiling => ("compiling", "compiling or loading kernels"),
            Self::Core => ("core", "waiting for a core"),
            Self::Throttled => ("throttled", "throttled by its CPU limit"),
            Self::Blocked => ("blocked", "blocked"),
            Self::RocmCall => ("rocm_call", "in a ROCm call"),
            Self::Launched => ("launched", "launched, not yet started"),
            Self::Requests => ("requests", "waiting for requests"),
            Self::Evicted => ("evicted", "evicted by the driver"),
            Self::Peer => ("peer", "waiting for another rank"),
            Self::GarbageCollection => ("garbage_collection", "collecting garbage"),
            Self::Unknown => ("unknown", "not seen"),
        }
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn words(self) -> &'static str {
        self.names().1
    }
}

impl Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What some idle time is put down to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blame {
    pub process: ProcessId,
    pub gpu: AgentId,
    pub cause: Cause,
    /// Of the thread that went on to launch.
    pub stack: Option<StackId>,
    /// The last in the chain of those that it waited for, and where that one was.
    pub awaited: Option<Party>,
    pub awaited_stack: Option<StackId>,
    pub core_holder: Option<Party>,
}

fn own_frame(stack: Option<StackId>, view: &View) -> Option<&Frame> {
    code::own_frame(view.definitions().stacks.get(&stack?)?)
}

impl Blame {
    /// The line of the job's own that took the time.
    pub fn place<'a>(&self, view: &'a View) -> Option<&'a Frame> {
        own_frame(self.awaited_stack, view).or(own_frame(self.stack, view))
    }

    /// Where the launching thread was meanwhile, if that is another place.
    pub fn waiting_place<'a>(&self, view: &'a View) -> Option<&'a Frame> {
        own_frame(self.awaited_stack, view).and(own_frame(self.stack, view))
    }

    /// Who had what was waited for.
    pub fn other(&self, view: &View) -> Option<String> {
        let viewer = view.definitions().processes.get(&self.process)?;
        let party = if self.cause == Cause::Core { &self.core_holder } else { &self.awaited };
        Some(view.party_name(party.as_ref()?, viewer))
    }

    /// For a flame graph, the outermost first: the process, the cause, the launching thread's stack,
    /// and then whoever it waited for.
    pub fn path(&self, view: &View) -> Vec<Frame> {
        let definitions = view.definitions();
        let Some(process) = definitions.processes.get(&self.process) else { return Vec::new() };
        let frames = |id: Option<StackId>| {
            id.and_then(|id| definitions.stacks.get(&id)).map(outermost_first)
        };
        let name = |party| view.party_name(party, process);
        let mut path = vec![heading(&process.title()), heading(self.cause.words())];
        path.extend(frames(self.stack).into_iter().flatten());
        path.extend(self.awaited.as_ref().map(|party| heading(&format!("→ {}", name(party)))));
        path.extend(frames(self.awaited_stack).into_iter().flatten());
        path.extend(
            self.core_holder
                .as_ref()
                .map(|party| heading(&format!("→ {} had the core", name(party)))),
        );
        path
    }
}
