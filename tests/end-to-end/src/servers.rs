//! Real servers, on loopback.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    time::{Duration, Instant},
};

use serde_json::Value;
use testbed::paths;

use crate::{Running, Stage, readers};

#[track_caller]
pub fn eventually<T, E: std::fmt::Display>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(began.elapsed() < crate::running::patience(), "{error}"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn get(url: &str) -> Result<String, ureq::Error> {
    ask(url, &[])
}

fn ask(url: &str, query: &[(&str, &str)]) -> Result<String, ureq::Error> {
    let request = ureq::get(url).query_pairs(query.iter().copied());
    request.config().proxy(None).build().call()?.body_mut().read_to_string()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn program(path: &str) -> PathBuf {
    paths::tools().join("servers/usr").join(path)
}

pub struct Prometheus {
    _running: Running,
    url: String,
}

impl Prometheus {
    /// Waits until each of the dashboard's chosen panels has data.
    pub fn each_panel(&self, is_chosen: impl Fn(&str) -> bool) {
        let dashboard = include_str!("../../../deploy/dashboard.json")
            .replace("$instance", ".*")
            .replace("$workload", ".*")
            .replace("$__rate_interval", "1m");
        let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter();
        let queries = panels.map(|panel| panel["targets"][0]["expr"].as_str().unwrap());
        let chosen: Vec<_> = queries.filter(|query| is_chosen(query)).collect();
        assert!(!chosen.is_empty());
        for query in chosen {
            self.number(query);
        }
    }

    pub fn start(stage: &Stage, target: &str) -> Self {
        let rules = paths::root().join("deploy/alerts.yml");
        let config = serde_json::json!({
            "global": {"scrape_interval": "250ms", "evaluation_interval": "1s"}, "rule_files": [rules],
            "scrape_configs": [{"job_name": "rocprof-bpf", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(stage.path("prometheus.yml"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = stage.command(program("bin/prometheus"));
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            "--web.listen-address",
            &address,
        ]);
        Self {
            _running: Running::start(&mut command),
            url: format!("http://{address}/api/v1/query"),
        }
    }

    /// Waits until the expression has a value.
    #[track_caller]
    pub fn number(&self, expression: &str) -> f64 {
        eventually(|| {
            let text = ask(&self.url, &[("query", expression)])
                .map_err(|error| format!("{expression}: {error}"))?;
            let answer: Value = serde_json::from_str(&text).unwrap();
            let value = answer["data"]["result"][0]["value"][1].as_str();
            value.map(|text| text.parse().unwrap()).ok_or(format!("{expression}: {text}"))
        })
    }
}

/// Dropping it kills it. Another on the same stage has its data.
pub struct ClickHouse {
    pub running: Running,
    pub url: String,
}

impl ClickHouse {
    /// Debian's, which is 18.16.
    pub fn start(stage: &Stage, port: u16) -> Self {
        Self::start_as(stage, "clickhouse", port, "")
    }

    /// `more` is added to its configuration.
    pub fn start_as(stage: &Stage, name: &str, port: u16, more: &str) -> Self {
        let config = format!(
            "<yandex><logger><level>warning</level><console>1</console></logger>\
             <listen_host>127.0.0.1</listen_host><http_port>{port}</http_port><path>{}/</path>\
             <mark_cache_size>5368709120</mark_cache_size><timezone>UTC</timezone>\
             <profiles><default/></profiles><quotas><default/></quotas>\
             <users><default><password/><networks><ip>127.0.0.1</ip></networks>\
             <profile>default</profile><quota>default</quota></default></users>{more}</yandex>",
            stage.path(name).display()
        );
        fs::write(stage.path(format!("{name}.xml")), config).unwrap();
        let mut command = stage.command(program("sbin/clickhouse-server"));
        Self::when_up(Running::start(command.arg(format!("--config-file={name}.xml"))), port)
    }

    /// The current engine, behind as much of the HTTP interface as is used.
    pub fn start_current(stage: &Stage, port: u16) -> Self {
        Self::when_up(
            Running::start(&mut readers::python(stage, "chdb_server.py", &port.to_string())),
            port,
        )
    }

    fn when_up(mut running: Running, port: u16) -> Self {
        let url = format!("http://127.0.0.1:{port}");
        running.wait_until("ClickHouse answer", |_| ask(&url, &[("query", "SELECT 1")]).is_ok());
        Self { running, url }
    }

    pub fn try_query(&self, sql: &str) -> Result<String, ureq::Error> {
        Ok(ask(&self.url, &[("query", sql)])?.trim_end().into())
    }

    /// For a statement that changes something.
    pub fn execute(&self, sql: &str) {
        ureq::post(&self.url).config().proxy(None).build().send(sql).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) {
        eventually(|| match self.try_query(sql) {
            Ok(answer) if answer == expected => Ok(()),
            other => Err(format!("{sql}: {other:?}, not {expected:?}")),
        });
    }
}
