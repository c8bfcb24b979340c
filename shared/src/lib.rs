//! What the agent and the host share.
//!
//! - [`capture`]: the container, which is the same on the wire and on disk.
//! - [`records`]: what a capture holds.
//! - [`control`]: the messages that pass between host and agent, and never reach a file.
//! - [`options`] and [`reports`]: the flags and results of the commands that both programs offer.

pub mod capture;
pub mod control;
mod environment;
mod finding;
pub mod options;
mod outcome;
pub mod records;
pub mod reports;
pub mod text;

pub use environment::path_in_env;
pub use finding::Finding;
pub use outcome::{Exit, Failure};
