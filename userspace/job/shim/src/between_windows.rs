//! Tells the collector how much work went by between windows, and when.

use rocprof_bpf_records::shim::{UNKNOWN_AGENT, Untimed};

use crate::{
    outlet,
    queues::registry,
    runtime,
    tracked::definitions,
    windows::{self, COPIES, KERNELS},
};

/// Of the time from the last round until now. `window` counts those that have closed.
pub fn record(since: u64, until: u64, window: u32) {
    let nothing = Untimed { since, until, window, agent: UNKNOWN_AGENT, kernels: 0, copies: 0 };
    let mut all = registry::while_none_goes(|live| {
        Vec::from_iter(live.filter_map(|queue| {
            // SAFETY: each is live, and stays so until this is over.
            let kernels = unsafe { queue.look_at_passed(until) }?;
            let agent = queue.gpu().map_or(UNKNOWN_AGENT, |gpu| runtime::get().node_of(gpu));
            Some(Untimed { agent, kernels, ..nothing })
        }))
    });
    let copies = windows::take_untimed_copies();
    all.extend((copies > 0).then_some(Untimed { copies, ..nothing }));
    if all.is_empty() && (KERNELS.is_closed() || COPIES.is_closed()) {
        all.push(Untimed { since: until, ..nothing });
    }
    for untimed in all {
        definitions::use_agents();
        outlet::record(&untimed);
    }
}
