//! A node: real containerd, driven through CRI, with the agent in a pod as the DaemonSet has it.

use std::{fs, process::Command};

use end_to_end::{Image, Rocm, Running, Stage, servers};
use rocprof_bpf_model::label;
use serde_json::Value;
use testbed::paths;

use crate::cri::{Pod, Runtime};

const IMAGE: &str = "localhost/rocm/train:7.2";
const METRICS: &str = "http://127.0.0.1:9464/metrics";
/// Where k3s and RKE2 have it.
const STATE: &str = "/run/k3s/containerd";

/// containerd is the first process of the node's own PID namespace, so all pods end with it.
struct Node {
    containerd: Option<Running>,
    stage: Stage,
    cgroup: String,
}

fn pair(key: &str, value: &str) -> (String, String) {
    (key.into(), value.into())
}

impl Node {
    fn new() -> Self {
        let stage = end_to_end::Stage::new(Rocm::main()).secluded();
        let cgroup = format!("/rocprof-bpf-test-{}", std::process::id());
        let mut node = Self { containerd: None, stage, cgroup };
        let folder = node.stage.path("").display().to_string();
        let config = format!(
            "version = 3\nroot = '/var/lib/containerd'\nstate = '{STATE}'\n\
             grpc.address = '{folder}containerd.sock'\n\
             disabled_plugins = ['io.containerd.internal.v1.opt']\n\
             [plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'native'\npinned_images.sandbox = '{IMAGE}'\n\
             [plugins.'io.containerd.cri.v1.runtime']\nrestrict_oom_score_adj = true\ndisable_apparmor = true\n\
             cni.conf_dir = '{folder}cni'\n"
        );
        fs::write(node.stage.path("containerd.toml"), config).unwrap();
        node.make_image();
        // The stage may itself lie in /run, so only what containerd uses there is covered.
        node.shell("mount -t tmpfs tmpfs /var/lib; mkdir /var/lib/rocprof-bpf");
        node.shell("case $PWD in /run/*) ;; *) mount -t tmpfs tmpfs /run;; esac");
        let mut command = node.stage.command("unshare");
        command.args([
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "containerd",
            "-c",
            "containerd.toml",
        ]);
        let mut containerd = Running::start(command.env("PATH", Self::search_path()));
        containerd.wait_until("containerd boot", |it| it.stderr().contains("successfully booted"));
        node.containerd = Some(containerd);
        node.shell(
            "ctr -a $PWD/containerd.sock -n k8s.io images import --local --snapshotter native image.tar",
        );
        node
    }

    fn search_path() -> String {
        format!("{}:/usr/sbin:/usr/bin", paths::tools().join("containerd/bin").display())
    }

    fn shell(&self, script: &str) -> String {
        let mut shell = self.stage.command("sh");
        Running::start(shell.env("PATH", Self::search_path()).args(["-ec", script]))
            .finish()
            .succeeded()
            .stdout
    }

    /// It has ROCm, and serves as the sandbox too.
    fn make_image(&self) {
        let image = Image::new(&self.stage, self.stage.rocm);
        fs::copy("/bin/busybox", image.layer.join("busybox")).unwrap();
        self.shell(&format!(
            r#"tar -C {} -cf layer.tar .
            sum=$(sha256sum layer.tar | cut -c1-64)
            echo '{{"architecture": "amd64", "os": "linux", "config": {{"Cmd": ["/busybox", "sleep", "9999"]}},
                "rootfs": {{"type": "layers", "diff_ids": ["sha256:'$sum'"]}}}}' > config.json
            echo '[{{"Config": "config.json", "RepoTags": ["{IMAGE}"], "Layers": ["layer.tar"]}}]' > manifest.json
            tar -cf image.tar manifest.json config.json layer.tar"#,
            image.layer.display()
        ));
    }

    fn runtime(&self) -> Runtime<'_> {
        Runtime { stage: &self.stage, image: IMAGE, cgroup: &self.cgroup }
    }

    /// It borrows this machine's programs, in place of a large image.
    fn pod(&self, name: &str, line: &str) -> Pod {
        let shared = ["/usr", paths::root().to_str().unwrap()];
        Pod {
            namespace: "ml".into(),
            name: name.into(),
            command: self.stage.words(line),
            mounts: shared.map(|path| (path.into(), path.into(), true)).into(),
            has_gpu: true,
            ..Pod::default()
        }
    }

    /// The pod that `deploy/daemonset.yml` describes.
    fn agent(&self, name: &str) -> Pod {
        let text = fs::read_to_string(paths::root().join("deploy/daemonset.yml")).unwrap();
        let [config, daemonset] = &serde_saphyr::from_multiple::<Value>(&text).unwrap()[..] else {
            panic!()
        };
        let config_folder = self.stage.path("config");
        fs::create_dir_all(&config_folder).unwrap();
        fs::write(config_folder.join("agent.toml"), config["data"]["agent.toml"].as_str().unwrap())
            .unwrap();

        let spec = &daemonset["spec"]["template"]["spec"];
        let container = &spec["containers"][0];
        let mut pod = self.pod(name, paths::product().to_str().unwrap());
        let words = container["args"].as_array().unwrap().iter();
        pod.command
            .extend(words.map(|word| word.as_str().unwrap().replace("$(NODE_NAME)", "node")));
        for mount in container["volumeMounts"].as_array().unwrap() {
            let volume =
                spec["volumes"].as_array().unwrap().iter().find(|it| it["name"] == mount["name"]);
            let source = volume.unwrap()["hostPath"]["path"].as_str().or(config_folder.to_str());
            let inside = mount["mountPath"].as_str().unwrap();
            pod.mounts.push((inside.into(), source.unwrap().into(), mount["readOnly"] == true));
        }
        pod.namespace = "monitoring".into();
        pod.has_gpu = false;
        pod.has_host_pids = spec["hostPID"] == true;
        pod.is_privileged = container["securityContext"]["privileged"] == true;
        pod
    }

    fn log_of(&self, pod: &str) -> String {
        fs::read_to_string(self.stage.path(format!("{pod}.log"))).unwrap_or_default()
    }

    #[track_caller]
    fn wait_for_metric(&self, agent: &str, is_it: impl Fn(&str) -> bool) {
        servers::eventually(|| {
            let page = servers::get(METRICS).unwrap_or_default();
            page.lines().any(&is_it).then_some(()).ok_or_else(|| page.clone() + &self.log_of(agent))
        });
    }

    fn start_agent(&self, name: &str) -> String {
        let id = self.runtime().start(&self.agent(name));
        self.wait_for_metric(name, |line| line == "rocprof_bpf_nri_up 1");
        servers::eventually(|| servers::get(&METRICS.replace("metrics", "healthz")));
        id
    }

    /// What a container finds in `HSA_TOOLS_LIB`, where its spec has another tool.
    fn tools_in(&self, name: &str, change: impl FnOnce(&mut Pod)) -> String {
        let mut pod = self.pod(name, "/busybox sh -c");
        pod.command.push("echo tools=$HSA_TOOLS_LIB".into());
        pod.variables.push(pair("HSA_TOOLS_LIB", "libother.so"));
        change(&mut pod);
        self.runtime().start(&pod);
        servers::eventually(|| {
            let log = self.log_of(name);
            log.split_once("tools=").map(|(_, tools)| tools.trim().into()).ok_or(log.clone())
        })
    }

    fn signal(&self, container: &str, signal: &str) {
        self.shell(&format!(
            "ctr -a $PWD/containerd.sock -n k8s.io tasks kill --signal {signal} {container}"
        ));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.containerd.take());
        let script = format!(
            "sleep 1; find /sys/fs/cgroup -depth -type d -path '*{}*' -delete",
            self.cgroup
        );
        let _ = Command::new("sh").args(["-c", &script]).status();
    }
}

