//! Reaches an agent on a device, and runs jobs on it.
//!
//! A [`DeviceAddress`] names the device. A transport puts the right agent there, starts it, and
//! provides a two-way byte stream. [`Agent`] speaks the control protocol over that stream, in the
//! same way for every transport. A [`CaptureReceiver`] writes the frames that come back into a
//! capture.
//!
//! This crate reads no environment variables. The calling program passes them in [`Settings`].

#![warn(missing_docs)]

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
pub use agent::{Agent, JobEvent, RunningJob};
pub use build::{BuildOptions, build_agent};
pub use checksum::checksum;
pub use receiver::CaptureReceiver;
pub use settings::{HostSettings, Settings};
pub use transport::adb_devices;
