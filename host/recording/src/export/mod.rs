//! Writes a recording in the format of another tool.
//!
//! An export has two steps. Preparing finds out whether there is anything to write, so that the
//! caller creates its file only if there is. Writing then produces the bytes.

mod page;
mod prepare;
mod request;
mod write;

pub use prepare::ExportFailure;
pub use request::{ExportFormat, ExportRequest};
pub use write::Export;
