//! Reduces flow to what a stack needs to know. This runs on the workers.
//!
//! A [`Leg`] is a piece of flow inside one function. Only its start and its end can change the
//! stack, so the stack machine never looks at single blocks. Most legs even become part of a
//! [`Shortcut`], which the stack machine takes at once.

mod blocks;
mod last;
mod leg;
mod lists;
mod pool;
mod readings;
mod role;
mod shortcut;
mod writer;

pub(super) use last::LastEdge;
pub(super) use leg::{Departure, Destination, Leg, PlacedLeg};
pub(super) use lists::Legs;
#[cfg(test)]
pub(super) use lists::OpenLegs;
pub(super) use readings::Reading;
pub(super) use role::Role;
pub(super) use shortcut::{Frame, Shortcut};
pub(super) use writer::LegWriter;
