//! A sweep against an earlier one.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{
    Series,
    statistics::{chance_of_at_most, rank_test},
};
use crate::RunKey;

/// How often chance alone may pass for a change. A series too short to reach it needs every new
/// value beyond every old one, and only counts if that is within `WEAKEST`.
const SIGNIFICANCE: f64 = 0.01;
const WEAKEST: f64 = 0.05;
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Regression,
    Improvement,
    NoChange,
    TooFewRuns,
    NoBaseline,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::NoChange => "not significant",
            Self::TooFewRuns => "too few runs",
            Self::NoBaseline => "no baseline",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    pub baseline_median: Option<f64>,
    pub change_percent: Option<f64>,
    /// Of the test for a rise beyond the threshold.
    pub p_value: Option<f64>,
    #[serde(skip)]
    pub(super) baseline_values: Vec<u64>,
}

impl Comparison {
    pub(super) fn is_decided(&self) -> bool {
        !matches!(self.verdict, Verdict::TooFewRuns | Verdict::NoBaseline)
    }

    /// Such as `+12.5% regression`.
    pub fn describe(&self) -> String {
        let change = self.change_percent.map(|percent| format!("{percent:+.1}% "));
        change.unwrap_or_default() + self.verdict.name()
    }
}

/// Gives each of `new` its comparison, and counts the series that only `old` has.
pub(super) fn compare(new: &mut [Series], old: &[Series], threshold_percent: f64) -> usize {
    let has_one_device =
        |all: &[Series]| all.iter().map(|s| &s.cell.device).collect::<HashSet<_>>().len() == 1;
    // With one device on each side there is no doubt what is meant, whatever adb calls it today.
    let any_device = has_one_device(new) && has_one_device(old);
    let identity = |series: &Series| {
        let device = if any_device { String::new() } else { series.cell.device.clone() };
        (RunKey { device, ..series.cell.clone() }, series.event.clone())
    };
    let mut old: HashMap<_, _> = old.iter().map(|series| (identity(series), series)).collect();
    for series in new {
        let earlier = old.remove(&identity(series));
        series.comparison = Some(judge(series, earlier, 1.0 + threshold_percent / 100.0));
    }
    old.len()
}

fn judge(new: &Series, old: Option<&Series>, margin: f64) -> Comparison {
    let baseline_median = old.map(|old| old.median);
    let mut comparison = Comparison {
        verdict: Verdict::NoBaseline,
        baseline_median,
        change_percent: baseline_median
            .filter(|&old| old > 0.0)
            .map(|old| 100.0 * (new.median / old - 1.0)),
        p_value: None,
        baseline_values: old.map(|old| old.values.clone()).unwrap_or_default(),
    };
    let Some(old) = old else { return comparison };
    let least = chance_of_at_most(0, new.values.len(), old.values.len());
    let scaled = |series: &Series, by| Vec::from_iter(series.values.iter().map(|&v| v as f64 * by));
    let beyond = |high, low| rank_test(&scaled(high, 1.0), &scaled(low, margin));
    let level = SIGNIFICANCE.max(least) + ROUNDING;
    let rise = beyond(new, old);
    comparison.p_value = Some(rise);
    comparison.verdict = match () {
        () if least > WEAKEST + ROUNDING => Verdict::TooFewRuns,
        () if rise <= level => Verdict::Regression,
        () if beyond(old, new) <= level => Verdict::Improvement,
        () => Verdict::NoChange,
    };
    comparison
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(new: &[u64], old: &[u64]) -> Verdict {
        let series =
            |values: &[u64]| Series::new(RunKey::default(), "cycles".into(), values.into(), 0);
        judge(&series(new), Some(&series(old)), 1.05).verdict
    }

    #[test]
    fn only_a_sure_and_large_change_counts() {
        let old = [1000, 1002, 998, 1001, 999];
        assert_eq!(verdict(&[1100, 1103, 1099, 1101, 1098], &old), Verdict::Regression);
        assert_eq!(verdict(&[900, 903, 899, 901, 898], &old), Verdict::Improvement);
        assert_eq!(verdict(&[1030, 1031, 1029, 1032, 1028], &old), Verdict::NoChange);
        assert_eq!(verdict(&[1000, 5000, 999, 1001, 1200], &old), Verdict::NoChange);
        assert_eq!(verdict(&[0; 5], &[0; 5]), Verdict::NoChange);
        assert_eq!(verdict(&[2000; 3], &old[..3]), Verdict::Regression);
        assert_eq!(verdict(&[2000; 2], &old[..2]), Verdict::TooFewRuns);
        assert_eq!(
            verdict(&Vec::from_iter(1100..1200), &Vec::from_iter(950..1050)),
            Verdict::Regression
        );
    }
}
