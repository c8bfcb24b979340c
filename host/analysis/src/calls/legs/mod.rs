//! Reduces flow to what a stack needs to know. This runs on the workers.
//!
//! A [`Leg`] is a piece of flow inside one function. Only its start and its end can change the
//! stack, so the stack machine never looks at single blocks.

mod blocks;
mod last;
mod leg;
mod readings;
mod role;
mod writer;

pub(super) use last::LastEdge;
pub(super) use leg::{Departure, Destination, Leg};
pub(super) use readings::{Reading, ReadingsAhead};
pub(super) use role::Role;
pub(super) use writer::{LegWriter, Legs};
