//! Finds what a filter means in one recording.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{
    AgentId, Event, MarkerKind, Process, ProcessId, ThreadId, label,
    recording::{Label, User},
};
use rocprof_bpf_view::{Activity, Detail, Interval, Spans, View};

use super::{
    Filter, Moment,
    sieve::{Sieve, Wanted},
};
use crate::{
    NoMatch, Profile,
    no_match::{MAX_SUGGESTED, no_match},
    profile::{MAIN_LOOP, Range, without_numbers},
};

pub struct Planner<'a> {
    filter: &'a Filter,
    view: View,
    /// Steps take all of a profile to find, so there is one only if they are asked for.
    profile: Option<Profile>,
    end: u64,
    gpu_users: BTreeSet<(AgentId, ProcessId)>,
    ranges: BTreeMap<ProcessId, Vec<Range>>,
    /// Which of the filter's markers were met, and some of the names that it does not have.
    met_markers: BTreeSet<&'a str>,
    other_markers: BTreeSet<String>,
}

fn is_named(process: &Process, given: &str) -> bool {
    let program = process.command.first().and_then(|path| path.rsplit('/').next());
    [process.pid.host.to_string(), process.title()].iter().any(|name| name == given)
        || process.is_of_job(given)
        || [Some(&process.name[..]), program].contains(&Some(given))
}

