//! Compares a sweep with an earlier one, its baseline.

use std::collections::{HashMap, HashSet};

use super::{
    Comparison, ComparisonVerdict, Series,
    statistics::{chance_of_at_most, rank_test},
};
use crate::{RunKey, matrix::TRACED_INSTRUCTIONS};

/// How a sweep is compared with its baseline.
#[derive(Clone, Copy, Debug)]
pub struct BaselineRules {
    /// The smallest increase that is a regression, in percent.
    pub threshold: f64,
    /// Whether to judge the sweep even if runs failed or are incomplete.
    pub allow_incomplete: bool,
}

/// The largest p-value at which a change is reported.
///
/// A short series cannot reach this value. It counts as changed only if every new value lies beyond
/// every old one.
const SIGNIFICANCE: f64 = 0.01;
/// If even that outcome would have a larger p-value than this, the series has too few runs.
const WEAKEST: f64 = 0.05;
/// The tolerance for rounding errors when p-values are compared.
const ROUNDING: f64 = 1e-9;

/// Sets the comparison of each series in `new`. Returns the number of series that only `old` has.
pub(super) fn compare(new: &mut [Series], old: &[Series], rules: BaselineRules) -> usize {
    let has_one_device =
        |all: &[Series]| all.iter().map(|s| &s.cell.device).collect::<HashSet<_>>().len() == 1;
    // If each side has one device, the two are compared even if their addresses differ.
    let any_device = has_one_device(new) && has_one_device(old);
    let identity = |series: &Series| {
        let device = if any_device { String::new() } else { series.cell.device.clone() };
        (RunKey { device, ..series.cell.clone() }, series.event.clone())
    };
    let mut old: HashMap<_, _> = old.iter().map(|series| (identity(series), series)).collect();
    for series in new {
        let earlier = old.remove(&identity(series));
        let mut comparison = judge(series, earlier, 1.0 + rules.threshold / 100.0);
        let is_incomplete = earlier.is_some_and(|old| old.is_incomplete || series.is_incomplete);
        if is_incomplete && !rules.allow_incomplete {
            comparison.refuse();
        }
        series.comparison = Some(comparison);
    }
    old.len()
}

fn judge(new: &Series, old: Option<&Series>, margin: f64) -> Comparison {
    let baseline_median = old.map(|old| old.median);
    let mut comparison = Comparison {
        verdict: ComparisonVerdict::NoBaseline,
        baseline_median,
        change_percent: baseline_median
            .filter(|&old| old > 0.0)
            .map(|old| 100.0 * (new.median / old - 1.0)),
        p_value: None,
        functions: Vec::new(),
        page: None,
        page_content: Vec::new(),
        baseline_capture: old.and_then(|old| old.median_capture.clone()),
        baseline_values: old.map(|old| old.values.clone()).unwrap_or_default(),
    };
    let Some(old) = old else { return comparison };
    let least = chance_of_at_most(0, new.values.len(), old.values.len());
    // A count from trace has no sampling error, so it needs no repeats. If there are enough, the
    // test below also allows for a program that does not do the same work each time.
    if new.event == TRACED_INSTRUCTIONS && least > WEAKEST + ROUNDING {
        comparison.verdict = match () {
            () if new.median > old.median * margin => ComparisonVerdict::Regression,
            () if old.median > new.median * margin => ComparisonVerdict::Improvement,
            () => ComparisonVerdict::NoChange,
        };
        return comparison;
    }
    let scaled = |series: &Series, by| Vec::from_iter(series.values.iter().map(|&v| v as f64 * by));
    let beyond = |high, low| rank_test(&scaled(high, 1.0), &scaled(low, margin));
    let level = SIGNIFICANCE.max(least) + ROUNDING;
    let rise = beyond(new, old);
    comparison.p_value = Some(rise);
    comparison.verdict = match () {
        () if least > WEAKEST + ROUNDING => ComparisonVerdict::TooFewRuns,
        () if rise <= level => ComparisonVerdict::Regression,
        () if beyond(old, new) <= level => ComparisonVerdict::Improvement,
        () => ComparisonVerdict::NoChange,
    };
    comparison
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(new: &[u64], old: &[u64]) -> ComparisonVerdict {
        let series =
            |values: &[u64]| Series::new(RunKey::default(), "cycles".into(), values.into(), 0);
        judge(&series(new), Some(&series(old)), 1.05).verdict
    }

    #[test]
    fn only_a_sure_and_large_change_counts() {
        let old = [1000, 1002, 998, 1001, 999];
        assert_eq!(verdict(&[1100, 1103, 1099, 1101, 1098], &old), ComparisonVerdict::Regression);
        assert_eq!(verdict(&[900, 903, 899, 901, 898], &old), ComparisonVerdict::Improvement);
        assert_eq!(verdict(&[1030, 1031, 1029, 1032, 1028], &old), ComparisonVerdict::NoChange);
        assert_eq!(verdict(&[1000, 5000, 999, 1001, 1200], &old), ComparisonVerdict::NoChange);
        assert_eq!(verdict(&[0; 5], &[0; 5]), ComparisonVerdict::NoChange);
        assert_eq!(verdict(&[2000; 3], &old[..3]), ComparisonVerdict::Regression);
        assert_eq!(verdict(&[2000; 2], &old[..2]), ComparisonVerdict::TooFewRuns);
        assert_eq!(
            verdict(&Vec::from_iter(1100..1200), &Vec::from_iter(950..1050)),
            ComparisonVerdict::Regression
        );
    }
}
