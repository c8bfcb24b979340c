//! Decodes an input's trace, and says which thread ran each piece of it.
//!
//! ```text
//! chunks -> parts -> workers -+-> visitors, in any order          walk_in_parallel
//!                             +-> tapes -> each thread's order    ordered::OrderedWalk
//! ```
//!
//! Every walk cuts the chunks into *parts* and gives them to workers. Each worker has a decoder's
//! graph of its own, and passes the flow to its own [`Visitor`]. On the way it finds the thread and
//! the address space of the flow, and keeps the [`Health`]. No result depends on how many workers
//! there are.

mod attribute;
mod clock;
mod findings;
mod health;
pub mod ordered;
mod parallel;
mod parts;
mod paths;
mod split;
mod visitor;

pub use clock::{time_base, time_finding};
pub use health::{Health, SourceHealth, Tally};
pub use parallel::{walk, walk_in_parallel};
pub use paths::{PathTime, Paths};
pub use split::{Piece, Splitter};
pub use visitor::{Attribution, Detail, PartId, SYSTEM_CALL, Visitor, Visitors};

#[cfg(test)]
pub(crate) mod testing;
