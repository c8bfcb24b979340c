//! Call stacks, from trace and from samples.
//!
//! ```text
//! workers:     flow -> legs
//! one thread:  legs in order -> machine (a stack for each thread) -> timing -> results
//! ```
//!
//! A [`CallTree`] sums the stacks, a [`Timeline`] streams them as [`CallEvent`]s, and an [`Ending`]
//! keeps the last of them.

mod children;
mod draft;
mod ending;
mod event;
mod follow;
mod legs;
mod machine;
mod sampled;
mod stack;
mod stored;
mod timeline;
mod timing;
mod traced;
mod tree;

use std::borrow::Cow;

pub use ending::{Ending, LastBranch, LastCall, LastFrame, Spot};
pub use event::{Break, Call, CallEvent, Exit, Moment, TrackId, exception_name};
pub use follow::{StackRequest, Stacks};
pub use timeline::{Axis, CallSink, Timeline, Window};
pub use tree::{CallTree, Cost, Link, Node, NodeId, Sums, TimeUnit, Visit};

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
