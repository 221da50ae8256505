//! Which of the host's processes the flags choose.

use rocprof_bpf_collector::{Selection, host::workload};

use crate::{
    flags::{Key, Settings},
    usage::UsageError,
};

fn not_empty(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned()).filter(|it| !it.is_empty()).ok_or("give a name")
}

/// As `/proc/PID/cgroup` names it, or as its folder does.
fn cgroup(text: &str) -> Result<String, &'static str> {
    let text = not_empty(text)?;
    Ok(format!("/{}", text.strip_prefix("/sys/fs/cgroup").unwrap_or(&text).trim_matches('/')))
}

pub fn chosen(settings: &Settings) -> Result<Selection, UsageError> {
    Ok(Selection {
        containers: settings.each(Key::Container, not_empty)?,
        pods: settings.each(Key::Pod, not_empty)?,
        cgroups: settings.each(Key::Cgroup, cgroup)?,
        users: settings
            .each(Key::User, |user| workload::user_id(user).ok_or("there is no such user"))?,
        names: settings.each(Key::Comm, not_empty)?,
        slurm_jobs: settings
            .each(Key::SlurmJob, |id| id.parse().map_err(|_| "give the job's number"))?,
    })
}
