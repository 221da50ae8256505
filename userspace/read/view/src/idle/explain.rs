//! Puts an idle interval down to what a thread was doing, and to those that it waited for.

use rocprof_bpf_model::{AgentId, Awaited, CpuSample, Party, ProcessId, StackId, ThreadId, Wait};
use rustc_hash::FxHashMap;

use super::{
    Blame, Cause, code,
    history::{Calls, History},
};
use crate::{Interval, View};

/// A job's thread waits for one that pins memory, which waits for a worker's feeder, and so on.
const MAX_CHAIN: u8 = 6;
/// A gap with so many samples is divided among its own. Those of shorter gaps are pooled.
const SAMPLES_OF_A_LONG_GAP: usize = 5;

/// How the thread that is being asked about came into it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Trail {
    thread: ThreadId,
    /// `None` for the launching thread. Otherwise, why that one waits for this, and where it is.
    waiter: Option<(Cause, Option<StackId>)>,
}

/// Time on a core, which samples will divide among stacks.
#[derive(Default)]
struct Pool<'a> {
    nanoseconds: u64,
    samples: Vec<&'a CpuSample>,
}

/// By the cause of the call that the thread was in.
type Pools<'a> = FxHashMap<(Trail, Option<Cause>), Pool<'a>>;

/// For one process on one GPU.
pub struct Explainer<'a> {
    process: ProcessId,
    gpu: AgentId,
    view: &'a View,
    histories: &'a FxHashMap<ThreadId, History>,
    calls: FxHashMap<ThreadId, Calls<'a>>,
    causes_in_stacks: FxHashMap<StackId, Option<Cause>>,
    of_this_gap: Pools<'a>,
    of_short_gaps: Pools<'a>,
    sums: FxHashMap<Blame, u64>,
}

impl Trail {
    fn relation(self) -> Option<Cause> {
        self.waiter.map(|(relation, _)| relation)
    }

    /// `own` is what this thread was doing.
    fn cause(self, own: Cause) -> Cause {
        match (self.relation(), own) {
            (None, _)
            | (_, Cause::Throttled | Cause::Peer)
            | (Some(Cause::Loader), Cause::Compiling) => own,
            (Some(Cause::OtherThread), Cause::Computing | Cause::Blocked | Cause::Unknown) => {
                Cause::OtherThread
            }
            (Some(Cause::OtherThread), _) => own,
            (Some(relation), _) => relation,
        }
    }
}

/// Of a wait that is not followed any further.
fn cause_of(wait: &Wait) -> Cause {
    let is_by_stranger = matches!(wait.waker, Some(Party::Stranger { .. }));
    match wait.awaited {
        _ if wait.is_disk_io => Cause::File,
        Awaited::File => Cause::File,
        Awaited::Timer => Cause::Sleeping,
        Awaited::Gil => Cause::Gil,
        Awaited::Input => Cause::Requests,
        Awaited::Network => Cause::Network,
        Awaited::Child | Awaited::Pipe => Cause::Loader,
        Awaited::Lock | Awaited::Other if is_by_stranger => Cause::Loader,
        Awaited::Lock if wait.waker.is_none() && !wait.is_unfinished => Cause::Sleeping,
        Awaited::Core | Awaited::Start => Cause::Core,
        Awaited::Lock | Awaited::Other => Cause::Blocked,
    }
}

impl<'a> Explainer<'a> {
    pub fn new(
        (process, gpu): (ProcessId, AgentId),
        histories: &'a FxHashMap<ThreadId, History>,
        view: &'a View,
    ) -> Self {
        Self {
            process,
            gpu,
            view,
            histories,
            calls: FxHashMap::default(),
            causes_in_stacks: FxHashMap::default(),
            of_this_gap: Pools::default(),
            of_short_gaps: Pools::default(),
            sums: FxHashMap::default(),
        }
    }

