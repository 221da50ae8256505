//! The agent's configuration file.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    pub state_dir: PathBuf,
    pub host_name: Option<String>,
    /// Flags of a host-wide trace, such as `--pod` and `--max-overhead`.
    pub trace_flags: Vec<String>,
    pub detail: Detail,
    pub metrics: Metrics,
    pub recorder: Recorder,
    pub triggers: Triggers,
    pub pods: Pods,
    pub clickhouse: Option<Outlet>,
    pub otlp: Option<Outlet>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:9464".into(),
            state_dir: "/var/lib/rocprof-bpf".into(),
            host_name: None,
            trace_flags: Vec::new(),
            detail: Detail::Windows,
            metrics: Metrics::default(),
            recorder: Recorder::default(),
            triggers: Triggers::default(),
            pods: Pods::default(),
            clickhouse: None,
            otlp: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    /// What would cost a job more than the budget is traced only now and then.
    Windows,
    /// Every kernel and copy is timed, and the budget is only for calls.
    Full,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Nothing is recorded.
    pub only: bool,
    /// Of each metric.
    pub max_series: usize,
    #[serde(with = "humantime_serde")]
    pub expire_after: Duration,
    /// What tells a workload's processes apart.
    pub labels: Vec<ReplicaLabel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaLabel {
    Rank,
    Pod,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { only: false, max_series: 500, expire_after: 10 * MINUTE, labels: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recorder {
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    pub max_size: ByteSize,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { keep: 30 * MINUTE, max_size: ByteSize::gib(1) }
    }
}

/// A threshold of zero is off.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Triggers {
    #[serde(with = "humantime_serde")]
    pub call_over: Duration,
    #[serde(with = "humantime_serde")]
    pub kernel_over: Duration,
    #[serde(with = "humantime_serde")]
    pub hang_after: Duration,
    pub api_error: bool,
    pub crash: bool,
    /// How much from before the cause a dump holds.
    #[serde(with = "humantime_serde")]
    pub last: Duration,
    #[serde(with = "humantime_serde")]
    pub min_interval: Duration,
    pub max_size: ByteSize,
}

impl Default for Triggers {
    fn default() -> Self {
        Self {
            call_over: Duration::ZERO,
            kernel_over: Duration::ZERO,
            hang_after: 5 * MINUTE,
            api_error: false,
            crash: true,
            last: MINUTE,
            min_interval: 5 * MINUTE,
            max_size: ByteSize::gib(1),
        }
    }
}

/// Which of Kubernetes' containers get the shim. With no namespace and no label, all do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pods {
    pub give_shim: bool,
    /// Where containerd or CRI-O listens for NRI plugins.
    pub socket: PathBuf,
    pub namespaces: Vec<String>,
    /// A pod of any namespace is chosen if it has all of these.
    pub labels: BTreeMap<String, String>,
}

impl Default for Pods {
    fn default() -> Self {
        Self {
            give_shim: false,
            socket: "/var/run/nri/nri.sock".into(),
            namespaces: Vec::new(),
            labels: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outlet {
    pub url: String,
    /// Holds `USER:PASSWORD`, or a bearer token.
    pub credentials_file: Option<PathBuf>,
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    pub max_spool: ByteSize,
    /// The rest is ClickHouse's alone.
    pub database: String,
    pub cluster: Option<String>,
    pub retention_days: u16,
    /// Otherwise only a summary of each process is sent.
    pub events: bool,
}

impl Default for Outlet {
    fn default() -> Self {
        Self {
            url: String::new(),
            credentials_file: None,
            ca_file: None,
            interval: Duration::from_secs(10),
            max_spool: ByteSize::gib(1),
            database: "rocprof".into(),
            cluster: None,
            retention_days: 14,
            events: true,
        }
    }
}

impl Outlet {
    pub fn check(&self) -> Result<()> {
        // The address is never quoted, since it may hold a password.
        let Some(("http" | "https", rest)) = self.url.split_once("://") else {
            bail!("the url must begin with http:// or https://");
        };
        ensure!(
            !rest.contains(['@', '?']),
            "the url may hold no credentials or query: use a credentials file"
        );
        let address = self.url.parse::<ureq::http::Uri>().ok();
        let has_valid_port = |address: &ureq::http::Uri| {
            let is_portless = address.authority().map(|it| it.as_str()) == address.host();
            is_portless || address.port().is_some()
        };
        ensure!(
            address.as_ref().is_some_and(has_valid_port),
            "the url needs a host, and its port must be at most 65535"
        );
        self.check_names()
    }

    pub fn check_names(&self) -> Result<()> {
        let is_plain = |name: &String| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        ensure!(
            self.cluster.iter().chain([&self.database]).all(is_plain),
            "name a database or cluster with letters, digits, _ and - alone"
        );
        ensure!(self.retention_days > 0, "retention_days must be at least 1");
        Ok(())
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        // Not the parser's own words, which quote the line.
        toml::from_str(text).or_else(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            bail!("line {}: {}", before.split('\n').count(), error.message().trim_end())
        })
    }

    /// As `HOST:PORT`. A bare port is on loopback.
    pub fn listen_address(&self) -> Result<String> {
        let (host, port) = self.listen.rsplit_once(':').unwrap_or(("", &self.listen));
        ensure!(
            port.parse::<u16>().is_ok(),
            "listen cannot be '{}': give ADDR:PORT or PORT, with a port up to 65535",
            self.listen
        );
        Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
    }

    pub fn check(&self) -> Result<()> {
        self.listen_address()?;
        for (section, outlet) in [("clickhouse", &self.clickhouse), ("otlp", &self.otlp)] {
            let Some(outlet) = outlet else { continue };
            outlet.check().or_else(|error| bail!("[{section}]: {error}"))?;
            ensure!(
                !self.metrics.only,
                "[{section}] needs events, and metrics-only mode has none: remove one of the two"
            );
        }
        ensure!(
            self.recorder.max_size >= ByteSize::kib(64),
            "[recorder]: max_size must be at least 64KiB"
        );
        ensure!(self.metrics.max_series > 0, "[metrics]: max_series must be at least 1");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_shows_the_defaults() {
        let text = include_str!("../../../../deploy/agent.toml");
        assert_eq!(Config::parse(text).unwrap(), Config::default());
        let all = Config::parse(&text.replace("\n#", "\n").replace("\n ", "\n#")).unwrap();
        assert_eq!((all.metrics, all.recorder, all.triggers, all.pods), Default::default());
        assert_eq!(all.clickhouse.unwrap().interval, Outlet::default().interval);
    }

    #[test]
    fn a_port_that_cannot_exist_is_refused_wherever_it_is() {
        let check = |text: &str| Config::parse(text).unwrap().check();
        for address in ["127.0.0.1:99999", "99999", "localhost", "[::1]:"] {
            assert!(check(&format!("listen = '{address}'")).is_err(), "{address}");
        }
        for address in ["9464", ":9464", "[::1]:0", "localhost:80"] {
            check(&format!("listen = '{address}'")).unwrap();
        }
        assert!(check("[otlp]\nurl = 'http://collector:99999'").is_err());
        check("[otlp]\nurl = 'http://[::1]/v1/traces'").unwrap();
    }

    #[test]
    fn a_complaint_never_repeats_a_password() {
        for line in ["url = 'http://me:hunter2@db'", "password = 'hunter2'", "url = hunter2"] {
            let error = Config::parse(&format!("[otlp]\n{line}")).and_then(|it| it.check());
            assert!(!format!("{:#}", error.unwrap_err()).contains("hunter2"), "{line}");
        }
    }
}
