//! Which of a host's processes to trace.

use std::{collections::BTreeMap, path::Path};

use rocprof_bpf_model::{Process, label};
use serde::{Deserialize, Serialize};

/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;
/// A shorter word, such as `db`, is meant as a name.
const MIN_ID_DIGITS: usize = 6;

/// A process must match one entry of each list that has any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// Names, or the beginnings of ids.
    pub containers: Vec<String>,
    /// `NAME`, `NAMESPACE/NAME` or a uid.
    pub pods: Vec<String>,
    /// With all that lies below them.
    pub cgroups: Vec<String>,
    pub users: Vec<u32>,
    pub names: Vec<String>,
    /// Numbers, or tasks of arrays such as `8812_3`.
    pub slurm_jobs: Vec<String>,
}

pub struct Candidate<'a> {
    pub uid: u32,
    pub name: &'a str,
    /// The first word of its command.
    pub program: &'a str,
    pub cgroups: &'a [String],
    pub labels: &'a BTreeMap<&'a str, String>,
}

fn any_or_none<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `cgroups` are those that it is in beside the one among its labels.
    pub fn admits_process(&self, process: &Process, mut cgroups: Vec<String>) -> bool {
        cgroups.extend(process.label(label::CGROUP).map(String::from));
        self.admits(&Candidate {
            uid: process.uid,
            name: &process.name,
            program: process.command.first().map_or("", String::as_str),
            cgroups: &cgroups,
            labels: &process.labels.iter().map(|(key, value)| (&key[..], value.clone())).collect(),
        })
    }

    pub fn admits(&self, candidate: &Candidate<'_>) -> bool {
        let is = |key, text: &str| candidate.labels.get(key).is_some_and(|value| value == text);
        let container = |text: &String| {
            let id =
                candidate.labels.get(label::CONTAINER_ID).filter(|_| text.len() >= MIN_ID_DIGITS);
            is(label::CONTAINER, text)
                || is(label::CONTAINER_ID, text)
                || id.is_some_and(|id| id.len() == 64 && id.starts_with(text))
        };
        let pod = |text: &String| match text.split_once('/') {
            Some((namespace, name)) => is(label::NAMESPACE, namespace) && is(label::POD, name),
            None => is(label::POD, text) || is(label::POD_UID, text),
        };
        let cgroup = |text: &String| {
            text == "/" || candidate.cgroups.iter().any(|path| Path::new(path).starts_with(text))
        };
        let name = |text: &String| {
            candidate.name == &text[..text.floor_char_boundary(NAME_BYTES)]
                || candidate.program.rsplit('/').next() == Some(text)
        };
        any_or_none(&self.containers, container)
            && any_or_none(&self.pods, pod)
            && any_or_none(&self.cgroups, cgroup)
            && any_or_none(&self.users, |uid| *uid == candidate.uid)
            && any_or_none(&self.names, name)
            && any_or_none(&self.slurm_jobs, |job| {
                is(label::SLURM_JOB, job) || is(label::SLURM_ARRAY_TASK, job)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_names_and_every_kind_at_once() {
        let pairs = [
            (label::CONTAINER_ID, &"db".repeat(32)[..]),
            (label::POD, "web-0"),
            (label::NAMESPACE, "ml"),
        ]
        .map(|(key, value)| (key, value.to_owned()));
        let labels = &pairs.into();
        let cgroups = &["/pods/web-0/a".into()];
        let it =
            Candidate { uid: 7, name: "a-very-long-nam", program: "/bin/python", cgroups, labels };
        let admits = |set: fn(&mut Selection) -> &mut Vec<String>, text: &str| {
            let mut selection = Selection { users: vec![1, 7], ..Selection::default() };
            set(&mut selection).push(text.into());
            selection.admits(&it)
        };
        assert!(
            admits(|selection| &mut selection.containers, "dbdbdb")
                && !admits(|selection| &mut selection.containers, "db")
        );
        assert!(
            admits(|selection| &mut selection.pods, "ml/web-0")
                && !admits(|selection| &mut selection.pods, "ops/web-0")
        );
        assert!(
            admits(|selection| &mut selection.cgroups, "/pods/web-0")
                && !admits(|selection| &mut selection.cgroups, "/pods/web")
        );
        assert!(
            admits(|selection| &mut selection.names, "a-very-long-name")
                && admits(|selection| &mut selection.names, "python")
        );
        assert!(
            !Selection { users: vec![7], slurm_jobs: vec!["1".into()], ..Selection::default() }
                .admits(&it)
        );
    }
}
