//! Holds `coretrail-decode` against two things that it shares no code with: executions whose truth
//! is known, and OpenCSD 1.8.
//!
//! A [`Case`] is a random [`program`], run at random and encoded under a random configuration.
//! [`opencsd`] and [`ours`] decode trace to the same form, a [`Flow`], for comparison.

mod case;
mod execution;
mod flow;
pub mod opencsd;
pub mod ours;
pub mod program;
pub mod snapshot;
mod unit;

pub use case::{Case, Source};
pub use flow::{Flow, State, Step};
pub use unit::{Code, Registers, Unit};
