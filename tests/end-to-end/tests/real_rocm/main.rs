//! What the library crates assume, checked against each ROCm's own files.

mod headers;
mod libraries;
