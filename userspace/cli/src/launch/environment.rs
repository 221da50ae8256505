//! The variables that a launch adds to the application's environment.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::Result;
use rocprof_bpf_collector::Tracer;
use rocprof_bpf_records::{
    heritage::{self, Heirloom, Joining},
    in_process::{COLLECTOR_VARIABLE, HOOK_FILE_NAME, PROBER_VARIABLE},
};

use super::apptainer::Container;
use crate::{
    embedded::{self, Libraries},
    flags::Key,
    invoker::{Environment, Invoker},
    request::Job,
};

const PRELOAD: &str = "LD_PRELOAD";

/// The user's own preloads. One hook serves a launch inside a launch, so an earlier one is left out.
fn preloads(invoker: &Invoker, job: &Job) -> OsString {
    let inherited = invoker.environment.get(OsStr::new(PRELOAD)).map(|list| list.as_bytes());
    let inherited = inherited.unwrap_or_default().split(|byte| b" :".contains(byte));
    let others =
        inherited.filter(|entry| !entry.is_empty() && !entry.ends_with(HOOK_FILE_NAME.as_bytes()));
    let asked = job.settings.list(Key::Preload).iter().map(String::as_bytes);
    OsString::from_vec(Vec::from_iter(asked.chain(others)).join(&b':'))
}

pub fn for_application(
    invoker: &Invoker,
    libraries: &Libraries,
    (tracer, socket_name): (Tracer, &str),
    job: &Job,
    container: Option<Container>,
) -> Result<Environment> {
    let socket_variable = match tracer {
        Tracer::InProcess => COLLECTOR_VARIABLE,
        Tracer::Uprobes => PROBER_VARIABLE,
    };
    let tools = invoker.variable(embedded::TOOLS_VARIABLE);
    let [with_shim, switch] = embedded::shim_variables(&libraries.shim, tools);
    let mut plain = vec![(socket_variable, socket_name.into()), switch];
    plain.extend(job.collect.cooperation.variables(&libraries.adapter));

    let mut heirlooms = vec![
        // Last, so that a sanitizer's runtime which is preloaded stays first.
        (Joining::Last, PRELOAD, libraries.hook.as_os_str()),
        // One that is linked in refuses to start behind any preload, unless it is told this.
        (Joining::Last, "ASAN_OPTIONS", OsStr::new("verify_asan_link_order=0")),
        (Joining::First, embedded::TOOLS_VARIABLE, libraries.shim.as_os_str()),
    ];
    heirlooms.extend(plain.iter().map(|(name, value)| (Joining::IfUnset, *name, &**value)));

    let mut environment = invoker.environment.clone();
    let replaced = plain.iter().cloned().chain([with_shim, (PRELOAD, preloads(invoker, job))]);
    environment.extend(replaced.map(|(name, value)| (name.into(), value)));
    let mut list = Vec::new();
    let mut all = Vec::new();
    for (joining, name, value) in heirlooms {
        let heirloom = Heirloom { joining, name: name.as_bytes(), value: value.as_bytes() };
        all.push(heirloom);
        let given = environment.get(OsStr::new(name)).map(|given| given.as_bytes());
        if let Some(whole) = heirloom.added_to(given).map(|parts| parts.concat()) {
            environment.insert(name.into(), OsString::from_vec(whole));
        }
        log::info!("{name}={}", environment[OsStr::new(name)].display());
        list.push([&[joining as u8], heirloom.name, b"=", heirloom.value].concat());
    }
    let list = list.join(&heritage::SEPARATOR);
    environment.insert(heritage::VARIABLE.into(), OsString::from_vec(list.clone()));
    if let Some((container, folder)) = container.zip(libraries.hook.parent()) {
        all.push(Heirloom::of_itself(&list));
        container.prepare(&all, folder, &mut environment)?;
    }
    Ok(environment)
}
