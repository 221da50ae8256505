//! Builds streams of events for tests that need no root or ROCm.
//!
//! ```
//! use stream_builder::{MS, Stream};
//!
//! let mut stream = Stream::on("node-1");
//! let gpu = stream.gpu();
//! let trainer = stream.process("train", 4000, &[]);
//! stream.kernel(trainer, gpu, "gemm", 10 * MS..12 * MS);
//! assert!(stream.ended_at(20 * MS).len() > 4);
//! ```
//!
//! Times are nanoseconds since the trace began. Whatever an event refers to is defined before it.

pub mod busy_host;
mod functions;
mod operators;
pub mod ranks;

use std::{collections::HashMap, ops::Range};

use rocprof_bpf_model::{
    Agent, AgentId, Awaited, Call, CallRef, Correlation, Coverage, CpuSample, Direction, Dispatch,
    Domain, Ending, Event, Extent, Frame, FunctionId, Gap, GapReason, Kernel, KernelId, Level,
    Marker, MarkerKind, MemoryCopy, Operator, Origin, Party, PciAddress, Process, ProcessEnd,
    ProcessId, Span, Stack, StackId, Start, Status, SystemId, Thread, ThreadId, Time, Timing, Turn,
    Wait, recording::Writer,
};

pub use operators::operator;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// The wall clock when each stream begins, in nanoseconds since 1970.
pub const UNIX_START: u64 = 1_800_000_000 * SECOND;
/// The host has been up for so long by then.
const UPTIME: u64 = 1_000 * SECOND;

pub fn time(since_start: u64) -> Time {
    Time(UPTIME + since_start)
}

pub fn span(when: Range<u64>) -> Span {
    Span::between(time(when.start), time(when.end))
}

/// A process, and its one thread.
#[derive(Clone, Copy, Debug)]
pub struct Actor {
    pub process: ProcessId,
    pub thread: ThreadId,
}

pub struct Stream {
    events: Vec<Event>,
    actors: Vec<Actor>,
    gpus: u32,
    calls: u64,
    dispatches: u64,
    functions: HashMap<String, FunctionId>,
    kernels: HashMap<(ProcessId, String), KernelId>,
    stacks: HashMap<String, StackId>,
    operators: Vec<Operator>,
}

impl Stream {
    pub fn on(hostname: &str) -> Self {
        let start = Start {
            time: time(0),
            unix_nanoseconds: UNIX_START,
            hostname: hostname.into(),
            domains: Domain::all().collect(),
            ..Start::default()
        };
        Self {
            events: vec![Event::Start(start), Event::Enumeration(functions::results())],
            actors: Vec::new(),
            gpus: 0,
            calls: 0,
            dispatches: 0,
            functions: HashMap::new(),
            kernels: HashMap::new(),
            stacks: HashMap::new(),
            operators: Vec::new(),
        }
    }

    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    /// The first is at 0000:01:00.0, and the next at 0000:02:00.0.
    pub fn gpu(&mut self) -> AgentId {
        self.gpu_of("")
    }

    pub fn gpu_of(&mut self, product: &str) -> AgentId {
        self.gpus += 1;
        let id = AgentId(self.gpus);
        let pci = Some(PciAddress { domain: 0, location: self.gpus << 8 });
        self.push(Event::Agent(Agent {
            id,
            node: self.gpus,
            pci,
            product: product.into(),
            ..Agent::default()
        }));
        id
    }

    pub fn process(&mut self, name: &str, pid: u32, labels: &[(&str, &str)]) -> Actor {
        let number = self.actors.len() as u32 + 1;
        let actor = Actor { process: ProcessId(number), thread: ThreadId(number) };
        let pid = SystemId { host: pid, inner: pid };
        self.push(Event::Process(Process {
            id: actor.process,
            pid,
            started: time(0),
            name: name.into(),
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Process::default()
        }));
        let thread =
            Thread { id: actor.thread, process: actor.process, tid: pid, name: name.into() };
        self.push(Event::Thread(thread));
        self.actors.push(actor);
        actor
    }

