//! `--attach-children`: the descendants of the processes that `--pid` names.

use rocprof_bpf_collector::{
    Config, Scope, Tracer,
    host::{libraries, process},
};

pub fn listed(pids: &[u32]) -> String {
    pids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")
}

/// Adds those that use ROCm now, or with no word from the user, says that they are left out.
pub fn consider(config: &mut Config, attaches_children: Option<bool>) {
    let Scope::Processes(pids) = &mut config.scope else { return };
    if attaches_children == Some(false) {
        return;
    }
    let mut children: Vec<_> = pids.iter().flat_map(|pid| process::descendants(*pid)).collect();
    children.retain(|child| !pids.contains(child) && libraries::has_rocr(*child));
    children.sort_unstable();
    children.dedup();
    if children.is_empty() {
        return;
    }
    if attaches_children.is_none() {
        let children = listed(&children);
        log::warn!("its children use ROCm too ({children}): to trace them, add --attach-children");
        return;
    }
    pids.extend(children);
    // A server's main process seldom runs kernels, and its lack of the shim is then no failure.
    let needs_shim = config.tracer == Tracer::InProcess
        || (config.inspection.is_some() && config.shim_to_inject.is_none());
    if needs_shim {
        keep_those_with_the_shim(pids);
    }
}

/// If none has it, all stay, so that the collector says why it cannot trace them.
fn keep_those_with_the_shim(pids: &mut Vec<u32>) {
    let (reachable, mut lacking): (Vec<_>, Vec<_>) =
        pids.iter().partition(|pid| libraries::has_shim(**pid));
    if reachable.is_empty() {
        return;
    }
    *pids = reachable;
    lacking.retain(|pid| libraries::has_rocr(*pid));
    if !lacking.is_empty() {
        log::warn!("these have not loaded the shim, and are left out: {}", listed(&lacking));
    }
}
