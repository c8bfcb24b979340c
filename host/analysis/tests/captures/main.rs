//! Captures that are put together here, from programs whose every executed instruction is known.

mod attribution;
mod completeness;
mod counting;
mod damage;
mod golden;
mod recording;
