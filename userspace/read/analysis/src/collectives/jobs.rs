//! Which ranks belong to one job.
//!
//! Slurm and Kubernetes say so. Outside them a job is named for its container or its program, and
//! every Python job has the same program.

use std::collections::{BTreeMap, BTreeSet};

use rocprof_bpf_model::{Process, label};

use super::Participant;

pub struct Job {
    pub name: String,
    /// The places of its ranks among the participants.
    pub members: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    place: usize,
    host: &'a str,
    process: &'a Process,
}

fn is_named_by_a_scheduler(process: &Process) -> bool {
    process.label(label::SLURM_JOB).or(process.label(label::POD)).is_some()
}

/// What a job's ranks have in common on all hosts: its script, and the port at which they meet.
fn traits(process: &Process) -> Vec<String> {
    let words = process.command.iter().skip(1).filter(|_| process.name.starts_with("python"));
    let script =
        words.filter(|word| !word.starts_with('-')).find_map(|word| word.rsplit('/').next());
    let port = process.label(label::MASTER_PORT).map(|port| format!("port {port}"));
    let all = script.map(String::from).into_iter().chain(port);
    all.filter(|_| !is_named_by_a_scheduler(process)).collect()
}

fn have_distinct_ranks(members: &[Member<'_>]) -> bool {
    let ranks = members.iter().filter_map(|member| member.process.label(label::RANK));
    ranks.collect::<BTreeSet<_>>().len() == members.len()
}

fn grouped<'a, K: Ord>(
    members: Vec<Member<'a>>,
    key: impl Fn(&Member<'a>) -> K,
) -> BTreeMap<K, Vec<Member<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    members.into_iter().for_each(|member| groups.entry(key(&member)).or_default().push(member));
    groups
}

/// Splits the ranks of one host that look alike, unless their numbers show that they are one job.
/// Each part comes with what tells it from the others.
fn by_launcher(members: Vec<Member<'_>>) -> BTreeMap<Option<String>, Vec<Member<'_>>> {
    let first = members[0].process;
    if is_named_by_a_scheduler(first) || have_distinct_ranks(&members) {
        return [(None, members)].into();
    }
    let has_numbers = first.label(label::RANK).is_some();
    let parents: BTreeMap<_, _> = members
        .iter()
        .map(|member| (member.process.pid.host, member.process.parent.host))
        .collect();
    // The first rank may have started the others.
    let launcher = |member: &Member<'_>| {
        let ancestors =
            std::iter::successors(Some(&member.process.pid.host), |pid| parents.get(pid));
        ancestors.take(parents.len() + 1).last().copied().unwrap_or_default()
    };
    let mut parts = BTreeMap::new();
    for (launcher, members) in grouped(members, launcher) {
        let is_one_job = !has_numbers || have_distinct_ranks(&members);
        parts.append(&mut grouped(members, |member| {
            Some(match member.process.label(label::PROCESS_GROUP).filter(|_| !is_one_job) {
                Some(group) => format!("process group {group} of {}", member.host),
                None => format!("started by pid {launcher} of {}", member.host),
            })
        }));
    }
    if parts.len() == 1 {
        parts.into_values().map(|members| (None, members)).collect()
    } else {
        parts
    }
}

pub fn jobs(participants: &[Participant]) -> Vec<Job> {
    let members = participants.iter().enumerate();
    let members = members.map(|(place, it)| Member { place, host: &it.host, process: &it.process });
    let mut jobs = BTreeMap::<String, BTreeMap<Vec<String>, Vec<usize>>>::new();
    for ((job, traits, _), members) in
        grouped(members.collect(), |it| (it.process.job(), traits(it.process), it.host))
    {
        for (launcher, members) in by_launcher(members) {
            let traits = traits.iter().cloned().chain(launcher).collect();
            let places = members.iter().map(|member| member.place);
            jobs.entry(job.clone()).or_default().entry(traits).or_default().extend(places);
        }
    }
    let mut all = Vec::new();
    for (job, namesakes) in jobs {
        let is_ambiguous = namesakes.len() > 1;
        for (traits, mut members) in namesakes {
            let name = match is_ambiguous && !traits.is_empty() {
                true => format!("{job} ({})", traits.join(", ")),
                false => job.clone(),
            };
            members.sort_by_key(|place| (participants[*place].rank(), *place));
            all.push(Job { name, members });
        }
    }
    all
}
