//! Which domains the flags choose.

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
    Kernel,
    Copy,
    Allocation,
    Scratch,
    KfdQueue,
    KfdMigration,
    KfdMapping,
    KfdDropped,
];
const DEFAULT: &[Domain] =
    &[HipRuntime, RocJpeg, MarkerCore, MarkerControl, MarkerName, Kernel, Copy, KfdQueue];

/// These only add, and the text trace's flags with them.
const AGGREGATES: &[(Key, &[&[Domain]])] = &[
    (Key::SysTrace, &[RUNTIME, &Domain::HIP, &Domain::HSA]),
    (Key::RuntimeTrace, &[RUNTIME]),
    (Key::HipApi, &[&Domain::HIP]),
    (Key::HipActivity, &[&[Kernel, Copy]]),
    (Key::HsaApi, &[&Domain::HSA]),
    (Key::HsaActivity, &[&[Copy]]),
    (Key::RoctxTrace, &[&Domain::MARKERS]),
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
    (Key::KfdTrace, &Domain::KFD),
    (Key::KfdQueueTrace, &[KfdQueue]),
    (Key::KfdPageMigrationTrace, &[KfdMigration]),
    (Key::KfdPageMappingTrace, &[KfdMapping]),
    (Key::KfdDroppedEventsTrace, &[KfdDropped]),
];

pub fn is_flag(key: Key) -> bool {
    AGGREGATES.iter().any(|row| row.0 == key) || SPECIFIC.iter().any(|row| row.0 == key)
}

/// The domains, and whether they are the default because no flag asked for any.
pub fn chosen(settings: &Settings, inspects: bool) -> (Domains, bool) {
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
        chosen(&settings, false).0.iter().collect()
    }

    #[test]
    fn a_false_flag_overrides_an_aggregate() {
        assert_eq!(domains("-s").len(), Domain::all().count());
        assert_eq!(domains("--hip-trace"), [HipRuntime, HipCompiler]);
        assert_eq!(domains("--hip-compiler-trace=false --hip-trace"), [HipRuntime]);
        assert_eq!(domains("--hsa-trace 0 --sys-trace --hip-compiler-trace no"), domains("-r"));
        assert_eq!(
            domains("--marker-trace off --hip-trace false"),
            [RocJpeg, Kernel, Copy, KfdQueue]
        );
    }
}
