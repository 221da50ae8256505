//! Giving the shim to everything that a host starts.
//!
//! - [`contents`]: the files that do it.
//! - [`changes`]: putting them in place and taking them away, under any root.
//! - [`oci_hook`]: what Podman runs to add the shim to a container.

pub mod changes;
pub mod contents;
pub mod oci_hook;

use rocprof_bpf_symbols::library::SHIM_FILE_NAME;

/// Under the root. Containers get it at the same place.
pub const FOLDER: &str = "usr/local/lib/rocprof-bpf";

fn shim_path() -> String {
    format!("/{FOLDER}/{SHIM_FILE_NAME}")
}
