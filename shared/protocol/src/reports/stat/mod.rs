//! The result of `stat`: what the agent read, and what follows from it.

mod metrics;
mod print;
mod rows;

use coretrail_format::{Finding, records::WorkloadEnd};
use serde::{Deserialize, Serialize};

pub use print::StatPrinter;

use crate::Outcome;

/// The readings of all runs of `stat`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatReport {
    /// What was observed, for people.
    pub target: String,
    pub runs: Vec<StatRun>,
    pub findings: Vec<Finding>,
}

/// One run of the command, or one stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatRun {
    pub elapsed_ns: u64,
    pub workload: Option<WorkloadEnd>,
    pub readings: Vec<CounterReading>,
    /// This is known only if the command itself was observed.
    pub cpu_time: Option<CpuTime>,
}

/// The time for which a command, and the children that it waited for, ran on a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    /// The time in user mode.
    pub user_ns: u64,
    /// The time in the kernel.
    pub system_ns: u64,
}

/// The count of one event in one scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterReading {
    /// The event's place on the command line, since names may repeat.
    pub position: u32,
    pub event: String,
    /// Events in one pair of braces share a group; every other event has its own.
    pub group: u32,
    pub scope: CountScope,
    /// `ns` for the clocks, what the PMU says for its own events, otherwise empty.
    pub unit: String,
    /// What one count is worth in `unit`, if the PMU says so.
    pub scale: Option<f64>,
    pub status: CountStatus,
    /// The target was never in this scope. If other runs have counts there, this run counts as 0.
    pub absent: bool,
    /// The count, scaled up for the time that the event waited for a counter.
    pub value: u64,
    /// The count as it was read.
    pub raw: u64,
    /// The share of its time for which the event had a counter.
    pub running_fraction: f64,
}

/// The part of the target that a reading covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CountScope {
    #[default]
    All,
    Cpu(u32),
    Cluster(String),
    /// One thread, with its ID and its name.
    Thread(u32, String),
}

/// Whether a reading has a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CountStatus {
    Counted,
    /// The event was opened, but never ran.
    #[default]
    NotCounted,
    /// The device has no such event.
    NotSupported,
}

/// What `stat` has to say while it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StatProgress {
    /// The counts of the interval that ended this many nanoseconds after the start.
    Interval(u64, StatRun),
    /// A line for standard error.
    Note(String),
}

/// One row of the result: a reading, averaged over the runs that succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct CounterRow<'a> {
    /// The event, group and scope. Its numbers are those of one run.
    pub reading: &'a CounterReading,
    /// `None` if the event was not counted.
    pub value: Option<u64>,
    pub raw: Option<u64>,
    pub running_fraction: f64,
    /// The value of each run that entered the mean.
    pub values: Vec<u64>,
    pub metric: Option<DerivedMetric>,
}

impl StatRun {
    /// Whether the command failed in this run.
    pub fn failed(&self) -> bool {
        self.workload.as_ref().is_some_and(WorkloadEnd::failed)
    }
}

impl StatReport {
    /// Returns the verdict, which is a failure if the command failed in any run.
    pub fn outcome(&self) -> Outcome {
        if self.runs.iter().any(StatRun::failed) { Outcome::WorkloadFailed } else { Outcome::Done }
    }

    /// Whether no run succeeded, so that the counts stop where the command failed.
    pub fn partial(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(StatRun::failed)
    }

    /// How the command ended: its first failure, or else its last run.
    pub fn workload(&self) -> Option<&WorkloadEnd> {
        self.runs.iter().find(|run| run.failed()).or(self.runs.last())?.workload.as_ref()
    }
}

/// A ratio of two counts, such as instructions per cycle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct DerivedMetric {
    pub value: f64,
    pub unit: &'static str,
}

#[cfg(test)]
mod tests;
