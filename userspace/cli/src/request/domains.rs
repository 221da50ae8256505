//! Which domains the flags choose.

use rocprof_bpf_export::Dialect;
use rocprof_bpf_model::{Domain, Domains};

use crate::flags::{Key, Settings};

use Domain::*;

const RUNTIME: &[Domain] = &[
    HipRuntime,
    MarkerCore,
    MarkerControl,
    MarkerName,
    Rccl,
    RocDecode,
    RocJpeg,
    HipFile,
    RocShmem,
    Kernel,
    Copy,
    Allocation,
    Scratch,
    KfdQueue,
    KfdMigration,
    KfdMapping,
    KfdDropped,
];
const DEFAULT: &[Domain] = &[
    HipRuntime,
    Rccl,
    RocJpeg,
    MarkerCore,
    MarkerControl,
    MarkerName,
    Kernel,
    Copy,
    KfdQueue,
    RocBlas,
    HipBlas,
    HipBlasLt,
];

/// These only add, and the text trace's flags with them.
const AGGREGATES: &[(Key, &[&[Domain]])] = &[
    (Key::SysTrace, &[RUNTIME, &Domain::HIP, &Domain::HSA]),
    (Key::RuntimeTrace, &[RUNTIME]),
    (Key::HipApi, &[&Domain::HIP]),
    (Key::HipActivity, &[&[Kernel, Copy]]),
    (Key::HsaApi, &[&Domain::HSA]),
    (Key::HsaActivity, &[&[Copy]]),
    (Key::RoctxTrace, &[&Domain::MARKERS]),
    (Key::KokkosTrace, &[&Domain::MARKERS]),
];

/// Each overrides those before it, whether it is true or false.
const SPECIFIC: &[(Key, &[Domain])] = &[
    (Key::HipTrace, &Domain::HIP),
    (Key::HsaTrace, &Domain::HSA),
    (Key::HipRuntimeTrace, &[HipRuntime]),
    (Key::HipCompilerTrace, &[HipCompiler]),
    (Key::HsaCoreTrace, &[HsaCore]),
    (Key::HsaAmdTrace, &[HsaAmd]),
    (Key::HsaImageTrace, &[HsaImage]),
    (Key::HsaFinalizerTrace, &[HsaFinalizer]),
    (Key::MarkerTrace, &Domain::MARKERS),
    (Key::KernelTrace, &[Kernel]),
    (Key::MemoryCopyTrace, &[Copy]),
    (Key::MemoryAllocationTrace, &[Allocation]),
    (Key::ScratchMemoryTrace, &[Scratch]),
    (Key::RcclTrace, &[Rccl]),
    (Key::RocdecodeTrace, &[RocDecode]),
    (Key::RocjpegTrace, &[RocJpeg]),
    (Key::HipfileTrace, &[HipFile]),
    (Key::RocshmemTrace, &[RocShmem]),
    (Key::RocblasTrace, &[RocBlas]),
    (Key::HipblasTrace, &[HipBlas]),
    (Key::HipblasltTrace, &[HipBlasLt]),
    (Key::OmptTrace, &[Ompt]),
    (Key::HipGraphTrace, &[HipGraph]),
    (Key::HipEventTrace, &[HipEvent]),
    (Key::KfdTrace, &Domain::KFD),
    (Key::KfdQueueTrace, &[KfdQueue]),
    (Key::KfdPageMigrationTrace, &[KfdMigration]),
    (Key::KfdPageMappingTrace, &[KfdMapping]),
    (Key::KfdDroppedEventsTrace, &[KfdDropped]),
];

pub fn is_flag(key: Key) -> bool {
    AGGREGATES.iter().any(|row| row.0 == key) || SPECIFIC.iter().any(|row| row.0 == key)
}

/// Whether a flag asks for PyTorch's operators, or against them. Neither changes what else is traced.
pub fn asks_for_operators(settings: &Settings) -> Option<bool> {
    if settings.is_on(Key::NoOperators) { Some(false) } else { settings.switch(Key::Operators) }
}

/// The domains, and whether they are the default because no flag asked for any.
pub fn chosen(settings: &Settings, inspects: bool, dialect: Dialect) -> (Domains, bool) {
    let mut flags = AGGREGATES.iter().map(|row| row.0).chain(SPECIFIC.iter().map(|row| row.0));
    let is_default = !inspects && !flags.any(|flag| settings.is_on(flag));
    let aggregated =
        AGGREGATES.iter().filter(|(flag, _)| settings.is_on(*flag)).flat_map(|row| row.1.concat());
    let mut domains: Domains =
        if is_default { DEFAULT.iter().copied().collect() } else { aggregated.collect() };
    for (flag, its_domains) in SPECIFIC {
        if let Some(is_on) = settings.switch(*flag) {
            its_domains.iter().for_each(|domain| domains.set(*domain, is_on));
        }
    }
    if dialect.implies_newer_domains {
        let has_aggregate = settings.is_on(Key::SysTrace) || settings.is_on(Key::RuntimeTrace);
        let has_hip = !is_default && domains.contains(HipRuntime);
        for (flag, domain, is_implied) in [
            (Key::HipGraphTrace, HipGraph, has_hip),
            (Key::HipEventTrace, HipEvent, has_hip),
            (Key::OmptTrace, Ompt, has_aggregate),
        ] {
            domains.set(domain, settings.switch(flag).unwrap_or(is_implied));
        }
    }
    if inspects {
        domains.set(Kernel, true);
    }
    (domains, is_default)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::TraceFlags;

    fn domains(line: &str) -> Vec<Domain> {
        let settings = TraceFlags::parse(line.split_whitespace()).unwrap().settings().unwrap();
        chosen(&settings, false, crate::request::dialect::in_force(&settings).unwrap())
            .0
            .iter()
            .collect()
    }

    #[test]
    fn a_false_flag_overrides_an_aggregate() {
        assert_eq!(
            domains("-s --dialect 2026").len(),
            Domain::all()
                .filter(|domain| *domain != Domain::Operator && !Domain::BLAS.contains(domain))
                .count()
        );
        assert_eq!(domains("--hip-trace"), [HipRuntime, HipCompiler]);
        let newer = domains("--hip-runtime-trace --hip-event-trace no --dialect 2026");
        assert_eq!(newer, [HipRuntime, HipGraph]);
        assert_eq!(domains("--ompt-trace task sync"), [Ompt]);
        assert_eq!(domains("--hip-compiler-trace=false --hip-trace"), [HipRuntime]);
        assert_eq!(domains("--hsa-trace 0 --sys-trace --hip-compiler-trace no"), domains("-r"));
        assert_eq!(
            domains("--marker-trace off --hip-trace false"),
            [Rccl, RocJpeg, Kernel, Copy, KfdQueue, RocBlas, HipBlas, HipBlasLt]
        );
    }
}
