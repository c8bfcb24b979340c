//! What is measured: a command that the agent runs, or tasks and CPUs that exist already.

mod android;
mod family;
mod hotplug;
mod target;

pub(crate) use hotplug::Hotplug;
pub use target::{ObservedTarget, TargetScope, Task};
