//! Looks definitions up by id.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    Agent, AgentId, Enumeration, EnumerationId, Event, Function, FunctionId, Id, Kernel, KernelId,
    Named, Naming, Operator, OperatorId, Process, ProcessId, Stack, StackId, Start, Thread,
    ThreadId,
};

/// The latest definition of everything in the events that it was shown.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub start: Start,
    pub agents: BTreeMap<AgentId, Agent>,
    pub processes: BTreeMap<ProcessId, Process>,
    pub threads: FxHashMap<ThreadId, Thread>,
    pub functions: FxHashMap<FunctionId, Function>,
    pub enumerations: FxHashMap<EnumerationId, Enumeration>,
    pub kernels: FxHashMap<KernelId, Kernel>,
    pub stacks: FxHashMap<StackId, Stack>,
    pub operators: FxHashMap<OperatorId, Operator>,
    pub given_names: FxHashMap<(ProcessId, Named), String>,
}

impl Definitions {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(start) => self.start = start.clone(),
            Event::Agent(agent) => drop(self.agents.insert(agent.id, agent.clone())),
            Event::Process(process) => drop(self.processes.insert(process.id, process.clone())),
            Event::Thread(thread) => drop(self.threads.insert(thread.id, thread.clone())),
            Event::Function(function) => drop(self.functions.insert(function.id, function.clone())),
            Event::Enumeration(enumeration) => {
                drop(self.enumerations.insert(enumeration.id, enumeration.clone()))
            }
            Event::Kernel(kernel) => drop(self.kernels.insert(kernel.id, kernel.clone())),
            Event::Stack(stack) => drop(self.stacks.insert(stack.id, stack.clone())),
            Event::Operator(operator) => drop(self.operators.insert(operator.id, operator.clone())),
            Event::Naming(naming) => {
                if let Some(process) = self.process_of(naming.thread) {
                    self.given_names.insert((process, naming.target), naming.name.clone());
                }
            }
            _ => {}
        }
    }

    /// The event that defines `id`.
    pub fn event(&self, id: Id) -> Option<Event> {
        match id {
            Id::Agent(id) => self.agents.get(&id).cloned().map(Event::Agent),
            Id::Enumeration(id) => self.enumerations.get(&id).cloned().map(Event::Enumeration),
            Id::Function(id) => self.functions.get(&id).cloned().map(Event::Function),
            Id::Process(id) => self.processes.get(&id).cloned().map(Event::Process),
            Id::Thread(id) => self.threads.get(&id).cloned().map(Event::Thread),
            Id::Kernel(id) => self.kernels.get(&id).cloned().map(Event::Kernel),
            Id::Stack(id) => self.stacks.get(&id).cloned().map(Event::Stack),
            Id::Operator(id) => self.operators.get(&id).cloned().map(Event::Operator),
        }
    }

    /// Events that make the same definitions again, but for the start.
    pub fn all(&self) -> impl Iterator<Item = Event> {
        let names = self.threads.keys().flat_map(|thread| self.namings(*thread));
        // An operator has a higher id than the one around it, which must be defined first.
        let operators = BTreeMap::from_iter(&self.operators);
        (self.agents.values().cloned().map(Event::Agent))
            .chain(self.enumerations.values().cloned().map(Event::Enumeration))
            .chain(self.functions.values().cloned().map(Event::Function))
            .chain(self.processes.values().cloned().map(Event::Process))
            .chain(self.threads.values().cloned().map(Event::Thread))
            .chain(self.kernels.values().cloned().map(Event::Kernel))
            .chain(self.stacks.values().cloned().map(Event::Stack))
            .chain(operators.into_values().cloned().map(Event::Operator))
            .chain(names)
    }

    /// The names that a thread was given, and those that its process gave to other things.
    pub fn namings(&self, thread: ThreadId) -> impl Iterator<Item = Event> {
        let process = self.process_of(thread);
        self.given_names.iter().filter_map(move |(&(owner, target), name)| {
            let is_anothers = matches!(target, Named::Thread(other) if other != thread);
            (Some(owner) == process && !is_anothers)
                .then(|| Event::Naming(Naming { thread, target, name: name.clone() }))
        })
    }

    /// Whose event it is.
    #[inline]
    pub fn owner(&self, event: &Event) -> Option<ProcessId> {
        match event {
            Event::Coverage(coverage) => Some(coverage.process),
            Event::Gap(gap) => gap.process,
            Event::Loss(loss) => loss.process,
            Event::ProcessEnd(end) => Some(end.process),
            Event::Incident(incident) => Some(incident.process),
            Event::Measurement(measurement) => Some(measurement.process),
            _ => self.process_of(event.thread()?),
        }
    }

    pub fn process_of(&self, thread: ThreadId) -> Option<ProcessId> {
        self.threads.get(&thread).map(|thread| thread.process)
    }

    /// The name that the application gave the thread, or else the system's.
    pub fn thread_name<'a>(&'a self, thread: &'a Thread) -> &'a str {
        self.given_names.get(&(thread.process, Named::Thread(thread.id))).unwrap_or(&thread.name)
    }

    /// Counts a host's GPUs, or CPUs, from 0 in the order of their nodes.
    pub fn ordinal(&self, agent: &Agent) -> usize {
        let is_earlier = |other: &&Agent| (other.node, other.id) < (agent.node, agent.id);
        self.agents
            .values()
            .filter(is_earlier)
            .filter(|other| other.property(Agent::HOST) == agent.property(Agent::HOST))
            .filter(|other| other.is_gpu() == agent.is_gpu())
            .count()
    }
}
