//! Call stacks, from trace and from samples.
//!
//! ```text
//! ordered flow -> machine (a stack for each thread) -> timing -> CallTree | Timeline
//! ```
//!
//! A [`CallTree`] sums the stacks, a [`Timeline`] streams them as [`CallEvent`]s, and an [`Ending`]
//! keeps the last of them.

mod code;
mod ending;
mod event;
mod machine;
mod sampled;
mod stack;
mod timeline;
mod timing;
mod traced;
mod tree;

use std::borrow::Cow;

pub use ending::{Ending, LastBranch, LastCall, LastFrame, Spot};
pub use event::{Break, Call, CallEvent, Exit, Moment, TrackId, exception_name};
pub use timeline::{CallSink, Timeline};
pub use tree::{CallTree, Cost, Link, Node, NodeId, Sums, TimeUnit, Visit};

use crate::profile::Function;

/// A function's name for where its image is not shown. Code without symbols takes the image's.
pub fn label(function: &Function) -> Cow<'_, str> {
    match function.image {
        Some(_) if function.symbol.is_none() && function.name == "[unknown]" => {
            format!("[{}]", function.image_name().trim_matches(['[', ']'])).into()
        }
        _ => function.name.as_str().into(),
    }
}
