//! The recording agent on the virtual board's real drivers, and `doctor`.
#![cfg(target_os = "linux")]

mod doctor;
mod record;
