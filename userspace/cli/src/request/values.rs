//! Parsers for values that several flags take.

use std::time::Duration;

use rocprof_bpf_export::Unit;

use crate::{
    flags::{Key, Settings, among},
    usage::UsageError,
};

pub fn unit(settings: &Settings, flag: Key) -> Result<Option<Unit>, UsageError> {
    settings.one(flag, among(&Unit::ALL.map(|unit| (unit.name, unit))))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration =
        seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|it| !it.is_zero());
    duration.ok_or("give a time such as 500ms, 10s or 2m")
}

pub fn renames_kernels(settings: &Settings) -> bool {
    settings.switch(Key::KernelRename).unwrap_or(settings.is_on(Key::KokkosTrace))
}
