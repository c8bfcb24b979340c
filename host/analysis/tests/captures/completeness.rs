//! A trace is called exact only if nothing is missing from it.

use coretrail_analysis::report::{Completeness, Exactness};
use coretrail_format::{
    Finding, FindingCode,
    records::{LossReason, TraceLoss},
};

use crate::{counting::loops, recording::*};

fn exactness(recording: Recording) -> Exactness {
    let analysis = Analysis::of(recording.finish());
    analysis.report.exactness(&analysis.input)
}

/// Returns a recording whose recorder reports one loss at the end.
fn with_loss(reason: LossReason, bytes: Option<u64>) -> Recording {
    let mut recording = loops();
    let time = recording.time;
    let sink = "etr".into();
    recording.push(&TraceLoss { reason, sink, cpus: vec![0], bytes, nanoseconds: None, time }, &[]);
    recording
}

#[test]
fn a_whole_trace_is_exact() {
    let whole = exactness(loops());
    assert_eq!((whole.to_string().as_str(), whole.kept), ("exact", Some(1.0)));
}

#[test]
fn a_snapshot_that_wrapped_gives_the_share_that_it_kept() {
    let kept_bytes = Analysis::of(loops().finish()).input.trace.unwrap().bytes();
    let snapshot = exactness(with_loss(LossReason::SNAPSHOT, Some(24 * kept_bytes)));
    assert_eq!(snapshot.completeness, Completeness::Partial);
    assert_eq!(snapshot.to_string(), "partial: about 4% of the run was kept; see snapshot-wrapped");
}

#[test]
fn a_loss_that_nothing_measures_gives_no_share() {
    let mut filtered = loops();
    filtered.push(&Finding::filtered("main"), &[]);
    for recording in [filtered, with_loss(LossReason::NO_SINK, None)] {
        let found = exactness(recording);
        assert_eq!((found.completeness, found.kept), (Completeness::Partial, None));
        assert!(found.to_string().contains("an unknown share"), "{found}");
    }
}

#[test]
fn what_may_be_wrong_is_doubtful() {
    let mut generated = loops();
    generated.push(&Finding::new(FindingCode::GeneratedCode, "", ""), &[]);
    assert_eq!(exactness(generated).to_string(), "in doubt: see generated-code");
}
