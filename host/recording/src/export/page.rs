//! Gathers everything that the HTML report shows.

use std::{cmp::Reverse, collections::BTreeMap};

use coretrail_analysis::{
    calls::{CallTree, Latency, LatencyRequest, StackRequest, Sums},
    profile::{FlowCounts, Function, Gauge},
    report,
};
use coretrail_annotate::{Annotator, InstructionCounts};
use coretrail_code::symbols::SymbolKind;
use coretrail_export::html::{CodeCounts, RecordingPage, likely_groups, scope_groups};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

use super::request::ExportRequest;
use crate::{
    decoding::{TraceResults, add_findings_of_tree_times},
    latency::best_measure_of_calls,
    sampled,
};

/// The page has the slowest calls of this many functions.
const TIMED_FUNCTIONS: usize = 10;
/// A function with fewer calls has no typical call to compare the slow ones with.
const LEAST_CALLS: u64 = 5;
/// The page keeps this many slow calls of each function, so that some remain for a selection.
const SLOWEST_KEPT: usize = 20;

/// Returns the metric that the page has for single instructions of trace, besides their executions.
pub(super) fn metric_of_code(input: &Input, shown: Metric) -> Metric {
    let has_cycles =
        input.counts.is_some() || input.trace.as_ref().is_some_and(|it| it.has_cycle_counts());
    match shown {
        Metric::Time | Metric::Wall => Metric::Time,
        _ if has_cycles => Metric::Cycles,
        _ => Metric::Instructions,
    }
}

/// Returns the groups whose blocks the first decode is to count, which may save a second one.
pub(super) fn groups_to_count(input: &Input, filter: &Filter) -> Vec<Filter> {
    // Measuring calls takes a second decode anyway.
    if measures_calls(input) { Vec::new() } else { likely_groups(input, filter) }
}

fn measures_calls(input: &Input) -> bool {
    best_measure_of_calls(input) != Metric::Instructions && input.counts.is_none()
}

pub(super) struct PageMaker<'a, 'p> {
    pub input: &'a Input,
    pub request: &'a ExportRequest,
    pub jobs: usize,
    pub progress: ProgressFn<'p>,
}

impl<'a> PageMaker<'a, '_> {
    pub fn make(&self, results: &mut TraceResults<'a>, shown: Metric) -> RecordingPage<'a> {
        let Self { input, progress, .. } = *self;
        let filter = &self.request.selection.filter;
        let report = &mut results.report;
        let mut trees = Vec::new();
        if let Some((tree, findings)) = results.tree.take() {
            report.findings.extend(findings);
            add_findings_of_tree_times(input, &tree, &mut report.findings);
            trees.push(tree);
        }
        let groups = scope_groups(input, filter, report);
        let divided = if results.blocks.is_some() && groups.len() > 1 { &groups[..] } else { &[] };
        let mut counted = std::mem::take(&mut results.groups);
        let mut missing = divided.to_vec();
        missing.retain(|group| counted.iter().all(|(known, _)| known != group));
        let (latencies, of_missing) = self.follow_up(trees.first(), &missing, shown);
        counted.extend(missing.into_iter().zip(of_missing));
        counted.retain(|(known, _)| divided.contains(known));
        counted.sort_by_key(|(known, _)| divided.iter().position(|group| group == known));
        let of_groups = counted.into_iter().map(|(_, blocks)| blocks).collect();
        let has_samples =
            |&id: &EventId| report.sampled.rows.iter().any(|row| row.metric == Metric::Event(id));
        let events = input.samples.event_ids().filter(|&id| !input.samples.only_marks_waits(id));
        let events: Vec<EventId> = events.filter(has_samples).collect();
        trees.extend(
            events.iter().map(|&event| sampled::tree(input, filter, event, true, progress)),
        );
        let code = self.code(groups, results.blocks.take(), of_groups, shown, &events);
        RecordingPage { filter, trees, shown, code, latencies, ending: results.ending.take() }
    }

    fn code(
        &self,
        groups: Vec<Filter>,
        blocks: Option<FlowCounts>,
        of_groups: Vec<FlowCounts>,
        shown: Metric,
        events: &[EventId],
    ) -> CodeCounts<'a> {
        let Self { input, request, progress, .. } = *self;
        let traced = blocks.map(|blocks| (blocks, metric_of_code(input, shown)));
        let sampled: BTreeMap<_, _> =
            sampled::instructions_by_group(input, &groups, events, progress);
        let mut annotator = match traced {
            Some((_, metric)) => Annotator::new(input, metric, InstructionCounts::default()),
            None => Annotator::new(input, shown, InstructionCounts::sum_of(sampled.values())),
        };
        annotator.source_dirs.clone_from(&request.source_dirs);
        CodeCounts { input, annotator, groups, traced, traced_groups: of_groups, sampled }
    }

    /// Counts the blocks of each group, and measures the calls of the functions that cost most. That
    /// takes another decode, because only the first says which groups and functions those are.
    fn follow_up(
        &self,
        tree: Option<&CallTree>,
        groups: &[Filter],
        shown: Metric,
    ) -> (Option<(Vec<Latency>, Metric)>, Vec<FlowCounts>) {
        let Self { input, request, jobs, progress } = *self;
        let metric = best_measure_of_calls(input);
        let functions = tree
            .filter(|_| measures_calls(input))
            .map_or_else(Vec::new, |it| costliest(it, metric));
        let group_of = &|function: &Function| {
            functions.iter().position(|it| {
                (it.image, &it.symbol) == (function.image, &function.symbol)
                    && !function.is_inlined()
            })
        };
        let latency = (!functions.is_empty()).then_some(LatencyRequest {
            group_of,
            groups: functions.len(),
            metric,
            slowest: SLOWEST_KEPT,
            wanted: None,
        });
        let stacks = StackRequest { latency, ..StackRequest::default() };
        let blocks = (groups, Gauge::of(metric_of_code(input, shown)));
        let (stacks, blocks) =
            report::follow_up(input, &request.selection.filter, blocks, stacks, jobs, progress);
        (stacks.latencies.map(|(latencies, _)| (latencies, metric)), blocks)
    }
}

/// Returns the functions whose calls the page measures.
fn costliest(tree: &CallTree, metric: Metric) -> Vec<&Function> {
    let mut functions: Vec<(&Function, Sums)> =
        tree.by_function().into_iter().map(|(id, sums)| (&tree.functions[id], sums)).collect();
    functions.retain(|(function, sums)| {
        sums.calls >= LEAST_CALLS && function.is_named() && function.kind != Some(SymbolKind::Plt)
    });
    functions.sort_by_key(|(_, sums)| Reverse(sums.total.of(metric)));
    functions.into_iter().take(TIMED_FUNCTIONS).map(|(function, _)| function).collect()
}
