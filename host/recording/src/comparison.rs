//! Compares the profiles of two recordings, or of two parts of one recording.

use coretrail_analysis::diff::{Diff, Side};
use coretrail_format::{Failure, Finding};
use coretrail_input::{model::Filter, progress::ProgressFn};

use crate::{
    decoding::{Wanted, decode},
    recording::Recording,
};

/// One of the two things to compare.
pub struct ComparisonSide<'a> {
    /// The name that is put before each finding about this side.
    pub label: &'a str,
    /// The recording. Both sides may use the same one, with different filters.
    pub recording: &'a Recording,
    /// The CPUs and threads to count.
    pub filter: &'a Filter,
}

/// What to ask of [`compare`].
pub struct ComparisonRequest<'a> {
    /// The baseline.
    pub before: ComparisonSide<'a>,
    /// The side that is compared with the baseline.
    pub after: ComparisonSide<'a>,
    /// The sampled event to compare. The default is the trace if both sides have it, and otherwise
    /// the first event that both have.
    pub event: Option<&'a str>,
    /// The comparison is a regression if the total, or any function, grew by more than this
    /// percentage of the baseline's total.
    pub threshold: Option<f64>,
}

/// The answer to a [`ComparisonRequest`].
#[derive(Debug)]
pub struct Comparison {
    /// The change of each function.
    pub diff: Diff,
    /// The findings about each side, and then those about the comparison.
    pub findings: Vec<Finding>,
    /// Whether one of the sides has no counts, so that nothing was compared.
    pub is_empty: bool,
    /// Whether the growth is above the threshold.
    pub is_regression: bool,
}

/// Compares two profiles function by function. This fails if they have no metric in common.
pub fn compare(
    request: &ComparisonRequest<'_>,
    progress: ProgressFn<'_>,
) -> Result<Comparison, Failure> {
    let mut findings = Vec::new();
    let [old, new] = [&request.before, &request.after].map(|side| {
        let Recording { input, jobs } = side.recording;
        let report = decode(input, side.filter, *jobs, progress, Wanted::default()).report;
        findings.extend(report.findings.iter().map(|finding| Finding {
            message: format!("{}: {}", side.label, finding.message),
            ..finding.clone()
        }));
        report
    });
    let before = Side { input: request.before.recording.input(), report: &old };
    let after = Side { input: request.after.recording.input(), report: &new };
    let is_empty = old.is_empty() || new.is_empty();
    let diff = if is_empty { Diff::default() } else { Diff::of(before, after, request.event)? };
    if let Some(event) = diff.metric.event().filter(|_| request.event.is_none()) {
        findings.extend(old.events_omitted(before.input, "the comparison", event));
    }
    let regression = request.threshold.and_then(|percent| diff.regression(percent));
    let is_regression = regression.is_some();
    findings.extend(regression);
    Ok(Comparison { diff, findings, is_empty, is_regression })
}
