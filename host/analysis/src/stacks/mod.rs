//! Call stacks, from trace and from samples.

mod sampled;
pub(crate) mod shares;
mod tree;

pub use tree::{CallTree, Cost, Link, Node, NodeId, Sums, TimeUnit, Visit};
