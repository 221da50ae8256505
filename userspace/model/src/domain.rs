//! The kinds of things that can be traced.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Domain {
    HipRuntime,
    HipCompiler,
    HsaCore,
    HsaAmd,
    HsaImage,
    HsaFinalizer,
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
    KfdQueue,
    KfdMigration,
    KfdMapping,
    KfdDropped,
    HipFile,
    RocShmem,
    Ompt,
    HipGraph,
    HipEvent,
    /// A framework's operators.
    Operator,
    RocBlas,
    HipBlas,
    HipBlasLt,
}

/// A domain, its name in rocprofv3's files, its category, and its name in statistics.
const TABLE: [(Domain, &str, &str, &str); 29] = [
    (Domain::HipRuntime, "HIP_RUNTIME_API", "hip_api", "HIP_API"),
    (Domain::HipCompiler, "HIP_COMPILER_API", "hip_api", "HIP_API"),
    (Domain::HsaCore, "HSA_CORE_API", "hsa_api", "HSA_API"),
    (Domain::HsaAmd, "HSA_AMD_EXT_API", "hsa_api", "HSA_API"),
    (Domain::HsaImage, "HSA_IMAGE_EXT_API", "hsa_api", "HSA_API"),
    (Domain::HsaFinalizer, "HSA_FINALIZE_EXT_API", "hsa_api", "HSA_API"),
    (Domain::MarkerCore, "MARKER_CORE_API", "marker_api", "MARKER_API"),
    (Domain::MarkerControl, "MARKER_CONTROL_API", "marker_api", "MARKER_API"),
    (Domain::MarkerName, "MARKER_NAME_API", "marker_api", "MARKER_API"),
    (Domain::Rccl, "RCCL_API", "rccl_api", "RCCL_API"),
    (Domain::RocDecode, "ROCDECODE_API", "rocdecode_api", "ROCDECODE_API"),
    (Domain::RocJpeg, "ROCJPEG_API", "rocjpeg_api", "ROCJPEG_API"),
    (Domain::Kernel, "KERNEL_DISPATCH", "kernel_dispatch", "KERNEL_DISPATCH"),
    (Domain::Copy, "MEMORY_COPY", "memory_copy", "MEMORY_COPY"),
    (Domain::Allocation, "MEMORY_ALLOCATION", "memory_allocation", "MEMORY_ALLOCATION"),
    (Domain::Scratch, "SCRATCH_MEMORY", "scratch_memory", "SCRATCH_MEMORY"),
    (Domain::KfdQueue, "KFD_QUEUE", "kfd", "KFD"),
    (Domain::KfdMigration, "KFD_PAGE_MIGRATE", "kfd", "KFD"),
    (Domain::KfdMapping, "KFD_PAGE_FAULT", "kfd", "KFD"),
    (Domain::KfdDropped, "KFD_EVENT_DROPPED_EVENTS", "kfd", "KFD"),
    (Domain::HipFile, "HIPFILE_API", "hipfile_api", "HIPFILE_API"),
    (Domain::RocShmem, "ROCSHMEM_API", "rocshmem_api", "ROCSHMEM_API"),
    (Domain::Ompt, "OMPT", "ompt", "OMPT"),
    (Domain::HipGraph, "HIP_GRAPH", "hip_graph", "HIP_GRAPH"),
    (Domain::HipEvent, "HIP_EVENT", "hip_event", "HIP_EVENT"),
    (Domain::Operator, "OPERATOR", "operator", "OPERATOR"),
    (Domain::RocBlas, "ROCBLAS_API", "blas_api", "BLAS_API"),
    (Domain::HipBlas, "HIPBLAS_API", "blas_api", "BLAS_API"),
    (Domain::HipBlasLt, "HIPBLASLT_API", "blas_api", "BLAS_API"),
];

impl Domain {
    pub const HIP: [Self; 2] = [Self::HipRuntime, Self::HipCompiler];
    pub const HSA: [Self; 4] = [Self::HsaCore, Self::HsaAmd, Self::HsaImage, Self::HsaFinalizer];
    pub const MARKERS: [Self; 3] = [Self::MarkerCore, Self::MarkerControl, Self::MarkerName];
    pub const BLAS: [Self; 3] = [Self::RocBlas, Self::HipBlas, Self::HipBlasLt];
    /// What the shim reports.
    pub const GPU: [Self; 10] = [
        Self::Kernel,
        Self::Copy,
        Self::HipGraph,
        Self::HipEvent,
        Self::Allocation,
        Self::Scratch,
        Self::KfdQueue,
        Self::KfdMigration,
        Self::KfdMapping,
        Self::KfdDropped,
    ];
    /// The driver's events.
    pub const KFD: [Self; 4] =
        [Self::KfdQueue, Self::KfdMigration, Self::KfdMapping, Self::KfdDropped];

    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn category(self) -> &'static str {
        TABLE[self as usize].2
    }

    pub fn family(self) -> &'static str {
        TABLE[self as usize].3
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domains(u64);

impl Domains {
    pub fn contains(self, domain: Domain) -> bool {
        self.0 >> domain as u8 & 1 != 0
    }

    pub fn contains_any(self, domains: &[Domain]) -> bool {
        domains.iter().any(|domain| self.contains(*domain))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn set(&mut self, domain: Domain, on: bool) {
        self.0 = self.0 & !(1 << domain as u8) | u64::from(on) << domain as u8;
    }

    pub fn iter(self) -> impl Iterator<Item = Domain> {
        Domain::all().filter(move |domain| self.contains(*domain))
    }
}

impl FromIterator<Domain> for Domains {
    fn from_iter<I: IntoIterator<Item = Domain>>(domains: I) -> Self {
        Self(domains.into_iter().fold(0, |bits, domain| bits | 1 << domain as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        assert!(Domain::all().enumerate().all(|(index, domain)| domain as usize == index));
    }
}
