//! The formats that hold call stacks: [`perfetto()`], [`firefox()`], [`pprof()`] and [`folded()`].
//!
//! The first two take [`Calls`], and return the findings about stacks and about the format. The
//! others take a call tree.

mod firefox;
mod folded;
mod perfetto;
mod pprof;
mod protobuf;

use coretrail_analysis::{
    calls::{self, Moment, TimeUnit, Timeline},
    profile::Function,
};
use coretrail_format::{Finding, FindingCode, text::plain};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Scope},
};

pub use firefox::firefox;
pub use folded::folded;
pub use perfetto::perfetto;
pub use pprof::pprof;

/// What a format with a time axis is to show.
pub enum Calls<'a> {
    Traced(Box<Timeline<'a>>),
    /// The admitted samples of this index into the input's events.
    Sampled(EventId, &'a Filter),
}

/// A function's name, for formats that do not show its image.
fn label(function: &Function) -> String {
    plain(&calls::label(function)).into_owned()
}

/// Whose track it is.
struct Owner {
    pid: u32,
    tid: u32,
    process: String,
    thread: String,
}

impl Owner {
    /// Flow without a thread is put in process 0, under its CPU.
    fn of(input: &Input, scope: Scope) -> Self {
        let Some(thread) = scope.thread.map(|id| input.tasks.thread(id)) else {
            let thread = scope.cpu.map_or("unknown thread".into(), |cpu| format!("CPU {cpu}"));
            return Self { pid: 0, tid: 0, process: "unknown threads".into(), thread };
        };
        let leader = input.tasks.thread_at(thread.pid, u64::MAX);
        let process = leader.map_or(&thread.name, |id| &input.tasks.thread(id).name);
        let (process, name) = (plain(process).into(), plain(&thread.name).into());
        Self { pid: thread.pid, tid: thread.tid, process, thread: name }
    }
}

/// The time axis of a trace's timeline.
#[derive(Clone, Copy)]
struct Axis {
    unit: Option<TimeUnit>,
    start: u64,
}

impl Axis {
    fn of(timeline: &Timeline<'_>) -> Self {
        Self { unit: timeline.time_unit, start: timeline.start }
    }

    /// What a viewer will take for nanoseconds since the start.
    fn place(self, at: &Moment) -> u64 {
        self.unit.map_or(at.instructions, |_| at.time.saturating_sub(self.start))
    }

    fn caption(self) -> &'static str {
        match self.unit {
            Some(TimeUnit::Nanoseconds) => "times are interpolated between the trace's timestamps",
            Some(TimeUnit::Ticks) => {
                "1 µs stands for one tick of the trace clock, and times are interpolated between \
                 timestamps"
            }
            None => "1 ns stands for one instruction, and each thread starts at 0",
        }
    }

    fn finding(self) -> Option<Finding> {
        let (lack, fix) = match self.unit {
            Some(TimeUnit::Nanoseconds) => return None,
            Some(TimeUnit::Ticks) => (
                "the rate of the trace clock is unknown",
                "compare durations with each other, or scale them by the clock's rate",
            ),
            None => ("the trace has no timestamps", "record with --timestamps"),
        };
        Some(Finding::new(FindingCode::TimelineUnit, format!("{lack}, so {}", self.caption()), fix))
    }
}
