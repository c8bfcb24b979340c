//! Reaches an agent on a device, and runs jobs on it.
//!
//! An [`DeviceAddress`] names the device. A transport puts the right agent there, starts it, and gives a
//! two-way byte stream. [`Agent`] speaks the control protocol over that stream, the same for every
//! transport, and a [`CaptureReceiver`] writes the frames that come back into a capture.

mod abi;
mod address;
mod agent;
mod binary;
mod build;
mod cache;
mod channel;
mod checksum;
mod code;
mod files;
mod locations;
mod receiver;
mod settings;
mod transport;

pub use abi::Abi;
pub use address::{AdbServer, DeviceAddress};
pub use agent::{Agent, JobEvent, Running};
pub use build::{BuildOptions, build_agent};
pub use checksum::checksum;
pub use receiver::CaptureReceiver;
pub use settings::{HostSettings, Settings};
pub use transport::adb_devices;