#[test]
fn an_unchanged_pod_gets_gpu_times_and_starts_whatever_becomes_of_the_agent() {
    const BOTH: &str = "/.rocprof-bpf/librocprof-bpf-shim.so libother.so";
    let node = Node::new();
    let agent = node.start_agent("agent");

    // Its variables are the simulated device's alone. It waits until the agent has probed its ROCm.
    let mut pod = node.pod("llm-0", "/busybox sh -c");
    let until_told = "until [ -e /signals/go ]; do /busybox sleep 1; done; echo; echo";
    pod.command
        .push(format!("({until_told}) | WORKLOAD_PAUSE=1 {} 2", node.stage.program("streams")));
    let variables = node.stage.device_variables().into_iter();
    pod.variables =
        variables.filter(|it| it.0 != "SIM_DEVICE_LOG").map(|it| pair(it.0, &it.1)).collect();
    fs::create_dir(node.stage.path("signals")).unwrap();
    pod.mounts.push(("/signals".into(), node.stage.path("signals").display().to_string(), true));
    fs::create_dir(node.stage.path("scratch")).unwrap();
    pod.mounts.push(("/tmp".into(), node.stage.path("scratch").display().to_string(), false));
    let id = node.runtime().start(&pod);
    node.wait_for_metric("agent", |line| {
        line.contains(r#"workload="ml/llm",coverage="gpu_times"} 1"#)
    });
    fs::write(node.stage.path("signals/go"), "").unwrap();
    node.wait_for_metric("agent", |line| {
        line.starts_with("rocprof_bpf_named_kernels_total")
            && line.contains("gemm")
            && line.ends_with(" 16")
    });

    assert_eq!(node.tools_in("other-tool", |_| {}), BOTH);
    assert_eq!(node.tools_in("no-gpu", |pod| pod.has_gpu = false), "libother.so");
    let opts_out = |pod: &mut Pod| pod.annotations.push(pair("rocprof-bpf/shim", "false"));
    assert_eq!(node.tools_in("opts-out", opts_out), "libother.so");

    node.signal(&agent, "SIGSTOP");
    assert_eq!(node.tools_in("agent-is-slow", |_| {}), "libother.so");
    node.signal(&agent, "SIGCONT");
    servers::eventually(|| {
        let log = node.log_of("agent");
        (log.matches("registered with NRI").count() == 2).then_some(()).ok_or(log)
    });
    node.wait_for_metric("agent", |line| line == "rocprof_bpf_nri_up 1");
    assert_eq!(node.tools_in("agent-is-back", |_| {}), BOTH);

    node.runtime().stop(&agent);
    assert_eq!(node.tools_in("agent-is-gone", |_| {}), "libother.so");
    node.stage.run("dump --last 1h --state-dir /var/lib/rocprof-bpf -f rpb -o it").succeeded();
    node.start_agent("next-agent");
    assert_eq!(node.tools_in("agent-is-new", |_| {}), BOTH);

    let trace = node.stage.recording("it");
    let process = trace.definitions.processes.values().next().unwrap();
    let keys = [label::NAMESPACE, label::POD, label::CONTAINER, label::IMAGE, label::CONTAINER_ID];
    assert_eq!(keys.map(|key| process.label(key)), ["ml", "llm-0", "main", IMAGE, &id].map(Some));
    let gemms = trace.dispatches.iter().filter(|it| trace.kernel_name(it).contains("gemm"));
    assert_eq!(gemms.filter(|it| it.timing.caveat().is_none()).count(), 16);
}
