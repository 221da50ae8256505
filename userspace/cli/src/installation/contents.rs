//! The files that give login shells, services and containers the shim.

use std::{collections::BTreeMap, io::Read};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    changes::{NewFile, Root},
    oci_hook,
    shim::{FOLDER, assignments, shim_path},
};
use crate::embedded;

/// Late in the alphabet, so that it comes after whatever else sets the variable.
const NAME: &str = "zz-rocprof-bpf";
const NOTICE: &str = "# Written by `rocprof-bpf install`. `rocprof-bpf uninstall` removes it.";
/// In rising order of precedence.
const SYSTEMD_FOLDERS: [&str; 4] =
    ["usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd"];

/// What every service is given already.
fn tools_of_services(root: &Root) -> Option<String> {
    let mut drop_ins = BTreeMap::new();
    for folder in SYSTEMD_FOLDERS.map(|systemd| format!("{systemd}/system.conf.d")) {
        let names = root
            .list(&folder)
            .into_iter()
            .filter(|name| name.ends_with(".conf") && !name.starts_with(NAME));
        drop_ins.extend(names.map(|name| (name.clone(), format!("{folder}/{name}"))));
    }
    let mut tools = None;
    for path in ["etc/systemd/system.conf".to_owned()].into_iter().chain(drop_ins.into_values()) {
        let mut bytes = Vec::new();
        let _ = root.open(&path).and_then(|mut file| file.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace("\\\n", " ");
        for (key, value) in
            text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='))
        {
            let words = shlex::split(value).filter(|_| key.trim() == "DefaultEnvironment");
            let Some(words) = words else { continue };
            let assigned = words.iter().rev().find_map(|it| it.strip_prefix("HSA_TOOLS_LIB="));
            // An empty list forgets all that came before it.
            tools = assigned.map(String::from).or(tools.filter(|_| !words.is_empty()));
        }
    }
    tools
}

fn cdi_spec() -> serde_json::Value {
    let folder = format!("/{FOLDER}");
    let mounts =
        json!([{"hostPath": folder, "containerPath": folder, "options": oci_hook::MOUNT_OPTIONS}]);
    json!({"cdiVersion": "0.5.0", "kind": "rocprof-bpf/shim", "devices": [
        {"name": "all", "containerEdits": {"mounts": mounts, "env": assignments(None)}},
        {"name": "files", "containerEdits": {"mounts": mounts}},
    ]})
}

pub fn all(root: &Root) -> Result<Vec<NewFile>> {
    let shim = shim_path();
    let [_, switch] = assignments(None);
    let with_others = format!("HSA_TOOLS_LIB=\"{shim}${{HSA_TOOLS_LIB:+ $HSA_TOOLS_LIB}}\"");
    let for_services = assignments(tools_of_services(root).as_deref())
        .map(|assignment| format!("\"{assignment}\""));
    let text = |path: String, purpose, text: String| NewFile {
        path,
        purpose,
        bytes: text.into(),
        mode: 0o644,
    };
    let program = |path: &str, purpose, bytes| NewFile {
        path: path.trim_start_matches('/').into(),
        purpose,
        bytes,
        mode: 0o755,
    };
    let mut files = vec![
        program(&shim, "the shim", embedded::SHIM.to_vec()),
        text(
            format!("etc/profile.d/{NAME}.sh"),
            "login shells",
            format!(
                "{NOTICE}\ncase \"${{HSA_TOOLS_LIB-}}\" in\n*{shim}*) ;;\n*) export {with_others} {switch} ;;\nesac\n"
            ),
        ),
        text(
            format!("etc/systemd/system.conf.d/{NAME}.conf"),
            "system services",
            format!("{NOTICE}\n[Manager]\nDefaultEnvironment={}\n", for_services.join(" ")),
        ),
        text(
            format!("etc/environment.d/{NAME}.conf"),
            "users' services",
            format!("{NOTICE}\n{with_others}\n{switch}\n"),
        ),
        text(
            "etc/cdi/rocprof-bpf.json".into(),
            "containers given rocprof-bpf/shim=all",
            format!("{:#}\n", cdi_spec()),
        ),
    ];
    // CRI-O reads the same folder, and refuses a stage that only Podman has.
    if ["usr/bin/crio", "usr/local/bin/crio"].iter().all(|program| root.open(program).is_err()) {
        // A copy, since no container would start if the hook's program were removed.
        let path = format!("/{FOLDER}/oci-hook");
        let own = std::fs::read("/proc/self/exe");
        let hook = json!({
            "version": "1.0.0", "when": {"always": true}, "stages": ["precreate"],
            "hook": {"path": path, "args": ["rocprof-bpf", oci_hook::COMMAND]},
        });
        files.push(program(&path, "Podman's hook", own.context("cannot read this program")?));
        // Whatever its manual says, Podman looks under /etc only if it is told to.
        let (under, purpose) = match root.is_read_only("usr/share") {
            false => ("usr/share", "Podman's containers"),
            true => ("etc", "Podman's containers, once you add this folder to its hooks_dir"),
        };
        let path = format!("{under}/containers/oci/hooks.d/rocprof-bpf.json");
        files.push(text(path, purpose, format!("{hook:#}\n")));
    }
    Ok(files)
}
