//! The outcome of comparing one series with its baseline.

use coretrail_recording::Change;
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
    /// A run is incomplete, or the workload is not the same as in the baseline.
    NotComparable,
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
            Self::NotComparable => "not comparable",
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
    /// For a regression of a series that has captures, the functions that grew most.
    pub functions: Vec<Change>,
    /// For such a regression, the name of the page in the sweep's folder that compares the captures.
    pub page: Option<String>,
    #[serde(skip)]
    pub(super) page_content: Vec<u8>,
    /// The capture of the baseline's median run, relative to the baseline's folder.
    #[serde(skip)]
    pub(super) baseline_capture: Option<String>,
    #[serde(skip)]
    pub(super) baseline_values: Vec<u64>,
}

impl Comparison {
    pub(super) fn is_decided(&self) -> bool {
        use ComparisonVerdict::{Improvement, NoChange, Regression};
        matches!(self.verdict, Regression | Improvement | NoChange)
    }

    /// Withdraws the verdict and the change, which would mislead.
    pub(super) fn refuse(&mut self) {
        self.verdict = ComparisonVerdict::NotComparable;
        self.change_percent = None;
        self.p_value = None;
    }

    /// Returns the change and the verdict as text, such as `+12.5% regression`.
    pub fn describe(&self) -> String {
        let change = self.change_percent.map(|percent| format!("{percent:+.1}% "));
        change.unwrap_or_default() + self.verdict.name()
    }
}
