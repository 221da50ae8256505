//! `--att` and its options.

use std::collections::BTreeMap;

use rocprof_bpf_collector::inspection::Plan;
use rocprof_bpf_records::order::{ByTarget, ThreadTrace};

use super::{
    counters,
    definitions::{Definition, Definitions},
    number_in, words,
};
use crate::request::{UsageError, settings::Settings};

const ACTIVITY: &str = "SQ_BUSY_CU_CYCLES SQ_VALU_MFMA_BUSY_CYCLES SQ_ACTIVE_INST_VALU SQ_ACTIVE_INST_LDS \
    SQ_ACTIVE_INST_VMEM SQ_ACTIVE_INST_FLAT SQ_ACTIVE_INST_SCA SQ_ACTIVE_INST_MISC";
const MAX_COUNTERS: usize = 8;
/// They need the same registers, or say the same thing.
const CONFLICTS: [[&str; 2]; 5] = [
    ["att-activity", "pmc"],
    ["att-activity", "att-perfcounter-ctrl"],
    ["att-activity", "att-perfcounters"],
    ["att-perfcounters", "pmc"],
    ["att-perfcounter-ctrl", "pmc"],
];

pub fn check(settings: &Settings) -> Result<(), UsageError> {
    let is_given = |flag: &str| !settings.list(flag).is_empty();
    if let Some([one, other]) = CONFLICTS.iter().find(|pair| pair.iter().all(|flag| is_given(flag)))
    {
        return Err(UsageError(format!("--{one} cannot be used with --{other}: remove one")));
    }
    if is_given("att-perfcounters") != is_given("att-perfcounter-ctrl") {
        return Err(UsageError(
            "--att-perfcounters and --att-perfcounter-ctrl go together: give both".into(),
        ));
    }
    Ok(())
}

/// For each target that has them all, their events and SIMD masks.
fn events(
    wanted: &[&str],
    plan: &mut Plan,
    all: &Definitions,
) -> Result<ByTarget<(u32, u32)>, UsageError> {
    if wanted.len() > MAX_COUNTERS {
        return Err(UsageError(format!(
            "--att-perfcounters takes at most {MAX_COUNTERS} counters"
        )));
    }
    let mut by_target = BTreeMap::<String, Vec<_>>::new();
    for word in wanted {
        let (name, simds) = word.split_once(':').unwrap_or((word, "0xF"));
        let simds = number_in(1..=15)(simds)
            .map_err(|why| UsageError(format!("the SIMD mask of {word} is wrong: {why}")))?;
        let (name, counter) = counters::find(name, all)?;
        let of_sq = counter.by_target.iter().filter_map(|(target, definition)| match definition {
            Definition::Basic { block, event } if block == "SQ" => Some((target, *event)),
            _ => None,
        });
        if of_sq
            .map(|(target, event)| {
                by_target.entry(target.clone()).or_default().push((event, simds as u32))
            })
            .count()
            == 0
        {
            return Err(UsageError(format!(
                "a thread trace reads only the SQ block's own counters, and {name} is none"
            )));
        }
        plan.description.trace_counters.push(name.clone());
    }
    Ok(by_target.into_iter().filter(|(_, events)| events.len() == wanted.len()).collect())
}

pub fn add_to(
    plan: &mut Plan,
    settings: &Settings,
    definitions: impl Fn() -> Result<Definitions, UsageError>,
) -> Result<(), UsageError> {
    let number =
        |flag, range, usual| Ok(settings.one(flag, number_in(range))?.unwrap_or(usual) as u32);
    let (activity, period) =
        (number("att-activity", 1..=32, 0)?, number("att-perfcounter-ctrl", 1..=32, 0)?);
    let wanted = if activity > 0 {
        ACTIVITY.split_whitespace().collect()
    } else {
        words(settings, "att-perfcounters")
    };
    let counters = if wanted.is_empty() {
        None
    } else {
        Some((activity.max(period), events(&wanted, plan, &definitions()?)?))
    };
    let gpus = words(settings, "att-gpu-index")
        .into_iter()
        .map(|it| it.parse().map_err(|_| UsageError(format!("Invalid GPU Device Index: {it}"))));
    plan.order.thread_trace = Some(ThreadTrace {
        target_cu: number("att-target-cu", 0..=15, 1)?,
        engine_mask: number("att-shader-engine-mask", 1..=u32::MAX.into(), 1)?,
        simd_mask: number("att-simd-select", 0..=15, 15)?,
        buffer_bytes: number("att-buffer-size", 1 << 20..=u32::MAX.into(), 256 << 20)?,
        gpus: gpus.collect::<Result<_, _>>()?,
        is_once_a_kernel: plan.order.iterations.is_empty() && plan.order.limit.is_none(),
        serializes_all: settings.is_on("att-serialize-all"),
        counters,
    });
    Ok(())
}
