//! The last things that a thread did before its program crashed, or before it reached a trigger.

mod calls;
mod model;
mod watcher;

pub use model::{Ending, LastBranch, LastCall, LastFrame, Spot};
pub(super) use watcher::Watcher;
