//! The outcome of comparing one series with its baseline.

use serde::Serialize;

/// How a series has changed since the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComparisonVerdict {
    /// The values rose significantly, by more than the threshold.
    Regression,
    /// The values fell significantly, by more than the threshold.
    Improvement,
    /// No significant change beyond the threshold was found.
    NoChange,
    /// There are too few values for the test to find any change.
    TooFewRuns,
    /// The baseline does not have this series.
    NoBaseline,
}

impl ComparisonVerdict {
    /// Returns the verdict in words, for reports.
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

/// The comparison of one series with the same series in the baseline.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Whether the series has changed.
    pub verdict: ComparisonVerdict,
    /// The median of the baseline's values.
    pub baseline_median: Option<f64>,
    /// The change of the median, as a percentage of the baseline's median.
    pub change_percent: Option<f64>,
    /// The p-value of the test for a rise beyond the threshold.
    pub p_value: Option<f64>,
    #[serde(skip)]
    pub(super) baseline_values: Vec<u64>,
}

impl Comparison {
    pub(super) fn is_decided(&self) -> bool {
        !matches!(self.verdict, ComparisonVerdict::TooFewRuns | ComparisonVerdict::NoBaseline)
    }

    /// Returns the change and the verdict as text, such as `+12.5% regression`.
    pub fn describe(&self) -> String {
        let change = self.change_percent.map(|percent| format!("{percent:+.1}% "));
        change.unwrap_or_default() + self.verdict.name()
    }
}
