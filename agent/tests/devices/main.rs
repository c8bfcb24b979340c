//! Recordings on devices that cannot be booted here, played behind the kernel seam, and on the
//! real kernel where software events are enough.
#![cfg(target_os = "linux")]

mod access;
mod capture;
mod faults;
mod generations;
mod images;
mod losses;
mod options;
mod settings;
mod soc;
