//! The events, and the ids and settings that span processes.

use rocprof_bpf_inspect::Plan;
use rocprof_bpf_model::{
    Agent, AgentId, Domain, Domains, EnumerationId, Event, Format, Function, Gap, GapReason,
    PciAddress, ProcessId, Span, StackId, Start, Time,
};
use rocprof_bpf_records::regions::Regions;
use rocprof_bpf_symbols::{actions::Action, catalogue};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{budget::Budget, operator_output::OperatorOutput, pauses::Pauses, source::Request};

/// A process can claim any agents, so their number is bounded.
const MAX_AGENTS: usize = 1024;

pub struct Output {
    pub events: Vec<Event>,
    pub requests: Vec<Request>,
    /// Stacks that the probes sent again under a new id, and whether more than one call will use it.
    pub stack_aliases: FxHashMap<u32, (StackId, bool)>,
    pub start: Time,
    pub stop: Time,
    pub last_tick: Time,
    pub domains: Domains,
    /// A flag has asked for them, so their lack is a gap. By default they are taken if they come.
    pub expects_driver_events: bool,
    /// As each process begins.
    pub regions: Regions,
    /// Whether processes that lack the shim are given it.
    pub injects: bool,
    pub budget: Option<Budget>,
    pub plan: Option<Plan>,
    /// By pid.
    pub orders_ended: FxHashSet<u32>,
    pub suspensions: Pauses,
    pub operators: OperatorOutput,
    /// Those of the functions that the budget has dropped for every process, future ones too.
    pub dropped_actions: Vec<Action>,
    /// Calls that wait for a shim, in all processes.
    pub held_calls: usize,
    agents: Vec<Agent>,
    functions_defined: Vec<bool>,
    enumerations_defined: FxHashSet<EnumerationId>,
    last_id: u32,
    last_activity: u64,
}

impl Output {
    pub fn new(start: Start, regions: Regions, agents: Vec<Agent>) -> Self {
        let mut output = Self {
            start: start.time,
            stop: Time(u64::MAX),
            last_tick: start.time,
            domains: start.domains,
            expects_driver_events: !start.omits_chatty_calls
                && start.domains.contains_any(&Domain::KFD),
            events: vec![Event::Start(start)],
            requests: Vec::new(),
            stack_aliases: FxHashMap::default(),
            regions,
            injects: false,
            budget: None,
            plan: None,
            orders_ended: FxHashSet::default(),
            suspensions: Pauses::default(),
            operators: OperatorOutput::default(),
            dropped_actions: Vec::new(),
            held_calls: 0,
            agents: Vec::new(),
            functions_defined: Vec::new(),
            enumerations_defined: FxHashSet::default(),
            last_id: 0,
            last_activity: 0,
        };
        for agent in agents {
            output.agent(agent);
        }
        output
    }

    #[inline(always)]
    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn gap(&mut self, process: Option<ProcessId>, span: Span, reason: GapReason) {
        let span = Span::between(span.start.max(self.start), span.end().min(self.stop));
        if span.nanoseconds > 0 {
            self.push(Event::Gap(Gap { process, span, reason }));
        }
    }

    /// Of the stack that a call names.
    pub fn stack_id(&mut self, sent: u32) -> StackId {
        let Some(&(id, lasts)) = self.stack_aliases.get(&sent) else { return StackId(sent) };
        if !lasts {
            self.stack_aliases.remove(&sent);
        }
        id
    }

    pub fn traces_gpu(&self) -> bool {
        self.domains.contains_any(&Domain::GPU)
    }

    pub fn wants_operators(&self) -> bool {
        self.domains.contains(Domain::Operator) || self.operators.is_only_counted
    }

    pub fn is_within_trace(&self, time: Time) -> bool {
        self.start <= time && time <= self.stop
    }

    /// For a process, thread or kernel.
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub fn next_activity(&mut self) -> u64 {
        self.last_activity += 1;
        self.last_activity
    }

    /// The host's id for a GPU with this PCI address, or a CPU with this node number.
    pub fn agent(&mut self, described: Agent) -> Option<&Agent> {
        let is_same = |known: &Agent| {
            known.pci == described.pci && (known.is_gpu() || known.node == described.node)
        };
        let index = self.agents.iter().position(is_same).unwrap_or(self.agents.len());
        match self.agents.get_mut(index) {
            // The driver's topology has no product names.
            Some(known) if known.product.is_empty() && !described.product.is_empty() => {
                known.product = described.product;
                if known.name.is_empty() {
                    known.name = described.name;
                }
            }
            Some(_) => return self.agents.get(index),
            None if index >= MAX_AGENTS => return None,
            None => self.agents.push(Agent { id: AgentId(index as u32), ..described }),
        }
        self.events.push(Event::Agent(self.agents[index].clone()));
        self.agents.get(index)
    }

    pub fn gpu_at(&self, address: PciAddress) -> Option<AgentId> {
        Some(self.agents.iter().find(|agent| agent.pci == Some(address))?.id)
    }

    pub fn known_agent(&self, id: AgentId) -> Option<&Agent> {
        self.agents.get(id.0 as usize)
    }

    #[inline]
    pub fn define(&mut self, function: &Function) {
        let index = function.id.0 as usize;
        if self.functions_defined.get(index) == Some(&true) {
            return;
        }
        self.functions_defined.resize(self.functions_defined.len().max(index + 1), false);
        self.functions_defined[index] = true;
        for format in function.parameters.iter().map(|it| it.format).chain(function.returns) {
            if let Format::Named(id) = format
                && self.enumerations_defined.insert(id)
            {
                self.push(Event::Enumeration(catalogue::enumeration(id)));
            }
        }
        self.push(Event::Function(function.clone()));
    }
}
