//! Counts below the level of functions: blocks, straight runs and taken branches.
//!
//! Each worker has a [`counter`]. A run or a branch can span two parts, so each part also leaves a
//! *seam*, which [`merge`] joins to its neighbours.

mod counter;
mod merge;
mod model;
mod pairs;
mod readings;
mod sampled;

use std::{mem, sync::Mutex};

use coretrail_input::{Input, model::Filter, progress::ProgressFn};

pub use model::{BlockCount, FlowCounts};
pub use readings::Gauge;

use crate::flow::{Visitor, lock, walk_in_parallel};
use counter::Counter;
use merge::WorkerCounts;

/// Gathers [`FlowCounts`] from the workers of one walk.
pub(crate) struct FlowSums<'a> {
    input: &'a Input,
    filter: &'a Filter,
    gauge: Option<Gauge>,
    workers: Mutex<Vec<WorkerCounts>>,
}

impl<'a> FlowSums<'a> {
    /// Sharing out the readings of a `gauge` takes longer.
    pub fn new(input: &'a Input, filter: &'a Filter, gauge: Option<Gauge>) -> Self {
        let mut sources = input.trace.iter().flat_map(|trace| &trace.sources);
        let gauge = gauge.filter(|gauge| sources.any(|source| gauge.is_in(&source.config)));
        Self { input, filter, gauge, workers: Mutex::default() }
    }

    /// Makes the visitor for one worker.
    pub fn counter(&self) -> Box<dyn Visitor + '_> {
        Box::new(Counter::new(self.input, self.filter, self.gauge, &self.workers))
    }

    /// Adds up the counts, once the walk has ended.
    pub fn finish(&self) -> FlowCounts {
        let workers = mem::take(&mut *lock(&self.workers));
        self.input.trace.as_ref().map(|trace| merge::merge(trace, workers)).unwrap_or_default()
    }
}

impl FlowCounts {
    /// Counts the trace for each of the filters in `groups`, in one decode on up to `jobs` threads.
    pub fn of_groups(
        input: &Input,
        groups: &[Filter],
        gauge: Gauge,
        jobs: usize,
        progress: ProgressFn<'_>,
    ) -> Vec<Self> {
        let sums: Vec<_> =
            groups.iter().map(|group| FlowSums::new(input, group, Some(gauge))).collect();
        walk_in_parallel(input, jobs, progress, &|| sums.iter().map(FlowSums::counter).collect());
        sums.iter().map(FlowSums::finish).collect()
    }
}

#[cfg(test)]
mod tests;
