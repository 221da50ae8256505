//! The source of threads' turns and samples, for `--cpu`.
//!
//! Its records come from the scheduler's probes, or without root from `own_events`. It walks
//! stacks apart from the calls' source, and `stack_ids` keeps their number bounded.

mod own_events;
mod stack_ids;

use aya::maps::{MapData, RingBuf};
use rocprof_bpf_correlate::Correlator;
use rocprof_bpf_model::{Event, GapReason, Span, Stack, Status, Time};
use rocprof_bpf_records::{
    cpu::{Sample, Turn},
    ring::{ThreadSeen, kind},
};
use rustc_hash::FxHashMap;

use crate::{
    Error, Scope,
    code::{Namer, NoWalker, Spaces, Stacks, Walker},
    config::RECORDS_PER_TURN,
    host::describer::Procfs,
    kernel::{Capabilities, SchedulerProbes, now},
};
use own_events::OwnEvents;
use stack_ids::StackIds;

enum Origin {
    Probes(Box<SchedulerProbes>, RingBuf<MapData>),
    OwnEvents(OwnEvents),
}

/// What records pass through, whatever their origin.
struct Intake {
    period_nanoseconds: u32,
    spaces: Spaces,
    stacks: Stacks,
    stack_ids: StackIds,
    /// When each thread's latest turn began, of those that were read since this was last cleared.
    latest_turns: FxHashMap<u32, u64>,
}

pub struct Cpu {
    origin: Origin,
    intake: Intake,
    losses_seen: u64,
    losses_read_at: Time,
}

impl Intake {
    /// Says whether the process is still there.
    fn look_at(
        &mut self,
        pid: u32,
        walker: &mut dyn Walker,
        correlator: &mut Correlator<Procfs>,
    ) -> bool {
        let Some(news) = self.spaces.look_at(pid, walker) else { return false };
        if let Some(version) = news.unsupported_python {
            correlator.shortfall(Some(pid), None, GapReason::UnsupportedPython { version }, now());
        }
        true
    }

    fn record(
        &mut self,
        record: &[u8],
        walker: &mut dyn Walker,
        correlator: &mut Correlator<Procfs>,
    ) {
        use bytemuck::try_pod_read_unaligned as read;
        match record.first().copied() {
            Some(kind::TURN) if let Ok(turn) = read::<Turn>(record) => {
                self.latest_turns.insert(turn.thread, turn.began);
                correlator.turn(&self.with_stack_id(turn));
            }
            Some(kind::SAMPLE) if let Ok(sample) = read::<Sample>(record) => {
                let sample = Sample { stack: self.stack_ids.of(sample.stack), ..sample };
                correlator.cpu_sample(&sample, self.period_nanoseconds);
            }
            Some(kind::THREAD_SEEN) if let Ok(seen) = read::<ThreadSeen>(record) => {
                if correlator.cpu_thread(&seen) && !self.spaces.follows(seen.pid.outer) {
                    self.spaces.look_at(seen.pid.outer, walker);
                }
            }
            _ => {
                if let Some(stack) = self.stacks.record(record, &mut self.spaces, walker)
                    && self.stack_ids.add(&stack)
                {
                    let unnamed = Stack { id: stack.id, frames: Vec::new(), is_cut: true };
                    correlator.note(Event::Stack(unnamed));
                }
            }
        }
    }

    fn with_stack_id(&self, turn: Turn) -> Turn {
        Turn { stack: self.stack_ids.of(turn.stack), ..turn }
    }
}

impl Origin {
    fn walker<T>(&mut self, action: impl FnOnce(&mut dyn Walker) -> T) -> T {
        match self {
            Self::Probes(probes, _) => action(&mut **probes),
            Self::OwnEvents(_) => action(&mut NoWalker),
        }
    }

    fn open_turns(&self) -> Vec<Turn> {
        match self {
            Self::Probes(probes, _) => probes.open_turns(),
            Self::OwnEvents(events) => events.open_turns(),
        }
    }
}

