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

fn slurm_job(text: &str) -> Result<String, &'static str> {
    let numbers = text.splitn(2, '_').map(|part| part.parse::<u64>().map(|it| it.to_string()));
    let numbers = numbers.collect::<Result<Vec<_>, _>>();
    Ok(numbers.or(Err("give the job's number, or a task of an array such as 8812_3"))?.join("_"))
}

pub fn chosen(settings: &Settings) -> Result<Selection, UsageError> {
    Ok(Selection {
        containers: settings.each(Key::Container, not_empty)?,
        pods: settings.each(Key::Pod, not_empty)?,
        cgroups: settings.each(Key::Cgroup, cgroup)?,
        users: settings
            .each(Key::User, |user| workload::user_id(user).ok_or("there is no such user"))?,
        names: settings.each(Key::Comm, not_empty)?,
        slurm_jobs: settings.each(Key::SlurmJob, slurm_job)?,
    })
}
