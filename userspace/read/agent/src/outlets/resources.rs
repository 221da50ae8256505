//! A process as an OTLP resource, under OpenTelemetry's semantic conventions.

use rocprof_bpf_model::{Process, label};

use super::otlp::{KeyValue, Resource};

/// The labels that are taken as they are.
const KEYS: [(&str, &str); 11] = [
    (label::USER, "process.owner"),
    (label::EXECUTABLE, "process.executable.path"),
    (label::CONTAINER_ID, "container.id"),
    (label::CONTAINER, "container.name"),
    (label::POD, "k8s.pod.name"),
    (label::POD_UID, "k8s.pod.uid"),
    (label::NAMESPACE, "k8s.namespace.name"),
    (label::SLURM_JOB, "rocprof.slurm_job"),
    (label::SLURM_STEP, "rocprof.slurm_step"),
    (label::SLURM_ARRAY_TASK, "rocprof.slurm_array_task"),
    (label::RANK, "rocprof.rank"),
];

/// A reference is `NAME[:TAG][@DIGEST]`, and a registry's port may be part of the name.
fn image(reference: &str) -> Vec<KeyValue> {
    if reference.starts_with("sha256:") {
        return vec![KeyValue::text("container.image.id", reference)];
    }
    let (tagged, digest) = reference.split_once('@').unzip();
    let tagged = tagged.unwrap_or(reference);
    let (name, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
    let name = name.unwrap_or(tagged);
    let mut attributes = vec![KeyValue::text("container.image.name", name)];
    attributes.extend(tag.map(|tag| KeyValue::list_of_one("container.image.tags", tag)));
    let digest = digest.map(|digest| format!("{name}@{digest}"));
    attributes.extend(
        digest.map(|digest| KeyValue::list_of_one("container.image.repo_digests", &digest)),
    );
    attributes
}

fn of_process(process: &Process) -> Vec<KeyValue> {
    let path = process.label(label::EXECUTABLE).unwrap_or(&process.name);
    let mut attributes = vec![
        KeyValue::number("process.pid", process.pid.host.into()),
        KeyValue::text("process.executable.name", path.rsplit('/').next().unwrap_or(path)),
        KeyValue::text("process.title", &process.name),
    ];
    let taken =
        KEYS.iter().filter_map(|(label, key)| Some(KeyValue::text(key, process.label(label)?)));
    attributes.extend(taken);
    attributes.extend(process.label(label::IMAGE).into_iter().flat_map(image));
    if let Some(cgroup) = process.label(label::CGROUP) {
        // It is a whole line of `/proc/PID/cgroup`.
        let hierarchy = process.label(label::CGROUP_HIERARCHY).unwrap_or("0:");
        attributes.push(KeyValue::text("process.linux.cgroup", format!("{hierarchy}:{cgroup}")));
    }
    let in_pod = process.label(label::POD).and(process.label(label::CONTAINER));
    attributes.extend(in_pod.map(|name| KeyValue::text("k8s.container.name", name)));
    attributes
}

pub fn resource(host: &str, process: Option<&Process>) -> Resource {
    let service = process.map_or("rocprof-bpf".into(), Process::job);
    let mut attributes =
        vec![KeyValue::text("host.name", host), KeyValue::text("service.name", service)];
    attributes.extend(process.into_iter().flat_map(of_process));
    Resource { attributes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_keeps_its_registrys_port_and_loses_its_tag_and_digest() {
        let name = || KeyValue::text("container.image.name", "example:5000/vllm");
        let tag = KeyValue::list_of_one("container.image.tags", "v1");
        let digest =
            KeyValue::list_of_one("container.image.repo_digests", "example:5000/vllm@sha256:ab");
        assert_eq!(image("example:5000/vllm"), [name()]);
        assert_eq!(image("example:5000/vllm:v1@sha256:ab"), [name(), tag, digest]);
    }
}
