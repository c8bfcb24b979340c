//! What is measured: a command that the agent runs, or tasks and CPUs that exist already.

mod android;
mod descendants;
mod hotplug;
mod process;
mod scheduling;
mod spawn;
mod target;

pub(crate) use hotplug::Hotplug;
pub use process::{Stream, Workload};
pub(crate) use process::{output_of, send_signal};
pub(crate) use scheduling::{Pinned, Urgency};
pub(crate) use spawn::raise_limits;
pub use target::{Scope, Target, Task, process_folder, task_state, threads_of};