    fn plain(&self, cause: Cause) -> Blame {
        let Self { process, gpu, .. } = *self;
        Blame {
            process,
            gpu,
            cause,
            stack: None,
            awaited: None,
            awaited_stack: None,
            core_holder: None,
        }
    }

    fn blame(&self, trail: Trail, own: Cause, stack: Option<StackId>) -> Blame {
        let plain = self.plain(trail.cause(own));
        match trail.waiter {
            None => Blame { stack, ..plain },
            Some((_, waiters_stack)) => Blame {
                stack: waiters_stack,
                awaited: Some(Party::Thread(trail.thread)),
                awaited_stack: stack,
                ..plain
            },
        }
    }

    fn add(&mut self, blame: Blame, nanoseconds: u64) {
        if nanoseconds > 0 {
            let sum = self.sums.entry(blame).or_default();
            *sum = sum.saturating_add(nanoseconds);
        }
    }

    /// For time that is no thread's.
    pub fn add_plain(&mut self, cause: Cause, nanoseconds: u64) {
        self.add(self.plain(cause), nanoseconds);
    }

    /// The stack knows better than the call, since a launch may load code.
    fn cause_in_code(&mut self, stack: Option<StackId>, of_call: Option<Cause>) -> Option<Cause> {
        let of_stack = stack.and_then(|id| {
            let find = || code::cause_in(self.view.definitions().stacks.get(&id)?);
            *self.causes_in_stacks.entry(id).or_insert_with(find)
        });
        of_stack.filter(|cause| *cause == Cause::Compiling).or(of_call).or(of_stack)
    }

    fn split_by_calls(
        &mut self,
        thread: ThreadId,
        history: &'a History,
        interval: Interval,
    ) -> Vec<(Interval, Option<Cause>)> {
        self.calls.entry(thread).or_insert_with(|| history.calls()).split(interval)
    }

    fn running(&mut self, trail: Trail, history: &'a History, interval: Interval) {
        for (part, of_call) in self.split_by_calls(trail.thread, history, interval) {
            let pool = self.of_this_gap.entry((trail, of_call)).or_default();
            pool.nanoseconds = pool.nanoseconds.saturating_add(part.length());
            pool.samples.extend(history.samples_within(part));
        }
    }

    fn share_out(&mut self, (trail, of_call): (Trail, Option<Cause>), pool: &Pool<'_>) {
        let even_share = pool.nanoseconds / pool.samples.len().max(1) as u64;
        let mut rest = pool.nanoseconds;
        for sample in &pool.samples {
            // Where samples are too few, as in the kernel without root, the rest has no stack.
            let share = even_share.min(u64::from(sample.period_nanoseconds) * 3 / 2);
            let otherwise = if sample.is_in_file { Cause::File } else { Cause::Computing };
            let own = self.cause_in_code(sample.stack, of_call).unwrap_or(otherwise);
            self.add(self.blame(trail, own, sample.stack), share);
            rest -= share;
        }
        self.add(self.blame(trail, of_call.unwrap_or(Cause::Computing), None), rest);
    }

    fn hand_over(
        &mut self,
        trail: Trail,
        wait: &Wait,
        waker: ThreadId,
        interval: Interval,
        depth: u8,
    ) {
        let is_own = self.view.definitions().process_of(waker) == Some(self.process);
        let relation = match trail.relation() {
            Some(relation @ (Cause::Loader | Cause::Gil)) => relation,
            _ if !is_own => Cause::Loader,
            _ if wait.awaited == Awaited::Gil => Cause::Gil,
            _ => Cause::OtherThread,
        };
        let waiters_stack = trail.waiter.map_or(wait.stack, |(_, stack)| stack);
        self.follow(
            Trail { thread: waker, waiter: Some((relation, waiters_stack)) },
            interval,
            depth + 1,
        );
    }

