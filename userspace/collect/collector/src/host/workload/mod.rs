//! Whose a process is: its user, container, pod, unit, job and rank.
//!
//! - `cgroup`: what the names of its cgroups say.
//! - `containers`: what the container runtimes' files say.
//! - `slurm`: the job's number, where the cgroup does not have it.
//! - `users`: the host's name for a user id.

mod cgroup;
mod containers;
mod slurm;
mod users;

use std::{collections::BTreeMap, path::PathBuf};

use rocprof_bpf_model::label;

use super::{environment::Environment, process};
pub use users::user_id;

pub type Labels = BTreeMap<&'static str, String>;

/// Where launchers put a process's rank, the most specific first.
pub const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "MPI_RANK",
    "SLURM_PROCID",
];
pub const SIZE_VARIABLES: [&str; 6] = [
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "MPI_SIZE",
    "SLURM_NTASKS",
];
const MAX_LABEL_BYTES: usize = 512;

/// Only numbers are taken, so no other part of an environment can reach a trace.
fn from_environment(environment: &Environment) -> Labels {
    let number = |name: &&str| environment.get(name)?.parse::<u64>().ok();
    let keys = [
        (label::RANK, &RANK_VARIABLES[..]),
        (label::SLURM_JOB, &["SLURM_JOB_ID"]),
        (label::SLURM_STEP, &["SLURM_STEP_ID"]),
        (label::MASTER_PORT, &["MASTER_PORT"]),
    ];
    let found = keys.map(|(key, names)| Some((key, names.iter().find_map(number)?.to_string())));
    let array = number(&"SLURM_ARRAY_JOB_ID").zip(number(&"SLURM_ARRAY_TASK_ID"));
    let array_task = array.map(|(job, task)| (label::SLURM_ARRAY_TASK, format!("{job}_{task}")));
    found.into_iter().chain([array_task]).flatten().collect()
}

/// These controllers' pods cannot be told from their names alone, but each is given a variable.
/// The answer is a part of the pod's name, so again no text of the environment is taken.
fn pod_owner<'a>(pod: &'a str, environment: &Environment) -> Option<&'a str> {
    let set = || {
        let leader = environment.get("LWS_LEADER_ADDRESS")?.split('.').next()?;
        Some(leader.rsplit_once('-')?.0)
    };
    let cluster = || {
        let cluster = environment.get("RAY_CLUSTER_NAME")?;
        // A RayJob or RayService makes a cluster for each run.
        Some(cluster.split_once("-raycluster-").map_or(cluster, |(job, _)| job))
    };
    let owner = set().or_else(cluster)?;
    pod.strip_prefix(owner)?.starts_with('-').then(|| &pod[..owner.len()])
}

/// `roots` are from [`super::roots`].
pub fn labels(pid: u32, uid: u32, roots: &[PathBuf]) -> Labels {
    let environment = Environment::of(pid);
    let mut labels = from_environment(&environment);
    labels.extend(process::executable(pid).map(|path| (label::EXECUTABLE, path)));
    let cgroups = process::read(pid, "cgroup", 64 << 10);
    labels.extend(cgroup::labels(&cgroups));
    if let Some(job) = cgroup::paths(&cgroups).find_map(slurm::Job::of) {
        let number = job.number(pid).or_else(|| labels.remove(label::SLURM_JOB));
        labels.insert(label::SLURM_JOB, number.unwrap_or_else(|| job.sluid.into()));
    }
    let id = labels.get(label::CONTAINER_ID).cloned();
    let owner = cgroup::paths(&cgroups).find_map(cgroup::owner);
    let home = owner.and_then(|uid| users::account(uid, roots)).map(|account| account.home);
    let described = roots.iter().find_map(|root| {
        let by_runtime = || containers::of_bare_runtime(root, id.as_deref(), &cgroups);
        id.as_ref()
            .and_then(|id| containers::of_engine(root, id, home.as_deref()))
            .or_else(by_runtime)
    });
    for (key, value) in described.into_iter().flatten() {
        labels.entry(key).or_insert(value);
    }
    let owner = labels.get(label::POD).and_then(|pod| pod_owner(pod, &environment));
    labels.extend(owner.map(|owner| (label::POD_OWNER, owner.to_owned())));
    labels.extend(users::account(uid, roots).map(|account| (label::USER, account.name)));
    labels
        .values_mut()
        .for_each(|value| value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES)));
    labels
}

/// Every cgroup that the process is in, in any hierarchy.
pub fn cgroups(pid: u32) -> Vec<String> {
    cgroup::paths(&process::read(pid, "cgroup", 64 << 10)).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_a_rank_and_a_job_from_an_environment() {
        let environment =
            "TOKEN=1\0LOCAL_RANK=9\0SLURM_PROCID=2\0RANK=secret\0PMI_RANK=3\0SLURM_JOB_ID=77";
        let expected = [(label::RANK, "3".into()), (label::SLURM_JOB, "77".into())];
        assert_eq!(from_environment(&Environment(environment.into())), expected.into());
    }

    #[test]
    fn a_set_or_a_cluster_is_believed_only_if_the_pods_name_begins_with_it() {
        let owner = |pod, variable: &str| pod_owner(pod, &Environment(variable.into()));
        for pod in ["run-7-0", "run-7-0-1"] {
            assert_eq!(owner(pod, "LWS_LEADER_ADDRESS=run-7-0.run-7.ml"), Some("run-7"));
        }
        for pod in ["rl-head-x7k2p", "rl-gpu-group-worker-x7k2p", "rl-worker-gpu-group-x7k2p"] {
            assert_eq!(owner(pod, "RAY_CLUSTER_NAME=rl"), Some("rl"));
        }
        let of_a_job = "RAY_CLUSTER_NAME=rl-raycluster-b2c4d";
        assert_eq!(owner("rl-raycluster-b2c4d-head-x7k2p", of_a_job), Some("rl"));
        assert_eq!(owner("mine-0", "RAY_CLUSTER_NAME=theirs"), None);
    }
}
