//! Runs the analyses on a recording, up to its reports.

use coretrail_analysis::{
    calls::{CallTree, EndingRequest, LatencyRequest, StackRequest, TreeRequest},
    profile::Gauge,
    report::{Report, Summary, Wanted},
};
use coretrail_code::images::Images;
use coretrail_format::Failure;
use coretrail_input::{
    Input, OpenOptions,
    model::{Filter, Metric},
};

/// Reads a recording from memory, without any folders to search for code.
pub fn read(file: Vec<u8>) -> Result<Input, Failure> {
    Input::read("input", file.into(), Images::default(), &OpenOptions::default(), &|_| {})
}

/// Analyzes `input`, and returns whether it gave a profile. If it gave none, the user must have
/// been told why.
pub fn of(input: Result<Input, Failure>) -> bool {
    let Some(input) = explained(input) else { return false };
    let all = &Filter::default();
    let report = Report::of(&input, all, 1, &|_| {});
    assert!(
        !report.is_empty() || !report.findings.is_empty(),
        "the report is empty, and no finding says why"
    );
    serde_json::to_vec(&Summary::of(&input, &report)).unwrap();
    if !report.traced.rows.is_empty() {
        // The ending needs every edge, so the tree is made both with and without it.
        for ending in [None, Some(EndingRequest { every_thread: true, ..EndingRequest::default() })]
        {
            let metric = if ending.is_some() { Metric::Wall } else { Metric::Instructions };
            let tree = Some(TreeRequest { metric, by_scope: ending.is_some() });
            let latency = Some(LatencyRequest {
                group_of: &|_| Some(0),
                groups: 1,
                metric,
                slowest: 3,
                wanted: None,
            });
            let stacks = StackRequest { tree, ending, timeline: true, latency };
            Report::with(
                &input,
                all,
                1,
                &|_| {},
                Wanted {
                    blocks: true,
                    block_gauge: Some(Gauge::of(metric)),
                    lists: Default::default(),
                    groups: &[],
                    stacks,
                },
            );
        }
    }
    if let Some(event) = report.sampled.rows.first().and_then(|row| row.metric.event()) {
        CallTree::of_samples(&input, all, event, true, &|_| {});
    }
    !report.is_empty()
}

/// Checks that a failure has both a cause and a remedy.
pub fn explained<T>(result: Result<T, Failure>) -> Option<T> {
    let check =
        |failure: &Failure| assert!(!failure.cause.is_empty() && !failure.remedy.is_empty());
    result.inspect_err(check).ok()
}
