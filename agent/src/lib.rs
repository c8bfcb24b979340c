//! The on-device half of coretrail, which is a synchronous poll loop over perf events.
//!
//! It never decodes, unwinds or symbolizes. [`kernel`] is its only way to sysfs and to the perf
//! system calls, so that tests can play kernels that cannot be booted.
#![cfg(target_os = "linux")]

pub mod cli;
pub mod coresight;
pub mod counters;
pub mod device;
pub mod doctor;
pub mod kernel;
pub mod link;
pub mod record;
mod server;
pub mod workload;
