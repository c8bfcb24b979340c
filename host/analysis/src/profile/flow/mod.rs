//! Counts below the level of functions: blocks, straight runs and taken branches.
//!
//! Each worker has a [`counter`]. A run or a branch can span two parts, so each part also leaves a
//! *seam*, which [`merge`] joins to its neighbours.

mod counter;
mod cycles;
mod merge;
mod model;
mod pairs;
mod sampled;

use std::{mem, sync::Mutex};

use coretrail_input::{Input, model::Filter};

pub use model::{BlockCount, FlowCounts};

use crate::flow::{Visitor, lock};
use counter::Counter;
use merge::WorkerCounts;

/// Gathers [`FlowCounts`] from the workers of one walk.
pub(crate) struct FlowSums<'a> {
    input: &'a Input,
    filter: &'a Filter,
    shares_cycles: bool,
    workers: Mutex<Vec<WorkerCounts>>,
}

impl<'a> FlowSums<'a> {
    /// Sharing out cycle counts takes longer, so it is done only if `with_cycles` is set.
    pub fn new(input: &'a Input, filter: &'a Filter, with_cycles: bool) -> Self {
        let mut sources = input.trace.iter().flat_map(|trace| &trace.sources);
        let shares_cycles = with_cycles && sources.any(|source| source.config.cycle_counts());
        Self { input, filter, shares_cycles, workers: Mutex::default() }
    }

    /// Makes the visitor for one worker.
    pub fn counter(&self) -> Box<dyn Visitor + '_> {
        Box::new(Counter::new(self.input, self.filter, self.shares_cycles, &self.workers))
    }

    /// Adds up the counts, once the walk has ended.
    pub fn finish(&self) -> FlowCounts {
        let workers = mem::take(&mut *lock(&self.workers));
        self.input.trace.as_ref().map(|trace| merge::merge(trace, workers)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
