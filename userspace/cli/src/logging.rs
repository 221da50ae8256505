//! The log, on standard error.

use log::{LevelFilter, Log, Metadata, Record};
use rocprof_bpf_model::names::printable;

/// Like `eprintln`, but a terminal that has gone away does not stop the trace from being saved.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // aya warns of each kernel feature that it tries and does not need.
        !metadata.target().starts_with("aya") || log::max_level() == LevelFilter::Trace
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let level = match record.level() {
                log::Level::Warn => "warning".into(),
                other => other.as_str().to_lowercase(),
            };
            say!("{level}: {}", printable(&record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(LevelFilter::Warn);
}
