//! Giving the shim to everything that a host starts.
//!
//! - [`contents`]: the files that do it.
//! - [`changes`]: putting them in place and taking them away, under any root.
//! - [`oci_hook`]: what Podman runs to add the shim to a container.

pub mod changes;
pub mod contents;
pub mod oci_hook;
mod shim;
