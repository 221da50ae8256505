//! A traced `llama-bench`, and a running `llama-server` on loopback.

use std::process::Command;

use serde_json::{Value, json};
use testbed::applications;

use crate::{Running, Stage, servers};

/// `flags` are the tracer's.
pub fn bench(stage: &Stage, flags: &str, arguments: &str, variables: &[(&str, &str)]) {
    let bench = applications::llama("llama-bench").unwrap();
    let mut command = stage.launcher(flags, &bench, arguments);
    Running::start(command.envs(variables.iter().copied())).finish().succeeded();
}

pub struct LlamaServer {
    running: Running,
    url: String,
}

impl LlamaServer {
    /// Returns once it has loaded its model. It has the shim, unless `change` takes that away.
    pub fn start(stage: &Stage, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let port = servers::free_port();
        let server = applications::llama("llama-server").unwrap();
        let mut command = stage.application(&server, &format!("--host 127.0.0.1 --port {port}"));
        let mut running = Running::start(change(&mut command));
        let url = format!("http://127.0.0.1:{port}");
        running.wait_until("it be healthy", |_| servers::get(&format!("{url}/health")).is_ok());
        Self { running, url }
    }

    pub fn pid(&self) -> u32 {
        self.running.pid()
    }

    /// Has it make up so many tokens.
    pub fn complete(&mut self, tokens: u64) {
        let request = json!({
            "prompt": "Once upon a time", "n_predict": tokens, "ignore_eos": true,
            "cache_prompt": false, "grammar": "root ::= [a-z]+",
        });
        let post = ureq::post(format!("{}/completion", self.url)).config().proxy(None).build();
        let Ok(mut answer) = post.send(request.to_string()) else {
            return self.running.wait_until("it answer", |_| false);
        };
        let answer = answer.body_mut().read_to_string().unwrap();
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["tokens_predicted"], tokens, "{answer}");
    }
}
