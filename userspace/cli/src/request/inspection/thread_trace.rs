//! `--att` and its options.

use rocprof_bpf_inspect::{Plan, counters::Definitions};
use rocprof_bpf_records::order::ThreadTrace;

use super::parsing::{number_in, words};
use crate::{
    flags::{Key, Settings, table},
    request::dialect,
    usage::UsageError,
};

const ACTIVITY: &str = "SQ_BUSY_CU_CYCLES SQ_VALU_MFMA_BUSY_CYCLES SQ_ACTIVE_INST_VALU SQ_ACTIVE_INST_LDS \
    SQ_ACTIVE_INST_VMEM SQ_ACTIVE_INST_FLAT SQ_ACTIVE_INST_SCA SQ_ACTIVE_INST_MISC";
/// They need the same registers, or say the same thing.
const CONFLICTS: [[Key; 2]; 7] = [
    [Key::AttActivity, Key::Pmc],
    [Key::AttActivity, Key::PmcGroups],
    [Key::AttPerfcounters, Key::PmcGroups],
    [Key::AttActivity, Key::AttPerfcounterCtrl],
    [Key::AttActivity, Key::AttPerfcounters],
    [Key::AttPerfcounters, Key::Pmc],
    [Key::AttPerfcounterCtrl, Key::Pmc],
];

/// A period of 0 turns the trace's counters off.
fn is_given(settings: &Settings, flag: Key) -> bool {
    let is_about_counters = [Key::AttPerfcounters, Key::AttPerfcounterCtrl].contains(&flag);
    let are_off = settings.text(Key::AttPerfcounterCtrl) == Some("0");
    !(settings.list(flag).is_empty() || (is_about_counters && are_off))
}

pub fn check(settings: &Settings) -> Result<(), UsageError> {
    let is_given = |flag| is_given(settings, flag);
    if let Some(pair) = CONFLICTS.iter().find(|pair| pair.iter().all(|flag| is_given(*flag))) {
        let [one, other] = pair.map(table::name_of);
        return Err(UsageError(format!("--{one} cannot be used with --{other}: remove one")));
    }
    if is_given(Key::AttPerfcounters) != is_given(Key::AttPerfcounterCtrl) {
        return Err(UsageError(
            "--att-perfcounters and --att-perfcounter-ctrl go together: give both".into(),
        ));
    }
    Ok(())
}

/// `NAME` or `NAME:MASK`.
fn with_simd_mask(word: &str) -> Result<(&str, u32), UsageError> {
    let (name, simds) = word.split_once(':').unwrap_or((word, "0xF"));
    match number_in(1..=15)(simds) {
        Ok(mask) => Ok((name, mask as u32)),
        Err(why) => Err(UsageError(format!("the SIMD mask of {word} is wrong: {why}"))),
    }
}

pub fn add_to(
    plan: &mut Plan,
    settings: &Settings,
    definitions: impl Fn() -> Result<Definitions, UsageError>,
) -> Result<(), UsageError> {
    let number =
        |flag, range, usual| Ok(settings.one(flag, number_in(range))?.unwrap_or(usual) as u32);
    let activity = number(Key::AttActivity, 1..=32, 0)?;
    let period = number(Key::AttPerfcounterCtrl, 0..=32, 0)?;
    let wanted = if activity > 0 {
        ACTIVITY.split_whitespace().collect()
    } else if period > 0 {
        words(settings, Key::AttPerfcounters)
    } else {
        Vec::new()
    };
    let counters = if wanted.is_empty() {
        None
    } else {
        let wanted = wanted.into_iter().map(with_simd_mask).collect::<Result<Vec<_>, _>>()?;
        let events = plan.add_trace_counters(&wanted, &definitions()?);
        Some((activity.max(period), events.map_err(UsageError::from_error)?))
    };
    let gpus = words(settings, Key::AttGpuIndex).into_iter().map(|index| {
        index.parse().map_err(|_| UsageError(format!("Invalid GPU Device Index: {index}")))
    });
    let usual_bytes = dialect::in_force(settings)?.thread_trace_bytes;
    plan.order.thread_trace = Some(ThreadTrace {
        target_cu: number(Key::AttTargetCu, 0..=15, 1)?,
        engine_mask: number(Key::AttShaderEngineMask, 1..=u32::MAX.into(), 1)?,
        simd_mask: number(Key::AttSimdSelect, 0..=15, 15)?,
        buffer_bytes: number(Key::AttBufferSize, 1 << 20..=u32::MAX.into(), usual_bytes.into())?,
        gpus: gpus.collect::<Result<_, _>>()?,
        is_once_a_kernel: plan.order.iterations.is_empty() && plan.order.limit.is_none(),
        serializes_all: settings.is_on(Key::AttSerializeAll),
        counters,
    });
    plan.order.consecutive_kernels = number(Key::AttConsecutiveKernels, 0..=1 << 16, 0)?.into();
    plan.order.omits_instructions = settings.is_on(Key::AttNoDetail);
    plan.order.counts_target_only = settings.is_on(Key::AttPerfcounterTargetOnly);
    Ok(())
}
