//! What is measured: a command that the agent runs, or tasks and CPUs that exist already.

mod android;
mod process;
mod spawn;
mod target;

pub(crate) use process::output_of;
pub use process::{Stream, Workload};
pub(crate) use spawn::raise_limits;
pub use target::{Scope, Target, Task, task_state, threads_of};
