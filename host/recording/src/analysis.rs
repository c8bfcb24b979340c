//! Makes the profile of a recording, and the other results that can share its decode.

use std::collections::HashMap;

use coretrail_analysis::{
    calls::{CallTree, Ending, Sums, Timeline},
    profile::{FlowCounts, Function, FunctionId, Gauge, Profile},
    report::{self, Report},
};
use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use coretrail_input::{Input, model::Metric, progress::ProgressFn};

use crate::{
    decoding::{TraceResults, Wanted, add_findings_of_tree_times, decode},
    endings,
    grouping::Grouping,
    naming::FunctionName,
    narrowing::RowFilter,
    recording::Recording,
    sampled,
    selection::Selection,
};

/// What to ask of [`Recording::analyze`]. The default asks for the profile of everything.
#[derive(Clone, Debug, Default)]
pub struct AnalysisRequest {
    /// The CPUs, threads and event that all the results are about.
    pub selection: Selection,
    /// If this is not empty, the profile keeps only the images with these paths or base names.
    pub images: Vec<String>,
    /// If this is not empty, the profile keeps only the functions that have one of these names, in
    /// any form, or whose names contain one.
    pub functions: Vec<String>,
    /// How the caller will sum the profile. It decides whether totals can be given, and the
    /// analysis has a finding if the input lacks one of its keys.
    pub grouping: Grouping,
    /// Asks for the total of each traced function, which includes everything that it called.
    /// Asking for the call tree gives the totals too, if the grouping allows them.
    pub totals: bool,
    /// Asks for [`Analysis::tree`].
    pub tree: bool,
    /// Asks for [`Analysis::tree`], and for the functions of this name in [`Analysis::focus`].
    pub focus: Option<String>,
    /// Asks for [`Analysis::ending`]. A recording of a crash, a trigger or a hang gives it without this.
    pub ending: bool,
    /// Asks for [`Analysis::blocks`].
    pub blocks: bool,
    /// Asks for [`Analysis::timeline`].
    pub timeline: bool,
}

/// The answer to an [`AnalysisRequest`]. If the report is empty, it has no other result.
pub struct Analysis<'a> {
    /// The profiles of the trace and of the samples, and the findings about all the results.
    pub report: Report,
    /// The call tree of the trace, or of one sampled event.
    pub tree: Option<CallTree>,
    /// The functions of the tree that have the name in [`AnalysisRequest::focus`]. If no function
    /// has exactly that name, these are the functions whose names contain it. The tree gives their
    /// callers and callees.
    pub focus: Vec<(FunctionId, Sums)>,
    /// The last calls and branches of the thread that crashed, reached the trigger or ran last.
    pub ending: Option<Ending>,
    /// The counts of blocks and branches, from the trace or from the branch stacks of samples.
    pub blocks: Option<FlowCounts>,
    /// The calls of the trace, which [`Timeline::play`] delivers in order.
    pub timeline: Option<Timeline<'a>>,
}

