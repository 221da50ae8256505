//! How a launch tells the adapter which of OpenMP's events are wanted.

use core::ffi::CStr;

/// It holds some of the [`CATEGORIES`], with commas between them. The name is rocprofv3's.
pub const VARIABLE: &CStr = c"ROCPROF_OMPT_TRACE_OPERATIONS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Thread,
    Parallel,
    Task,
    Sync,
    Mutex,
    Target,
    Device,
    Error,
    All,
}

pub const CATEGORIES: [(&str, Category); 9] = [
    ("thread", Category::Thread),
    ("parallel", Category::Parallel),
    ("task", Category::Task),
    ("sync", Category::Sync),
    ("mutex", Category::Mutex),
    ("target", Category::Target),
    ("device", Category::Device),
    ("error", Category::Error),
    ("all", Category::All),
];
