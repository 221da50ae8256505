//! Functions that are not probed for a while, because that cost too much.

use rocprof_bpf_model::{FunctionId, GapReason, Span, Time};

use super::{Attacher, Shortfall, file::Audience};
use crate::{
    Scope,
    host::libraries,
    kernel::{Probes, now},
};

/// It doubles each time that the function is dropped again, up to 32 times this.
const FIRST_PAUSE_NS: u64 = 10_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Away,
    /// It has its probe for a window, though not in the link that processes share.
    Lent,
    /// The entry stays for a while.
    Back,
}

pub struct Dropped {
    function: FunctionId,
    /// The process that called it too fast.
    pid: u32,
    /// Where there are windows, the function is restored only when this has ended.
    process: Option<Audience>,
    /// Otherwise every process that shares the library has lost the probe.
    is_alone: bool,
    since: Time,
    until: Time,
    /// How often it has been dropped.
    times: u32,
    state: State,
}

impl Dropped {
    /// Whether it is to be restored. Its process is looked for only once in each pause.
    fn is_due(&mut self, time: Time) -> bool {
        if self.until <= time && self.process.is_some_and(|process| !process.has_ended()) {
            self.until = time.plus(FIRST_PAUSE_NS);
        }
        self.until <= time
    }

    /// `None` for every process.
    pub fn whose(&self) -> Option<u32> {
        self.is_alone.then_some(self.pid)
    }
}

impl Attacher {
    fn name_of(&self, function: FunctionId) -> &str {
        &self.functions.traced[function.0 as usize].definition.name
    }

    fn gap_of(&self, dropped: &Dropped, span: Span) -> Shortfall {
        let function = self.name_of(dropped.function).into();
        let reason = GapReason::OverBudget { function, pid: dropped.pid };
        Shortfall { pid: dropped.whose(), span: Some(span), reason }
    }

    /// Before Linux 6.10, the links that serve a whole host cannot be made for one process.
    fn may_spare(&self) -> bool {
        let for_one = self.capabilities.attaching(&Scope::Processes(Vec::new()));
        self.scope == Scope::Host && self.capabilities.attaching(&self.scope) == for_one
    }

    /// `None` if no probe went.
    pub fn drop_function(
        &mut self,
        function: FunctionId,
        pid: u32,
        probes: &mut Probes,
    ) -> Option<&Dropped> {
        let since = now();
        let mapped = libraries::mapped_by(pid);
        let may_spare = self.may_spare();
        self.functions.note_dropped(function);
        let _ = probes.define_function(function.0, self.functions.spec(function));
        let files = self
            .files
            .iter_mut()
            .filter(|file| mapped.iter().any(|mapping| file.is_seen_as(mapping.inode)));
        let outcomes =
            files.filter_map(|file| file.drop_function(function, pid, may_spare, probes));
        let is_alone = outcomes.reduce(|all, one| all && one)?;
        // With no sparing, another process may have spent the window of the one that it was lent to.
        let is_its_loan =
            |earlier: &Dropped| earlier.state == State::Lent && (earlier.pid == pid || !may_spare);
        let loan = self
            .dropped
            .iter()
            .position(|earlier| earlier.function == function && is_its_loan(earlier));
        let dropped = match loan {
            Some(place) => Dropped { since, state: State::Away, ..self.dropped.remove(place) },
            None => {
                let earlier = self.dropped.extract_if(.., |earlier| {
                    earlier.state == State::Back
                        && (earlier.function, earlier.pid) == (function, pid)
                });
                let times = earlier.map(|it| it.times).max().unwrap_or(0);
                let until = since.plus(FIRST_PAUSE_NS << times.min(5));
                let process = Audience::process(pid).filter(|_| self.functions.has_windows);
                Dropped {
                    function,
                    pid,
                    process,
                    is_alone,
                    since,
                    until,
                    times: times + 1,
                    state: State::Away,
                }
            }
        };
        log::info!("dropped the probe on {} for process {pid}", self.name_of(function));
        // Its beginning is written now, in case the collector does not live to write the rest.
        self.shortfalls.push(self.gap_of(&dropped, Span::between(since, since.plus(1))));
        self.dropped.push(dropped);
        self.dropped.last()
    }

    /// The function has its probe again.
    fn end_gap(&mut self, dropped: &Dropped) {
        log::info!("restored the probe on {}", self.name_of(dropped.function));
        self.shortfalls.push(self.gap_of(dropped, Span::between(dropped.since.plus(1), now())));
    }

    /// A window opens.
    pub fn lend_functions(&mut self, probes: &Probes) {
        let may_spare = self.may_spare();
        let mut all = std::mem::take(&mut self.dropped);
        for dropped in all.iter_mut().filter(|dropped| dropped.state == State::Away) {
            let Dropped { function, pid, .. } = *dropped;
            if self
                .files
                .iter_mut()
                .all(|file| file.lend_function(function, pid, may_spare, probes))
            {
                dropped.state = State::Lent;
                self.end_gap(dropped);
            }
        }
        self.dropped = all;
    }

    /// With no probes, the trace is over, and only the gaps are closed.
    pub fn restore_functions(&mut self, time: Time, probes: Option<&Probes>) {
        let may_spare = self.may_spare();
        let mut all = std::mem::take(&mut self.dropped);
        for dropped in all.iter_mut().filter(|dropped| dropped.state != State::Back) {
            let Dropped { function, pid, .. } = *dropped;
            let is_back = probes.is_none_or(|probes| {
                dropped.is_due(time)
                    && self
                        .files
                        .iter_mut()
                        .all(|file| file.restore_function(function, pid, may_spare, probes))
            });
            if is_back && std::mem::replace(&mut dropped.state, State::Back) == State::Away {
                self.end_gap(dropped);
            }
        }
        all.retain(|dropped| {
            dropped.state != State::Back || time.since(dropped.until) < FIRST_PAUSE_NS
        });
        self.dropped = all;
    }

    /// The gaps that go on at `time`.
    pub fn open_gaps(&self, time: Time) -> impl Iterator<Item = Shortfall> {
        let still_dropped = self.dropped.iter().filter(|dropped| dropped.state == State::Away);
        still_dropped.map(move |dropped| self.gap_of(dropped, Span::between(dropped.since, time)))
    }

    /// The process may have come after a drop. It may also be a fork, which maps nothing anew.
    /// It cannot have called the libraries before `since`.
    pub fn spare_newcomer(&mut self, pid: u32, since: Time, probes: &Probes) {
        if !self.may_spare() || self.dropped.iter().all(|dropped| dropped.state == State::Back) {
            return;
        }
        let Some(user) = Audience::process(pid) else { return };
        let mut lacks = Vec::new();
        for mapping in libraries::mapped_by(pid) {
            for file in self.files.iter_mut().filter(|file| file.is_seen_as(mapping.inode)) {
                file.note_user(Some(pid), mapping.inode);
                lacks.push(file.spare_newcomer(user, probes));
            }
        }
        for (functions, is_spared) in lacks {
            let is_lacked = |dropped: &&Dropped| {
                dropped.state != State::Back && functions.contains(&dropped.function)
            };
            for dropped in self.dropped.iter().filter(is_lacked) {
                let span = Span::between(dropped.since.max(since), now());
                let gap = self.gap_of(dropped, span);
                self.shortfalls.push(Shortfall {
                    pid: Some(pid),
                    span: is_spared.then_some(span),
                    ..gap
                });
            }
        }
    }
}
