//! Which domains the flags choose.

use rocprof_bpf_model::{Domain, Domains};

use super::settings::Settings;

use Domain::*;

const RUNTIME: &[Domain] = &[
    HipRuntime,
    MarkerCore,
    MarkerControl,
    MarkerName,
    Rccl,
    RocDecode,
    RocJpeg,
    Kernel,
    Copy,
    Allocation,
    Scratch,
];
const DEFAULT: &[Domain] =
    &[HipRuntime, RocJpeg, MarkerCore, MarkerControl, MarkerName, Kernel, Copy];

/// These only add, and the text trace's flags with them.
const AGGREGATES: &[(&str, &[&[Domain]])] = &[
    ("sys-trace", &[RUNTIME, &Domain::HIP, &Domain::HSA]),
    ("runtime-trace", &[RUNTIME]),
    ("hip-api", &[&Domain::HIP]),
    ("hip-activity", &[&[Kernel, Copy]]),
    ("hsa-api", &[&Domain::HSA]),
    ("hsa-activity", &[&[Copy]]),
    ("roctx-trace", &[&Domain::MARKERS]),
];

/// Each overrides those before it, whether it is true or false.
const SPECIFIC: &[(&str, &[Domain])] = &[
    ("hip-trace", &Domain::HIP),
    ("hsa-trace", &Domain::HSA),
    ("hip-runtime-trace", &[HipRuntime]),
    ("hip-compiler-trace", &[HipCompiler]),
    ("hsa-core-trace", &[HsaCore]),
    ("hsa-amd-trace", &[HsaAmd]),
    ("hsa-image-trace", &[HsaImage]),
    ("hsa-finalizer-trace", &[HsaFinalizer]),
    ("marker-trace", &Domain::MARKERS),
    ("kernel-trace", &[Kernel]),
    ("memory-copy-trace", &[Copy]),
    ("memory-allocation-trace", &[Allocation]),
    ("scratch-memory-trace", &[Scratch]),
    ("rccl-trace", &[Rccl]),
    ("rocdecode-trace", &[RocDecode]),
    ("rocjpeg-trace", &[RocJpeg]),
];

pub fn is_flag(name: &str) -> bool {
    AGGREGATES.iter().any(|row| row.0 == name) || SPECIFIC.iter().any(|row| row.0 == name)
}

/// The domains, and whether they are the default because no flag asked for any.
pub fn chosen(settings: &Settings, inspects: bool) -> (Domains, bool) {
    let mut flags = AGGREGATES.iter().map(|row| row.0).chain(SPECIFIC.iter().map(|row| row.0));
    let is_default = !inspects && !flags.any(|flag| settings.is_on(flag));
    let aggregated =
        AGGREGATES.iter().filter(|(flag, _)| settings.is_on(flag)).flat_map(|row| row.1.concat());
    let mut domains: Domains =
        if is_default { DEFAULT.iter().copied().collect() } else { aggregated.collect() };
    for (flag, its_domains) in SPECIFIC {
        if let Some(is_on) = settings.switch(flag) {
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
    use crate::request::flags;

    fn domains(line: &str) -> Vec<Domain> {
        let matches = flags::command()
            .get_matches_from(["rocprof-bpf"].into_iter().chain(line.split_whitespace()));
        chosen(&Settings::from_command_line(&matches).unwrap(), false).0.iter().collect()
    }

    #[test]
    fn a_false_flag_overrides_an_aggregate() {
        assert_eq!(domains("-s").len(), Domain::all().count());
        assert_eq!(domains("--hip-trace"), [HipRuntime, HipCompiler]);
        assert_eq!(domains("--hip-compiler-trace=false --hip-trace"), [HipRuntime]);
        assert_eq!(domains("--hsa-trace 0 --sys-trace --hip-compiler-trace no"), domains("-r"));
        assert_eq!(domains("--marker-trace off --hip-trace false"), [RocJpeg, Kernel, Copy]);
    }
}
