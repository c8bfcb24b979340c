//! The data that a format with a time axis shows, and the meaning of that axis.

use coretrail_analysis::{
    calls::{ExplainedWait, Moment, TimeUnit, Timeline},
    flow::{time_base, time_finding},
};
use coretrail_format::{Finding, FindingCode};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
};

/// The calls that a format with a time axis shows.
pub enum CallSource<'a> {
    /// The calls in the trace, and what they are measured in.
    Traced(Box<Timeline<'a>>, Metric),
    /// The call stacks in those samples of this event that pass the filter.
    Sampled(EventId, &'a Filter),
}

/// Lists the waits of a sampled recording of waiting time, each with the ID of its thread.
pub(super) fn sampled_waits(input: &Input) -> impl Iterator<Item = (u32, ExplainedWait)> {
    let end = input.span().end;
    let has_waits = input.samples.event_named(Metric::OFF_CPU).is_some();
    has_waits.then(|| input.tasks.all_waits()).into_iter().flatten().filter_map(move |wait| {
        let whole = ExplainedWait::without_trace(input, wait, end);
        let times = input.clipped(whole.times.clone());
        (!times.is_empty()).then_some((wait.tid, ExplainedWait { times, ..whole }))
    })
}

/// The time axis of a trace's timeline.
#[derive(Clone, Copy)]
pub(super) struct TimeAxis {
    /// What the axis counts.
    metric: Metric,
    unit: Option<TimeUnit>,
    is_estimated: bool,
    start: u64,
}

impl TimeAxis {
    /// The axis is time if the trace has it, unless the user asked for cycles or branches.
    pub fn of(input: &Input, timeline: &Timeline<'_>, metric: Metric) -> Self {
        let unit =
            timeline.time_unit.filter(|_| !matches!(metric, Metric::Cycles | Metric::Branches));
        Self {
            metric: unit.map_or(metric, |_| Metric::Time),
            unit,
            is_estimated: time_base(input).is_some_and(|base| base.is_estimated),
            start: unit.map_or(0, |_| timeline.start),
        }
    }

    /// Returns the position of a moment on the axis. A viewer shows it as nanoseconds since the
    /// start, whatever its real unit is.
    pub fn place(self, at: &Moment) -> u64 {
        at.reading(self.metric).saturating_sub(self.start)
    }

    /// Returns the position of a time of the side-band, if the axis is real time.
    pub fn place_of_time(self, time: u64) -> Option<u64> {
        (self.unit == Some(TimeUnit::Nanoseconds)).then(|| time.saturating_sub(self.start))
    }

    /// Returns the time of the side-band at which the axis starts, if it is real time.
    pub fn start_time(self) -> Option<u64> {
        (self.unit == Some(TimeUnit::Nanoseconds)).then_some(self.start)
    }

    /// Returns a text that tells the reader what the times mean.
    pub fn caption(self) -> &'static str {
        match (self.unit, self.metric) {
            (Some(TimeUnit::Nanoseconds), _) if self.is_estimated => {
                "times are interpolated between the trace's timestamps, whose rate is estimated"
            }
            (Some(TimeUnit::Nanoseconds), _) => {
                "times are interpolated between the trace's timestamps"
            }
            (Some(TimeUnit::Ticks), _) => {
                "1 µs stands for one tick of the trace clock, and times are interpolated between \
                 timestamps"
            }
            (None, Metric::Cycles) => {
                "1 ns stands for one interpolated cycle, and each thread starts at 0"
            }
            (None, Metric::Branches) => {
                "1 ns stands for one taken branch, and each thread starts at 0"
            }
            (None, _) => "1 ns stands for one instruction, and each thread starts at 0",
        }
    }

    /// Returns a finding if the times are estimates, or are not what the user would expect.
    pub fn finding(self, input: &Input) -> Option<Finding> {
        let (lack, fix) = match (self.unit, self.metric) {
            (Some(TimeUnit::Nanoseconds), _) => return time_finding(input),
            (Some(TimeUnit::Ticks), _) => {
                ("the rate of the trace clock is unknown", "give it, as in --trace-clock 19.2MHz")
            }
            (None, Metric::Instructions) => {
                ("the trace has no timestamps", "record with --timestamps")
            }
            (None, _) => return None,
        };
        Some(Finding::new(FindingCode::TimelineUnit, format!("{lack}, so {}", self.caption()), fix))
    }
}
