//! The data that a format with a time axis shows, and the meaning of that axis.

use coretrail_analysis::calls::{Moment, TimeUnit, Timeline};
use coretrail_format::{Finding, FindingCode};
use coretrail_input::model::{EventId, Filter};

/// The calls that a format with a time axis shows.
pub enum CallSource<'a> {
    /// The calls in the trace.
    Traced(Box<Timeline<'a>>),
    /// The call stacks in those samples of this event that pass the filter.
    Sampled(EventId, &'a Filter),
}

/// The time axis of a trace's timeline.
#[derive(Clone, Copy)]
pub(super) struct TimeAxis {
    unit: Option<TimeUnit>,
    start: u64,
}

impl TimeAxis {
    pub fn of(timeline: &Timeline<'_>) -> Self {
        Self { unit: timeline.time_unit, start: timeline.start }
    }

    /// Returns the position of a moment on the axis. A viewer shows it as nanoseconds since the
    /// start, whatever its real unit is.
    pub fn place(self, at: &Moment) -> u64 {
        self.unit.map_or(at.instructions, |_| at.time.saturating_sub(self.start))
    }

    /// Returns a text that tells the reader what the times mean.
    pub fn caption(self) -> &'static str {
        match self.unit {
            Some(TimeUnit::Nanoseconds) => "times are interpolated between the trace's timestamps",
            Some(TimeUnit::Ticks) => {
                "1 µs stands for one tick of the trace clock, and times are interpolated between \
                 timestamps"
            }
            None => "1 ns stands for one instruction, and each thread starts at 0",
        }
    }

    /// Returns a finding if the times are not real nanoseconds.
    pub fn finding(self) -> Option<Finding> {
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
