//! Call stacks of small programs, played through the trace encoder.

mod ending;
mod order;
mod readings;
mod rig;
mod rules;