impl Cpu {
    /// Also returns what the trace will lack. A launch goes on with whatever it can get.
    pub fn start(
        hertz: u32,
        budget: Option<f64>,
        scope: &Scope,
    ) -> Result<(Option<Self>, Option<GapReason>), Error> {
        let period_nanoseconds = 1_000_000_000 / hertz;
        let (origin, lack) = match (Capabilities::detect().lack_for_cpu(), scope) {
            (None, _) => {
                let (probes, ring) = SchedulerProbes::start(period_nanoseconds, budget)?;
                (Origin::Probes(Box::new(probes), ring), None)
            }
            (Some(why), Scope::LaunchedBy(pid)) => match OwnEvents::start(*pid, period_nanoseconds)
            {
                Ok(events) => (Origin::OwnEvents(events), Some(GapReason::CpuInPart { why })),
                Err(error) => {
                    let why = format!(
                        "perf_event_open failed ({error}); use sudo, or set kernel.perf_event_paranoid to 2"
                    );
                    return Ok((None, Some(GapReason::NoCpu { why })));
                }
            },
            (Some(why), _) => return Err(Error::CannotFollowCpu(why)),
        };
        let intake = Intake {
            period_nanoseconds,
            spaces: Spaces::for_samples(),
            stacks: Stacks::with_id_bits(stack_ids::OF_CPU),
            stack_ids: StackIds::default(),
            latest_turns: FxHashMap::default(),
        };
        Ok((Some(Self { origin, intake, losses_seen: 0, losses_read_at: now() }), lack))
    }

    /// The process is traced, and has just been met or has run a new program.
    pub fn follow(&mut self, pid: u32, correlator: &mut Correlator<Procfs>) {
        if !self.origin.walker(|walker| self.intake.look_at(pid, walker, correlator)) {
            return;
        }
        match &mut self.origin {
            Origin::OwnEvents(events) => events.follow(pid),
            Origin::Probes(probes, _) => {
                if let Err(error) = probes.follow(pid) {
                    let why = format!("too many processes are followed ({error})");
                    correlator.shortfall(Some(pid), None, GapReason::NoCpu { why }, now());
                }
            }
        }
    }

    /// Says whether that was all.
    pub fn drain(&mut self, correlator: &mut Correlator<Procfs>) -> bool {
        match &mut self.origin {
            Origin::OwnEvents(events) => {
                events.drain(|record| self.intake.record(record, &mut NoWalker, correlator));
                true
            }
            Origin::Probes(probes, ring) => {
                for _ in 0..RECORDS_PER_TURN {
                    let Some(record) = ring.next() else { return true };
                    self.intake.record(&record, &mut **probes, correlator);
                }
                false
            }
        }
    }

    fn note_losses(&mut self, correlator: &mut Correlator<Procfs>) {
        let total = match &self.origin {
            Origin::Probes(probes, _) => probes.losses(),
            Origin::OwnEvents(events) => events.losses(),
        };
        let time = now();
        let span = Span::between(std::mem::replace(&mut self.losses_read_at, time), time);
        let count = total.saturating_sub(std::mem::replace(&mut self.losses_seen, total));
        if count > 0 {
            correlator.shortfall(None, Some(span), GapReason::CpuRecordsLost { count }, time);
        }
    }

    pub fn tick(&mut self, correlator: &mut Correlator<Procfs>, namer: &Namer) {
        self.drain(correlator);
        self.note_losses(correlator);
        self.intake.latest_turns.clear();
        self.intake.stacks.pass_on(now(), namer);
        if self.intake.stack_ids.is_full() {
            let held = self.origin.open_turns().into_iter().map(|turn| turn.stack).collect();
            self.drain(correlator);
            let epoch = self.intake.stack_ids.begin_epoch(&held);
            self.intake.stacks.forget_ids();
            if let Origin::Probes(probes, _) = &mut self.origin {
                probes.begin_epoch(epoch);
            }
        }
    }

    pub fn tidy(&mut self) {
        let time = self.losses_read_at;
        let released = self.origin.walker(|walker| self.intake.spaces.tidy(time, walker));
        self.intake.stacks.forget_spaces(&released);
    }

    /// The turns that are under way, as far as `time`, which has passed.
    fn open_turns(&mut self, time: Time, correlator: &mut Correlator<Procfs>) -> Vec<Event> {
        let mut turns = self.origin.open_turns();
        self.drain(correlator);
        let latest = &self.intake.latest_turns;
        turns.retain(|turn| latest.get(&turn.thread).is_none_or(|began| *began < turn.began));
        let event = |turn| correlator.open_turn(&self.intake.with_stack_id(turn), time);
        turns.into_iter().filter_map(event).collect()
    }

    pub fn add_to_status(&mut self, status: &mut Status, correlator: &mut Correlator<Procfs>) {
        status.open.extend(self.open_turns(status.time, correlator));
        status.retired_stacks = self.intake.stack_ids.take_retired();
        correlator.add_cpu_threads(status);
    }

    pub fn finish(mut self, end: Time, correlator: &mut Correlator<Procfs>, namer: &Namer) {
        if let Origin::Probes(probes, _) = &mut self.origin {
            probes.detach();
        }
        while !self.drain(correlator) {}
        self.note_losses(correlator);
        for event in self.open_turns(end, correlator) {
            correlator.note(event);
        }
        self.intake.stacks.pass_on(Time(u64::MAX), namer);
    }
}