    fn function(&mut self, name: &str) -> FunctionId {
        if let Some(id) = self.functions.get(name) {
            return *id;
        }
        let id = FunctionId(self.functions.len() as u32);
        self.functions.insert(name.into(), id);
        self.push(Event::Function(functions::described(id, name)));
        id
    }

    /// One that succeeds.
    pub fn call(&mut self, actor: Actor, name: &str, when: Range<u64>) -> &mut Call {
        self.calls += 1;
        let call = Call {
            thread: actor.thread,
            function: self.function(name),
            correlation: Correlation(self.calls),
            span: span(when),
            ending: Ending::Returned(0),
            ..Call::default()
        };
        self.push(Event::Call(call));
        let Some(Event::Call(call)) = self.events.last_mut() else { unreachable!() };
        call
    }

    pub fn range(&mut self, actor: Actor, message: &str, when: Range<u64>) {
        self.calls += 1;
        self.push(Event::Marker(Marker {
            thread: actor.thread,
            correlation: Correlation(self.calls),
            span: span(when),
            kind: MarkerKind::Nested,
            extent: Extent::Whole,
            message: message.into(),
            is_cut: false,
        }));
    }

    fn kernel_id(&mut self, process: ProcessId, symbol: &str) -> KernelId {
        let key = (process, symbol.to_owned());
        if let Some(id) = self.kernels.get(&key) {
            return *id;
        }
        let id = KernelId(self.kernels.len() as u32 + 1);
        self.kernels.insert(key, id);
        let symbol = symbol.into();
        self.push(Event::Kernel(Kernel { id, process, symbol, ..Kernel::default() }));
        id
    }

    /// It is submitted as it starts, and no call is its cause.
    pub fn kernel(
        &mut self,
        actor: Actor,
        gpu: AgentId,
        symbol: &str,
        when: Range<u64>,
    ) -> &mut Dispatch {
        self.dispatches += 1;
        let origin =
            Origin { thread: actor.thread, submitted: time(when.start), ..Origin::default() };
        let dispatch = Dispatch {
            number: self.dispatches,
            kernel: Some(self.kernel_id(actor.process, symbol)),
            agent: Some(gpu),
            queue: 1,
            ..Dispatch::new(origin, Timing::Ran(span(when)))
        };
        self.push(Event::Dispatch(dispatch));
        let Some(Event::Dispatch(dispatch)) = self.events.last_mut() else { unreachable!() };
        dispatch
    }

    /// A kernel that `function` submitted at `when.start`, and that had not ended by `when.end`.
    pub fn stuck_kernel(
        &mut self,
        actor: Actor,
        gpu: AgentId,
        function: &str,
        symbol: &str,
        when: Range<u64>,
    ) {
        let call = self.call(actor, function, when.start..when.start + US);
        let cause = CallRef { function: call.function, correlation: call.correlation };
        let dispatch = self.kernel(actor, gpu, symbol, when.clone());
        dispatch.origin.cause = Some(cause);
        dispatch.timing = Timing::Unfinished(time(when.end));
    }

    /// One launch of the graph at `executable`, whose kernels run at these times.
    pub fn graph(
        &mut self,
        actor: Actor,
        gpu: AgentId,
        executable: u64,
        kernels: &[(&str, Range<u64>)],
    ) {
        let launched = kernels[0].1.start;
        let call = self.call(actor, "hipGraphLaunch", launched..launched + 1);
        call.arguments.push(executable);
        let cause = CallRef { function: call.function, correlation: call.correlation };
        for (symbol, when) in kernels {
            let origin = &mut self.kernel(actor, gpu, symbol, when.clone()).origin;
            origin.cause = Some(cause);
            origin.submitted = time(launched);
        }
    }

    pub fn upload(&mut self, actor: Actor, gpu: AgentId, bytes: u64, when: Range<u64>) {
        self.push(Event::Copy(MemoryCopy {
            origin: Origin {
                thread: actor.thread,
                submitted: time(when.start),
                ..Origin::default()
            },
            timing: Timing::Ran(span(when)),
            direction: Direction::HostToDevice,
            source: None,
            destination: Some(gpu),
            source_address: 0,
            destination_address: 0,
            bytes,
        }));
    }

