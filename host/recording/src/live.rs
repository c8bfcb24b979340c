//! Results for a recording that is still arriving.
//!
//! Such a recording belongs to a [`Loader`](coretrail_input::capture::Loader), which lends its
//! [`Input`] for each interval. These functions therefore take the input, and not a
//! [`Recording`](crate::Recording).

use std::collections::BTreeSet;

use coretrail_analysis::{
    flow::Health,
    profile::{Function, Gauge, Profile},
};
use coretrail_annotate::{Annotation, Annotator};
use coretrail_code::images::{ImageSearch, Images};
use coretrail_format::{Finding, records::LossReason};
use coretrail_input::{
    Input,
    model::{Filter, Metric, Trace},
};

use crate::{
    annotation::instruction_counts,
    decoding::{Wanted, decode},
    recording::NO_PROGRESS,
};

/// The profile of the trace of one interval.
pub struct TracedInterval {
    /// The instructions of each function.
    pub profile: Profile,
    /// The findings about decoding. One that reports a loss which the recorder noticed comes with
    /// the reason for that loss, so that a caller can offer a remedy of its own.
    pub findings: Vec<(Finding, Option<LossReason>)>,
}

/// Decodes the trace that `input` holds now, on up to `jobs` threads.
pub fn trace_profile(input: &Input, jobs: usize) -> TracedInterval {
    let report = decode(input, &Filter::default(), jobs, NO_PROGRESS, Wanted::default()).report;
    let losses = loss_findings(input);
    let with_reason = |finding: Finding| {
        let reason = losses.iter().find(|(_, loss)| *loss == finding).map(|&(reason, _)| reason);
        (finding, reason)
    };
    let findings = report.health.findings(input).into_iter().map(with_reason).collect();
    TracedInterval { profile: report.traced, findings }
}

/// Annotates `function` with the counts of `metric` that `input` holds now.
pub fn annotate(input: &Input, function: &Function, metric: Metric) -> Annotation {
    let all = Filter::default();
    let blocks = metric.is_traced().then(|| {
        decode(
            input,
            &all,
            1,
            NO_PROGRESS,
            Wanted { blocks: true, block_gauge: Some(Gauge::Cycles), ..Wanted::default() },
        )
        .blocks
    });
    let counts = instruction_counts(input, &all, metric, blocks.flatten(), None, NO_PROGRESS);
    Annotator::new(input, metric, counts).annotate(function)
}

/// Pairs each finding about a recorded loss with its reason.
///
/// A finding does not carry the reason. So this asks, for each reason, which findings an input
/// would have if it held those losses and nothing else.
fn loss_findings(input: &Input) -> Vec<(LossReason, Finding)> {
    let losses = || input.trace.iter().flat_map(|trace| &trace.losses);
    let reasons: BTreeSet<LossReason> = losses().map(|loss| loss.reason).collect();
    let findings_for = |reason| {
        let losses = losses().filter(|loss| loss.reason == reason).cloned().collect();
        let mut alone = Input::new(input.kind, Images::new(ImageSearch::default()));
        alone.trace = Some(Trace { losses, ..Trace::default() });
        Health::default().findings(&alone).into_iter().map(move |finding| (reason, finding))
    };
    reasons.into_iter().flat_map(findings_for).collect()
}

#[cfg(test)]
mod tests {
    use coretrail_format::{FindingCode, records::TraceLoss};
    use coretrail_input::model::InputKind;

    use super::*;

    #[test]
    fn a_finding_about_a_loss_comes_with_its_reason() {
        let reasons = [LossReason::WRAP, LossReason::SLOW_LINK];
        let losses = reasons.map(|reason| TraceLoss {
            reason,
            sink: "etr".into(),
            cpus: vec![0],
            bytes: None,
            nanoseconds: None,
            time: 0,
        });
        let mut input = Input::new(InputKind::Capture, Images::new(ImageSearch::default()));
        input.trace = Some(Trace { losses: losses.into(), ..Trace::default() });
        let findings = trace_profile(&input, 1).findings;
        let found: Vec<_> = findings.iter().map(|(it, why)| (it.code.clone(), *why)).collect();
        assert_eq!(found, reasons.map(|reason| (FindingCode::TraceLost, Some(reason))));
    }
}
