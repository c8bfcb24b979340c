//! Everything between the user and the agent's jobs: captures on disk, transports, `serve` and
//! sweeps.
//!
//! Every server here is the test's own, on loopback.
#![cfg(target_os = "linux")]

mod adb;
mod captures;
mod fleet;
mod rack;
mod serve;
mod support;
mod sweeps;
mod transports;
