//! The Helm chart on a real API server and kubelet, over containerd.

use std::fs;

use rocprof_bpf_model::label;
use serde_json::json;
use testbed::{paths, programs};

use crate::{
    images::{self, DEBIAN, PRODUCT},
    machine::{self, Machine},
};

const BOTH_TOOLS: &str = "/.rocprof-bpf/librocprof-bpf-shim.so libother.so";
const AGENT: &str = "daemonset/rocprof-bpf";

fn cluster() -> Machine {
    let machine = Machine::boot(None);
    let tools = paths::tools().display().to_string();
    let programs = ["kubernetes/bin/kube*", "kubernetes/bin/etcd", "containerd/bin/*"];
    machine.shell(&format!(
        "cd {tools}; ln -sf {} /usr/bin",
        programs.map(|it| format!("$PWD/{it}")).join(" ")
    ));
    machine.shell(&format!(
        r#"for it in kubernetes/bin/kubectl helm/bin/helm; do
            rm -f /usr/bin/${{it##*/}}
            echo "HOME=$PWD KUBECONFIG=$PWD/kubeconfig exec {tools}/$it \"\$@\"" > /usr/bin/${{it##*/}}
            chmod +x /usr/bin/${{it##*/}}
        done
        sh {}"#,
        machine::sources().join("cluster.sh").display()
    ));
    machine.wait_until("kubectl get nodes | grep ' Ready'");

    let variables =
        machine.stage.device_variables().into_iter().filter(|it| it.0 != "SIM_DEVICE_LOG");
    let variables = Vec::from_iter(variables.map(|(name, value)| format!("{name}={value}")));
    let plugin = format!(
        "env PYTHONPATH={tools}/grpc python3 {} {} {}",
        programs::stand_in_sources().join("device_plugin.py").display(),
        paths::root().display(),
        variables.join(" ")
    );
    machine.start_daemon("device-plugin", &plugin);
    images::build_and_import(&machine);
    machine.shell("kubectl create namespace ml");
    machine.wait_until("kubectl -n ml get serviceaccount default");
    machine
}

/// Its spec asks for a GPU, and has nothing of the product's.
fn start_pod(
    machine: &Machine,
    name: &str,
    script: &str,
    change: impl FnOnce(&mut serde_json::Value),
) {
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "ml"},
        "spec": {"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [{
            "name": "main", "image": DEBIAN, "command": ["sh", "-c", script],
            "resources": {"limits": {"amd.com/gpu": 1}},
        }]},
    });
    change(&mut pod);
    fs::write(machine.stage.path("pod.json"), pod.to_string()).unwrap();
    machine.shell("kubectl apply -f pod.json");
}

/// What a container finds in `HSA_TOOLS_LIB`, where its spec has another tool.
fn tools_in(machine: &Machine, name: &str, change: impl FnOnce(&mut serde_json::Value)) -> String {
    start_pod(machine, name, "echo tools=$HSA_TOOLS_LIB", |pod| {
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "HSA_TOOLS_LIB", "value": "libother.so"}]);
        change(pod);
    });
    machine
        .wait_until(&format!("kubectl -n ml logs {name} | grep tools="))
        .trim()
        .replace("tools=", "")
}

/// Asks the agent's pod at its own address, as Prometheus would.
fn wait_for_metric(machine: &Machine, pattern: &str) {
    let address = "$(kubectl get pods -o jsonpath={.items[0].status.podIP})";
    machine.wait_until(&format!(
        "curl -sS -m 2 {address}:9464/metrics | grep '^rocprof_bpf_{pattern}'"
    ));
}

fn dump(machine: &Machine, name: &str) {
    machine.shell(&format!(
        "kubectl exec {AGENT} -- rocprof-bpf dump --job ml/llm -f rpb -d /var/lib/rocprof-bpf -o {name}
        kubectl exec {AGENT} -- cat /var/lib/rocprof-bpf/{name}_results.rpb > {name}_results.rpb"
    ));
    let trace = machine.stage.recording(name);
    let process = trace.definitions.processes.values().next().unwrap();
    let keys = [label::NAMESPACE, label::POD, label::CONTAINER, label::IMAGE];
    assert_eq!(keys.map(|key| process.label(key)), ["ml", "llm-0", "main", DEBIAN].map(Some));
    let timed = trace.dispatches.iter().filter(|it| it.timing.caveat().is_none());
    assert!(timed.filter(|it| trace.kernel_name(it).contains("gemm")).count() > 0);
}

#[test]
fn an_unchanged_pod_is_traced_and_outlives_an_upgrade_and_an_uninstall() {
    let machine = &cluster();
    let chart = format!(
        "rocprof-bpf {} --set image.repository={PRODUCT}",
        paths::root().join("deploy/helm").display()
    );
    machine.shell(&format!("helm install {chart} --wait; kubectl get nodes,pods"));
    wait_for_metric(machine, "nri_up 1");

    // It checks all its results, for as long as its input lasts.
    let job = format!(
        "until [ -e /tmp/end ]; do sleep 1; done | WORKLOAD_PAUSE=1 {}",
        machine.stage.program("steady")
    );
    start_pod(machine, "llm-0", &job, |_| {});
    let gemms = r#"named_kernels_total{.*workload="ml/llm".*gemm"#;
    wait_for_metric(machine, gemms);
    dump(machine, "first");

    assert_eq!(tools_in(machine, "other-tool", |_| {}), BOTH_TOOLS);
    let no_gpu =
        tools_in(machine, "no-gpu", |pod| pod["spec"]["containers"][0]["resources"] = json!({}));
    let opts_out = tools_in(machine, "opts-out", |pod| {
        pod["metadata"]["annotations"] = json!({"rocprof-bpf/shim": "false"})
    });
    assert_eq!([no_gpu, opts_out], ["libother.so"; 2]);

    let signal = |name| machine.shell(&format!("pkill -{name} -f '^/usr/bin/rocprof-bpf agent'"));
    signal("STOP");
    assert_eq!(tools_in(machine, "agent-is-slow", |_| {}), "libother.so");
    signal("CONT");
    machine
        .wait_until(&format!("test $(kubectl logs {AGENT} | grep -c 'registered with NRI') = 2"));

    fs::write(machine.stage.path("agent.toml"), "detail = 'full'\npods.give_shim = true").unwrap();
    machine.shell(&format!(
        "helm upgrade {chart} --set-file config=agent.toml --wait; kubectl rollout status {AGENT}"
    ));
    wait_for_metric(machine, gemms);
    dump(machine, "upgraded");
    assert_eq!(tools_in(machine, "agent-is-new", |_| {}), BOTH_TOOLS);

    machine.shell("helm uninstall rocprof-bpf --wait");
    machine.wait_until(r#"test -z "$(kubectl get pods -o name)""#);
    assert_eq!(tools_in(machine, "agent-is-gone", |_| {}), "libother.so");
    machine.shell("kubectl -n ml exec llm-0 -- touch /tmp/end");
    machine.wait_until("kubectl -n ml get pod llm-0 | grep Completed");
    assert!(machine.shell("kubectl -n ml logs llm-0").ends_with("right\n"));
}
