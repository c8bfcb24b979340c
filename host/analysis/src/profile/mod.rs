//! Counts by function: one type for trace and for samples.

mod blocks;
mod flow;
mod functions;
mod grouping;
mod sampled;
pub(crate) mod shares;
mod traced;

use std::ops::AddAssign;

use coretrail_input::model::{Metric, Scope};

pub use flow::{BlockCount, FlowCounts, Location};
pub use functions::{Function, FunctionId, Functions};
pub use grouping::{Group, Key};
pub use sampled::{Frame, Resolver};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Instructions for trace; the sum of periods for samples.
    pub own: u64,
    /// `own` with that of everything called, where stacks say.
    pub total: u64,
    /// How often trace entered the function.
    pub calls: u64,
    pub samples: u64,
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.total = self.total.saturating_add(other.total);
        self.calls += other.calls;
        self.samples += other.samples;
    }
}

/// One function in one scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub function: FunctionId,
    pub scope: Scope,
    pub metric: Metric,
    pub counts: Counts,
}

#[derive(Debug, Default)]
pub struct Profile {
    pub functions: Functions,
    /// In no particular order.
    pub rows: Vec<Row>,
    /// Whether [`Counts::total`] is known.
    pub has_totals: bool,
    /// The samples whose stacks are incomplete or doubtful.
    pub stack_faults: coretrail_code::unwind::StackFaults,
}

impl Profile {
    /// Everything that was counted for `metric`.
    pub fn sum(&self, metric: Metric) -> Counts {
        let mut sum = Counts::default();
        self.rows.iter().filter(|row| row.metric == metric).for_each(|row| sum += row.counts);
        sum
    }
}
