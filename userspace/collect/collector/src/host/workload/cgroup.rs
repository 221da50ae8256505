//! What the names of a process's cgroups say, under cgroup v1 or v2, with or without systemd.

use rocprof_bpf_model::label;

use super::Labels;

/// What engines put before a container's id. Their monitors' cgroups have other prefixes.
const CONTAINER_PREFIXES: [&str; 6] =
    ["", "docker-", "cri-containerd-", "nerdctl-", "crio-", "libpod-"];

/// From `/proc/PID/cgroup`: the unified hierarchy first, and none that is the root.
pub fn paths(file: &str) -> impl Iterator<Item = &str> {
    memberships(file).map(|(_, path)| path)
}

/// Each path, with the number and controllers of its hierarchy.
fn memberships(file: &str) -> impl Iterator<Item = (&str, &str)> {
    let both = file.lines().rev().filter_map(|line| {
        let (colon, _) = line.match_indices(':').nth(1)?;
        Some((&line[..colon], &line[colon + 1..]))
    });
    both.filter(|(_, path)| *path != "/")
}

pub fn container_id(name: &str) -> Option<&str> {
    let name = name.rsplit(':').next()?.trim_end_matches(".scope");
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(64)?)?;
    (CONTAINER_PREFIXES.contains(&prefix) && id.bytes().all(|it| it.is_ascii_hexdigit()))
        .then_some(id)
}

fn pod_uid(name: &str) -> Option<String> {
    let uid = name.split(':').next()?.trim_end_matches(".slice").rsplit_once("pod")?.1;
    let is_uid = uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    // A static pod's is a hash, with no dashes.
    (is_uid && [32, 36].contains(&uid.len())).then(|| uid.replace('_', "-"))
}

/// The user whose session it is, as for a rootless container.
pub fn owner(path: &str) -> Option<u32> {
    path.split('/')
        .find_map(|name| name.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok())
}

fn slurm_step(name: &str) -> Option<&str> {
    let step = name.strip_prefix("step_")?;
    let is_named = ["batch", "extern", "interactive"].contains(&step);
    (is_named || step.parse::<u32>().is_ok()).then_some(step)
}

pub fn labels(file: &str) -> Labels {
    let mut labels = Labels::new();
    let hierarchy = memberships(file).next().filter(|(hierarchy, _)| *hierarchy != "0:");
    labels.extend(hierarchy.map(|(hierarchy, _)| (label::CGROUP_HIERARCHY, hierarchy.into())));
    for path in paths(file) {
        let names = || path.split('/');
        // What lies inside a container's cgroup is the container's own choice, and could pose.
        let outside = names().position(|name| container_id(name).is_some()).map(|index| index + 1);
        let names = || names().take(outside.unwrap_or(usize::MAX));
        let is_unit = |name: &&str| name.ends_with(".service") || name.ends_with(".scope");
        let job = |name: &str| Some(name.strip_prefix("job_")?.parse::<u64>().ok()?.to_string());
        let in_slurm = || names().skip_while(|it| !it.contains("slurm"));
        let found = [
            (label::CGROUP, Some(path.to_owned())),
            (label::CONTAINER_ID, names().find_map(container_id).map(String::from)),
            (label::POD_UID, names().find_map(pod_uid)),
            (label::UNIT, names().filter(is_unit).last().map(String::from)),
            (label::SLURM_JOB, in_slurm().find_map(job)),
            (label::SLURM_STEP, in_slurm().find_map(slurm_step).map(String::from)),
        ];
        for (key, value) in found.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            labels.entry(key).or_insert(value);
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-2222-3333-444455556666";

    fn label_of(path: &str, key: &str) -> Option<String> {
        let path = path.replace("ID", &"ab".repeat(32)).replace("POD_", &UID.replace('-', "_"));
        labels(&format!("4:memory:{}\n0::/\n", path.replace("POD", UID))).remove(key)
    }

    #[test]
    fn finds_the_container_and_pod_under_each_engine_and_driver() {
        let in_pods = [
            "/kubepods/burstable/podPOD/ID",
            "/kubepods/podPOD/crio-ID",
            "/kubepods.slice/kubepods-podPOD_.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podPOD_.slice/crio-ID.scope/container",
            "/system.slice/containerd.service/kubepods-burstable-podPOD_.slice:cri-containerd:ID",
        ];
        let alone = [
            "/docker/ID",
            "/system.slice/docker-ID.scope/system.slice/inner.service",
            "/default/ID",
            "/libpod_parent/libpod-ID",
            "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
        ];
        for path in in_pods.iter().chain(&alone) {
            assert_eq!(label_of(path, label::CONTAINER_ID), Some("ab".repeat(32)), "{path}");
            let uid = in_pods.contains(path).then(|| UID.into());
            assert_eq!(label_of(path, label::POD_UID), uid, "{path}");
        }
        assert_eq!(owner(alone[4]), Some(1000));
        assert_eq!(label_of("/machine.slice/libpod-conmon-ID.scope", label::CONTAINER_ID), None);
    }

    #[test]
    fn finds_the_unit_and_the_slurm_job() {
        let v2 = "/system.slice/slurmstepd.scope/job_42/step_0/user/task_1";
        for (path, step) in [(v2, "0"), ("/slurm_node7/uid_1000/job_42/step_batch", "batch")] {
            assert_eq!(label_of(path, label::SLURM_STEP).unwrap(), step);
            assert_eq!(label_of(path, label::SLURM_JOB).unwrap(), "42");
        }
        assert_eq!(label_of("/system.slice/vllm.service", label::UNIT).unwrap(), "vllm.service");
        assert_eq!(label_of("/docker/ID/slurm/job_42", label::SLURM_JOB), None);
    }

    #[test]
    fn any_text_gives_at_most_a_well_formed_id() {
        let pieces = ["/", ":", "\n", "é", "pod", "docker-", ".scope", "job_", &"f".repeat(32)];
        testbed::fuzz::rounds(20_000, |random| {
            let text: String = (0..16).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let id = labels(&format!("0::{text}")).remove(label::CONTAINER_ID);
            assert!(id.is_none_or(|id| id == "f".repeat(64)), "{text}");
        });
    }
}
