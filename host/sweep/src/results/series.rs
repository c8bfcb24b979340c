//! The values of one event over the repeats of one setting.

use std::collections::HashMap;

use serde::Serialize;

use super::{Comparison, ComparisonVerdict, statistics};
use crate::{RunKey, RunStatus, SweepRun, folder::capture_name};

/// The name under which a `stat` run's wall time is summarized.
const ELAPSED: &str = "elapsed_ns";

/// The values of one event over the repeats of one setting on one device. Only `ok` runs
/// contribute.
#[derive(Debug, Serialize)]
pub struct Series {
    /// The device and the setting. Its repeat is 0.
    #[serde(flatten, serialize_with = "without_repeat")]
    pub cell: RunKey,
    /// The name of the event.
    pub event: String,
    /// How many runs gave a value.
    pub runs: usize,
    /// How many planned runs gave no value.
    pub missing: usize,
    /// The median of the values.
    pub median: f64,
    /// The lower end of the median's confidence interval.
    pub low: u64,
    /// The upper end of the median's confidence interval.
    pub high: u64,
    /// The confidence level of the interval from `low` to `high`, between 0 and 1.
    pub confidence: f64,
    /// The comparison with the baseline, if one was given.
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    pub(super) values: Vec<u64>,
    /// Whether any of the values covers only a part of its run.
    #[serde(skip)]
    pub(super) is_incomplete: bool,
    /// The capture of the run whose value is nearest to the median, relative to the folder.
    #[serde(skip)]
    pub(super) median_capture: Option<String>,
}

fn without_repeat<S: serde::Serializer>(key: &RunKey, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(RunKey::AXES.into_iter().zip(key.axes()))
}

impl Series {
    pub(super) fn new(cell: RunKey, event: String, mut values: Vec<u64>, planned: usize) -> Self {
        values.sort_unstable();
        let runs = values.len();
        let median = statistics::median(&values);
        let (low, high, confidence) = statistics::median_interval(&values);
        // The value is rounded, so that the files do not depend on the last digits of a logarithm.
        let confidence = (confidence * 1e6).round() / 1e6;
        let missing = planned.saturating_sub(runs);
        Self {
            cell,
            event,
            runs,
            missing,
            median,
            low,
            high,
            confidence,
            comparison: None,
            values,
            is_incomplete: false,
            median_capture: None,
        }
    }

    pub(super) fn is_regression(&self) -> bool {
        self.comparison.as_ref().is_some_and(|found| found.verdict == ComparisonVerdict::Regression)
    }
}

/// Returns one series for each event, given the repeats of one setting on one device.
pub(super) fn series_of(repeats: &[SweepRun]) -> Vec<Series> {
    let mut events = Vec::<(String, Vec<u64>)>::new();
    for run in repeats.iter().filter(|run| run.status == RunStatus::Ok) {
        let counters = run.counters.iter().map(|counter| (counter.event.as_str(), counter.value));
        let mut seen = HashMap::new();
        for (event, value) in counters.chain([(ELAPSED, run.elapsed_ns)]) {
            // An event may be counted in two groups. The second value gets its own series, so that
            // one run is not counted as two.
            let name = match *seen.entry(event).and_modify(|times| *times += 1).or_insert(1) {
                1 => event.into(),
                times => format!("{event} #{times}"),
            };
            match (events.iter_mut().find(|known| known.0 == name), value) {
                (Some(known), _) => known.1.extend(value),
                (None, Some(value)) => events.push((name, vec![value])),
                (None, None) => {}
            }
        }
    }
    let series = |(event, values)| {
        let series = Series::new(repeats[0].key.cell(), event, values, repeats.len());
        let measured = || repeats.iter().filter(|run| run.status == RunStatus::Ok);
        let distance = |run: &SweepRun| {
            let counter = run.counters.iter().find(|counter| counter.event == series.event)?;
            Some(counter.value?.abs_diff(series.median as u64))
        };
        let captured = measured().filter(|run| run.capture.is_some());
        let nearest = captured.min_by_key(|run| distance(run).unwrap_or(u64::MAX));
        Series {
            is_incomplete: measured().any(|run| run.incompleteness().is_some()),
            median_capture: nearest.map(|run| capture_name(&run.key)),
            ..series
        }
    };
    events.into_iter().map(series).collect()
}
