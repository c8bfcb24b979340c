//! What is measured: a command that the agent runs, or tasks and CPUs that exist already.

pub(crate) mod android;
mod family;
mod feed;
mod hotplug;
mod target;

pub(crate) use feed::Feed;
pub(crate) use hotplug::Hotplug;
pub use target::{ObservedTarget, TargetScope, Task};
