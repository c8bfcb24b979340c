//! Decodes the trace for a request. No other module of this crate knows how results share a decode.

use std::{collections::BTreeSet, ops::Range};

use coretrail_analysis::{
    calls::{
        CallTree, Ending, EndingRequest, Latency, LatencyRequest, StackRequest, Stacks, Timeline,
        TreeRequest,
    },
    counts::CountedInput,
    flow::time_finding,
    profile::{FlowCounts, FlowLists, Gauge},
    report::{self, Extras, Report},
};
use coretrail_format::{Finding, FindingCode, text::Nanoseconds};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

/// The results that a decode must give in addition to the report.
#[derive(Clone, Default)]
pub(crate) struct Wanted<'r> {
    /// What the profile of the trace and its tree are measured in.
    pub metric: Metric,
    pub blocks: bool,
    /// Asks that the counts of blocks include their cycles or their time, which takes longer.
    pub block_gauge: Option<Gauge>,
    /// The lists of those counts that are needed.
    pub lists: FlowLists,
    /// Asks for the blocks of each of these filters too.
    pub groups: Vec<Filter>,
    pub tree: bool,
    /// Whether the tree must keep threads and CPUs apart.
    pub tree_by_scope: bool,
    pub ending: Option<EndingRequest>,
    pub timeline: bool,
    pub latency: Option<LatencyRequest<'r>>,
}

/// The results of a decode. An optional result is `None` if it was not wanted, or if the input has
/// no trace.
pub(crate) struct TraceResults<'a> {
    pub report: Report,
    pub blocks: Option<FlowCounts>,
    /// The blocks of each of the groups that were wanted.
    pub groups: Vec<(Filter, FlowCounts)>,
    /// The call tree comes with the findings about its stacks, which are not in the report. Any
    /// metric but instructions gives a tree, since the profile is then made from it.
    pub tree: Option<(CallTree, Vec<Finding>)>,
    pub ending: Option<Ending>,
    pub timeline: Option<Timeline<'a>>,
    pub latencies: Option<(Vec<Latency>, Vec<Finding>)>,
}

/// Makes the report of the input's trace and samples, and the `wanted` results of its trace.
pub(crate) fn decode<'a>(
    input: &'a Input,
    filter: &'a Filter,
    jobs: usize,
    progress: ProgressFn<'_>,
    mut wanted: Wanted<'_>,
) -> TraceResults<'a> {
    let metric = wanted.metric;
    wanted.tree |= metric != Metric::Instructions;
    wanted.tree_by_scope |= metric != Metric::Instructions;
    let mut results = decode_once(input, filter, jobs, progress, wanted.clone());
    if crate::bounds::learn_from_calls(input, &results.report.traced, jobs, progress) {
        drop(results);
        results = decode_once(input, filter, jobs, progress, wanted);
    }
    if let Some((tree, _)) = results.tree.as_ref().filter(|_| metric != Metric::Instructions) {
        reweigh(input, &mut results.report, tree);
    }
    results
}

/// Replaces the profile of instructions with that of the tree's metric.
fn reweigh(input: &Input, report: &mut Report, tree: &CallTree) {
    let ran = !report.traced.rows.is_empty();
    report.traced = tree.profile();
    if tree.metric.is_time(input) {
        add_time_findings(input, &mut report.findings);
    }
    if matches!(tree.metric, Metric::OffCpu | Metric::Wall) {
        report.findings.extend(paused_by_recorder(input, &(0..u64::MAX)));
    }
    if tree.metric == Metric::OffCpu {
        // A function that waited keeps its calls on every CPU, including those where it did not wait.
        let rows = &mut report.traced.rows;
        let waited: BTreeSet<_> =
            rows.iter().filter(|row| row.counts.own > 0).map(|row| row.function).collect();
        rows.retain(|row| waited.contains(&row.function));
    }
    if ran && tree.total().weight == 0 {
        report.traced.rows.clear();
        report.sampled.rows.clear();
        let (message, fix) = match tree.metric {
            Metric::OffCpu => ("no traced thread waited for anything".into(), "use -e wall"),
            metric => (
                format!("the trace has no reading of {} for this code", metric.name(input)),
                "record a longer run with --cycles and --timestamps, or remove --weight",
            ),
        };
        report.findings.push(Finding::new(FindingCode::NoMatch, message, fix));
    }
}

