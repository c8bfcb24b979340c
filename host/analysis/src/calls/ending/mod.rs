//! The last things that a thread did before its program crashed, hung, or reached a trigger.

mod calls;
mod loops;
mod model;
mod spots;
mod tail;
mod watcher;

pub use model::{
    Ending, EndingRequest, LastBranch, LastCall, LastFrame, Repetition, Spot, ThreadEnd,
};
pub(super) use watcher::Watcher;
