//! A machine of a test's own, made of namespaces and cgroups. All that runs on it ends with it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use end_to_end::{Finished, Rocm, Running, Stage, servers};
use testbed::paths;

/// Runs its arguments in the machine's cgroups, which entering its namespaces does not do.
const ENTER: &str =
    r#"while read -r it; do echo $$ > "$it/cgroup.procs"; done < hierarchies; exec "$@""#;

pub struct Machine {
    _init: Running,
    _cgroups: Cgroups,
    /// Its workloads and its tracer run on the machine.
    pub stage: Stage,
}

struct Cgroups(String);

impl Drop for Cgroups {
    /// They can go only when their last process has.
    fn drop(&mut self) {
        let mut find = Command::new("find");
        find.args(["/sys/fs/cgroup", "-depth", "-type", "d", "-path", &format!("*/{}*", self.0)]);
        find.arg("-delete");
        servers::eventually(|| {
            let output = find.output().unwrap();
            output.status.success().then_some(()).ok_or("the machine's cgroups are busy")
        });
    }
}

pub fn sources() -> PathBuf {
    paths::root().join("tests/end-to-end/tests/deployments")
}

impl Machine {
    /// It has the libraries of `prefix` in place of Debian 12's.
    pub fn boot(prefix: Option<&Path>) -> Self {
        let stage = Stage::new(Rocm::V7_2).with_open_checkout();
        let cgroup = format!("rocprof-bpf-test-{}", std::process::id());
        let mut boot = stage.prefixed("unshare");
        boot.args(["--mount", "sh"]).arg(sources().join("boot.sh")).arg(&cgroup).args(prefix);
        let cgroups = Cgroups(cgroup);
        let mut init = Running::start(&mut boot);
        init.wait_for_stdout("booted");

        fs::write(stage.path("enter.sh"), ENTER).unwrap();
        fs::set_permissions(stage.path("device"), fs::Permissions::from_mode(0o777)).unwrap();
        let (pid, folder) = (init.pid(), stage.path("").display().to_string());
        let stage = stage.through(&format!(
            "nsenter --target {pid} --mount --net --uts --ipc --cgroup \
             --pid=/proc/{pid}/ns/pid_for_children --wdns={folder} sh enter.sh"
        ));
        let machine = Self { _init: init, _cgroups: cgroups, stage };
        machine.shell(&format!("ln -s {} /usr/bin/rocprof-bpf", paths::product().display()));
        machine
    }

    pub fn try_shell(&self, script: &str) -> Finished {
        Running::start(self.stage.prefixed("sh").args(["-ec", script])).finish()
    }

    /// Runs it as root, and returns what it prints.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.try_shell(script).succeeded().stdout;
        println!("# {script}\n{output}");
        output
    }

    /// What it prints goes to the file `NAME.log`.
    pub fn start_daemon(&self, name: &str, line: &str) {
        self.shell(&format!("setsid {line} < /dev/null > {name}.log 2>&1 &"));
    }

    /// Runs it again and again until it succeeds.
    #[track_caller]
    pub fn wait_until(&self, script: &str) -> String {
        let output = servers::eventually(|| {
            let attempt = self.try_shell(script);
            if attempt.status.success() {
                return Ok(attempt.stdout);
            }
            std::thread::sleep(std::time::Duration::from_millis(300));
            let logs = self.try_shell("tail -n 15 *.log").stdout;
            Err(format!("{script}: {}{}\n{logs}", attempt.stdout, attempt.stderr))
        });
        println!("# {script}\n{output}");
        output
    }

    /// Their home is the stage's folder of that name, which is open to all.
    pub fn add_user(&self, name: &str) {
        self.shell(&format!(
            "useradd --no-log-init --home-dir $PWD/{name} {name}; install -d -o {name} {name}"
        ));
    }

    /// Runs it in the user's login shell and home, with the simulated device.
    pub fn try_as(&self, user: &str, script: &str) -> Finished {
        let home = self.stage.path(user).display().to_string();
        let mut shell = self.stage.workload(&format!(
            "setpriv --reuid {user} --regid {user} --init-groups \
             env --chdir {home} --unset ROCPROF_BPF_CACHE_DIR HOME={home} sh -lec"
        ));
        Running::start(shell.arg(self.with_programs(script))).finish()
    }

    #[track_caller]
    pub fn as_user(&self, user: &str, script: &str) -> String {
        let run = self.try_as(user, script).succeeded();
        println!("{user}$ {script}\n{}{}", run.stdout, run.stderr);
        run.stdout
    }

    /// Each `@name` becomes that workload's path.
    fn with_programs(&self, script: &str) -> String {
        Vec::from_iter(script.lines().map(|line| self.stage.words(line).join(" "))).join("\n")
    }
}