/// Adds what a reader must know about the times in a result.
pub(crate) fn add_time_findings(input: &Input, findings: &mut Vec<Finding>) {
    let flags = input.trace.iter().flat_map(|trace| &trace.request.flags);
    let distorted = flags.into_iter().any(|flag| flag == "--stall").then(|| {
        let message = "the recorder stopped the program whenever it emptied a sink, and those \
                       stops count as waiting time";
        let fix = "record without --stall, with a larger --buffer-size or with --snapshot";
        Finding::new(FindingCode::TimeDistorted, message, fix)
    });
    let new = time_finding(input).into_iter().chain(distorted);
    findings.extend(new.filter(|it| !findings.contains(it)).collect::<Vec<_>>());
}

/// Adds what a reader must know about a tree that is shown with all of its costs, if time is among them.
pub(crate) fn add_findings_of_tree_times(
    input: &Input,
    tree: &CallTree,
    findings: &mut Vec<Finding>,
) {
    if tree.time_unit.is_some() {
        add_time_findings(input, findings);
        findings
            .extend(paused_by_recorder(input, &(0..u64::MAX)).filter(|it| !findings.contains(it)));
    }
}

/// Returns a finding if the recorder paused the command within `times`, as it does once when a second
/// thread starts.
pub(crate) fn paused_by_recorder(input: &Input, times: &Range<u64>) -> Option<Finding> {
    let time =
        input.trace.as_ref()?.widened.filter(|time| input.clipped(times.clone()).contains(time))?;
    let wait = input.tasks.waits_of(input.workload.as_ref()?.pid, time..time + 1).first()?;
    let message = format!(
        "the recorder paused the command for {} as it started its first thread or child, and that \
         counts as waiting time",
        Nanoseconds(wait.end.min(input.span().end).saturating_sub(wait.start))
    );
    let after = wait.end.saturating_sub(input.span().start).div_ceil(1_000_000);
    Some(Finding::new(
        FindingCode::TimeDistorted,
        message,
        format!("leave it out with --from {after}ms"),
    ))
}

fn decode_once<'a>(
    input: &'a Input,
    filter: &'a Filter,
    jobs: usize,
    progress: ProgressFn<'_>,
    wanted: Wanted<'_>,
) -> TraceResults<'a> {
    let Wanted {
        metric,
        blocks,
        block_gauge,
        lists,
        groups,
        tree,
        tree_by_scope,
        ending,
        timeline,
        latency,
    } = wanted;
    if let Some(counts) = CountedInput::of(input) {
        let has_trace = input.trace.is_some();
        return TraceResults {
            report: counts.report(),
            blocks: (blocks && has_trace).then(|| counts.flow(metric)),
            tree: (tree && has_trace).then(|| (counts.tree(metric), Vec::new())),
            groups: Vec::new(),
            ending: None,
            timeline: None,
            latencies: None,
        };
    }
    let tree = tree.then_some(TreeRequest { metric, by_scope: tree_by_scope });
    let wanted = report::Wanted {
        blocks,
        block_gauge,
        lists,
        groups: &groups,
        stacks: StackRequest { tree, ending, timeline, latency },
    };
    let (report, Extras { blocks, groups: of_groups, stacks }) =
        Report::with(input, filter, jobs, progress, wanted);
    let Stacks { tree, ending, timeline, latencies } = stacks;
    let groups = groups.into_iter().zip(of_groups).collect();
    TraceResults { report, blocks, groups, tree, ending, timeline, latencies }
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
