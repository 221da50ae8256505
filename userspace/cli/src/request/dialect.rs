//! Which release of rocprofv3 the flags ask us to resemble.

use rocprof_bpf_export::Dialect;

use crate::{
    flags::{Key, Settings, among},
    usage::UsageError,
};

/// `None` if no flag names or implies one.
pub fn asked(settings: &Settings) -> Result<Option<Dialect>, UsageError> {
    let choices = Dialect::ALL.map(|dialect| (dialect.name, dialect));
    let named = settings.one(Key::Dialect, among(&choices))?;
    let implied = settings.text(Key::AgentIndex).map(|_| Dialect::V7_0);
    Ok(named.or(implied))
}

pub fn in_force(settings: &Settings) -> Result<Dialect, UsageError> {
    Ok(asked(settings)?.unwrap_or_default())
}
