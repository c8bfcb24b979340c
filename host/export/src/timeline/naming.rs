//! Names the functions and the tracks in an export.

use coretrail_analysis::{calls, profile::Function};
use coretrail_format::text::plain;
use coretrail_input::{Input, model::Scope};

/// Returns the name of a function for a format that does not show the function's image.
pub(super) fn label(function: &Function) -> String {
    plain(&calls::label(function)).into_owned()
}

/// The process and thread that a track belongs to.
pub(super) struct TrackOwner {
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub thread: String,
}

impl TrackOwner {
    /// Execution whose thread is unknown is put in process 0, in a track named after its CPU.
    pub fn of(input: &Input, scope: Scope) -> Self {
        let Some(thread) = scope.thread.map(|id| input.tasks.thread(id)) else {
            let thread = scope.cpu.map_or("unknown thread".into(), |cpu| format!("CPU {cpu}"));
            return Self { pid: 0, tid: 0, process: "unknown threads".into(), thread };
        };
        let leader = input.tasks.thread_at(thread.pid, u64::MAX);
        let process = leader.map_or(&thread.name, |id| &input.tasks.thread(id).name);
        Self {
            pid: thread.pid,
            tid: thread.tid,
            process: plain(process).into(),
            thread: plain(&thread.name).into(),
        }
    }
}
