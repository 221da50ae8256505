//! Podman and Docker, each in mount and network namespaces of the test's own.

use std::{fs, process::Command};

use end_to_end::{Image, Rocm, Running, Stage};
use rocprof_bpf_model::label;
use rustix::process::Signal;
use testbed::paths;

const IMAGE: &str = "localhost/rocm/train:6.3";

/// A host whose `/etc`, `/run`, `/usr` and `/var/lib` are this thread's and its children's alone.
/// It has the engines, and all that `rocprof-bpf install` writes.
struct Host {
    stage: Stage,
    cgroup: String,
}

impl Host {
    fn new() -> Self {
        let stage = end_to_end::Stage::new(Rocm::main()).secluded();
        fs::create_dir(stage.path("root")).unwrap();
        stage.run("install --root root").succeeded();
        Image::new(&stage, stage.rocm);
        let host = Self { stage, cgroup: format!("/rocprof-bpf-test-{}", std::process::id()) };
        host.shell(&format!(
            "for it in etc usr; do
                mkdir -p layers/$it layers/$it.work
                mount -t overlay overlay /$it -o \
                    lowerdir=root/$it:{}/$it:/$it,upperdir=layers/$it,workdir=layers/$it.work
            done
            for it in run var/lib; do mount -t tmpfs tmpfs /$it; done
            tar -C image-* -cf image.tar .",
            paths::tools().join("engines").display()
        ));
        host
    }

    fn shell(&self, script: &str) -> String {
        Running::start(self.stage.command("sh").args(["-ec", script])).finish().succeeded().stdout
    }

    /// Nothing here gives it the shim, but `flags` may.
    fn container(&self, engine: &str, flags: &str) -> Command {
        let mut command = self.stage.command("env");
        command.args(engine.split(' ')).args(["run", "--rm", "--interactive", "--name", "trainer"]);
        command.args(["--tmpfs", "/tmp", "--network", "none", "--cgroup-parent", &self.cgroup]);
        command.args(["--ulimit", "nofile=1024", "--ulimit", "nproc=1024"]);
        for shared in ["/usr/lib", "/usr/lib64", paths::root().to_str().unwrap()] {
            command.args(["--volume", &format!("{shared}:{shared}:ro")]);
        }
        for (key, value) in self.stage.device_variables() {
            let own = if key == "LD_LIBRARY_PATH" { "/opt/rocm:" } else { "" };
            command.args((key != "SIM_DEVICE_LOG").then(|| format!("--env={key}={own}{value}")));
        }
        command.args(["--env", "WORKLOAD_PAUSE=1"]).args(flags.split_whitespace());
        command.arg(IMAGE).args(self.stage.words("@streams 2"));
        command
    }

    /// Selects the container by its name, and checks who it is and that its kernels have times.
    fn trace(&self, engine: &str, flags: &str) {
        let mut workload = Running::paused_at(&mut self.container(engine, flags), "ready");
        let id = self.shell(&format!("{engine} inspect --format '{{{{.Id}}}}' trainer"));
        let tracer = self.stage.start_tracing("--container trainer -f rpb -o it");
        workload.resume();
        workload.finish().succeeded();
        tracer.interrupt();
        let trace = self.stage.recording("it").complete();
        let [process] = Vec::from_iter(trace.definitions.processes.values())[..] else {
            panic!("{:?}", trace.definitions.processes)
        };
        assert_eq!(
            [label::CONTAINER_ID, label::CONTAINER, label::IMAGE].map(|it| process.label(it)),
            [id.trim(), "trainer", IMAGE].map(Some)
        );
        assert_eq!(trace.dispatches.iter().filter(|it| it.timing.caveat().is_none()).count(), 32);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let script =
            format!("find /sys/fs/cgroup -depth -type d -path '*{}*' -delete", self.cgroup);
        let _ = Command::new("sh").args(["-c", &script]).status();
    }
}

const PODMAN: &str = "podman --cgroup-manager=cgroupfs --events-backend=none";

#[test]
fn podmans_containers_are_named_and_get_the_shim_through_the_hook_or_as_a_device() {
    let host = Host::new();
    host.shell(&format!("{PODMAN} import image.tar {IMAGE}"));
    host.trace(PODMAN, "");
    host.trace(&format!("{PODMAN} --hooks-dir=/run"), "--device rocprof-bpf/shim=all");
}

#[test]
fn dockers_containers_are_named_even_with_its_data_moved() {
    let host = Host::new();
    let config = r#"{"data-root": "/var/lib/moved", "bridge": "none", "iptables": false, "ip-forward": false}"#;
    host.shell(&format!("mkdir -p /etc/docker; echo '{config}' > /etc/docker/daemon.json"));
    let mut daemon = Running::start(&mut host.stage.command("dockerd"));
    daemon.wait_until("Docker listen", |it| it.stderr().contains("API listen on"));
    host.shell(&format!("docker import image.tar {IMAGE}"));
    let folder = "/usr/local/lib/rocprof-bpf";
    let flags = format!(
        "--volume {folder}:{folder}:ro --env HSA_TOOLS_LIB={folder}/librocprof-bpf-shim.so"
    );
    host.trace("docker", &flags);
    daemon.signal(Signal::TERM);
    daemon.finish().succeeded();
}
