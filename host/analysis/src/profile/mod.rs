//! Counts by function. Trace and samples give the same type of profile.

mod details;
mod edges;
mod flow;
mod functions;
mod grouping;
mod operations;
mod portions;
mod sampled;
pub(crate) mod shares;
mod traced;

use std::ops::AddAssign;

use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::model::{Metric, Sample, Scope};

pub use details::Detail;
pub(crate) use flow::FlowSums;
pub use flow::{BlockCount, FlowCounts, FlowLists, Gauge};
pub use functions::{Function, FunctionId, Functions};
pub use grouping::{Group, Key};
pub use operations::OperationCounts;
pub use sampled::{Resolver, SampledFrame};
pub(crate) use traced::FunctionSums;

/// The position of an instruction in its image.
pub type Location = (ImageId, FileOffset);

/// What was counted for a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The count of the metric. For samples, it is the sum of their periods.
    pub own: u64,
    /// `own`, and that of everything that the function called. It needs call stacks.
    pub total: u64,
    /// How often trace entered the function.
    pub calls: u64,
    /// The number of samples.
    pub samples: u64,
    /// The instructions that trace shows in the function itself, whatever the metric.
    pub instructions: u64,
    /// What the samples of SPE say about the function's own operations.
    pub operations: OperationCounts,
}

impl Counts {
    /// Returns the counts of one sample.
    #[inline]
    pub(crate) fn of(sample: &Sample) -> Self {
        let operations = sample.operation.map(Into::into).unwrap_or_default();
        Self { own: sample.period, total: sample.period, samples: 1, operations, ..Self::default() }
    }
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.total = self.total.saturating_add(other.total);
        self.calls += other.calls;
        self.samples += other.samples;
        self.instructions += other.instructions;
        self.operations += other.operations;
    }
}

/// The counts of one function in one scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The function, in [`Profile::functions`].
    pub function: FunctionId,
    /// The CPU and the thread.
    pub scope: Scope,
    /// What the counts measure.
    pub metric: Metric,
    /// The counts.
    pub counts: Counts,
    /// If the row is about a part of the function, an index into [`Profile::details`].
    pub detail: Option<u32>,
}

/// The counts of every function.
#[derive(Debug, Default)]
pub struct Profile {
    /// The functions that the rows refer to.
    pub functions: Functions,
    /// The rows, in no particular order.
    pub rows: Vec<Row>,
    /// The details that the rows refer to.
    pub details: Vec<Detail>,
    /// The names of the variables that the details refer to.
    pub data_symbols: Vec<String>,
    /// Whether [`Counts::total`] is known.
    pub has_totals: bool,
    /// The samples whose stacks are incomplete or doubtful.
    pub stack_faults: coretrail_code::unwind::StackFaults,
}

impl Profile {
    /// Returns the sum of everything that was counted for `metric`.
    pub fn sum(&self, metric: Metric) -> Counts {
        let mut sum = Counts::default();
        self.rows.iter().filter(|row| row.metric == metric).for_each(|row| sum += row.counts);
        sum
    }
}