    fn blocked(
        &mut self,
        trail: Trail,
        history: &'a History,
        wait: &Wait,
        interval: Interval,
        depth: u8,
    ) {
        let has_true_waker = !wait.is_disk_io
            && !matches!(wait.awaited, Awaited::Timer | Awaited::File | Awaited::Start);
        let waker = wait.waker.as_ref().filter(|_| has_true_waker);
        for (part, of_call) in self.split_by_calls(trail.thread, history, interval) {
            let in_code =
                self.cause_in_code(wait.stack, of_call).filter(|_| wait.awaited != Awaited::Gil);
            match (in_code, waker) {
                (None, Some(Party::Thread(waker))) if depth < MAX_CHAIN => {
                    self.hand_over(trail, wait, *waker, part, depth)
                }
                _ => {
                    let own = in_code.unwrap_or_else(|| cause_of(wait));
                    let mut blame = self.blame(trail, own, wait.stack);
                    if own == Cause::Loader && blame.awaited.is_none() {
                        blame.awaited = waker.cloned();
                    }
                    self.add(blame, part.length());
                }
            }
        }
    }

    fn ready(&mut self, trail: Trail, wait: &Wait, interval: Interval) {
        let cause = if wait.is_throttled { Cause::Throttled } else { Cause::Core };
        let mut blame = self.blame(trail, cause, wait.stack);
        if blame.cause == Cause::Core {
            blame.core_holder = wait.core_holder.clone();
        }
        self.add(blame, interval.length());
    }

    fn unseen(&mut self, trail: Trail, interval: Interval, depth: u8) {
        let history = self.histories.get(&trail.thread);
        match history.and_then(|history| history.maker_after(interval.start)) {
            Some(Party::Thread(maker)) if depth < MAX_CHAIN => {
                self.follow(Trail { thread: *maker, ..trail }, interval, depth + 1)
            }
            _ => self.add(self.blame(trail, Cause::Unknown, None), interval.length()),
        }
    }

    fn follow(&mut self, trail: Trail, interval: Interval, depth: u8) {
        let Some(history) = self.histories.get(&trail.thread) else {
            return self.unseen(trail, interval, depth);
        };
        let mut rest = interval;
        for turn in history.turns_within(interval) {
            let Some(part) = rest.overlap(turn.span().into()) else { continue };
            if rest.start < part.start {
                self.unseen(trail, Interval::new(rest.start, part.start), depth);
            }
            rest.start = part.end;
            if let Some(ran) = part.overlap(turn.ran.into()) {
                self.running(trail, history, ran);
            }
            let Some(wait) = &turn.wait else { continue };
            // On a core that nobody else wants, the time that waking takes belongs to the wait.
            let is_contended =
                wait.is_throttled || wait.core_holder.is_some() || wait.awaited == Awaited::Core;
            let blocked =
                if is_contended { turn.blocked() } else { turn.blocked().hull(turn.ready()) };
            if let Some(blocked) = part.overlap(blocked.into()) {
                self.blocked(trail, history, wait, blocked, depth);
            }
            if let Some(ready) = part.overlap(turn.ready().into()).filter(|_| is_contended) {
                self.ready(trail, wait, ready);
            }
        }
        if rest.start < rest.end {
            self.unseen(trail, rest, depth);
        }
    }

    /// `thread` launched the kernel that ended it.
    pub fn explain(&mut self, thread: ThreadId, gap: Interval) {
        self.follow(Trail { thread, waiter: None }, gap, 0);
        let mut pools = std::mem::take(&mut self.of_this_gap);
        for (key, pool) in pools.drain() {
            if pool.samples.len() >= SAMPLES_OF_A_LONG_GAP {
                self.share_out(key, &pool);
            } else {
                let shared = self.of_short_gaps.entry(key).or_default();
                shared.nanoseconds = shared.nanoseconds.saturating_add(pool.nanoseconds);
                shared.samples.extend(pool.samples);
            }
        }
        self.of_this_gap = pools;
    }

    pub fn finish(mut self) -> FxHashMap<Blame, u64> {
        for (key, pool) in std::mem::take(&mut self.of_short_gaps) {
            self.share_out(key, &pool);
        }
        self.sums
    }
}
