//! The capture format, and the types for messages that every crate uses.
//!
//! - [`capture`]: the container, which is the same on the wire and on disk.
//! - [`records`]: what a capture holds.

pub mod capture;
pub mod cpus;
mod failure;
mod finding;
pub mod records;
pub mod text;

pub use failure::{Failure, FailureKind};
pub use finding::{Finding, FindingCode, UnknownCode};
