//! What passes between the host and the agent, and never reaches a capture.
//!
//! - [`control`]: the messages of a connection.
//! - [`options`] and [`reports`]: the flags and results of the commands that both programs offer.

pub mod control;

pub mod options;
mod outcome;
pub mod reports;

pub use outcome::Outcome;
