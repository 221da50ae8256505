//! Each test is a user's story: start these workloads, run this command, expect this trace.

mod agent;
mod application_faults;
mod budget;
mod collector_faults;
mod command_line;
mod containers;
mod deploying;
mod fleet;
mod flight_recorder;
mod formats;
mod gpu_work;
mod hanging;
mod harmless;
mod host_wide;
mod inside_kernels;
mod installing;
mod launching;
mod markers;
mod older_kernels;
mod other_tables;
mod reporting;
mod scenarios;
mod stacks;
mod top;
mod unprepared;
mod untrusted;
