//! The log, on standard error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{
    LevelFilter, Log, Metadata, Record,
    kv::{self, Value, VisitSource},
};
use rocprof_bpf_model::names::printable;

use crate::{
    flags::{Key, Settings, among, table},
    usage::UsageError,
};

/// Like `eprintln`, but a terminal that has gone away does not stop the trace from being saved.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

static IS_JSON: AtomicBool = AtomicBool::new(false);

struct Fields(serde_json::Map<String, serde_json::Value>);

impl VisitSource<'_> for Fields {
    fn visit_pair(&mut self, key: kv::Key<'_>, value: Value<'_>) -> Result<(), kv::Error> {
        let value = value.to_u64().map_or_else(|| printable(&value.to_string()).into(), Into::into);
        self.0.insert(key.to_string(), value);
        Ok(())
    }
}

fn as_json(record: &Record<'_>, level: String) -> serde_json::Value {
    let fixed = [
        ("time", jiff::Timestamp::now().to_string()),
        ("level", level),
        ("message", printable(&record.args().to_string())),
    ];
    let mut fields =
        Fields(fixed.into_iter().map(|(key, text)| (key.into(), text.into())).collect());
    let _ = record.key_values().visit(&mut fields);
    fields.0.into()
}

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // aya warns of each kernel feature that it tries and does not need.
        let is_from = |name| metadata.target().starts_with(name);
        // An HTTP client can tell of its headers, and so of credentials.
        !["ureq", "rustls"].into_iter().any(is_from)
            && (!is_from("aya") || log::max_level() == LevelFilter::Trace)
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let level = match record.level() {
                log::Level::Warn => "warning".into(),
                other => other.as_str().to_lowercase(),
            };
            match IS_JSON.load(Relaxed) {
                true => say!("{}", as_json(record, level)),
                false => say!("{level}: {}", printable(&record.args().to_string())),
            }
        }
    }

    fn flush(&self) {}
}

/// From here on, each line is a JSON object.
pub fn become_structured() {
    IS_JSON.store(true, Relaxed);
    log::set_max_level(LevelFilter::Info);
}

pub fn start() {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(LevelFilter::Warn);
}

pub fn apply_level(settings: &Settings) -> Result<(), UsageError> {
    use LevelFilter::{Error, Info, Trace, Warn};
    let levels = [
        ("fatal", Error),
        ("error", Error),
        ("warning", Warn),
        ("info", Info),
        ("trace", Trace),
        ("env", Info),
        ("config", Info),
    ];
    log::set_max_level(settings.one(Key::LogLevel, among(&levels))?.unwrap_or(Warn));
    for (key, setting) in &settings.0 {
        log::info!(
            "{} = {} (from {})",
            table::name_of(*key),
            setting.values.join(" "),
            setting.source
        );
    }
    Ok(())
}
