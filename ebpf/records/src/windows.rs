//! How a budget is kept: what costs too much is traced only in windows.
//!
//! Time is cut into periods by the wall clock, so all hosts begin theirs together. A window opens
//! as a period begins, and closes when the period's allowance has been spent. So a job that stays
//! within its allowance is traced all the time.

/// For kernels, copies and threads' turns.
pub const PERIOD_NS: u64 = 10_000_000_000;
/// For calls and operators, which cost more in a second of a job.
pub const LONG_PERIOD_NS: u64 = 6 * PERIOD_NS;

/// The share of a job's speed that tracing may take, unless the user says otherwise.
pub const USUAL_BUDGET: f64 = 0.005;

/// These are shares of the budget. The rest is for the shim's hooks, which cannot be taken away.
pub const SHARE_OF_KERNELS: f64 = 0.3;
pub const SHARE_OF_COPIES: f64 = 0.1;
pub const SHARE_OF_OPERATORS: f64 = 0.1;
/// Calls get it twice: for the functions that keep their probes, and for the others' window.
pub const SHARE_OF_CALLS: f64 = 0.15;

/// What each costs the job's thread, by the benchmark.
pub const KERNEL_COSTS_NS: u64 = 600;
pub const COPY_COSTS_NS: u64 = 1000;
/// An operator has two records.
pub const OPERATOR_RECORD_COSTS_NS: u64 = 300;
pub const TURN_COSTS_NS: u64 = 2000;
pub const WALK_COSTS_NS: u64 = 8000;
