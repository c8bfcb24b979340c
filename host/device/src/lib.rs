//! Reaches an agent on a device, and runs jobs on it.
//!
//! An [`DeviceAddress`] names the device. A transport puts the right agent there, starts it, and gives a
//! two-way byte stream. [`Agent`] speaks the control protocol over that stream, the same for every
//! transport, and a [`CaptureReceiver`] writes the frames that come back into a capture.

mod address;
mod agent;
mod binary;
mod build;
mod cache;
mod channel;
mod code;
mod files;
mod recorder;
mod transport;

use std::path::PathBuf;

pub use address::{AdbServer, DeviceAddress};
pub use agent::{Agent, JobEvent, Running};
pub use binary::Abi;
pub use build::build_agent;
pub use cache::{cache_dir, perf_cache_dir};
pub use files::checksum;
pub use recorder::CaptureReceiver;
pub use transport::adb_devices;

/// How to reach and start agents.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The agent to push, in place of the one that a search would find.
    pub agent: Option<PathBuf>,
    /// Run the agent as root.
    pub root: bool,
    /// The key of `tcp:` devices, in place of the default one.
    pub key_file: Option<PathBuf>,
}
