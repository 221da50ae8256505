//! A running `rocprof-bpf agent`.

use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;
use testbed::paths;

use crate::{Running, Stage, servers};

pub struct Agent {
    pub running: Running,
    pub address: String,
}

impl Agent {
    /// Its name is its host's, its state folder's and its file's.
    pub fn start(stage: &Stage, name: &str, config: &str) -> Self {
        Self::start_with(stage, name, config, &[])
    }

    pub fn start_with(stage: &Stage, name: &str, config: &str, variables: &[(&str, &str)]) -> Self {
        Self::start_program(stage, &paths::product(), name, config, variables)
    }

    pub fn start_program(
        stage: &Stage,
        program: &Path,
        name: &str,
        config: &str,
        variables: &[(&str, &str)],
    ) -> Self {
        std::fs::write(stage.path(format!("{name}.toml")), config).unwrap();
        let line =
            format!("agent --listen 0 --state-dir {name} --host-name {name} --config {name}.toml");
        let mut command = stage.command(program);
        command.args(stage.words(&line));
        // Or a job's first calls would race with the probing of a ROCm that it has never seen.
        command.env("ROCM_PATH", stage.rocm.prefix()).envs(variables.iter().copied());
        if stage.path("state").exists() {
            command.envs(stage.device_variables());
        }
        let running = Running::start(&mut command);
        let mut agent = Self { running, address: String::new() };
        agent.address = agent.logged("tracing", 1)["listen"].as_str().unwrap().into();
        agent
    }

    /// Waits for the `nth` line of the log with this message.
    #[track_caller]
    pub fn logged(&mut self, message: &str, nth: usize) -> Value {
        let mut found = None;
        self.running.wait_until(message, |agent| {
            let log = agent.stderr();
            let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let entries = lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
            found = entries.filter(|entry| entry["message"] == message).nth(nth - 1);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn page(&self) -> String {
        servers::get(&format!("http://{}/metrics", self.address)).unwrap()
    }

    /// Each metric's name, with each of its labels.
    pub fn series(&self) -> Vec<String> {
        let page = self.page();
        let series = page.lines().filter(|it| !it.starts_with('#')).map(|line| {
            let (name, labels) = line.split_once(['{', ' ']).unwrap();
            let labels =
                labels.split("\",").filter_map(|it| Some(format!(" {}", it.split_once("=\"")?.0)));
            name.to_owned() + &labels.collect::<String>()
        });
        series.collect()
    }

    /// The sum of the series that begin so, after the common prefix.
    pub fn metric(&self, start: &str) -> f64 {
        let page = self.page();
        let start = format!("rocprof_bpf_{start}");
        let lines = page.lines().filter(|line| line.starts_with(&start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn wait_for(&mut self, start: &str, is_so: impl Fn(f64) -> bool) {
        servers::eventually(|| {
            assert!(!self.running.has_ended(), "{}", self.running.stderr());
            is_so(self.metric(start))
                .then_some(())
                .ok_or_else(|| self.page() + &self.running.stderr())
        });
    }

    /// Returns its log.
    #[track_caller]
    pub fn stop(self) -> String {
        self.running.signal(Signal::TERM);
        self.running.finish().succeeded().stderr
    }
}
