//! Images and containers, run by a real OCI runtime.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use testbed::{Rocm, paths, programs};

use crate::{Running, Stage};

/// A layer with its own copy of ROCm, in [`programs::ROCM_IN_IMAGE`].
pub struct Image {
    pub layer: PathBuf,
    rocm: Rocm,
}

impl Image {
    pub fn new(stage: &Stage, rocm: Rocm) -> Self {
        testbed::device::needs("the simulated device inside a container");
        let layer = stage.path(format!("image-{rocm}"));
        let inside = layer.join(programs::ROCM_IN_IMAGE.trim_start_matches('/'));
        fs::create_dir_all(&inside).unwrap();
        for name in [&rocm.hip_soname(), "libhsa-runtime64.so.1"] {
            fs::copy(rocm.libraries().join(name), inside.join(name)).unwrap();
        }
        for folder in ["lib", "lib64", "bin"] {
            std::os::unix::fs::symlink(format!("usr/{folder}"), layer.join(folder)).unwrap();
        }
        Self { layer, rocm }
    }
}

pub struct Container {
    pub id: String,
    pub config: Value,
    runtime: &'static str,
    bundle: PathBuf,
}

fn bind(path: &Path) -> Value {
    json!({"destination": path, "source": path, "type": "bind", "options": ["rbind", "ro"]})
}

impl Container {
    /// On an overlay of its own, in new mount, PID and cgroup namespaces, with the shim.
    pub fn new(
        stage: &Stage,
        runtime: &'static str,
        name: &str,
        image: &Image,
        line: &str,
    ) -> Self {
        let id = format!("{name}-{}", std::process::id());
        let bundle = stage.path(name);
        let [root, upper, work] = ["rootfs", "upper", "work"].map(|it| bundle.join(it));
        [&root, &upper, &work].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let layers = format!(
            "lowerdir={},upperdir={},workdir={}",
            image.layer.display(),
            upper.display(),
            work.display()
        );
        let mut mount = stage.command("mount");
        Running::start(mount.args(["-t", "overlay", "overlay", "-o", &layers]).arg(&root))
            .finish()
            .succeeded();

        let inside = Stage::new(image.rocm);
        let mut variables = inside.device_variables();
        variables.retain(|(key, _)| !["SIM_DEVICE_LOG", "LD_LIBRARY_PATH"].contains(key));
        let mut environment: Vec<_> =
            variables.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if image.rocm.own_loader().is_none() {
            let folders =
                format!("{}:{}", programs::ROCM_IN_IMAGE, image.rocm.libraries().display());
            environment.push(format!("LD_LIBRARY_PATH={folders}"));
        }
        environment.extend(stage.run("shim-env").succeeded().stdout.lines().map(String::from));
        let own = [("/proc", "proc"), ("/tmp", "tmpfs"), ("/dev", "tmpfs")];
        let own =
            own.map(|(place, kind)| json!({"destination": place, "type": kind, "source": kind}));
        let shared = [
            Path::new("/usr"),
            Path::new("/etc"),
            Path::new("/sys"),
            paths::root(),
            &stage.path("cache"),
        ]
        .map(bind);
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "mounts": ([&own[..], &shared].concat()),
            "process": {"args": inside.words(line), "env": environment, "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "linux": {
                "cgroupsPath": format!("/{id}"),
                "namespaces": (["mount", "pid", "cgroup"].map(|kind| json!({"type": kind}))),
            },
        });
        Self { id, config, runtime, bundle }
    }

    pub fn push(&mut self, list: &str, item: Value) {
        self.config.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
    }

    pub fn share(&mut self, path: &Path) {
        self.push(
            "/mounts",
            json!({"destination": path, "source": path, "type": "bind", "options": ["bind"]}),
        );
    }

    pub fn start(&self) -> Running {
        fs::write(self.bundle.join("config.json"), self.config.to_string()).unwrap();
        Running::start(Command::new(self.runtime).args(["run", &self.id]).current_dir(&self.bundle))
    }

    pub fn start_paused(&mut self) -> Running {
        self.push("/process/env", "WORKLOAD_PAUSE=1".into());
        let mut running = self.start();
        running.wait_for_stdout("ready");
        running
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new(self.runtime).args(["delete", "--force", &self.id]).output();
        let unmounted = Command::new("umount").arg(self.bundle.join("rootfs")).status();
        assert!(unmounted.unwrap().success() || std::thread::panicking(), "the overlay is busy");
    }
}
