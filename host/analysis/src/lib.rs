//! Reads recordings and turns them into symbolized profiles.
//!
//! [`input`] reads any supported file into the one [`model`], whose [`tasks`] and [`images`] say
//! what code lay where. [`trace`] decodes and attributes trace, [`profile`] and [`stacks`] count
//! it (and samples), and [`symbols`] names what was counted.

pub mod diff;
pub mod images;
pub mod input;
pub mod model;
pub mod profile;
pub mod progress;
pub mod report;
pub mod stacks;
pub mod symbols;
pub mod tasks;
pub mod trace;
pub mod unwind;
pub mod wording;

pub use model::Input;
