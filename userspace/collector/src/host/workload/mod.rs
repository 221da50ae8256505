//! Whose a process is: its user, container, pod, unit, job and rank.
//!
//! - `cgroup`: what the names of its cgroups say.
//! - `containers`: what the container runtimes' files say.
//! - `users`: the host's name for a user id.

mod cgroup;
mod containers;
mod users;

use std::{collections::BTreeMap, path::PathBuf};

use rocprof_bpf_model::label;

use super::process;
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
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
const MAX_LABEL_BYTES: usize = 512;

/// Only numbers are taken, so no other part of an environment can reach a trace.
fn from_environment(environment: &str) -> Labels {
    let number = |name: &&str| {
        let mut values = environment
            .split('\0')
            .filter_map(|variable| variable.strip_prefix(*name)?.strip_prefix('='));
        values.next()?.parse::<u64>().ok()
    };
    let keys = [
        (label::RANK, &RANK_VARIABLES[..]),
        (label::SLURM_JOB, &["SLURM_JOB_ID"]),
        (label::MASTER_PORT, &["MASTER_PORT"]),
    ];
    let found = keys.map(|(key, names)| Some((key, names.iter().find_map(number)?.to_string())));
    found.into_iter().flatten().collect()
}

/// `roots` are from [`super::roots`].
pub fn labels(pid: u32, uid: u32, roots: &[PathBuf]) -> Labels {
    let mut labels = from_environment(&process::read(pid, "environ", MAX_ENVIRONMENT_BYTES));
    let cgroups = process::read(pid, "cgroup", 64 << 10);
    labels.extend(cgroup::labels(&cgroups));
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
        assert_eq!(from_environment(environment), expected.into());
    }
}
