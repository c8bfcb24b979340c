//! Says whether a trace holds everything that its target ran.

use std::fmt;

use coretrail_decode::GapReason;
use coretrail_format::{Finding, FindingCode, records::LossReason};
use coretrail_input::{Input, model::counts::TraceCounts};
use serde::Serialize;

use super::{Report, kept::kept_share};
use crate::flow::Health;

/// How much of what the target ran was decoded. The order is from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Completeness {
    /// Every instruction was decoded.
    #[default]
    Complete,
    /// No instruction is known to be missing, but some may be missing or wrong.
    Doubtful,
    /// Some instructions are known to be missing.
    Partial,
}

impl Completeness {
    /// Returns what a finding with this code says about the trace.
    pub fn after(code: &FindingCode) -> Self {
        if code.omits_execution() || code.loses_trace() {
            Self::Partial
        } else if code.doubts_trace() {
            Self::Doubtful
        } else {
            Self::Complete
        }
    }
}

/// The completeness of a trace, with its reasons. It displays as the words for a heading.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Exactness {
    /// Whether instructions are missing.
    pub completeness: Completeness,
    /// The share of the run that was decoded, from 0 to 1. It is an estimate unless the trace is
    /// complete, and it is `None` if the input gives nothing to estimate it from.
    pub kept: Option<f64>,
    /// The codes of the findings that explain why the trace is not complete.
    #[serde(rename = "incomplete_because")]
    pub reasons: Vec<FindingCode>,
}

impl Exactness {
    /// Judges the trace of `input`, which was decoded with this `health`.
    pub fn of(input: &Input, health: &Health) -> Self {
        if let Some(trace) = input.counts.as_ref().and_then(|counts| counts.trace.as_ref()) {
            return Self::of_sum(trace);
        }
        let total = health.total();
        let losses = input.trace.as_ref().map_or(&[][..], |trace| &trace.losses);
        // The recorder cannot tell whether such a stop dropped anything.
        let is_loss_unsure = !losses.is_empty()
            && losses.iter().all(|loss| loss.reason == LossReason::SINK_STOPPED)
            && !total.gaps.contains_key(&GapReason::Overflow);
        let judge = |finding: Finding| {
            let level = match finding.code {
                FindingCode::TraceLost if is_loss_unsure => Completeness::Doubtful,
                FindingCode::ThreadUnknown if total.gaps.contains_key(&GapReason::NoImage) => {
                    Completeness::Partial
                }
                ref code => Completeness::after(code),
            };
            (level, finding.code)
        };
        let mut judged: Vec<_> = super::findings(input, health).into_iter().map(judge).collect();
        if total.instructions == 0 {
            judged.push((Completeness::Doubtful, FindingCode::NoInstructions));
        }
        let completeness = judged.iter().map(|(level, _)| *level).max().unwrap_or_default();
        if completeness == Completeness::Complete {
            return Self { completeness, kept: Some(1.0), reasons: Vec::new() };
        }
        judged.retain(|(level, _)| *level == completeness);
        let mut reasons: Vec<_> = judged.into_iter().map(|(_, code)| code).collect();
        reasons.sort();
        reasons.dedup();
        Self { completeness, kept: kept_share(input, &total, &reasons), reasons }
    }

    /// A sum is as incomplete as the worst of its recordings.
    fn of_sum(TraceCounts { omissions, doubts, .. }: &TraceCounts) -> Self {
        let (completeness, reasons) = match (omissions.is_empty(), doubts.is_empty()) {
            (true, true) => (Completeness::Complete, doubts),
            (true, false) => (Completeness::Doubtful, doubts),
            (false, _) => (Completeness::Partial, omissions),
        };
        let kept = reasons.is_empty().then_some(1.0);
        Self { completeness, kept, reasons: reasons.iter().cloned().collect() }
    }

    /// Returns whether every instruction was decoded, so that the counts are exact.
    pub fn is_complete(&self) -> bool {
        self.completeness == Completeness::Complete
    }
}

impl fmt::Display for Exactness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.completeness, self.kept.map(|share| share * 100.0)) {
            (Completeness::Complete, _) => return f.write_str("exact"),
            (Completeness::Doubtful, _) => f.write_str("in doubt:")?,
            (_, None) => f.write_str("partial: an unknown share of the run was kept;")?,
            (_, Some(..1.0)) => f.write_str("partial: under 1% of the run was kept;")?,
            (_, Some(99.0..)) => f.write_str("partial: about 99% of the run was kept;")?,
            (_, Some(kept)) => write!(f, "partial: about {kept:.0}% of the run was kept;")?,
        }
        let reasons: Vec<_> = self.reasons.iter().map(FindingCode::to_string).collect();
        write!(f, " see {}", reasons.join(", "))
    }
}

impl Report {
    /// Says how complete the trace is. It covers the whole input, whatever the filter left out.
    pub fn exactness(&self, input: &Input) -> Exactness {
        Exactness::of(input, &self.health)
    }
}
