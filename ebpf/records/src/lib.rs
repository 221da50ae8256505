//! What the probes, the shim and the collector say to each other.
//!
//! - [`ring`]: the records that the probes put in the ring buffer.
//! - [`maps`]: the probes' settings and state, which the collector fills or reads.
//! - [`stacks`]: the rules for walking call stacks, and the records that hold them.
//! - [`order`]: counters, thread trace and PC sampling.
//! - [`shim`]: the messages in a shim's batch. A shim and a collector of different releases
//!   meet here, so these layouts only ever grow at the end.

#![no_std]

extern crate alloc;

pub mod maps;
pub mod order;
pub mod ring;
pub mod shim;
pub mod stacks;
