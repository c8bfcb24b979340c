//! Decodes the trace for a request. No other module of this crate knows how results share a decode.

use coretrail_analysis::{
    calls::{CallTree, Ending, Timeline},
    profile::FlowCounts,
    report::Report,
};
use coretrail_format::Finding;
use coretrail_input::{Input, model::Filter, progress::ProgressFn};

/// The results that a decode must give in addition to the report.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    pub blocks: bool,
    pub tree: bool,
    /// If an ending is wanted, this selects the threads among which to look for it.
    pub ending: Option<Filter>,
    pub timeline: bool,
}

/// The results of a decode. An optional result is `None` if it was not wanted, or if the input has
/// no trace.
pub(crate) struct TraceResults<'a> {
    pub report: Report,
    pub blocks: Option<FlowCounts>,
    /// The call tree comes with the findings about its stacks, which are not in the report.
    pub tree: Option<(CallTree, Vec<Finding>)>,
    pub ending: Option<Ending>,
    pub timeline: Option<Timeline<'a>>,
}

/// Makes the report of the input's trace and samples, and the `wanted` results of its trace.
pub(crate) fn decode<'a>(
    input: &'a Input,
    filter: &'a Filter,
    jobs: usize,
    progress: ProgressFn<'_>,
    wanted: Wanted,
) -> TraceResults<'a> {
    let results = decode_once(input, filter, jobs, progress, wanted.clone());
    if !crate::bounds::learn_from_calls(input, &results.report.traced, progress) {
        return results;
    }
    drop(results);
    decode_once(input, filter, jobs, progress, wanted)
}

fn decode_once<'a>(
    input: &'a Input,
    filter: &'a Filter,
    jobs: usize,
    progress: ProgressFn<'_>,
    wanted: Wanted,
) -> TraceResults<'a> {
    if !wanted.tree && !wanted.timeline && wanted.ending.is_none() {
        let blocks = wanted.blocks.then(|| FlowCounts::collector(input, filter));
        let (report, blocks) = Report::with(input, filter, jobs, progress, blocks);
        return TraceResults { report, blocks, tree: None, ending: None, timeline: None };
    }
    let tree = wanted.tree.then(|| CallTree::collector(input, filter));
    let ending = wanted.ending.map(|threads| Ending::collector(input, threads));
    let timeline = wanted.timeline.then(|| Timeline::collector(input, filter));
    let (report, stacks) =
        Report::with(input, filter, jobs, progress, Some((tree, (ending, timeline))));
    let (tree, (ending, timeline)) = stacks.unwrap_or_default();
    // Block counts need the trace in the order of each source, and stacks need it in the order of
    // each thread. They therefore cannot share a decode.
    let blocks = (wanted.blocks && input.trace.is_some())
        .then(|| FlowCounts::of_trace(input, filter, progress));
    TraceResults { report, blocks, tree, ending: ending.flatten(), timeline }
}

/// Makes a timeline without a report.
pub(crate) fn timeline_alone<'a>(
    input: &'a Input,
    filter: &'a Filter,
    progress: ProgressFn<'_>,
) -> Timeline<'a> {
    Timeline::survey(input, filter, progress)
}
