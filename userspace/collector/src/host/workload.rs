//! Which job a process belongs to.

/// Where launchers put a process's rank, the most specific first.
pub const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "MPI_RANK",
    "SLURM_PROCID",
];
pub const SIZE_VARIABLES: [&str; 6] = [
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "MPI_SIZE",
    "SLURM_NTASKS",
];
