//! Decodes the parts of one chunk side by side, with the result of a serial decode.
//!
//! The [`Cutter`] cuts a chunk into parts, and a [`Worker`] decodes each of them. A part needs the
//! state in which the previous part ended. If that is not known yet, the worker *guesses*: it starts
//! a decoder a little before the part, and ignores the flow up to the part. A sync point nearly
//! always brings that decoder to the right state. The worker keeps the flow aside until it can
//! compare the two states. If they differ, it decodes the part again from the true state.

mod cutter;
mod guess;
mod lane;
mod worker;

pub(super) use cutter::{Cutter, Part, PartStart, Sizes};
pub(super) use worker::Worker;

#[cfg(test)]
mod tests;
