//! Boots the virtual board: QEMU, a Debian kernel, `adbd`, and the CoreSight model.
//!
//! `scripts/board` gathers the parts and runs this crate's program. Tests that need a board of
//! their own use [`Board`] directly.

#![cfg(target_os = "linux")]

mod adb;
mod board;
mod device_tree;
pub mod layout;
mod options;
mod system;
pub mod truth;

pub use adb::AdbServer;
pub use board::Board;
pub use options::{Kernel, Options, Quirk, Soc};
pub use system::{Signals, free_port, lock_file};
