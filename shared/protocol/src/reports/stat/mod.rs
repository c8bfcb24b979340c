//! The result of `stat`: what the agent read, and what follows from it.

mod metrics;
mod print;

use coretrail_format::{Finding, records::WorkloadEnd};
use serde::{Deserialize, Serialize};

pub use metrics::Metric;
pub use print::StatPrinter;

use crate::Outcome;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatReport {
    /// What was observed, for people.
    pub target: String,
    pub runs: Vec<Run>,
    pub findings: Vec<Finding>,
}

/// One run of the command, or one stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub elapsed_ns: u64,
    pub workload: Option<WorkloadEnd>,
    pub readings: Vec<Reading>,
}

/// The count of one event in one scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The event's place on the command line, since names may repeat.
    pub position: u32,
    pub event: String,
    /// Events in one pair of braces share a group; every other event has its own.
    pub group: u32,
    pub scope: Scope,
    /// `ns` for the clocks, what the PMU says for its own events, otherwise empty.
    pub unit: String,
    /// What one count is worth in `unit`, if the PMU says so.
    pub scale: Option<f64>,
    pub status: Status,
    /// The target was never in this scope, so beside runs that counted there it is a true 0.
    pub absent: bool,
    /// The count, scaled up for the time that the event waited for a counter.
    pub value: u64,
    /// The count as it was read.
    pub raw: u64,
    /// The share of its time for which the event had a counter.
    pub running_fraction: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    All,
    Cpu(u32),
    Cluster(String),
    /// Its ID and name.
    Thread(u32, String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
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
    Interval(u64, Run),
    /// A line for standard error.
    Note(String),
}

/// One row of the result: a reading, averaged over the runs that succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter<'a> {
    /// The event, group and scope. Its numbers are those of one run.
    pub reading: &'a Reading,
    /// `None` if the event was not counted.
    pub value: Option<u64>,
    pub raw: Option<u64>,
    pub running_fraction: f64,
    /// The value of each run that entered the mean.
    pub values: Vec<u64>,
    pub metric: Option<Metric>,
}

impl Run {
    pub fn failed(&self) -> bool {
        self.workload.as_ref().is_some_and(WorkloadEnd::failed)
    }
}

impl StatReport {
    pub fn outcome(&self) -> Outcome {
        if self.runs.iter().any(Run::failed) { Outcome::WorkloadFailed } else { Outcome::Done }
    }

    /// Whether no run succeeded, so that the counts stop where the command failed.
    pub fn partial(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(Run::failed)
    }

    /// How the command ended: its first failure, or else its last run.
    pub fn workload(&self) -> Option<&WorkloadEnd> {
        self.runs.iter().find(|run| run.failed()).or(self.runs.last())?.workload.as_ref()
    }

    /// The rows of the result, in the order of the command line within each scope.
    pub fn counters(&self) -> Vec<Counter<'_>> {
        counters(&self.shown_runs())
    }

    /// The runs that succeeded. If none did, the first stands alone: failures make no statistic.
    fn shown_runs(&self) -> Vec<&Run> {
        if self.partial() {
            return vec![&self.runs[0]];
        }
        self.runs.iter().filter(|run| !run.failed()).collect()
    }
}

fn counters<'a>(runs: &[&'a Run]) -> Vec<Counter<'a>> {
    let Some(first) = runs.first() else { return Vec::new() };
    let mut rows = Vec::new();
    for (index, reading) in first.readings.iter().enumerate() {
        let alike =
            |other: &&Reading| (other.position, &other.scope) == (reading.position, &reading.scope);
        let all = || runs.iter().filter_map(|run| run.readings.get(index).filter(alike));
        let counted = || all().filter(|reading| reading.status == Status::Counted);
        let times = counted().count();
        let known = || all().filter(|it| it.status == Status::Counted || it.absent && times > 0);
        let (values, raws): (Vec<_>, Vec<_>) = known().map(|it| (it.value, it.raw)).unzip();
        let running = counted().fold(0.0, |sum, reading| sum + reading.running_fraction);
        let running_fraction = running / times.max(1) as f64;
        let (value, raw) = (mean(&values), mean(&raws));
        rows.push(Counter { reading, value, raw, running_fraction, values, metric: None });
    }
    metrics::derive(&mut rows, mean(&elapsed(runs)).unwrap_or(0));
    rows
}

fn elapsed(runs: &[&Run]) -> Vec<u64> {
    runs.iter().map(|run| run.elapsed_ns).collect()
}

/// Rounded to the nearest, and exact for a single value.
fn mean(values: &[u64]) -> Option<u64> {
    let (sum, n) = (values.iter().map(|&v| u128::from(v)).sum::<u128>(), values.len() as u128);
    (sum + n / 2).checked_div(n).map(|mean| mean as u64)
}

/// The sample standard deviation, which takes two values.
fn deviation(values: &[u64]) -> Option<f64> {
    let n = values.len() as f64;
    let mean = values.iter().map(|&v| v as f64).sum::<f64>() / n;
    let squares: f64 = values.iter().map(|&v| (v as f64 - mean) * (v as f64 - mean)).sum();
    (values.len() > 1).then(|| (squares / (n - 1.0)).sqrt())
}

#[cfg(test)]
mod tests;
