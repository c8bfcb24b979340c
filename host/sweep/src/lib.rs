//! Runs a matrix of measurements over lab devices.
//!
//! A [`SweepPlan`] and the available devices give a [`Matrix`] of runs. The [`runner`] works
//! through the matrix, and saves each run in a [`Folder`] as soon as it ends. [`Results`] are
//! derived only from such folders, so resuming, merging and comparing all read the same data.

#![warn(missing_docs)]

mod folder;
mod manifest;
mod matrix;
mod plan;
pub mod results;
mod run;
pub mod runner;
mod shard;

pub use folder::Folder;
pub use matrix::Matrix;
pub use plan::SweepPlan;
pub use results::BaselineRules;
pub use results::Results;
pub use run::{RunKey, RunStatus, SweepRun};
pub use shard::Shard;