    /// Says that the trace was made with `--cpu`.
    pub fn with_cpu(mut self) -> Self {
        if let Some(Event::Start(start)) = self.events.first_mut() {
            start.follows_cpu = true;
        }
        self
    }

    /// Another thread of the same process.
    pub fn thread(&mut self, of: Actor, name: &str) -> Actor {
        let thread = ThreadId(1000 + self.events.len() as u32);
        let tid = SystemId { host: thread.0, inner: thread.0 };
        self.push(Event::Thread(Thread {
            id: thread,
            process: of.process,
            tid,
            name: name.into(),
        }));
        Actor { thread, ..of }
    }

    /// Of one frame, in `job.py`.
    fn stack(&mut self, function: &str) -> Option<StackId> {
        let next = StackId(self.stacks.len() as u32 + 1);
        let id = *self.stacks.entry(function.into()).or_insert(next);
        let frame = Frame { function: function.into(), file: "job.py".into(), line: Some(1) };
        self.push(Event::Stack(Stack { id, frames: vec![frame], is_cut: false }));
        Some(id)
    }

    /// It is sampled each millisecond.
    pub fn computes(&mut self, actor: Actor, function: &str, when: Range<u64>) {
        let thread = actor.thread;
        let stack = self.stack(function);
        self.push(Event::Turn(Turn { thread, core: 0, ran: span(when.clone()), wait: None }));
        for when in when.step_by(MS as usize) {
            self.push(Event::CpuSample(CpuSample {
                thread,
                core: 0,
                time: time(when),
                period_nanoseconds: MS as u32,
                stack,
                is_in_file: false,
            }));
        }
    }

    pub fn waits(
        &mut self,
        actor: Actor,
        function: &str,
        (awaited, waker): (Awaited, Option<Actor>),
        when: Range<u64>,
    ) {
        let wait = Wait {
            awaited,
            blocked_nanoseconds: when.end - when.start,
            stack: self.stack(function),
            waker: waker.map(|waker| Party::Thread(waker.thread)),
            ..Wait::default()
        };
        let ran = Span::at(time(when.start));
        self.push(Event::Turn(Turn { thread: actor.thread, core: 0, ran, wait: Some(wait) }));
    }

    pub fn gap(&mut self, actor: Actor, reason: GapReason, when: Range<u64>) {
        self.push(Event::Gap(Gap { process: Some(actor.process), span: span(when), reason }));
    }

    pub fn exit(&mut self, actor: Actor, wait_status: u16, when: u64) {
        let end = ProcessEnd { process: actor.process, time: time(when), wait_status };
        self.push(Event::ProcessEnd(end));
    }

    fn coverage(&self, until: u64) -> impl Iterator<Item = Event> {
        let span = span(0..until);
        let level = Level::GpuTimes;
        let covered = move |actor: &Actor| Coverage { process: actor.process, span, level };
        self.actors.iter().map(covered).map(Event::Coverage)
    }

    /// What a live reader gets at `now`: the events since it last asked, and then a status that
    /// holds the unfinished ones.
    pub fn until(&mut self, now: u64) -> (Vec<Event>, Status) {
        let (mut open, finished): (Vec<_>, _) =
            self.events.drain(..).partition(Event::is_unfinished);
        open.extend(self.coverage(now));
        let status = Status {
            time: time(now),
            open,
            processes: self.actors.iter().map(|actor| actor.process).collect(),
            threads: self.actors.iter().map(|actor| actor.thread).collect(),
            ..Status::default()
        };
        (finished, status)
    }

    /// A whole recording, in which every process had GPU times.
    pub fn ended_at(mut self, end: u64) -> Vec<Event> {
        let coverage: Vec<_> = self.coverage(end).collect();
        self.events.extend(coverage);
        self.events.push(Event::End(time(end)));
        self.events
    }
}

/// The bytes of a `.rpb` file.
pub fn recorded(events: Vec<Event>) -> std::io::Result<Vec<u8>> {
    let mut writer = Writer::new(Vec::new())?;
    events.into_iter().try_for_each(|event| writer.write(event))?;
    writer.flush()?;
    Ok(std::mem::take(writer.get_mut()))
}
