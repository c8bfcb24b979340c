//! Decodes the trace for a request. No other module of this crate knows how results share a decode.

use coretrail_analysis::{
    calls::{CallTree, Ending, StackRequest, Stacks, Timeline},
    counts::CountedInput,
    profile::FlowCounts,
    report::{self, Extras, Report},
};
use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

/// The results that a decode must give in addition to the report.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    pub blocks: bool,
    /// Whether the counts of blocks must include their cycles, which takes longer.
    pub block_cycles: bool,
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
    if !crate::bounds::learn_from_calls(input, &results.report.traced, jobs, progress) {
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
    if let Some(counts) = CountedInput::of(input) {
        let has_trace = input.trace.is_some();
        return TraceResults {
            report: counts.report(),
            blocks: (wanted.blocks && has_trace).then(|| counts.flow(Metric::Instructions)),
            tree: (wanted.tree && has_trace)
                .then(|| (counts.tree(Metric::Instructions), Vec::new())),
            ending: None,
            timeline: None,
        };
    }
    let Wanted { blocks, block_cycles, tree, ending, timeline } = wanted;
    let wanted =
        report::Wanted { blocks, block_cycles, stacks: StackRequest { tree, ending, timeline } };
    let (report, Extras { blocks, stacks }) = Report::with(input, filter, jobs, progress, wanted);
    let Stacks { tree, ending, timeline } = stacks;
    TraceResults { report, blocks, tree, ending, timeline }
}

/// Makes a timeline without a report.
pub(crate) fn timeline_alone<'a>(
    input: &'a Input,
    filter: &'a Filter,
    jobs: usize,
    progress: ProgressFn<'_>,
) -> Timeline<'a> {
    let request = StackRequest { timeline: true, ..StackRequest::default() };
    Stacks::of(input, filter, request, jobs, progress).timeline.expect("it was asked for")
}