impl<'a> Planner<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            filter,
            view: View::default(),
            profile: filter.steps.as_ref().map(|_| Profile::new(filter.step_start.clone())),
            end: 0,
            gpu_users: BTreeSet::new(),
            ranges: BTreeMap::new(),
            met_markers: BTreeSet::new(),
            other_markers: BTreeSet::new(),
        }
    }

    /// Whether it must observe all of a chunk's events. Of any other, the facts and the label are enough.
    pub fn needs(filter: &Filter, label: &Label) -> bool {
        filter.steps.is_some() || (label.has_markers() && !filter.markers.is_empty())
    }

    /// It comes after all events.
    pub fn observe_label(&mut self, label: &Label) {
        self.end = self.end.max(label.span.map_or(0, |span| span.end().0));
        for User { thread, agent, .. } in &label.users {
            let gpu = agent.filter(|agent| self.view.is_gpu(*agent));
            self.gpu_users.extend(gpu.zip(self.view.definitions().process_of(*thread)));
        }
    }

    pub fn observe(&mut self, event: &Event) {
        self.view.observe(event);
        self.profile.iter_mut().for_each(|profile| profile.observe(event));
        let end = if let Event::End(end) = event {
            Some(*end)
        } else {
            event.extent().map(|it| it.end())
        };
        self.end = self.end.max(end.map_or(0, |end| end.0));
        let Some(activity) = self.view.entry(event).into_activity() else { return };
        let Activity { detail, process, .. } = activity;
        self.gpu_users.extend(activity.timing().and(activity.agent()).map(|gpu| (gpu, process.id)));
        if let Detail::Marker(marker) = detail
            && marker.kind != MarkerKind::Mark
            && !self.filter.markers.is_empty()
        {
            let name = without_numbers(&marker.message);
            let is_it = |given: &&String| **given == name || **given == *marker.message;
            let matching: Vec<_> = self.filter.markers.iter().filter(is_it).collect();
            if !matching.is_empty() {
                self.ranges.entry(process.id).or_default().push(Range::of(marker));
                self.met_markers.extend(matching.into_iter().map(String::as_str));
            } else if self.other_markers.len() < MAX_SUGGESTED {
                self.other_markers.insert(name);
            }
        }
    }

    fn time(&self) -> Result<Interval, NoMatch> {
        let start = &self.view.definitions().start;
        let time_of = |moment| match moment {
            Moment::SinceStart(nanoseconds) => start.time.plus(nanoseconds).0,
            Moment::Unix(nanoseconds) => start.time_at(nanoseconds).0,
        };
        let from = self.filter.from.map_or(0, time_of);
        let to = self.filter.to.map_or(u64::MAX, time_of);
        let recorded = Interval::new(start.time.0, self.end.max(start.time.0).saturating_add(1));
        recorded.overlap(Interval::new(from, to)).ok_or_else(|| {
            let seconds = recorded.length() as f64 / 1e9;
            NoMatch(format!("--time matches nothing: the recording is {seconds:.3} s long"))
        })
    }

    fn processes(&self) -> Result<BTreeSet<ProcessId>, NoMatch> {
        let all = || self.view.definitions().processes.values().filter(|it| !it.is_worker());
        let mut chosen = BTreeSet::new();
        for given in &self.filter.processes {
            let named: Vec<_> = all().filter(|process| is_named(process, given)).collect();
            if named.is_empty() {
                let others =
                    all().map(|process| format!("{} (pid {})", process.title(), process.pid.host));
                return Err(no_match("--process", given, others));
            }
            chosen.extend(named.iter().map(|process| process.id));
        }
        if self.filter.processes.is_empty() {
            chosen.extend(all().map(|process| process.id));
        }
        Ok(chosen)
    }

    fn gpus(&self) -> Result<BTreeSet<AgentId>, NoMatch> {
        let definitions = self.view.definitions();
        let used: BTreeSet<_> = self.gpu_users.iter().map(|(gpu, _)| gpu).collect();
        let described = used.into_iter().filter_map(|id| {
            let number = definitions.ordinal(definitions.agents.get(id)?).to_string();
            Some((*id, number, self.view.gpu_address(Some(*id))))
        });
        let described: Vec<_> = described.collect();
        let mut chosen = BTreeSet::new();
        for given in &self.filter.gpus {
            let is_it = |(_, number, address): &&(_, String, &std::sync::Arc<str>)| {
                number == given || given.contains(':') && address.ends_with(&given.to_lowercase())
            };
            if !described.iter().any(|gpu| is_it(&gpu)) {
                let others =
                    described.iter().map(|(_, number, address)| format!("{number} ({address})"));
                return Err(no_match("--gpu", given, others));
            }
            chosen.extend(described.iter().filter(is_it).map(|(id, ..)| *id));
        }
        Ok(chosen)
    }

    /// When each process submitted the chosen steps. `None` if there is no such filter.
    fn steps(&mut self) -> Result<Option<BTreeMap<ProcessId, Interval>>, NoMatch> {
        let Some((numbers, profile)) = self.filter.steps.as_ref().zip(self.profile.take()) else {
            return Ok(None);
        };
        profile.check_step_start()?;
        let mut windows = BTreeMap::new();
        let mut most = 0;
        for (process, loops) in profile.into_loops() {
            let steps = &loops[MAIN_LOOP].steps;
            most = most.max(steps.len());
            let chosen =
                steps.get(numbers.start().saturating_sub(1)..steps.len().min(*numbers.end()));
            if let Some((first, last)) = chosen.and_then(|chosen| chosen.first().zip(chosen.last()))
            {
                windows
                    .insert(process.id, Interval::new(first.submitted.start, last.submitted.end));
            }
        }
        if windows.is_empty() {
            return Err(NoMatch(format!("--step matches nothing: {most} steps were found")));
        }
        Ok(Some(windows))
    }

    /// By thread, and under `None` for all threads.
    fn windows(ranges: Vec<Range>) -> BTreeMap<Option<ThreadId>, Spans> {
        let mut by_thread = BTreeMap::<_, Vec<_>>::new();
        for Range { interval, thread } in ranges {
            // With its last instant, at which the range itself is placed.
            let window = Interval::new(interval.start, interval.end.saturating_add(1));
            by_thread.entry(thread).or_default().push(window);
        }
        by_thread.into_iter().map(|(thread, windows)| (thread, Spans::of(windows))).collect()
    }

    pub fn finish(mut self) -> Result<Sieve, NoMatch> {
        let time = self.time()?;
        let gpus = self.gpus()?;
        let steps = self.steps()?;
        let markers = &self.filter.markers;
        if let Some(given) = markers.iter().find(|given| !self.met_markers.contains(&given[..])) {
            return Err(no_match("--marker", given, self.other_markers));
        }
        let mut wanted = BTreeMap::new();
        for process in self.processes()? {
            let uses_gpu = gpus.iter().any(|gpu| self.gpu_users.contains(&(*gpu, process)));
            let steps = steps.as_ref().map(|windows| windows.get(&process).copied());
            let ranges = self.ranges.remove(&process).map(Self::windows);
            let lacks_ranges = ranges.is_none() && !markers.is_empty();
            if (uses_gpu || gpus.is_empty()) && steps != Some(None) && !lacks_ranges {
                wanted.insert(process, Wanted::new(steps.flatten(), ranges));
            }
        }
        let processes = &self.view.definitions().processes;
        let pids: BTreeSet<_> =
            wanted.keys().map(|id| processes[id].pid.host.to_string()).collect();
        let works_for_one =
            |it: &&Process| it.label(label::WORKER_OF).is_some_and(|pid| pids.contains(pid));
        let workers = processes.values().filter(works_for_one).map(|worker| worker.id).collect();
        Ok(Sieve::new(self.view, time, gpus, wanted, workers))
    }
}
