//! What Podman runs to add the shim to a container: a filter on its `config.json`.

use std::io::{self, Read, Write};

pub use rocprof_bpf_agent::pods::MOUNT_OPTIONS;
use serde_json::{Value, json};

use super::shim::{FOLDER, assignments};

pub const COMMAND: &str = "__oci-hook";

fn with_shim(config: &[u8], folder: &str) -> Option<Vec<u8>> {
    let mut config: Value = serde_json::from_slice(config).ok()?;
    let variables = config
        .get_mut("process")?
        .as_object_mut()?
        .entry("env")
        .or_insert(json!([]))
        .as_array_mut()?;
    let others = variables
        .iter()
        .rev()
        .find_map(|variable| variable.as_str()?.strip_prefix("HSA_TOOLS_LIB="));
    for assignment in assignments(others) {
        let key = assignment.split_inclusive('=').next()?;
        variables.retain(|variable| !variable.as_str().is_some_and(|it| it.starts_with(key)));
        variables.push(assignment.into());
    }
    let destination = format!("/{FOLDER}");
    let mounts = config.as_object_mut()?.entry("mounts").or_insert(json!([])).as_array_mut()?;
    if mounts.iter().all(|mount| mount["destination"] != destination) {
        mounts.push(json!({"destination": destination, "source": folder, "type": "bind", "options": MOUNT_OPTIONS}));
    }
    serde_json::to_vec(&config).ok()
}

/// What it does not understand passes unchanged, so that the container still starts.
pub fn run() -> io::Result<()> {
    let mut config = Vec::new();
    io::stdin().read_to_end(&mut config)?;
    let program = std::env::current_exe().unwrap_or_default();
    let changed = program.parent().and_then(|folder| with_shim(&config, folder.to_str()?));
    io::stdout().write_all(&changed.unwrap_or(config))?;
    io::stdout().flush()
}
