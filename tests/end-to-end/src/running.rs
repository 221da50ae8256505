//! A process that a test started. It is killed if the test ends first.

use std::{
    ffi::OsStr,
    fs::File,
    io::{ErrorKind, Write},
    os::unix::fs::FileExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use testbed::{device, paths};

/// Only so that a test that hangs fails instead. `TEST_PATIENCE` gives other seconds.
pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("TEST_PATIENCE").map_or(300, |it| it.parse().unwrap()))
}

pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Finished {
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

fn text_of(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// All of the simulator's variables do, except the two that say which GPUs it has.
fn changes_the_device(variable: &OsStr) -> bool {
    let setting = variable.to_str().and_then(|name| name.strip_prefix("SIM_DEVICE_"));
    setting.is_some_and(|setting| !["ROOT", "GPUS"].contains(&setting))
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        if command.get_envs().any(|(name, _)| changes_the_device(name)) {
            device::needs("a simulated device that it can change");
        }
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        command
            .stdin(Stdio::piped())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let is_built_here =
            Path::new(command.get_program()).starts_with(paths::root().join("target"));
        let child = command.spawn().unwrap_or_else(|error| match error.kind() {
            ErrorKind::NotFound if !is_built_here => {
                panic!("{}{}", device::CANNOT_RUN, command.get_program().display())
            }
            _ => panic!("{command:?}: {error}"),
        });
        Self { child, stdout, stderr }
    }

    /// Starts a workload, and returns when it has come to this pause.
    pub fn paused_at(command: &mut Command, pause: &str) -> Self {
        let mut running = Self::start(command.env("WORKLOAD_PAUSE", "1"));
        running.wait_for_stdout(pause);
        running
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut is_so: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + patience();
        loop {
            let is_over = self.has_ended() || Instant::now() > deadline;
            if is_so(self) {
                return;
            }
            assert!(
                !is_over,
                "never saw {what}:\n{}{}",
                text_of(&self.stdout),
                text_of(&self.stderr)
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, start: &str) {
        self.wait_until(start, |running| {
            text_of(&running.stdout).lines().any(|line| line.starts_with(start))
        });
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, start: &str) {
        self.wait_until(start, |it| it.has_said(start));
    }

    pub fn has_said(&self, start: &str) -> bool {
        text_of(&self.stderr).lines().any(|line| line.starts_with(start))
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn resume(&mut self) {
        self.type_in("\n");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        self.wait_until("its end", Self::has_ended);
        let pid = self.pid();
        let status = self.child.wait().unwrap();
        Finished { pid, status, stdout: text_of(&self.stdout), stderr: text_of(&self.stderr) }
    }

    /// As Ctrl-C does.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::INT);
        self.finish().succeeded()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}:\n{}{}", self.status, self.stdout, self.stderr);
        self
    }

    /// It failed with this status, and said one line that has these words in it.
    #[track_caller]
    pub fn refused(self, status: i32, words: &str) {
        assert_eq!(self.status.code(), Some(status), "{self:?}");
        assert!(self.stderr.contains(words) && self.stderr.lines().count() == 1, "{}", self.stderr);
    }
}

/// The collector of a launch. It is no child of the launcher, but names it in its command.
pub fn collector_of(launcher: u32) -> u32 {
    let socket = format!("rocprof-bpf-{launcher}-");
    let is_it = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains(&socket))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it).unwrap()
}
