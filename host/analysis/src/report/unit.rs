//! The unit of what a report counts.

use coretrail_format::text::{Count, Nanoseconds};
use coretrail_input::{Input, model::Metric};

use crate::flow::time_base;

/// The unit of a metric in one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit<'a>(&'a str);

impl<'a> Unit<'a> {
    /// The unit of real time.
    pub const NANOSECONDS: Self = Self("ns");

    /// Returns the unit of `metric`.
    pub fn of(input: &'a Input, metric: Metric) -> Self {
        match metric.is_time(input) {
            true if metric.is_traced() && time_base(input).is_none() => Self("ticks"),
            true => Self::NANOSECONDS,
            false => Self(metric.name(input)),
        }
    }

    /// Returns the name that JSON uses.
    pub fn name(self) -> &'a str {
        self.0
    }

    /// Writes an amount with its unit, such as `83.1 ms` or `1,200 cycles`.
    pub fn amount(self, count: u64) -> String {
        match self == Self::NANOSECONDS {
            true => Nanoseconds(count).to_string(),
            false => format!("{} {}", Count(count), self.0),
        }
    }

    /// Writes an amount for a table, where only a time needs its unit.
    pub fn short(self, count: u64) -> String {
        if self == Self::NANOSECONDS { self.amount(count) } else { Count(count).to_string() }
    }
}

/// Says how far the counts of a traced metric can be trusted. `exactness` is that of the trace.
pub fn accuracy(input: &Input, metric: Metric, exactness: &str) -> String {
    let is_estimated = metric.is_time(input) && time_base(input).is_some_and(|it| it.is_estimated);
    let method = match metric {
        Metric::OffCpu => "from context switches",
        _ if is_estimated => "interpolated, on an estimated clock",
        _ if metric.is_interpolated() => "interpolated",
        _ => return exactness.into(),
    };
    match exactness {
        "exact" | "" => method.into(),
        _ => format!("{method}; {exactness}"),
    }
}
