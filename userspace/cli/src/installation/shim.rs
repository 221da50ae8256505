//! Where the installed shim lies, and the variables that name it.

use std::path::Path;

use rocprof_bpf_symbols::library::SHIM_FILE_NAME;

use crate::embedded;
pub use crate::embedded::INSTALLED_FOLDER as FOLDER;

pub fn shim_path() -> String {
    format!("/{FOLDER}/{SHIM_FILE_NAME}")
}

pub fn assignments(other_tools: Option<&str>) -> [String; 2] {
    embedded::shim_variables(Path::new(&shim_path()), other_tools)
        .map(|(key, value)| format!("{key}={}", value.display()))
}