impl Recording {
    /// Makes the profile, and the other results that `request` asks for.
    ///
    /// This fails if the request asks for totals that its grouping cannot hold.
    pub fn analyze<'a>(
        &'a self,
        request: &'a AnalysisRequest,
        progress: ProgressFn<'_>,
    ) -> Result<Analysis<'a>, Failure> {
        let input = &self.input;
        let AnalysisRequest { selection, images, functions, grouping, .. } = request;
        let filter = &selection.filter;
        self.check_filter(filter)?;
        grouping.check(input)?;
        if request.ending || request.timeline {
            self.check_is_single("the order of calls")?;
        }
        if !grouping.keeps_functions_whole() {
            self.check_is_single("a profile by thread or CPU")?;
        }
        let traced = selection.traced_metric(input)?;
        let TraceResults { mut report, blocks, tree, ending, timeline, .. } =
            decode(input, filter, self.jobs, progress, request.wanted(input, traced)?);
        if traced.is_some() && selection.event.is_some() {
            report.sampled.rows.clear();
        }
        if grouping.has_details() && !report.is_empty() {
            report.traced.rows.clear();
            report.sampled = Profile::of_details(input, &grouping.keys, filter, progress);
            report.findings.extend(report.is_empty().then(no_accesses));
        }
        let event = selection.event.as_deref().filter(|_| traced.is_none());
        report.findings.extend(grouping.unused_key(input, &report));
        RowFilter { images, functions, event }.apply(input, &mut report);
        if report.is_empty() {
            return Ok(Analysis::of_report(report));
        }

        let metric = match request.needs_tree() {
            true => selection.single_metric(input, &mut report, "the call tree")?,
            false => selection.metric(input, &report)?,
        };
        let mut analysis = Analysis { ending, ..Analysis::of_report(report) };
        let report = &mut analysis.report;
        match metric.event() {
            None => {
                if let Some((tree, findings)) = tree {
                    report.findings.extend(findings);
                    if request.tree {
                        add_findings_of_tree_times(input, &tree, &mut report.findings);
                    }
                    if grouping.keeps_functions_whole() {
                        add_totals(&mut report.traced, &tree);
                    }
                    analysis.tree = Some(tree);
                } else if let Some(timeline) = &timeline {
                    // A timeline has the same findings about stacks as a tree.
                    report.findings.extend_from_slice(&timeline.findings);
                }
                analysis.blocks = blocks;
                analysis.timeline = timeline;
            }
            Some(event) => {
                if request.needs_tree() {
                    analysis.tree = Some(sampled::tree(input, filter, event, false, progress));
                    report.findings.extend((!input.samples.has_stacks()).then(no_stacks));
                }
                analysis.blocks = request.blocks.then(|| sampled::flow(input, filter, progress));
            }
        }
        if let Some((tree, name)) = analysis.tree.as_ref().zip(request.focus.as_ref()) {
            let name = FunctionName::new(input, name);
            analysis.focus = name.select(&tree.by_function(), |(id, _)| &tree.functions[id]);
            report.findings.extend(analysis.focus.is_empty().then(|| no_such_function(tree)));
        }
        if (request.ending || request.timeline) && input.trace.is_none() {
            report.findings.push(report::no_trace(input, "--tree"));
        }
        Ok(analysis)
    }
}

impl Analysis<'_> {
    fn of_report(report: Report) -> Self {
        Self { report, tree: None, focus: Vec::new(), ending: None, blocks: None, timeline: None }
    }
}

impl AnalysisRequest {
    fn needs_tree(&self) -> bool {
        self.tree || self.focus.is_some()
    }

    /// Checks the request, and works out what it needs from the trace.
    fn wanted(&self, input: &Input, traced: Option<Metric>) -> Result<Wanted<'_>, Failure> {
        if self.totals && !self.grouping.separates_functions() {
            return Err(Failure::usage("only functions have totals", "add function to --sort"));
        }
        let uses_trace = input.trace.is_some() && traced.is_some();
        if self.totals && uses_trace && !self.grouping.keeps_functions_whole() {
            return Err(Failure::usage(
                "the totals of trace are kept by function only, so they cannot be divided further",
                "choose a thread or a CPU with a filter instead",
            ));
        }
        Ok(Wanted {
            blocks: uses_trace && self.blocks,
            block_gauge: Some(Gauge::of(traced.unwrap_or_default())),
            metric: traced.unwrap_or_default(),
            tree: uses_trace && (self.needs_tree() || self.totals),
            ending: endings::request(input, &self.selection.filter, self.ending),
            timeline: uses_trace && self.timeline,
            ..Wanted::default()
        })
    }
}

/// Copies each function's total from the tree to the profile. A function can have several rows, and
/// only one of them gets the total, so that the sum of the rows is right.
fn add_totals(profile: &mut Profile, tree: &CallTree) {
    let identity = |function: &Function| {
        let inlined = function.is_inlined().then(|| function.name.clone());
        (function.image, function.symbol.clone(), inlined)
    };
    let totals = tree.by_function().into_iter();
    let mut totals: HashMap<_, _> =
        totals.map(|(id, sums)| (identity(&tree.functions[id]), sums.total.weight)).collect();
    for row in &mut profile.rows {
        row.counts.total = totals.remove(&identity(&profile.functions[row.function])).unwrap_or(0);
    }
    profile.has_totals = true;
}

fn no_such_function(tree: &CallTree) -> Finding {
    let names = tree.by_function().into_iter().map(|(id, _)| tree.functions[id].name.clone());
    report::no_match(&[format!("functions: {}", some_of(names))])
}

fn no_accesses() -> Finding {
    let message = "no load or store passes the filters, so there is no data to list";
    Finding::new(
        FindingCode::NoMatch,
        message,
        "record without branch_filter=1, or remove a filter",
    )
}

pub(crate) fn no_stacks() -> Finding {
    let message = "the samples have no call stacks, so no function has a caller";
    Finding::new(FindingCode::NoStacks, message, "record with -g")
}
