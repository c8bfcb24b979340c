//! The virtual board's CoreSight hardware, as a QEMU plugin.
//!
//! QEMU has no CoreSight. The components' registers lie in guest RAM that Linux is not given, and
//! this plugin maps the same RAM. It does four things:
//!
//! - `coresight` applies the side effects of each register access that a driver makes;
//! - `cpu` works out what each core executed, and tells its trace unit;
//! - `armv9` plays TRBE and SPE, whose system registers a patched QEMU passes to the plugin;
//! - `truth` logs the same execution on request, so that tests can compare decoded trace with it.

#![cfg(target_os = "linux")]

mod armv9;
mod coresight;
mod cpu;
mod machine;
mod plugin;
mod qemu;
mod ram;
mod truth;
