//! Averages the readings of several runs into the rows of the result.

use super::{CountStatus, CounterReading, CounterRow, StatReport, StatRun, metrics};

impl StatReport {
    /// The rows of the result, in the order of the command line within each scope.
    pub fn counters(&self) -> Vec<CounterRow<'_>> {
        counters(&self.shown_runs())
    }

    /// Returns the runs that succeeded. If none did, it returns only the first run, because failed
    /// runs are not averaged.
    pub(super) fn shown_runs(&self) -> Vec<&StatRun> {
        if self.partial() {
            return vec![&self.runs[0]];
        }
        self.runs.iter().filter(|run| !run.failed()).collect()
    }
}

pub(super) fn counters<'a>(runs: &[&'a StatRun]) -> Vec<CounterRow<'a>> {
    let Some(first) = runs.first() else { return Vec::new() };
    let mut rows = Vec::new();
    for (index, reading) in first.readings.iter().enumerate() {
        let alike = |other: &&CounterReading| {
            (other.position, &other.scope) == (reading.position, &reading.scope)
        };
        let all = || runs.iter().filter_map(|run| run.readings.get(index).filter(alike));
        let counted = || all().filter(|reading| reading.status == CountStatus::Counted);
        let times = counted().count();
        let known =
            || all().filter(|it| it.status == CountStatus::Counted || it.absent && times > 0);
        let (values, raws): (Vec<_>, Vec<_>) = known().map(|it| (it.value, it.raw)).unzip();
        let running = counted().fold(0.0, |sum, reading| sum + reading.running_fraction);
        let running_fraction = running / times.max(1) as f64;
        let value = mean(&values);
        let raw = mean(&raws);
        rows.push(CounterRow { reading, value, raw, running_fraction, values, metric: None });
    }
    metrics::derive(&mut rows, mean(&elapsed(runs)).unwrap_or(0));
    rows
}

pub(super) fn elapsed(runs: &[&StatRun]) -> Vec<u64> {
    runs.iter().map(|run| run.elapsed_ns).collect()
}

/// Returns the mean, rounded to the nearest integer.
pub(super) fn mean(values: &[u64]) -> Option<u64> {
    let sum = values.iter().map(|&v| u128::from(v)).sum::<u128>();
    let n = values.len() as u128;
    (sum + n / 2).checked_div(n).map(|mean| mean as u64)
}

/// The sample standard deviation, which takes two values.
pub(super) fn deviation(values: &[u64]) -> Option<f64> {
    let n = values.len() as f64;
    let mean = values.iter().map(|&v| v as f64).sum::<f64>() / n;
    let squares: f64 = values.iter().map(|&v| (v as f64 - mean) * (v as f64 - mean)).sum();
    (values.len() > 1).then(|| (squares / (n - 1.0)).sqrt())
}
