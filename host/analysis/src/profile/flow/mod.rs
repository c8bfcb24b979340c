//! Counts below the level of functions: blocks, straight runs and taken branches.
//!
//! Each worker has a [`counter`]. A run or a branch can span two parts, so each part also leaves a
//! *seam*, which [`merge`] joins to its neighbours.

mod counter;
mod merge;
mod model;
mod paths;
mod rates;
mod readings;
mod sampled;
mod sums;
mod targets;

use std::{mem, sync::Mutex};

use coretrail_input::{Input, model::Filter};
use coretrail_jobs::lock;

pub use model::{BlockCount, FlowCounts, FlowLists};
pub use readings::Gauge;

use crate::flow::Visitor;
use counter::Counter;
use merge::WorkerCounts;

/// Gathers [`FlowCounts`] from the workers of one walk.
pub(crate) struct FlowSums<'a> {
    input: &'a Input,
    filter: &'a Filter,
    gauge: Option<Gauge>,
    lists: FlowLists,
    workers: Mutex<Vec<WorkerCounts>>,
}

impl<'a> FlowSums<'a> {
    /// Sharing out the readings of a `gauge` takes longer.
    pub fn new(
        input: &'a Input,
        filter: &'a Filter,
        lists: FlowLists,
        gauge: Option<Gauge>,
    ) -> Self {
        let mut sources = input.trace.iter().flat_map(|trace| &trace.sources);
        let gauge = gauge.filter(|gauge| sources.any(|source| gauge.is_in(&source.config)));
        Self { input, filter, gauge, lists, workers: Mutex::default() }
    }

    /// Makes the visitor for one worker.
    pub fn counter(&self) -> Box<dyn Visitor + '_> {
        Box::new(Counter::new(self.input, self.filter, self.gauge, self.lists, &self.workers))
    }

    /// Adds up the counts, once the walk has ended.
    pub fn finish(&self) -> FlowCounts {
        let workers = mem::take(&mut *lock(&self.workers));
        let Some(trace) = &self.input.trace else { return FlowCounts::default() };
        let mut counts = merge::merge(trace, workers);
        // The workers leave out most of what is not wanted, but the seams between parts do not.
        counts.keep(self.lists);
        counts
    }
}

#[cfg(test)]
mod tests;
