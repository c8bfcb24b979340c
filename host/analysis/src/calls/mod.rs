//! Call stacks, from trace and from samples.
//!
//! ```text
//! workers:     flow -> legs -> shortcuts for the ordinary calls and returns
//! one thread:  both in order -> machine (a stack for each thread) -> moves -> timing -> results
//! ```
//!
//! A [`CallTree`] sums the stacks, a [`Timeline`] streams them as [`CallEvent`]s, a [`Latency`]
//! measures each call of a function, and an [`Ending`] keeps the last of them.

mod children;
mod draft;
mod ending;
mod event;
mod follow;
mod growth;
mod latency;
mod legs;
mod machine;
mod moves;
mod sampled;
mod stack;
mod steps;
mod stored;
mod timeline;
mod timing;
mod traced;
mod tracks;
mod tree;
mod waits;

use std::borrow::Cow;

pub use ending::{
    Ending, EndingRequest, LastBranch, LastCall, LastFrame, Repetition, Spot, ThreadEnd,
};
pub use event::{Break, Call, CallEvent, Exit, Moment, TrackId, exception_name};
pub use follow::{StackRequest, Stacks};
pub use latency::{CallWait, Distribution, Latency, LatencyRequest, SlowCall};
pub use timeline::{Axis, CallSink, CallStart, Timeline, Window};
pub use traced::TreeRequest;
pub use tree::{CallTree, Cost, Link, Node, NodeId, NodePart, Sums, TimeUnit, Visit};
pub use waits::{ExplainedWait, Pause};

use crate::profile::Function;

/// Returns a function's name for a view that does not show images. Code without a symbol gets the
/// name of its image.
pub fn label(function: &Function) -> Cow<'_, str> {
    match function.image {
        Some(_) if function.symbol.is_none() && function.name == "[unknown]" => {
            format!("[{}]", function.image_name().trim_matches(['[', ']'])).into()
        }
        _ => function.name.as_str().into(),
    }
}

#[cfg(test)]
mod tests;
