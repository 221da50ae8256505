//! Which files are ROCm libraries, and which of their exports are API.

use rocprof_bpf_model::Domain;

/// The shim's file name. It is how the collector knows the shim among a process's mappings.
pub const SHIM_FILE_NAME: &str = "librocprof-bpf-shim.so";

/// The name of the file in memory from which a running process is given the shim.
pub const INJECTED_SHIM_NAME: &str = "joined/librocprof-bpf-shim.so";

/// The library through which OpenMP and Kokkos report their events.
pub const ADAPTER_FILE_NAME: &str = "librocprof-bpf-adapter.so";

const ROCSHMEM_PREFIX: &str = "rocshmem_";

/// What rocprofv3 calls the function with this symbol.
pub fn shown_name(symbol: &str) -> &str {
    let mut prefixes = [ROCSHMEM_PREFIX, "rocprof_bpf_"].into_iter();
    prefixes.find_map(|prefix| symbol.strip_prefix(prefix)).unwrap_or(symbol)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Library {
    /// The file's name up to its version, its extension, or the hash that a wheel adds.
    pub stem: &'static str,
    /// The first prefix that a symbol starts with gives its domain.
    prefixes: &'static [(&'static str, Domain)],
}

const ROCTX: &[(&str, Domain)] = &[
    ("roctxProfiler", Domain::MarkerControl),
    ("roctxName", Domain::MarkerName),
    ("roctxMark", Domain::MarkerCore),
    ("roctxRange", Domain::MarkerCore),
    ("roctxGet", Domain::MarkerCore),
];

pub static LIBRARIES: [Library; 16] = [
    // Before HIP, so that a search of all libraries for a function finds the longer prefix first.
    Library { stem: "libhipblaslt", prefixes: &[("hipblasLt", Domain::HipBlasLt)] },
    Library { stem: "libhipblas", prefixes: &[("hipblas", Domain::HipBlas)] },
    Library { stem: "libhipfile", prefixes: &[("hipFile", Domain::HipFile)] },
    Library { stem: "libhiprtc", prefixes: &[("hiprtc", Domain::HipRuntime)] },
    Library {
        stem: "libamdhip64",
        prefixes: &[("hip", Domain::HipRuntime), ("__hip", Domain::HipCompiler)],
    },
    Library {
        stem: "libhsa-runtime64",
        prefixes: &[
            ("hsa_amd_", Domain::HsaAmd),
            ("hsa_ven_", Domain::HsaAmd),
            ("hsa_ext_program_", Domain::HsaFinalizer),
            ("hsa_ext_", Domain::HsaImage),
            ("hsa_", Domain::HsaCore),
        ],
    },
    Library { stem: "libroctx64", prefixes: ROCTX },
    Library { stem: "librocprofiler-sdk-roctx", prefixes: ROCTX },
    Library { stem: "librocjpeg", prefixes: &[("rocJpeg", Domain::RocJpeg)] },
    Library { stem: "librocdecode", prefixes: &[("rocDec", Domain::RocDecode)] },
    Library { stem: "librccl", prefixes: &[("nccl", Domain::Rccl), ("msccl", Domain::Rccl)] },
    Library { stem: "librocblas", prefixes: &[("rocblas_", Domain::RocBlas)] },
    Library {
        stem: "libc10",
        prefixes: &[
            ("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", Domain::Operator),
            ("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", Domain::Operator),
        ],
    },
    Library { stem: "librocshmem", prefixes: &[(ROCSHMEM_PREFIX, Domain::RocShmem)] },
    Library {
        stem: "librocprof-bpf-adapter",
        prefixes: &[("rocprof_bpf_omp_", Domain::Ompt), ("rocprof_bpf_roctx_", Domain::MarkerCore)],
    },
    Library { stem: "librocprof-bpf-shim", prefixes: &[] },
];

impl Library {
    /// `path` is as `/proc/PID/maps` gives it.
    pub fn of_file(path: &[u8]) -> Option<&'static Self> {
        let name = path.rsplit(|byte| *byte == b'/').next()?;
        LIBRARIES.iter().find(|library| {
            name.strip_prefix(library.stem.as_bytes()).is_some_and(|rest| {
                let hash = rest.strip_prefix(b"-").unwrap_or_default();
                let digits = hash.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
                rest.starts_with(b".so") || (digits > 0 && hash[digits..].starts_with(b".so"))
            })
        })
    }

    pub fn rocr() -> &'static Self {
        LIBRARIES.iter().find(|library| library.is_rocr()).expect("the table has a row for ROCr")
    }

    /// The major and the minor number of the ROCm that this file belongs to. Only HIP's is named
    /// for it, as `libamdhip64.so.7.2.53211` is, and one from a wheel may not be.
    pub fn version_of(&self, path: &str) -> Option<(u32, u32)> {
        let (_, numbers) = path.rsplit_once(".so.").filter(|_| self.is_hip())?;
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    }

    pub fn is_hip(&self) -> bool {
        self.domains().any(|domain| domain == Domain::HipCompiler)
    }

    pub fn is_rocr(&self) -> bool {
        self.domains().any(|domain| domain == Domain::HsaCore)
    }

    /// It is no part of ROCm, and a process that has it may use no GPU.
    pub fn is_pytorchs(&self) -> bool {
        self.domains().any(|domain| domain == Domain::Operator)
    }

    pub fn is_shim(&self) -> bool {
        self.prefixes.is_empty()
    }

    pub fn domains(&self) -> impl Iterator<Item = Domain> {
        self.prefixes.iter().map(|(_, domain)| *domain)
    }

    pub fn domain_of(&self, function: &str) -> Option<Domain> {
        let matching = self.prefixes.iter().find(|(prefix, _)| function.starts_with(prefix));
        matching.map(|(_, domain)| *domain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_a_library_under_the_names_that_it_is_shipped_with() {
        let stem = |path: &str| Library::of_file(path.as_bytes()).map(|library| library.stem);
        for name in [
            "libamdhip64.so.6.3.42134-9a63ab0",
            "libamdhip64-1a2b3c.so",
            "libamdhip64.so (deleted)",
        ] {
            assert_eq!(stem(&format!("/any/where/{name}")), Some("libamdhip64"), "{name}");
        }
        assert!(Library::of_file(SHIM_FILE_NAME.as_bytes()).unwrap().is_shim());
        assert_eq!(stem("/lib/librccl-net.so"), None);
        assert_eq!(stem("/libamdhip64.so/libc.so.6"), None);
    }
}
